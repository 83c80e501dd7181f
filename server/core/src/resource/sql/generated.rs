//! Which columns get values that a commit cannot repeat: the clock, random numbers and new ids.
//!
//! Whatever is missed here is compared like any other value, so its commit is refused as stale.

use std::collections::BTreeMap;

use sqlparser::ast::{
    Assignment, AssignmentTarget, Expr, MergeAction, MergeInsertKind, MergeUpdateKind, ObjectName,
    OnConflictAction, OnInsert, SelectItem, SetExpr, Statement, TableObject, Values,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::outline::{Outline, TableName};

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
    /// It holds for updated rows, and not only for new ones.
    pub on_update: bool,
    /// The call itself assigns it, so it changes even if the trial's value happens to be the old one.
    pub is_assigned: bool,
}

/// One `INSERT`'s values, or one `SET`.
#[derive(Debug)]
pub(super) struct Write {
    table: String,
    is_insert: bool,
    /// Empty for all of them, in order.
    columns: Vec<String>,
    /// By their places in `columns`. Plain constants are left out.
    formulas: Vec<(usize, String)>,
}

pub(super) fn writes_of(statement: &Statement) -> Vec<Write> {
    match statement {
        Statement::Insert(insert) => {
            let TableObject::TableName(name) = &insert.table else { return Vec::new() };
            let (table, mut formulas) = (TableName::new(name).bare, Vec::new());
            let columns = match &insert.source {
                Some(query) => {
                    formulas_of(&query.body, &mut formulas);
                    insert.columns.iter().map(column).collect()
                }
                // `DEFAULT VALUES` names no column.
                None => vec![String::new()],
            };
            let upsert = match &insert.on {
                Some(OnInsert::OnConflict(on)) => match &on.action {
                    OnConflictAction::DoUpdate(update) => Some(set(&table, &update.assignments)),
                    OnConflictAction::DoNothing => None,
                },
                _ => None,
            };
            [Write { table, is_insert: true, columns, formulas }]
                .into_iter()
                .chain(upsert)
                .collect()
        }
        Statement::Update(update) => Vec::from_iter(
            TableName::of(&update.table.relation).map(|it| set(&it.bare, &update.assignments)),
        ),
        Statement::Merge(merge) => {
            let table = TableName::of(&merge.table).map(|it| it.bare).unwrap_or_default();
            let write = |action: &MergeAction| match action {
                MergeAction::Update(update) => match &update.kind {
                    MergeUpdateKind::Set(assignments) => Some(set(&table, assignments)),
                    MergeUpdateKind::Wildcard => None,
                },
                MergeAction::Insert(insert) => {
                    let MergeInsertKind::Values(values) = &insert.kind else { return None };
                    let columns = insert.columns.iter().map(column).collect();
                    Some(Write {
                        table: table.clone(),
                        is_insert: true,
                        columns,
                        formulas: rows(values).collect(),
                    })
                }
                _ => None,
            };
            merge.clauses.iter().filter_map(|clause| write(&clause.action)).collect()
        }
        _ => Vec::new(),
    }
}

fn column(name: &ObjectName) -> String {
    TableName::new(name).bare
}

fn formula((place, expr): (usize, &Expr)) -> Option<(usize, String)> {
    let is_constant = matches!(expr, Expr::Value(it) if it.value != sqlparser::ast::Value::Null);
    (!is_constant).then(|| (place, expr.to_string()))
}

fn rows(values: &Values) -> impl Iterator<Item = (usize, String)> {
    values.rows.iter().flat_map(|row| row.content.iter().enumerate().filter_map(formula))
}

fn formulas_of(body: &SetExpr, formulas: &mut Vec<(usize, String)>) {
    match body {
        SetExpr::Values(values) => formulas.extend(rows(values)),
        SetExpr::Query(query) => formulas_of(&query.body, formulas),
        SetExpr::Select(select) => {
            let exprs = select.projection.iter().map_while(|item| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    Some(expr)
                }
                _ => None,
            });
            formulas.extend(exprs.enumerate().filter_map(formula));
        }
        _ => {}
    }
    formulas.sort_unstable();
    formulas.dedup();
}

fn set(table: &str, assignments: &[Assignment]) -> Write {
    let pairs = assignments.iter().flat_map(|Assignment { target, value }| match (target, value) {
        (AssignmentTarget::ColumnName(name), _) => vec![(name, value)],
        (AssignmentTarget::Tuple(names), Expr::Tuple(values)) => names.iter().zip(values).collect(),
        (AssignmentTarget::Tuple(_), _) => Vec::new(),
    });
    let (names, values): (Vec<_>, Vec<_>) = pairs.unzip();
    let formulas = values.into_iter().enumerate().filter_map(formula).collect();
    Write {
        table: table.to_owned(),
        is_insert: false,
        columns: names.into_iter().map(column).collect(),
        formulas,
    }
}

fn tokens(text: &str) -> Vec<Token> {
    let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    tokens
}

fn word(token: Option<&Token>) -> String {
    match token {
        Some(Token::Word(word)) => word.value.to_lowercase(),
        _ => String::new(),
    }
}

fn is_volatile(tokens: &[Token]) -> bool {
    let among = |list: &str, word: &str| list.split_whitespace().any(|it| it == word);
    (0..tokens.len()).any(|at| {
        let (name, is) = (word(tokens.get(at)), |after, token| tokens.get(at + after) == Some(&token));
        among(VOLATILE_WORDS, &name)
            || (is(1, Token::LParen) && (among(VOLATILE_CALLS, &name) || (among(CLOCKS, &name) && is(2, Token::RParen))))
            || (tokens.len() > 1 && matches!(tokens.get(at), Some(Token::SingleQuotedString(it)) if it.eq_ignore_ascii_case("now")))
    })
}

/// The writes in a trigger's code, be it SQLite's or PL/pgSQL. A variable counts as a column.
fn in_trigger(table: &str, code: &str) -> Vec<Write> {
    let mut writes = Vec::new();
    for piece in tokens(code).split(|token| *token == Token::SemiColon) {
        let opens = |token: &Token| {
            ["begin", "declare", "then", "else", "loop"].contains(&&*word(Some(token)))
        };
        let starts = (0..piece.len()).filter(|at| *at == 0 || piece.get(at - 1).is_some_and(opens));
        let read = |rest: &[Token]| {
            if ["insert", "update"].contains(&&*word(rest.first())) {
                return Some(writes_of(
                    &Parser::new(&PostgreSqlDialect {})
                        .with_tokens(rest.to_vec())
                        .parse_statement()
                        .ok()?,
                ));
            }
            let is_field = word(rest.first()) == "new" && rest.get(1) == Some(&Token::Period);
            let sign = rest
                .iter()
                .position(|it| *it == Token::Assignment || (is_field && *it == Token::Eq))?;
            let (target, value) = rest.split_at(sign);
            let value: Vec<_> = value.iter().skip(1).map(Token::to_string).collect();
            let columns = vec![word(target.get(if is_field { 2 } else { 0 }))];
            let formulas = vec![(
                0,
                value
                    .join(" ")
                    .replace(" ( ", "(")
                    .replace("( ", "(")
                    .replace(" )", ")")
                    .replace(" . ", "."),
            )];
            (!target.iter().any(opens)).then(|| {
                vec![Write { table: table.to_owned(), is_insert: false, columns, formulas }]
            })
        };
        writes.extend(starts.filter_map(|at| read(piece.get(at..)?)).next().into_iter().flatten());
    }
    writes
}

impl Outline {
    /// By the bare names of table and column.
    pub fn generated(&self, tables: &[&Definition]) -> BTreeMap<(String, String), Generated> {
        let by_triggers: Vec<_> = (tables.iter())
            .flat_map(|table| {
                table
                    .triggers
                    .iter()
                    .flat_map(|code| in_trigger(&table.bare, code))
                    .map(|it| (it, &table.bare))
            })
            .collect();
        let own = self.writes.iter().map(|write| (write, None));
        let writes: Vec<_> =
            own.chain(by_triggers.iter().map(|(write, on)| (write, Some(*on)))).collect();
        let mut found = BTreeMap::new();
        // A value made from a generated one is generated too, so it goes round until nothing is new.
        loop {
            let before = found.clone();
            for (write, trigger_of) in &writes {
                let columns = tables
                    .iter()
                    .find(|it| it.bare == write.table)
                    .map_or(&[][..], |it| &it.columns);
                for (name, formula) in write.assignments(columns) {
                    let tokens = tokens(&formula);
                    let has_subquery = tokens.iter().any(|token| word(Some(token)) == "select");
                    let derives = |(table, column): &(String, String)| match trigger_of {
                        Some(on) => table == *on && mentions(&tokens, column, true),
                        None if write.is_insert => {
                            *table != write.table && mentions(&tokens, column, false)
                        }
                        None => {
                            *table == write.table
                                && formula.to_lowercase() == format!("excluded.{column}")
                        }
                    };
                    if (is_volatile(&tokens) && !has_subquery) || before.keys().any(derives) {
                        let new = Generated { formula, on_update: false, is_assigned: false };
                        let known = found.entry((write.table.clone(), name)).or_insert(new);
                        known.on_update |= !write.is_insert;
                        known.is_assigned |= !write.is_insert && trigger_of.is_none();
                    }
                }
            }
            if found == before {
                return found;
            }
        }
    }
}

/// In a trigger, `NEW` by itself is the whole row.
fn mentions(tokens: &[Token], column: &str, in_trigger: bool) -> bool {
    (0..tokens.len()).any(|at| {
        let is_old = at >= 2 && word(tokens.get(at - 2)) == "old";
        let is_row = in_trigger
            && word(tokens.get(at)) == "new"
            && tokens.get(at + 1) != Some(&Token::Period);
        is_row || (word(tokens.get(at)) == column && !is_old)
    })
}

impl Write {
    /// Each column that gets more than a constant, with its formula or its default.
    fn assignments(&self, table: &[(String, Option<String>)]) -> Vec<(String, String)> {
        let all = || table.iter().map(|(name, _)| name.to_lowercase());
        let named: Vec<_> =
            if self.columns.is_empty() { all().collect() } else { self.columns.clone() };
        let default =
            |name: &String| table.iter().find(|it| it.0.to_lowercase() == *name)?.1.clone();
        let given = self.formulas.iter().filter_map(|(place, formula)| {
            let name = named.get(*place)?;
            // SQLite gives a row its id in place of a NULL.
            let is_default = formula.eq_ignore_ascii_case("default")
                || (self.is_insert
                    && formula == "NULL"
                    && default(name).as_deref() == Some(NEXT_ID));
            Some((name.clone(), if is_default { default(name)? } else { formula.clone() }))
        });
        let left_out = all().filter(|name| self.is_insert && !named.contains(name));
        given.chain(left_out.filter_map(|name| Some((name.clone(), default(&name)?)))).collect()
    }
}

/// The default of a column that its database numbers by itself.
pub const NEXT_ID: &str = "nextval()";
