//! Copies the rows of one table to another database, which may be of the other kind.

use futures_util::TryStreamExt;
use sqlx::any::AnyTypeInfoKind;
use sqlx::{AssertSqlSafe, Column, Executor, Row, SqlSafeStr, SqlStr, Statement};

use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::log::ROWS_PER_INSERT;
use crate::{Error, Result};

/// The types of column that SQLite and PostgreSQL store alike, and so the only ones that a
/// migration may use.
#[derive(Clone, Copy, PartialEq)]
enum ColumnType {
    Integer,
    Text,
    Bytes,
}

#[derive(PartialEq)]
struct TableColumn {
    name: String,
    column_type: ColumnType,
}

fn select_all(table: &str) -> SqlStr {
    AssertSqlSafe(format!("SELECT * FROM {table}")).into_sql_str()
}

fn cannot_copy(table: &str, column: &str, cause: &str) -> Error {
    Error::Database(format!("cannot copy the column `{table}.{column}`, because {cause}"))
}

/// Returns the columns of `table`, in order. Fails if one has a type that cannot be copied.
async fn load_columns(db: &mut Connection, table: &str) -> Result<Vec<TableColumn>> {
    let statement = db.prepare(select_all(table)).await?;
    let mut columns = Vec::new();
    for column in statement.columns() {
        let name = column.name().to_owned();
        let column_type = match column.type_info().kind() {
            AnyTypeInfoKind::BigInt => ColumnType::Integer,
            AnyTypeInfoKind::Text => ColumnType::Text,
            AnyTypeInfoKind::Blob => ColumnType::Bytes,
            _ => return Err(cannot_copy(table, &name, "its type is not BIGINT, TEXT or BYTEA")),
        };
        columns.push(TableColumn { name, column_type });
    }
    Ok(columns)
}

/// Inserts every row of `table` in `from` into the same table in `to`, whose dialect is `dialect`.
///
/// Columns are matched by name, because a migration may leave them in a different order in each
/// database. Fails unless both tables have the same columns, with the same types.
pub(crate) async fn copy_table(
    table: &str,
    from: &mut Connection,
    to: &mut Connection,
    dialect: Dialect,
) -> Result<()> {
    let columns = load_columns(from, table).await?;
    let expected = load_columns(to, table).await?;
    let is_unmatched =
        |column: &&TableColumn| !columns.contains(column) || !expected.contains(column);
    if let Some(column) = columns.iter().chain(&expected).find(is_unmatched) {
        let cause = "the two databases do not both have it, with the same type";
        return Err(cannot_copy(table, &column.name, cause));
    }

    let quoted = |column: &TableColumn| format!("\"{}\"", column.name.replace('"', "\"\""));
    let names: Vec<_> = columns.iter().map(quoted).collect();
    let insert = format!("INSERT INTO {table} ({}) VALUES {{rows}}", names.join(", "));
    let mut chunks = sqlx::query(select_all(table)).fetch(from).try_chunks(ROWS_PER_INSERT);
    while let Some(rows) = chunks.try_next().await.map_err(|stopped| stopped.1)? {
        let mut query = sqlx::query(dialect.with_rows(&insert, rows.len(), columns.len()));
        for row in &rows {
            for (index, column) in columns.iter().enumerate() {
                query = match column.column_type {
                    ColumnType::Integer => query.bind(row.try_get::<Option<i64>, _>(index)?),
                    ColumnType::Text => query.bind(row.try_get::<Option<&str>, _>(index)?),
                    ColumnType::Bytes => query.bind(row.try_get::<Option<&[u8]>, _>(index)?),
                };
            }
        }
        query.execute(&mut *to).await?;
    }
    Ok(())
}
