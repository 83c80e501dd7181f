//! Parses the body of a trigger or a function, in SQLite's trigger syntax, PL/pgSQL or plain SQL.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sqlparser::ast::visit_statements;
use sqlparser::tokenizer::Token;

use super::definition::ColumnDefinition;
use super::formula::{Formula, is_in_list, lowercase_word, parser, tokenize};
use super::writes::{TableWrite, writes_of};

/// What the body of a trigger or a function writes, assigns and returns.
#[derive(Default)]
pub(super) struct RoutineBody {
    pub tokens: Vec<Token>,
    pub writes: Vec<TableWrite>,
    pub assignments: Vec<BodyAssignment>,
    /// The values that the body may return.
    pub results: Vec<Formula>,
    /// The tokens of every condition that decides which statements run.
    pub conditions: Vec<Token>,
    /// For each write that could not be parsed, the words that it contains.
    pub unparsed_writes: Vec<BTreeSet<String>>,
    /// The parser is inside a `DECLARE` section.
    is_declaring: bool,
    /// The number of branches and loops that the parser is inside.
    depth: usize,
    may_have_returned: bool,
}

/// An assignment to a variable, or to a field of `NEW`.
pub(super) struct BodyAssignment {
    pub name: String,
    /// The target is `NEW.name`, and not a variable.
    pub is_field: bool,
    pub formula: Formula,
    pub is_conditional: bool,
}

impl RoutineBody {
    /// Parses a body. `row` lists the columns that `NEW.*` and `OLD.*` stand for.
    pub fn parse(text: &str, row: &[ColumnDefinition]) -> Self {
        let tokens = expand_row_wildcards(tokenize(text), row);
        let mut body = Self::default();
        for mut rest in tokens.split(|token| *token == Token::SemiColon) {
            while let Some(next) = body.consume_control_structure(rest) {
                rest = next;
            }
            body.parse_statement(rest);
        }
        Self { tokens, ..body }
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.assignments.iter().any(|assignment| !assignment.is_field && assignment.name == name)
    }

    /// Records the control structure at the start of `tokens`, and returns the tokens after it.
    /// Returns `None` if there is none.
    fn consume_control_structure<'a>(&mut self, tokens: &'a [Token]) -> Option<&'a [Token]> {
        let first = lowercase_word(tokens.first());
        let length = match first.as_str() {
            "create" => find_keyword(tokens, "begin")?,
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
                let length = 1 + find_keyword(tokens.get(1..)?, "then")?;
                self.depth += usize::from(first == "if" || first == "case");
                self.conditions.extend_from_slice(tokens.get(..length)?);
                length + 1
            }
            "for" | "foreach" | "while" | "loop" => {
                let length = find_keyword(tokens, "loop")?;
                self.depth += 1;
                self.conditions.extend_from_slice(tokens.get(..length)?);
                if first.starts_with("for") {
                    self.add_assignment(tokens.get(1..2)?, Formula::Unknown);
                }
                length + 1
            }
            // A label, as in `<<outer>>`.
            _ if tokens.first() == Some(&Token::ShiftLeft) => 3,
            _ => return None,
        };
        tokens.get(length..)
    }

    fn parse_statement(&mut self, tokens: &[Token]) {
        let rest = tokens.get(1..).unwrap_or_default();
        match lowercase_word(tokens.first()).as_str() {
            "end" if is_in_list("if loop case", &lowercase_word(rest.first())) => {
                self.depth = self.depth.saturating_sub(1);
            }
            "exit" | "continue" => self.conditions.extend_from_slice(rest),
            "return" => {
                self.may_have_returned = true;
                self.results.push(Formula::from_tokens(rest));
            }
            "insert" | "replace" | "update" | "merge" | "delete" | "with" | "select"
            | "execute" | "fetch" => self.parse_embedded_sql(tokens),
            _ => self.parse_assignment(tokens),
        }
    }

    fn parse_assignment(&mut self, tokens: &[Token]) {
        let is_sign = |token: &Token| {
            matches!(token, Token::Assignment | Token::Eq)
                || (self.is_declaring && lowercase_word(Some(token)) == "default")
        };
        let Some(sign) = tokens.iter().position(is_sign) else { return };
        let (target, value) = tokens.split_at(sign);
        let formula = Formula::from_tokens(value.get(1..).unwrap_or_default());
        match target {
            [name, ..] if self.is_declaring => {
                self.add_assignment(std::slice::from_ref(name), formula)
            }
            [_] | [_, Token::Period, _] => self.add_assignment(target, formula),
            // The target is one part of a value, such as an element of an array.
            [_, Token::Period | Token::LBracket, ..] => {
                self.add_assignment(target, Formula::Unknown)
            }
            _ => {}
        }
    }

    fn add_assignment(&mut self, target: &[Token], formula: Formula) {
        let is_dotted = target.get(1) == Some(&Token::Period);
        let is_field = is_dotted && lowercase_word(target.first()) == "new";
        self.assignments.push(BodyAssignment {
            name: lowercase_word(target.get(if is_field { 2 } else { 0 })),
            is_field,
            formula: if is_dotted && !is_field { Formula::Unknown } else { formula },
            is_conditional: self.depth > 0 || self.may_have_returned,
        });
    }

    /// Records the writes of an embedded SQL statement, and the values that it selects or returns.
    fn parse_embedded_sql(&mut self, tokens: &[Token]) {
        let (statement, targets) = split_into_clause(tokens);
        let earlier = self.writes.len();
        let is_select = lowercase_word(statement.first()) == "select";
        match parser(statement.clone()).parse_statement() {
            Ok(parsed) => {
                let _ = visit_statements(&parsed, |statement| {
                    self.writes.extend(writes_of(statement));
                    ControlFlow::<()>::Continue(())
                });
            }
            Err(_) if is_select || lowercase_word(statement.first()) == "delete" => {}
            Err(_) => self
                .unparsed_writes
                .push(tokens.iter().map(|token| lowercase_word(Some(token))).collect()),
        }
        let returned = find_keyword(&statement, "returning").and_then(|at| statement.get(at + 1..));
        let formula = match (returned, self.writes.get(earlier)) {
            _ if targets.len() > 1 => Formula::Unknown,
            _ if is_select => {
                Formula::from_tokens(&[&[Token::LParen], &*statement, &[Token::RParen]].concat())
            }
            (Some([column]), Some(write)) => {
                Formula::Text(format!("(SELECT {column} FROM {})", write.table.sql))
            }
            _ => Formula::Unknown,
        };
        targets.iter().for_each(|target| self.add_assignment(target, formula.clone()));
        if is_select && targets.is_empty() {
            self.results.push(formula);
        }
    }
}

/// Returns the index of the first `keyword` that is outside parentheses and outside `CASE … END`.
fn find_keyword(tokens: &[Token], keyword: &str) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().position(|token| {
        let word = lowercase_word(Some(token));
        let is_found = depth == 0 && word == keyword;
        depth += i32::from(*token == Token::LParen || word == "case");
        depth -= i32::from(*token == Token::RParen || word == "end");
        is_found
    })
}

/// Removes PL/pgSQL's `INTO a, NEW.b` from a statement. Returns the remaining statement and the
/// targets.
fn split_into_clause(tokens: &[Token]) -> (Vec<Token>, Vec<&[Token]>) {
    let is_write =
        is_in_list("insert replace update merge delete with", &lowercase_word(tokens.first()));
    let start = if is_write { find_keyword(tokens, "returning") } else { Some(0) };
    let into = start.and_then(|start| Some(start + find_keyword(tokens.get(start..)?, "into")?));
    let Some(into) = into else { return (tokens.to_vec(), Vec::new()) };
    let mut at = into + 1 + usize::from(lowercase_word(tokens.get(into + 1)) == "strict");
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

/// Replaces `NEW.*` and `OLD.*` with the list of columns that they stand for.
fn expand_row_wildcards(tokens: Vec<Token>, row: &[ColumnDefinition]) -> Vec<Token> {
    let mut expanded = Vec::new();
    for token in tokens {
        expanded.push(token);
        if let [.., name, Token::Period, Token::Mul] = expanded.as_slice()
            && is_in_list("new old", &lowercase_word(Some(name)))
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
