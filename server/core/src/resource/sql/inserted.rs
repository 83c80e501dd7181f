//! Pairs the texts in an `INSERT` with their columns, whose names can show that a text is secret.

use sqlparser::ast::{Expr, Insert, SetExpr, Statement};

use super::TableName;

/// Returns each text that `sql` inserts into a named column, after that column's name.
pub fn inserted_texts(sql: &str) -> Vec<(String, String)> {
    let collect = |readings: &super::Readings<'_>| {
        let mut texts = Vec::new();
        for statement in readings.iter().flat_map(|(_, statements)| *statements) {
            if let Statement::Insert(insert) = statement {
                add_texts(insert, &mut texts);
            }
        }
        Ok(texts)
    };
    super::parsed(sql, collect).unwrap_or_default()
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
                texts.push((TableName::new(column).bare, text));
            }
        }
    }
}
