//! A strict parser for JSON from agents. It refuses input that two programs could read differently.

use countersign_types::escape::escape_hidden;
use jiter::{Jiter, JiterError, Peek};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value};

use crate::diagnostic::excerpt;

pub const MAX_DEPTH: usize = 64;
/// The most values that one document may have. A parsed value takes far more memory than its text,
/// so a limit on bytes is not enough.
pub const MAX_VALUES: usize = 1_000_000;
const MAX_OBJECTS: usize = 100_000;

/// The prefix of serde_json's private keys. When serde_json parses an object with such a key again,
/// it reads the object as a different value.
const RESERVED_KEY_PREFIX: &str = "$serde_json::";

/// The reason that `parse` refused a document.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum JsonError {
    #[error("malformed JSON: {0}")]
    Malformed(String),
    #[error("duplicate key `{0}`")]
    DuplicateKey(String),
    #[error("keys that start with `{RESERVED_KEY_PREFIX}` are reserved")]
    ReservedKey,
    #[error("nesting is deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("there are more than {MAX_VALUES} values, or {MAX_OBJECTS} objects")]
    TooManyValues,
    #[error("the number `{0}` cannot be kept exactly; send it as a string")]
    InexactNumber(String),
}

/// Parses `bytes`. Duplicate keys are refused, and so are numbers that would change if they were
/// written out again.
pub fn parse(bytes: &[u8]) -> Result<Value, JsonError> {
    let mut parser = StrictParser { jiter: Jiter::new(bytes), value_count: 0, object_count: 0 };
    parser.parse_document().map_err(|failure| match failure {
        ParseFailure::Syntax(error) => JsonError::Malformed(error.description(&parser.jiter)),
        ParseFailure::Refused(error) => error,
    })
}

/// Returns `value` as compact JSON text. A `Value` has exactly one such text, with its keys sorted
/// and every integer exact.
#[expect(clippy::expect_used, reason = "our own types have string keys")]
pub fn text(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("the value is plain JSON")
}

/// The reason that parsing stopped. A syntax error needs the parser to describe its position.
enum ParseFailure {
    Syntax(JiterError),
    Refused(JsonError),
}

impl From<JiterError> for ParseFailure {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// A parser that counts the values and objects that it has read.
struct StrictParser<'a> {
    jiter: Jiter<'a>,
    value_count: usize,
    object_count: usize,
}

impl StrictParser<'_> {
    fn parse_document(&mut self) -> Result<Value, ParseFailure> {
        let first = self.jiter.peek()?;
        let value = self.parse_value(first, 0)?;
        self.jiter.finish()?;
        Ok(value)
    }

    fn parse_value(&mut self, peek: Peek, depth: usize) -> Result<Value, ParseFailure> {
        self.value_count += 1;
        self.object_count += usize::from(peek == Peek::Object);
        if self.value_count > MAX_VALUES || self.object_count > MAX_OBJECTS {
            return Err(ParseFailure::Refused(JsonError::TooManyValues));
        }
        Ok(match peek {
            Peek::Null => self.jiter.known_null().map(|()| Value::Null)?,
            Peek::True | Peek::False => self.jiter.known_bool(peek)?.into(),
            Peek::String => self.jiter.known_str()?.into(),
            Peek::Array | Peek::Object if depth == MAX_DEPTH => {
                return Err(ParseFailure::Refused(JsonError::TooDeep));
            }
            Peek::Array => self.parse_array(depth + 1)?.into(),
            Peek::Object => self.parse_object(depth + 1)?.into(),
            _ => {
                let literal = String::from_utf8_lossy(self.jiter.known_number_bytes(peek)?);
                let inexact = || ParseFailure::Refused(JsonError::InexactNumber(excerpt(&literal)));
                exact_number(&literal).ok_or_else(inexact)?.into()
            }
        })
    }

    fn parse_array(&mut self, depth: usize) -> Result<Vec<Value>, ParseFailure> {
        let mut items = Vec::new();
        let mut next = self.jiter.known_array()?;
        while let Some(peek) = next {
            items.push(self.parse_value(peek, depth)?);
            next = self.jiter.array_step()?;
        }
        Ok(items)
    }

    fn parse_object(&mut self, depth: usize) -> Result<Map<String, Value>, ParseFailure> {
        let mut members = Map::new();
        let mut next = self.jiter.known_object()?.map(str::to_owned);
        while let Some(key) = next {
            if members.contains_key(&key) {
                return Err(ParseFailure::Refused(JsonError::DuplicateKey(escape_hidden(
                    &excerpt(&key),
                ))));
            }
            if key.starts_with(RESERVED_KEY_PREFIX) {
                return Err(ParseFailure::Refused(JsonError::ReservedKey));
            }
            let peek = self.jiter.peek()?;
            members.insert(key, self.parse_value(peek, depth)?);
            next = self.jiter.next_key()?.map(str::to_owned);
        }
        Ok(members)
    }
}

/// Parses a number, or returns `None` if writing it out again would give a different value.
fn exact_number(literal: &str) -> Option<Number> {
    if !literal.contains(['.', 'e', 'E']) {
        return Number::from_i128(literal.parse().ok()?);
    }
    let float: f64 = literal.parse().ok()?;
    // The nearest float has the right magnitude, so only digits can have been lost.
    Number::from_f64(float)
        .filter(|_| significant_digits(literal) == significant_digits(&format!("{float:e}")))
}

/// Returns the digits of a number's mantissa, without leading or trailing zeros.
fn significant_digits(literal: &str) -> String {
    let mantissa = literal.chars().take_while(|c| !matches!(c, 'e' | 'E'));
    mantissa.filter(char::is_ascii_digit).collect::<String>().trim_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(json: &str) -> Result<String, JsonError> {
        parse(json.as_bytes()).map(|value| text(&value).to_string())
    }

    #[test]
    fn the_text_form_ignores_order_spacing_and_escapes() {
        let tidy = rewritten(r#" { "b": [1, 2.50, true, null], "a": "\u00e9" } "#);
        assert_eq!(tidy.unwrap(), r#"{"a":"é","b":[1,2.5,true,null]}"#);
    }

    #[test]
    fn every_64_bit_integer_and_shortest_float_survives() {
        let kept = "[9007199254740995,-9223372036854775808,18446744073709551615,0.1,1.0,5e-324]";
        assert_eq!(rewritten(kept).unwrap(), kept);
    }

    #[test]
    fn numbers_that_would_change_are_refused_by_name() {
        for number in ["18446744073709551616", "9007199254740993.0", "1e400", "1e-400"] {
            assert_eq!(rewritten(number), Err(JsonError::InexactNumber(number.to_owned())));
        }
    }

    #[test]
    fn duplicate_keys_are_refused_however_they_are_spelled() {
        let twice = r#"{"args":{"path":"a","p\u0061th":"b"}}"#;
        assert_eq!(rewritten(twice), Err(JsonError::DuplicateKey("path".to_owned())));
    }

    #[test]
    fn a_key_that_would_be_read_again_as_something_else_is_refused() {
        let disguised = r#"{"$serde_json::private::RawValue":"{\"path\":\"b\"}"}"#;
        assert_eq!(rewritten(disguised), Err(JsonError::ReservedKey));
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(rewritten(&nested(MAX_DEPTH)).is_ok());
        assert_eq!(rewritten(&nested(MAX_DEPTH + 1)), Err(JsonError::TooDeep));
    }

    #[test]
    fn syntax_errors_say_where() {
        for broken in ["", "{\"a\":}", "{} x", "\"\\ud800\"", "NaN", "[01]"] {
            let error = rewritten(broken).unwrap_err().to_string();
            assert!(error.contains("line 1"), "{broken}: {error}");
        }
    }
}
