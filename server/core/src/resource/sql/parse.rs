//! Parses SQL in both dialects, with limits on its size and with enough stack.

use std::collections::BTreeSet;

use sqlparser::ast::Statement;
use sqlparser::dialect::{Dialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::keywords::Keyword::{FROM, IN, INTO, JOIN, SELECT, TABLE};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::preprocess;
use crate::diagnostic::excerpt;
use crate::resource::InvalidArguments;

const MAX_SQL_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 100;
/// The stack to reserve for each byte of SQL. `1+1+1…` is parsed in a loop, but its syntax tree is
/// as deep as the text is long.
const STACK_PER_BYTE: usize = 256;
/// The stack to reserve for each level of nesting. `sqlparser` protects its stack against nested
/// parentheses, but not against nested joins.
const STACK_PER_LEVEL: usize = 256 << 10;

/// The statements in each dialect that was parsed. The flag is true for SQLite's dialect.
pub(super) type ParsedStatements<'a> = [(bool, &'a [Statement])];

/// Parses `text` and passes the statements to `then`.
///
/// `then` runs, and the syntax trees are dropped, on a stack that is large enough for them.
pub(super) fn with_parsed<T>(
    text: &str,
    then: impl FnOnce(&ParsedStatements<'_>) -> Result<T, InvalidArguments>,
) -> Result<T, InvalidArguments> {
    if text.len() > MAX_SQL_BYTES || text.contains('\0') {
        return Err(InvalidArguments::new("the SQL can have at most 1 MiB, and no NUL byte"));
    }
    let joins =
        text.as_bytes().windows(4).filter(|word| word.eq_ignore_ascii_case(b"join")).count();
    let levels = 2 + joins.min(preprocess::MAX_JOINS) + text.matches('(').count().min(MAX_DEPTH);
    let stack = STACK_PER_LEVEL * levels + STACK_PER_BYTE * text.len();
    stacker::maybe_grow(stack, stack, || parse_in_both_dialects(text, then))
}

/// Parses `text` as PostgreSQL and, if the result could differ, also as SQLite.
///
/// The gate does not know which database will run the SQL, and the two have different rules for
/// quotes and comments.
fn parse_in_both_dialects<T>(
    text: &str,
    then: impl FnOnce(&ParsedStatements<'_>) -> Result<T, InvalidArguments>,
) -> Result<T, InvalidArguments> {
    let mut parses = vec![DialectParse::new(text, &PostgreSqlDialect {})];
    let may_differ = text.contains(['$', '[', '`', '\\', '\r']) || text.contains("/*");
    if may_differ || parses.iter().all(|attempt| attempt.statements.is_err()) {
        parses.push(DialectParse::new(text, &SQLiteDialect {}));
    }
    let (parsed, failed): (Vec<_>, Vec<_>) =
        parses.iter().partition(|attempt| attempt.statements.is_ok());
    if let (None, Some(DialectParse { statements: Err(cause), .. })) =
        (parsed.first(), failed.first())
    {
        return Err(InvalidArguments(excerpt(&format!("the SQL does not parse: {cause}"))));
    }
    let is_seen = |position| parsed.iter().any(|attempt| attempt.code_positions.contains(position));
    if preprocess::is_ambiguous(text)
        || !failed.iter().flat_map(|attempt| &attempt.code_positions).all(is_seen)
    {
        return Err(InvalidArguments::new(
            "databases disagree on where the strings or comments in this SQL end",
        ));
    }

    let dialects = [false, true].into_iter().zip(&parses);
    let parses: Vec<_> = dialects
        .filter_map(|(is_sqlite, attempt)| Some((is_sqlite, attempt.statements.as_deref().ok()?)))
        .collect();
    if parses.iter().all(|(_, statements)| statements.is_empty()) {
        return Err(InvalidArguments::new("the SQL has no statement"));
    }
    then(&parses)
}

/// The result of parsing SQL in one dialect.
struct DialectParse {
    statements: Result<Vec<Statement>, String>,
    /// The positions of the tokens that, in this dialect, can introduce a statement, a table or a
    /// function call.
    code_positions: BTreeSet<Location>,
}

impl DialectParse {
    fn new(text: &str, dialect: &dyn Dialect) -> Self {
        let mut tokens = Vec::new();
        let tokenized = Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut tokens);
        let is_code = |token: &&TokenWithSpan| match &token.token {
            Token::Word(word) => matches!(word.keyword, SELECT | FROM | JOIN | TABLE | IN | INTO),
            token => matches!(token, Token::SemiColon | Token::Comma | Token::LParen),
        };
        let code_positions = tokens.iter().filter(is_code).map(|token| token.span.start).collect();
        let statements =
            tokenized.map_err(|error| error.to_string()).and_then(|()| parse(tokens, dialect));
        Self { statements, code_positions }
    }
}

fn parse(tokens: Vec<TokenWithSpan>, dialect: &dyn Dialect) -> Result<Vec<Statement>, String> {
    let tokens = preprocess::prepare(tokens)?;
    let mut parser =
        Parser::new(dialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
    let statements = parser
        .parse_statements()
        .map_err(|error| error.to_string().replace("sql parser error: ", ""))?;
    // `sqlparser` stops at a stray `END` without reporting an error.
    match parser.peek_token().token {
        Token::EOF => Ok(statements),
        token => Err(format!("unexpected `{token}` after the end of a statement")),
    }
}
