//! What must be settled about the text and its tokens before the library parses them.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

const MAX_STATEMENTS: usize = 1000;
/// The tree takes about 500 bytes for each.
const MAX_TOKENS: usize = 300_000;
pub(super) const MAX_JOINS: usize = 500;

/// Whether some database takes for code what the library takes for a string or a comment.
///
/// MySQL runs `/*! … */`. SQLite reads `@name(…)` as one parameter, quotes inside it included.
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

/// Checks the limits, and respells what the library does not know in a way that
/// touches the same tables.
pub(super) fn prepare(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>, String> {
    let count =
        |is_it: fn(&Token) -> bool| tokens.iter().filter(|token| is_it(&token.token)).count();
    if count(|token| is_word(token, "JOIN")) > MAX_JOINS
        || count(|token| *token == Token::SemiColon) > MAX_STATEMENTS
    {
        return Err(format!("it has more than {MAX_JOINS} joins or {MAX_STATEMENTS} statements"));
    }
    let places: Vec<_> = (0..tokens.len())
        .filter(|at| {
            tokens.get(*at).is_some_and(|token| !matches!(token.token, Token::Whitespace(_)))
        })
        .collect();
    if places.len() > MAX_TOKENS {
        return Err(format!("it has more than {MAX_TOKENS} tokens"));
    }
    let mut edits = Vec::new();
    for (index, place) in places.iter().enumerate() {
        let near = |offset| {
            index
                .checked_add_signed(offset)
                .and_then(|at| tokens.get(*places.get(at)?))
                .map_or(&Token::EOF, |token| &token.token)
        };
        let is = |offset, word| is_word(near(offset), word);
        let ends_value = matches!(near(-1), Token::RParen)
            || matches!(near(-1), Token::Word(word) if word.keyword == Keyword::NoKeyword);
        let exclusion = match () {
            () if is(1, "GROUP") || is(1, "TIES") => 2,
            () if (is(1, "CURRENT") && is(2, "ROW")) || (is(1, "NO") && is(2, "OTHERS")) => 3,
            () => 0,
        };
        if is(0, "GLOB")
            && matches!(near(1), Token::SingleQuotedString(_))
            && (ends_value || is(-1, "NOT"))
        {
            edits.push((*place, Token::make_keyword("LIKE")));
        } else if is(0, "ISNULL") && ends_value && *near(1) != Token::LParen {
            edits.push((*place, Token::make_keyword("NOTNULL")));
        } else if is(0, "SYMMETRIC") && is(-1, "BETWEEN") {
            edits.push((*place, blank()));
        } else if is(0, "EXCLUDE") && *near(exclusion) == Token::RParen {
            edits.extend(
                places.iter().skip(index).take(exclusion.unsigned_abs()).map(|at| (*at, blank())),
            );
        }
    }
    for (at, token) in edits {
        tokens.get_mut(at).into_iter().for_each(|place| place.token = token.clone());
    }
    Ok(tokens)
}

fn blank() -> Token {
    Token::Whitespace(sqlparser::tokenizer::Whitespace::Space)
}

fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}
