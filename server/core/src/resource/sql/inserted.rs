//! Pairs the strings in an `INSERT` with their columns, because a column's name can show that its
//! value is secret.

use sqlparser::ast::{Expr, Insert, SetExpr, Statement};

use super::TableName;
use super::parse::{ParsedStatements, with_parsed};

/// Returns a `(column, text)` pair for each string that `sql` inserts into a named column.
pub fn inserted_texts(sql: &str) -> Vec<(String, String)> {
    let collect = |parses: &ParsedStatements<'_>| {
        let mut texts = Vec::new();
        for statement in parses.iter().flat_map(|(_, statements)| *statements) {
            if let Statement::Insert(insert) = statement {
                add_texts(insert, &mut texts);
            }
        }
        Ok(texts)
    };
    with_parsed(sql, collect).unwrap_or_default()
}

fn add_texts(insert: &Insert, texts: &mut Vec<(String, String)>) {
    let Some(SetExpr::Values(values)) = insert.source.as_ref().map(|query| &*query.body) else {
        return;
    };
    for row in &values.rows {
        for (column, value) in insert.columns.iter().zip(&row.content) {
            if let Expr::Value(value) = value
                && let Some(text) = value.clone().into_string()
            {
                texts.push((TableName::new(column).bare_name, text));
            }
        }
    }
}
