//! Converts SQLite's values to SQL literals and to JSON.

use std::ops::Range;

use rusqlite::Row;
use rusqlite::types::ValueRef;
use serde_json::{Value, json};

use crate::sql::trial::text_literal;

/// Returns the values in `columns` as SQL literals. Each literal reads back as the same value of
/// the same type.
pub(super) fn literals(row: &Row<'_>, columns: Range<usize>) -> rusqlite::Result<Vec<String>> {
    let literal = |value| match value {
        ValueRef::Null => "NULL".to_owned(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => format!("{number:?}").replace("inf", "9e999"),
        ValueRef::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => text_literal(text),
            _ => format!("CAST(X'{}' AS TEXT)", hex::encode_upper(bytes)),
        },
        ValueRef::Blob(bytes) => format!("X'{}'", hex::encode_upper(bytes)),
    };
    columns.map(|index| row.get_ref(index).map(literal)).collect()
}

/// Converts a value to JSON. A blob is written as PostgreSQL writes bytes, as in `\x00ff`.
pub(super) fn to_json(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Text(bytes) => String::from_utf8_lossy(bytes).into(),
        ValueRef::Blob(bytes) => json!(format!("\\x{}", hex::encode(bytes))),
    }
}
