//! Runs a read-only query on PostgreSQL, and converts its rows to JSON.

use futures_util::TryStreamExt;
use serde_json::Value;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Column, Executor, PgConnection, Row, SqlSafeStr, Statement, TypeInfo};

use crate::ConnectorError;
use crate::sql::query::QueryResult;

/// Runs one query, and returns at most `max_rows` rows.
///
/// The query is sent without parameters, so that every value arrives as text.
pub(super) async fn read(
    db: &mut PgConnection,
    sql: String,
    max_rows: u64,
) -> Result<QueryResult, ConnectorError> {
    let mut answer = QueryResult::new(max_rows);
    // The database itself refuses to prepare more than one statement.
    let prepared = db.prepare(AssertSqlSafe(sql.as_str()).into_sql_str()).await?;
    answer.columns = prepared.columns().iter().map(|column| column.name().to_owned()).collect();
    let kinds: Vec<_> = prepared.columns().iter().map(|column| column.type_info().name()).collect();
    let mut rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch(db);
    while let Some(row) = rows.try_next().await?
        && answer.push(to_json(&row, &kinds)?)
    {}
    Ok(answer)
}

/// Converts one row to JSON values. A decimal stays a string, so that it remains exact.
fn to_json(row: &PgRow, kinds: &[&str]) -> Result<Vec<Value>, ConnectorError> {
    let value = |(index, kind): (usize, &&str)| {
        let Some(text) = row.try_get_unchecked::<Option<&str>, _>(index)? else {
            return Ok(Value::Null);
        };
        Ok(match *kind {
            "BOOL" => (text == "t").into(),
            "INT2" | "INT4" | "INT8" | "OID" | "FLOAT4" | "FLOAT8" | "JSON" | "JSONB" => {
                countersign_core::json::parse(text.as_bytes()).unwrap_or_else(|_| text.into())
            }
            _ => text.into(),
        })
    };
    kinds.iter().enumerate().map(value).collect()
}
