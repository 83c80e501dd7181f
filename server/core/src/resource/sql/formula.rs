//! The text of a value that is assigned to a column, and the words that make one vary.

use sqlparser::ast::{Expr, Value};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

/// A longer formula is not read, since its tree could be too deep for the stack.
const MAX_FORMULA_BYTES: usize = 2048;

/// Keywords that give the present time.
pub(super) const CLOCK_WORDS: &str =
    "current_date current_time current_timestamp localtime localtimestamp";
pub(super) const CLOCK_CALLS: &str =
    "clock_timestamp now statement_timestamp timeofday transaction_timestamp";
/// SQLite's functions that give the present time if they have no argument.
pub(super) const SQLITE_CLOCKS: &str = "date datetime julianday time unixepoch";
/// Functions that give a random value or a new id.
pub(super) const RANDOM_CALLS: &str = "currval gen_random_bytes gen_random_uuid gen_salt \
    inet_client_port last_insert_rowid lastval nextval pg_backend_pid pg_current_xact_id random \
    random_normal randomblob txid_current uuid_generate_v1 uuid_generate_v1mc uuid_generate_v4 \
    uuid_generate_v7 uuidv4 uuidv7";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Formula {
    /// A literal other than `NULL`. One `INSERT` may have thousands, so their text is not kept.
    Literal,
    Text(String),
    /// A value that cannot be traced, as from `SELECT *`.
    Unknown,
}

impl Formula {
    pub fn of(expr: &Expr) -> Self {
        match expr {
            Expr::Value(literal) if literal.value != Value::Null => Self::Literal,
            _ => Self::Text(expr.to_string()),
        }
    }

    pub fn of_tokens(tokens: &[Token]) -> Self {
        whole_expression(tokens.to_vec()).as_ref().map_or(Self::Unknown, Self::of)
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Literal | Self::Unknown => "",
        }
    }

    pub fn parse(&self) -> Option<Expr> {
        let text = Some(self.text()).filter(|text| (1..=MAX_FORMULA_BYTES).contains(&text.len()));
        whole_expression(tokens(text?))
    }
}

fn whole_expression(tokens: Vec<Token>) -> Option<Expr> {
    let mut parser = parser(tokens);
    let expr = parser.parse_expr().ok()?;
    (parser.peek_token().token == Token::EOF).then_some(expr)
}

pub(super) fn parser(tokens: Vec<Token>) -> Parser<'static> {
    Parser::new(&PostgreSqlDialect {}).with_tokens(tokens)
}

/// Returns the tokens of `text` without white space or comments.
pub(super) fn tokens(text: &str) -> Vec<Token> {
    let is_sqlite = text.contains('`') && !text.contains('$');
    let dialect: &dyn Dialect = if is_sqlite { &SQLiteDialect {} } else { &PostgreSqlDialect {} };
    let mut tokens = Tokenizer::new(dialect, text).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    tokens
}

/// Returns a name or keyword in lower case, and nothing for any other token.
pub(super) fn word(token: Option<&Token>) -> String {
    match token {
        Some(Token::Word(word)) => word.value.to_lowercase(),
        _ => String::new(),
    }
}

pub(super) fn is_among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|entry| entry == word)
}

/// Whether a string stands for the present time, where a time is expected.
pub(super) fn means_now(text: &str) -> bool {
    is_among("now subsec subsecond", &text.to_lowercase())
}

/// Returns the names of the functions that `tokens` call.
pub(super) fn calls(tokens: &[Token]) -> impl Iterator<Item = String> {
    let opens = |pair: &&[Token]| pair.last() == Some(&Token::LParen);
    tokens.windows(2).filter(opens).map(|pair| word(pair.first()))
}

/// Whether `tokens` read the clock, or draw a random value or a new id.
pub(super) fn is_volatile(tokens: &[Token]) -> bool {
    let is_bare_clock = |three: &[Token]| {
        matches!(three, [_, Token::LParen, Token::RParen])
            && is_among(SQLITE_CLOCKS, &word(three.first()))
    };
    let is_now = |token: &Token| match token {
        Token::SingleQuotedString(text) => means_now(text),
        _ => is_among(CLOCK_WORDS, &word(Some(token))),
    };
    calls(tokens).any(|name| is_among(CLOCK_CALLS, &name) || is_among(RANDOM_CALLS, &name))
        || tokens.windows(3).any(is_bare_clock)
        || tokens.iter().any(is_now)
}
