//! Formulas, which are the expressions assigned to columns, and helpers that inspect SQL tokens.

use sqlparser::ast::{Expr, Value};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

/// A longer formula is not parsed, because its syntax tree could overflow the stack.
const MAX_FORMULA_BYTES: usize = 2048;

/// Keywords that return the current time.
pub(super) const CLOCK_KEYWORDS: &str =
    "current_date current_time current_timestamp localtime localtimestamp";
/// Functions that return the current time.
pub(super) const CLOCK_FUNCTIONS: &str =
    "clock_timestamp now statement_timestamp timeofday transaction_timestamp";
/// SQLite's functions that return the current time if they have no argument.
pub(super) const SQLITE_CLOCK_FUNCTIONS: &str = "date datetime julianday time unixepoch";
/// Functions that return a random value or a new id.
pub(super) const RANDOM_FUNCTIONS: &str = "currval gen_random_bytes gen_random_uuid gen_salt \
    inet_client_port last_insert_rowid lastval nextval pg_backend_pid pg_current_xact_id random \
    random_normal randomblob txid_current uuid_generate_v1 uuid_generate_v1mc uuid_generate_v4 \
    uuid_generate_v7 uuidv4 uuidv7";

/// The expression that is assigned to a column or a variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Formula {
    /// A literal other than `NULL`. Its text is not stored, because one `INSERT` may have
    /// thousands.
    Literal,
    Text(String),
    /// A value that cannot be traced, as from `SELECT *`.
    Unknown,
}

impl Formula {
    pub fn from_expr(expr: &Expr) -> Self {
        match expr {
            Expr::Value(literal) if literal.value != Value::Null => Self::Literal,
            _ => Self::Text(expr.to_string()),
        }
    }

    pub fn from_tokens(tokens: &[Token]) -> Self {
        parse_expression(tokens.to_vec()).as_ref().map_or(Self::Unknown, Self::from_expr)
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Literal | Self::Unknown => "",
        }
    }

    pub fn parse(&self) -> Option<Expr> {
        let text = Some(self.text()).filter(|text| (1..=MAX_FORMULA_BYTES).contains(&text.len()));
        parse_expression(tokenize(text?))
    }
}

/// Parses `tokens` as one expression. Returns `None` if they are invalid, or if any are left over.
fn parse_expression(tokens: Vec<Token>) -> Option<Expr> {
    let mut parser = parser(tokens);
    let expr = parser.parse_expr().ok()?;
    (parser.peek_token().token == Token::EOF).then_some(expr)
}

pub(super) fn parser(tokens: Vec<Token>) -> Parser<'static> {
    Parser::new(&PostgreSqlDialect {}).with_tokens(tokens)
}

/// Returns the tokens of `text` without white space or comments.
pub(super) fn tokenize(text: &str) -> Vec<Token> {
    let is_sqlite = text.contains('`') && !text.contains('$');
    let dialect: &dyn Dialect = if is_sqlite { &SQLiteDialect {} } else { &PostgreSqlDialect {} };
    let mut tokens = Tokenizer::new(dialect, text).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    tokens
}

/// Returns the text of a name or a keyword in lower case. Returns an empty string for any other
/// token.
pub(super) fn lowercase_word(token: Option<&Token>) -> String {
    match token {
        Some(Token::Word(word)) => word.value.to_lowercase(),
        _ => String::new(),
    }
}

/// Returns whether `word` is in `list`, whose entries are separated by white space.
pub(super) fn is_in_list(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|entry| entry == word)
}

/// Returns whether a string literal means the current time, where a time is expected.
pub(super) fn means_now(text: &str) -> bool {
    is_in_list("now subsec subsecond", &text.to_lowercase())
}

/// Returns the names of the functions that `tokens` call.
pub(super) fn called_functions(tokens: &[Token]) -> impl Iterator<Item = String> {
    let opens = |pair: &&[Token]| pair.last() == Some(&Token::LParen);
    tokens.windows(2).filter(opens).map(|pair| lowercase_word(pair.first()))
}

/// Returns whether `tokens` read the clock, or generate a random value or a new id.
pub(super) fn is_volatile(tokens: &[Token]) -> bool {
    let is_bare_clock = |three: &[Token]| {
        matches!(three, [_, Token::LParen, Token::RParen])
            && is_in_list(SQLITE_CLOCK_FUNCTIONS, &lowercase_word(three.first()))
    };
    let is_now = |token: &Token| match token {
        Token::SingleQuotedString(text) => means_now(text),
        _ => is_in_list(CLOCK_KEYWORDS, &lowercase_word(Some(token))),
    };
    called_functions(tokens)
        .any(|name| is_in_list(CLOCK_FUNCTIONS, &name) || is_in_list(RANDOM_FUNCTIONS, &name))
        || tokens.windows(3).any(is_bare_clock)
        || tokens.iter().any(is_now)
}
