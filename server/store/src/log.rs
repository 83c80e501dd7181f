//! Appends entries to the audit log, and reads them from rows.

use countersign_core::log::LogEntry;
use countersign_types::{ActionId, Digest, Tenant, Timestamp};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::columns::{RowExt, uuid_bytes};
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::pool::Pool;
use crate::{Notice, Result, Store, outbox};

/// The most rows that one INSERT has. Each different row count is a separate prepared statement,
/// and a connection caches only a hundred statements.
pub(crate) const ROWS_PER_INSERT: usize = 32;

/// Appends entries to the log. Call this in the transaction that makes the changes that they
/// record.
pub(crate) async fn append(
    db: &mut Connection,
    dialect: Dialect,
    entries: &[&LogEntry],
) -> Result<()> {
    const INSERT: &str = "INSERT INTO log \
        (tenant, at, kind, action_id, step, payload_hash, salt, payload) VALUES {rows}";
    if let Some(lock) = dialect.lock_log_for_append().filter(|_| !entries.is_empty()) {
        sqlx::query(lock).execute(&mut *db).await?;
    }
    for chunk in entries.chunks(ROWS_PER_INSERT) {
        let mut query = sqlx::query(dialect.with_rows(INSERT, chunk.len(), 8));
        for entry in chunk {
            query = query
                .bind(entry.tenant.as_str())
                .bind(entry.at.0)
                .bind(entry.kind.as_str())
                .bind(entry.step.as_ref().map(|(action, _)| uuid_bytes(&action.0)))
                .bind(entry.step.map(|(_, step)| step))
                .bind(entry.payload_hash.0.as_slice())
                .bind(entry.salt.as_slice())
                .bind(entry.payload.as_str());
        }
        query.execute(&mut *db).await?;
    }
    Ok(())
}

pub(crate) fn entry_from_row(row: &AnyRow) -> Result<LogEntry> {
    let step: Option<i64> = row.try_get("step")?;
    Ok(LogEntry {
        tenant: Tenant::new(row.try_get("tenant")?),
        at: Timestamp(row.try_get("at")?),
        kind: row.try_get("kind")?,
        step: step
            .map(|step| row.get_uuid("action_id").map(|id| (ActionId(id), step)))
            .transpose()?,
        payload: row.try_get("payload")?,
        salt: row.get_bytes("salt")?,
        payload_hash: Digest(row.get_bytes("payload_hash")?),
    })
}

/// The columns that [`entry_from_streamed_row`] needs. A large payload is replaced by a marker,
/// because SQLite's driver reads fifty rows ahead, however large they are.
pub(crate) const STREAMED_COLUMNS: &str = "log.id, log.tenant, log.at, log.kind, log.action_id, log.step, \
    log.payload_hash, log.salt, \
    CASE WHEN octet_length(log.payload) > 262144 THEN 'large' ELSE log.payload END AS payload";

/// Returns the entry in a row of [`STREAMED_COLUMNS`]. A large entry is loaded with a query of its
/// own.
pub(crate) async fn entry_from_streamed_row(pool: &Pool, row: &AnyRow) -> Result<LogEntry> {
    let streamed = entry_from_row(row)?;
    if streamed.payload != "large" {
        return Ok(streamed);
    }
    let whole = sqlx::query("SELECT * FROM log WHERE id = $1").bind(row.try_get::<i64, _>("id")?);
    entry_from_row(&whole.fetch_one(pool).await?)
}

impl Store {
    /// Returns the total size in bytes of the payloads of an action's entries.
    pub async fn size_of_action(&self, id: ActionId) -> Result<usize> {
        let select = "SELECT CAST(COALESCE(SUM(octet_length(payload)), 0) AS BIGINT) FROM log WHERE action_id = $1";
        let size: i64 =
            sqlx::query_scalar(select).bind(uuid_bytes(&id.0)).fetch_one(&self.pool).await?;
        Ok(size as usize)
    }

    /// Logs an event that changes neither an action nor who may do what.
    pub async fn append_entry(&self, entry: &LogEntry) -> Result<()> {
        self.append_entry_with_notices(entry, &[]).await
    }

    /// Like [`Self::append_entry`], and queues `notices` in the same transaction.
    pub async fn append_entry_with_notices(
        &self,
        entry: &LogEntry,
        notices: &[Notice],
    ) -> Result<()> {
        let mut db = self.begin().await?;
        outbox::add(&mut db, entry, notices).await?;
        append(&mut db, self.dialect, &[entry]).await?;
        db.commit().await
    }
}
