//! Reads the code of a trigger or a function, be it SQLite's, PL/pgSQL or plain SQL.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sqlparser::ast::visit_statements;
use sqlparser::tokenizer::Token;

use super::definition::ColumnDefinition;
use super::formula::{Formula, is_among, parser, tokens, word};
use super::writes::{Write, writes_of};

#[derive(Default)]
pub(super) struct Code {
    pub tokens: Vec<Token>,
    pub writes: Vec<Write>,
    pub settings: Vec<Setting>,
    /// What the code may return.
    pub results: Vec<Formula>,
    /// All that decides which of its statements run.
    pub conditions: Vec<Token>,
    /// The words of each write that could not be parsed.
    pub unread: Vec<BTreeSet<String>>,
    is_declaring: bool,
    /// How many branches and loops are open.
    depth: usize,
    may_have_returned: bool,
}

/// An assignment to a variable, or to a field of `NEW`.
pub(super) struct Setting {
    pub name: String,
    pub is_field: bool,
    pub formula: Formula,
    pub is_conditional: bool,
}

impl Code {
    /// `row` has the columns that `NEW.*` stands for.
    pub fn read(text: &str, row: &[ColumnDefinition]) -> Self {
        let (tokens, mut code) = (expand_rows(tokens(text), row), Self::default());
        for mut rest in tokens.split(|token| *token == Token::SemiColon) {
            while let Some(next) = code.skip_control(rest) {
                rest = next;
            }
            code.statement(rest);
        }
        Self { tokens, ..code }
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.settings.iter().any(|setting| !setting.is_field && setting.name == name)
    }

    /// Takes in the control structure that `tokens` start with, if any, and returns what follows.
    fn skip_control<'a>(&mut self, tokens: &'a [Token]) -> Option<&'a [Token]> {
        let first = word(tokens.first());
        let length = match first.as_str() {
            "create" => position(tokens, "begin")?,
            "declare" | "begin" => {
                self.is_declaring = first == "declare";
                1
            }
            "atomic" | "else" => 1,
            "exception" => {
                self.may_have_returned = true;
                self.conditions.extend(tokens.first().cloned());
                1
            }
            "if" | "elsif" | "elseif" | "when" | "case" => {
                let length = 1 + position(tokens.get(1..)?, "then")?;
                self.depth += usize::from(first == "if" || first == "case");
                self.conditions.extend_from_slice(tokens.get(..length)?);
                length + 1
            }
            "for" | "foreach" | "while" | "loop" => {
                let length = position(tokens, "loop")?;
                self.depth += 1;
                self.conditions.extend_from_slice(tokens.get(..length)?);
                if first.starts_with("for") {
                    self.set(tokens.get(1..2)?, Formula::Unknown);
                }
                length + 1
            }
            // A label, as in `<<outer>>`.
            _ if tokens.first() == Some(&Token::ShiftLeft) => 3,
            _ => return None,
        };
        tokens.get(length..)
    }

    fn statement(&mut self, tokens: &[Token]) {
        let rest = tokens.get(1..).unwrap_or_default();
        match word(tokens.first()).as_str() {
            "end" if is_among("if loop case", &word(rest.first())) => {
                self.depth = self.depth.saturating_sub(1);
            }
            "exit" | "continue" => self.conditions.extend_from_slice(rest),
            "return" => {
                self.may_have_returned = true;
                self.results.push(Formula::of_tokens(rest));
            }
            "insert" | "replace" | "update" | "merge" | "delete" | "with" | "select"
            | "execute" | "fetch" => self.sql(tokens),
            _ => self.assignment(tokens),
        }
    }

    fn assignment(&mut self, tokens: &[Token]) {
        let is_sign = |token: &Token| {
            matches!(token, Token::Assignment | Token::Eq)
                || (self.is_declaring && word(Some(token)) == "default")
        };
        let Some(sign) = tokens.iter().position(is_sign) else { return };
        let (target, value) = tokens.split_at(sign);
        let formula = Formula::of_tokens(value.get(1..).unwrap_or_default());
        match target {
            [name, ..] if self.is_declaring => self.set(std::slice::from_ref(name), formula),
            [_] | [_, Token::Period, _] => self.set(target, formula),
            // One part of a value, such as an element of an array.
            [_, Token::Period | Token::LBracket, ..] => self.set(target, Formula::Unknown),
            _ => {}
        }
    }

    fn set(&mut self, target: &[Token], formula: Formula) {
        let is_dotted = target.get(1) == Some(&Token::Period);
        let is_field = is_dotted && word(target.first()) == "new";
        self.settings.push(Setting {
            name: word(target.get(if is_field { 2 } else { 0 })),
            is_field,
            formula: if is_dotted && !is_field { Formula::Unknown } else { formula },
            is_conditional: self.depth > 0 || self.may_have_returned,
        });
    }

    fn sql(&mut self, tokens: &[Token]) {
        let (statement, targets) = without_into(tokens);
        let earlier = self.writes.len();
        let is_select = word(statement.first()) == "select";
        match parser(statement.clone()).parse_statement() {
            Ok(parsed) => {
                let _ = visit_statements(&parsed, |statement| {
                    self.writes.extend(writes_of(statement));
                    ControlFlow::<()>::Continue(())
                });
            }
            Err(_) if is_select || word(statement.first()) == "delete" => {}
            Err(_) => self.unread.push(tokens.iter().map(|token| word(Some(token))).collect()),
        }
        let returned = position(&statement, "returning").and_then(|at| statement.get(at + 1..));
        let formula = match (returned, self.writes.get(earlier)) {
            _ if targets.len() > 1 => Formula::Unknown,
            _ if is_select => {
                Formula::of_tokens(&[&[Token::LParen], &*statement, &[Token::RParen]].concat())
            }
            (Some([column]), Some(write)) => {
                Formula::Text(format!("(SELECT {column} FROM {})", write.table.sql))
            }
            _ => Formula::Unknown,
        };
        targets.iter().for_each(|target| self.set(target, formula.clone()));
        if is_select && targets.is_empty() {
            self.results.push(formula);
        }
    }
}

/// Returns the place of the first `keyword` that is outside brackets and `CASE … END`.
fn position(tokens: &[Token], keyword: &str) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().position(|token| {
        let word = word(Some(token));
        let is_found = depth == 0 && word == keyword;
        depth += i32::from(*token == Token::LParen || word == "case");
        depth -= i32::from(*token == Token::RParen || word == "end");
        is_found
    })
}

/// Splits PL/pgSQL's `INTO a, NEW.b` from a statement. Returns the statement and the targets.
fn without_into(tokens: &[Token]) -> (Vec<Token>, Vec<&[Token]>) {
    let is_write = is_among("insert replace update merge delete with", &word(tokens.first()));
    let start = if is_write { position(tokens, "returning") } else { Some(0) };
    let into = start.and_then(|start| Some(start + position(tokens.get(start..)?, "into")?));
    let Some(into) = into else { return (tokens.to_vec(), Vec::new()) };
    let mut at = into + 1 + usize::from(word(tokens.get(into + 1)) == "strict");
    let mut targets = Vec::new();
    loop {
        let length = if tokens.get(at + 1) == Some(&Token::Period) { 3 } else { 1 };
        targets.extend(tokens.get(at..at + length));
        at += length;
        if tokens.get(at) != Some(&Token::Comma) {
            break;
        }
        at += 1;
    }
    (tokens.iter().take(into).chain(tokens.iter().skip(at)).cloned().collect(), targets)
}

/// Spells out `NEW.*` and `OLD.*` where they stand for a list of columns.
fn expand_rows(tokens: Vec<Token>, row: &[ColumnDefinition]) -> Vec<Token> {
    let mut expanded = Vec::new();
    for token in tokens {
        expanded.push(token);
        if let [.., name, Token::Period, Token::Mul] = expanded.as_slice()
            && is_among("new old", &word(Some(name)))
            && !row.is_empty()
        {
            let name = name.clone();
            expanded.truncate(expanded.len() - 3);
            for column in row {
                let column = Token::make_word(&column.name, Some('"'));
                expanded.extend([name.clone(), Token::Period, column, Token::Comma]);
            }
            expanded.pop();
        }
    }
    expanded
}
