//! The tables that SQL reads and writes, in PostgreSQL's dialect or SQLite's.

mod assignments;
mod code;
mod definition;
mod extent;
mod formula;
mod functions;
mod generated;
mod inserted;
mod origin;
mod outline;
mod repeatable;
mod scope;
mod statement;
mod tokens;
mod writes;

use std::collections::BTreeSet;

use countersign_types::Class;
use sqlparser::ast::Statement;
use sqlparser::dialect::{Dialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::keywords::Keyword::{FROM, IN, INTO, JOIN, SELECT, TABLE};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

pub use self::definition::{
    ColumnDefinition, Definition, Function, NEXT_ID, RelationKind, Trigger, sqlite_formula,
};
pub use self::extent::{Extent, Finder, GivenColumns, NewRows, RowSource};
pub use self::generated::{ColumnComparison, Comparison, Freshness, Mask};
pub use self::inserted::inserted_texts;
pub use self::origin::ColumnId;
pub use self::outline::{Outline, TableName};
pub use self::repeatable::is_idempotent;
use super::{Invalid, Part};
use crate::mistake::excerpt;

const MAX_SQL_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 100;
/// `1+1+1…` parses in a loop, and makes a tree as deep as it is long.
const STACK_PER_BYTE: usize = 256;
/// The library guards its stack against nested brackets, and not against nested joins.
const STACK_PER_LEVEL: usize = 256 << 10;

pub(super) fn read(text: &str, floor: Class) -> Result<Vec<Part>, Invalid> {
    parsed(text, |readings| {
        let statements = readings.iter().flat_map(|(_, statements)| *statements);
        statements.map(|statement| statement::read(statement, floor)).collect()
    })
}

/// Each way to read the text must be fit for a trial. The outline is of the database's own way.
pub fn outline(text: &str, is_sqlite: bool) -> Result<Outline, Invalid> {
    parsed(text, |readings| {
        let outlines =
            readings.iter().map(|(dialect, it)| Ok((*dialect == is_sqlite, outline::of(it)?)));
        let outlines: Vec<_> = outlines.collect::<Result<_, Invalid>>()?;
        Ok(outlines
            .into_iter()
            .max_by_key(|(is_own, _)| *is_own)
            .map(|(_, it)| it)
            .unwrap_or_default())
    })
}

/// The statements, after whether they are as SQLite has them.
type Readings<'a> = [(bool, &'a [Statement])];

/// `then` runs, and the trees are dropped, on a stack that is deep enough for them.
fn parsed<T>(
    text: &str,
    then: impl FnOnce(&Readings<'_>) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    if text.len() > MAX_SQL_BYTES || text.contains('\0') {
        return Err(Invalid::new("SQL has at most 1 MiB, and no NUL"));
    }
    let joins =
        text.as_bytes().windows(4).filter(|word| word.eq_ignore_ascii_case(b"join")).count();
    let levels = 2 + joins.min(tokens::MAX_JOINS) + text.matches('(').count().min(MAX_DEPTH);
    let stack = STACK_PER_LEVEL * levels + STACK_PER_BYTE * text.len();
    stacker::maybe_grow(stack, stack, || read_both_ways(text, then))
}

/// The gate does not know which database will run it, and they quote and comment differently.
fn read_both_ways<T>(
    text: &str,
    then: impl FnOnce(&Readings<'_>) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    let mut readings = vec![Reading::new(text, &PostgreSqlDialect {})];
    let may_differ = text.contains(['$', '[', '`', '\\', '\r']) || text.contains("/*");
    if may_differ || readings.iter().all(|reading| reading.statements.is_err()) {
        readings.push(Reading::new(text, &SQLiteDialect {}));
    }
    let (parsed, failed): (Vec<_>, Vec<_>) =
        readings.iter().partition(|reading| reading.statements.is_ok());
    if let (None, Some(Reading { statements: Err(cause), .. })) = (parsed.first(), failed.first()) {
        return Err(Invalid(excerpt(&format!("the SQL does not parse: {cause}"))));
    }
    let is_seen = |place| parsed.iter().any(|reading| reading.code.contains(place));
    if tokens::is_ambiguous(text) || !failed.iter().flat_map(|reading| &reading.code).all(is_seen) {
        return Err(Invalid::new(
            "databases disagree on where the strings or comments in this SQL end",
        ));
    }

    let dialects = [false, true].into_iter().zip(&readings);
    let readings: Vec<_> = dialects
        .filter_map(|(is_sqlite, it)| Some((is_sqlite, it.statements.as_deref().ok()?)))
        .collect();
    if readings.iter().all(|(_, statements)| statements.is_empty()) {
        return Err(Invalid::new("the SQL has no statement"));
    }
    then(&readings)
}

struct Reading {
    statements: Result<Vec<Statement>, String>,
    /// Where this dialect sees what can bring in a statement, a table or a call.
    code: BTreeSet<Location>,
}

impl Reading {
    fn new(text: &str, dialect: &dyn Dialect) -> Self {
        let mut tokens = Vec::new();
        let tokenized = Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut tokens);
        let is_code = |token: &&TokenWithSpan| match &token.token {
            Token::Word(word) => matches!(word.keyword, SELECT | FROM | JOIN | TABLE | IN | INTO),
            token => matches!(token, Token::SemiColon | Token::Comma | Token::LParen),
        };
        let code = tokens.iter().filter(is_code).map(|token| token.span.start).collect();
        let statements =
            tokenized.map_err(|error| error.to_string()).and_then(|()| parse(tokens, dialect));
        Self { statements, code }
    }
}

fn parse(tokens: Vec<TokenWithSpan>, dialect: &dyn Dialect) -> Result<Vec<Statement>, String> {
    let tokens = tokens::prepare(tokens)?;
    let mut parser =
        Parser::new(dialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
    let statements = parser
        .parse_statements()
        .map_err(|error| error.to_string().replace("sql parser error: ", ""))?;
    // The library stops without a word at a stray `END`.
    match parser.peek_token().token {
        Token::EOF => Ok(statements),
        token => Err(format!("`{token}` follows a whole statement")),
    }
}
