//! Which columns get values that a commit cannot repeat: the clock, random numbers and new ids.
//!
//! Whatever is missed here is compared like any other value, so its commit is refused as stale.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, visit_expressions};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::outline::Outline;
use super::writes::{Write, in_trigger, tokens, word};

type Masks = BTreeMap<(String, String), Generated>;

const VOLATILE_WORDS: &str = "current_date current_time current_timestamp localtime localtimestamp";
const VOLATILE_CALLS: &str = "clock_timestamp gen_random_uuid last_insert_rowid nextval now pg_backend_pid \
    pg_current_xact_id random random_normal randomblob statement_timestamp timeofday \
    transaction_timestamp txid_current uuid_generate_v1 uuid_generate_v4 uuidv4 uuidv7";
/// With no argument, these give the present time.
const CLOCKS: &str = "date datetime julianday time unixepoch";

/// A table that a change reaches, as its database describes it.
#[derive(Debug, Default)]
pub struct Definition {
    /// In lower case, with no schema.
    pub bare: String,
    /// Each with its default.
    pub columns: Vec<(String, Option<String>)>,
    /// The text of each trigger's code.
    pub triggers: Vec<String>,
}

/// Where one column's value comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct Generated {
    pub formula: String,
    pub on_insert: bool,
    pub on_update: bool,
    /// The call itself assigns it, so it changes even if the trial's value happens to be the old one.
    pub is_assigned: bool,
    /// It is read from this table's generated column, so it varies only where it is a new row's.
    pub looked_up: Option<(String, String)>,
}

impl Definition {
    /// The columns that its own triggers set, in lower case.
    pub fn set_by_triggers(&self) -> Vec<String> {
        let writes = self.triggers.iter().flat_map(|code| in_trigger(&self.bare, code));
        writes
            .filter(|it| it.table == self.bare && !it.is_insert)
            .flat_map(|it| it.columns)
            .collect()
    }
}

fn is_volatile(tokens: &[Token]) -> bool {
    let among = |list: &str, word: &str| list.split_whitespace().any(|it| it == word);
    (0..tokens.len()).any(|at| {
        let (name, is) = (word(tokens.get(at)), |after, token| tokens.get(at + after) == Some(&token));
        among(VOLATILE_WORDS, &name)
            || (is(1, Token::LParen) && (among(VOLATILE_CALLS, &name) || (among(CLOCKS, &name) && is(2, Token::RParen))))
            || (tokens.len() > 1 && matches!(tokens.get(at), Some(Token::SingleQuotedString(it)) if ["now", "subsec"].contains(&&*it.to_lowercase())))
    })
}

/// The names in a formula, each after its qualifier. `None` if it has a query, or cannot be read.
fn names(formula: &str) -> Option<Vec<(Option<String>, String)>> {
    let expr = Parser::new(&PostgreSqlDialect {}).try_with_sql(formula).ok()?.parse_expr().ok()?;
    let mut names = Vec::new();
    let flow = visit_expressions(&expr, |expr| {
        let parts = match expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => parts,
            _ => &[],
        };
        let mut parts = parts.iter().rev().map(|it| it.value.to_lowercase());
        names.extend(parts.next().map(|name| (parts.next(), name)));
        ControlFlow::<()>::Continue(())
    });
    (flow.is_continue() && tokens(formula).iter().all(|it| word(Some(it)) != "select"))
        .then_some(names)
}

impl Outline {
    /// By the bare names of table and column.
    pub fn generated(&self, tables: &[&Definition]) -> Masks {
        let by_triggers: Vec<_> = (tables.iter())
            .flat_map(|table| {
                let writes = table.triggers.iter().flat_map(|code| in_trigger(&table.bare, code));
                writes.map(|it| (it, table.bare.as_str()))
            })
            .collect();
        let own = self.writes.iter().map(|write| (write, None));
        let writes: Vec<_> =
            own.chain(by_triggers.iter().map(|(write, on)| (write, Some(*on)))).collect();
        let columns = |write: &Write| {
            tables.iter().find(|it| it.bare == write.table).map_or(&[][..], |it| &it.columns)
        };
        let mut found = Masks::new();
        // A value made from a generated one is generated too, so it goes round until nothing is new.
        loop {
            let before = found.clone();
            for (write, trigger_of) in &writes {
                for (name, formula) in write.assignments(columns(write)) {
                    if self.is_generated(&formula, (write, columns(write)), *trigger_of, &before) {
                        let new = Generated {
                            formula,
                            on_insert: false,
                            on_update: false,
                            is_assigned: false,
                            looked_up: None,
                        };
                        let known = found.entry((write.table.clone(), name)).or_insert(new);
                        known.on_insert |= write.is_insert || trigger_of.is_some();
                        known.on_update |= !write.is_insert;
                        known.is_assigned |= !write.is_insert && trigger_of.is_none();
                    }
                }
            }
            if found == before {
                break;
            }
        }
        // A column to which the call also gives ordinary values is compared in every row.
        let all = found.clone();
        for write in &self.writes {
            let assigned = write.assignments(columns(write));
            let is_made =
                |formula: &String| self.is_generated(formula, (write, columns(write)), None, &all);
            let ordinary =
                assigned.iter().filter(|(_, formula)| !is_made(formula)).map(|(name, _)| name);
            let constant = write
                .columns
                .iter()
                .filter(|it| !write.is_insert && assigned.iter().all(|(name, _)| name != *it));
            for name in ordinary.chain(constant) {
                if let Some(known) = found.get_mut(&(write.table.clone(), name.clone())) {
                    known.on_insert &= !write.is_insert;
                    known.on_update &= write.is_insert;
                }
            }
        }
        for write in self.writes.iter().filter(|write| write.is_insert) {
            for (name, formula) in write.assignments(columns(write)) {
                let tokens = tokens(&formula);
                let has = |name: &String| tokens.iter().any(|token| word(Some(token)) == *name);
                let reads = |(table, column): &&(String, String)| {
                    has(column) && (has(table) || write.source.as_ref() == Some(table))
                };
                if let Some(source) = all.keys().find(reads).cloned() {
                    let new = Generated {
                        formula,
                        on_insert: true,
                        on_update: false,
                        is_assigned: false,
                        looked_up: Some(source),
                    };
                    found.entry((write.table.clone(), name)).or_insert(new);
                }
            }
        }
        found
    }

    /// It must vary, and take nothing from a row that the commit does not compare.
    fn is_generated(
        &self,
        formula: &str,
        (write, columns): (&Write, &[(String, Option<String>)]),
        trigger_of: Option<&str>,
        known: &Masks,
    ) -> bool {
        let tokens = tokens(formula);
        let is_known =
            |table: &str, column: &str| known.contains_key(&(table.to_owned(), column.to_owned()));
        let is_returned = |from: &str, column: &str| {
            self.returning.iter().any(|(name, table)| name == from && is_known(table, column))
        };
        if let [Token::LParen, select, column, from, source, Token::RParen] = tokens.as_slice() {
            let [select, column, from, source] =
                [select, column, from, source].map(|it| word(Some(it)));
            if select == "select" && from == "from" {
                return is_returned(&source, &column);
            }
        }
        // For each name: whether it is generated, or `None` if it could be anything.
        let source = |(qualifier, name): &(Option<String>, String)| {
            let is_own =
                !write.is_insert && columns.iter().any(|(it, _)| it.to_lowercase() == *name);
            match (trigger_of, qualifier.as_deref(), name.as_str()) {
                (_, None, name) if VOLATILE_WORDS.split(' ').any(|it| it == name) => Some(true),
                (_, None, "current_user" | "session_user" | "current_role") => Some(false),
                (Some(on), None, "new") => Some(known.keys().any(|(table, _)| table == on)),
                (Some(on), Some("new"), name) => Some(is_known(on, name)),
                (Some(_), None, "old") | (Some(_), Some("old"), _) => Some(false),
                (Some(_), None, name) if name.starts_with("tg_") => Some(false),
                (Some(on), None, name) if is_known(on, name) => Some(true),
                (_, Some("excluded"), name) => Some(is_known(&write.table, name)),
                (_, table, _) if is_own && table.is_none_or(|it| it == write.table) => Some(false),
                (_, from, name) => {
                    is_returned(from.or(write.source.as_deref())?, name).then_some(true)
                }
            }
        };
        let sources: Option<Vec<_>> =
            names(formula).and_then(|names| names.iter().map(source).collect());
        sources.is_some_and(|sources| sources.contains(&true) || is_volatile(&tokens))
    }
}

/// The default of a column that its database numbers by itself.
pub const NEXT_ID: &str = "nextval()";
