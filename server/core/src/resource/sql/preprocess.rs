//! Checks and adjusts SQL text and its tokens before `sqlparser` parses them.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

const MAX_STATEMENTS: usize = 1000;
/// The syntax tree takes about 500 bytes for each token.
const MAX_TOKENS: usize = 300_000;
pub(super) const MAX_JOINS: usize = 500;

/// Returns whether some database would run text that `sqlparser` treats as a string or a comment.
///
/// MySQL runs `/*! … */`. SQLite reads `@name(…)` as one parameter, including any quotes inside it.
pub(super) fn is_ambiguous(text: &str) -> bool {
    let mut pieces = text.split('(');
    let mut before = pieces.next().unwrap_or_default();
    text.contains("/*!")
        || pieces.any(|after| {
            let name = std::mem::replace(&mut before, after);
            let sigil =
                name.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_' || !c.is_ascii());
            let end = after.find(|c: char| c == ')' || c.is_ascii_whitespace());
            let opens = |inside: &str| {
                inside.contains(['\'', '"', '`', '['])
                    || inside.contains("--")
                    || inside.contains("/*")
            };
            sigil.len() < name.len()
                && sigil.ends_with(['@', '#', '$', ':'])
                && end.and_then(|end| after.get(..end)).is_none_or(opens)
        })
}

/// Checks the size limits, and rewrites syntax that `sqlparser` does not know into syntax that
/// touches the same tables.
pub(super) fn prepare(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>, String> {
    let count =
        |matches: fn(&Token) -> bool| tokens.iter().filter(|token| matches(&token.token)).count();
    if count(|token| is_word(token, "JOIN")) > MAX_JOINS
        || count(|token| *token == Token::SemiColon) > MAX_STATEMENTS
    {
        return Err(format!(
            "there are more than {MAX_JOINS} joins or {MAX_STATEMENTS} statements"
        ));
    }
    let positions: Vec<_> = (0..tokens.len())
        .filter(|at| {
            tokens.get(*at).is_some_and(|token| !matches!(token.token, Token::Whitespace(_)))
        })
        .collect();
    if positions.len() > MAX_TOKENS {
        return Err(format!("there are more than {MAX_TOKENS} tokens"));
    }
    let mut edits = Vec::new();
    for (index, position) in positions.iter().enumerate() {
        let near = |offset| {
            index
                .checked_add_signed(offset)
                .and_then(|at| tokens.get(*positions.get(at)?))
                .map_or(&Token::EOF, |token| &token.token)
        };
        let is = |offset, word| is_word(near(offset), word);
        let ends_value = matches!(near(-1), Token::RParen)
            || matches!(near(-1), Token::Word(word) if word.keyword == Keyword::NoKeyword);
        let exclude_length = if is(1, "GROUP") || is(1, "TIES") {
            2
        } else if (is(1, "CURRENT") && is(2, "ROW")) || (is(1, "NO") && is(2, "OTHERS")) {
            3
        } else {
            0
        };
        if is(0, "GLOB")
            && matches!(near(1), Token::SingleQuotedString(_))
            && (ends_value || is(-1, "NOT"))
        {
            edits.push((*position, Token::make_keyword("LIKE")));
        } else if is(0, "ISNULL") && ends_value && *near(1) != Token::LParen {
            edits.push((*position, Token::make_keyword("NOTNULL")));
        } else if is(0, "SYMMETRIC") && is(-1, "BETWEEN") {
            edits.push((*position, blank()));
        } else if is(0, "EXCLUDE") && *near(exclude_length) == Token::RParen {
            edits.extend(
                positions
                    .iter()
                    .skip(index)
                    .take(exclude_length.unsigned_abs())
                    .map(|at| (*at, blank())),
            );
        }
    }
    for (at, token) in edits {
        if let Some(slot) = tokens.get_mut(at) {
            slot.token = token;
        }
    }
    Ok(tokens)
}

fn blank() -> Token {
    Token::Whitespace(sqlparser::tokenizer::Whitespace::Space)
}

fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}
