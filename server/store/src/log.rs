use countersign_core::log::Entry;
use countersign_types::{ActionId, Digest, Tenant, Timestamp};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::columns::{Columns, blob};
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::pool::Pool;
use crate::{Notice, Result, Store, outbox};

/// Each number of rows is a prepared statement, and a connection caches a hundred of those.
pub(crate) const ROWS_PER_INSERT: usize = 32;

/// Appends entries. The caller's transaction holds the changes that they record.
pub(crate) async fn append(
    db: &mut Connection,
    dialect: Dialect,
    entries: &[&Entry],
) -> Result<()> {
    const INSERT: &str = "INSERT INTO log \
        (tenant, at, kind, action_id, step, payload_hash, salt, payload) VALUES {rows}";
    if let Some(lock) = dialect.announce_append().filter(|_| !entries.is_empty()) {
        sqlx::query(lock).execute(&mut *db).await?;
    }
    for chunk in entries.chunks(ROWS_PER_INSERT) {
        let mut query = sqlx::query(dialect.with_rows(INSERT, chunk.len(), 8));
        for entry in chunk {
            query = query
                .bind(entry.tenant.as_str())
                .bind(entry.at.0)
                .bind(entry.kind.as_str())
                .bind(entry.step.as_ref().map(|(action, _)| blob(&action.0)))
                .bind(entry.step.map(|(_, step)| step))
                .bind(entry.payload_hash.0.as_slice())
                .bind(entry.salt.as_slice())
                .bind(entry.payload.as_str());
        }
        query.execute(&mut *db).await?;
    }
    Ok(())
}

pub(crate) fn entry(row: &AnyRow) -> Result<Entry> {
    let step: Option<i64> = row.try_get("step")?;
    Ok(Entry {
        tenant: Tenant::new(row.try_get("tenant")?),
        at: Timestamp(row.try_get("at")?),
        kind: row.try_get("kind")?,
        step: step.map(|step| row.uuid("action_id").map(|id| (ActionId(id), step))).transpose()?,
        payload: row.try_get("payload")?,
        salt: row.bytes("salt")?,
        payload_hash: Digest(row.bytes("payload_hash")?),
    })
}

/// The columns for [`streamed_entry`]. They leave out a large payload, since SQLite's driver reads
/// fifty rows ahead, however large they are.
pub(crate) const STREAMED_COLUMNS: &str = "log.id, log.tenant, log.at, log.kind, log.action_id, log.step, \
    log.payload_hash, log.salt, \
    CASE WHEN octet_length(log.payload) > 262144 THEN 'large' ELSE log.payload END AS payload";

/// The entry in a row of [`STREAMED_COLUMNS`]. A large one is read by itself.
pub(crate) async fn streamed_entry(pool: &Pool, row: &AnyRow) -> Result<Entry> {
    let streamed = entry(row)?;
    if streamed.payload != "large" {
        return Ok(streamed);
    }
    let whole = sqlx::query("SELECT * FROM log WHERE id = $1").bind(row.try_get::<i64, _>("id")?);
    entry(&whole.fetch_one(pool).await?)
}

impl Store {
    /// How many bytes the payloads of an action's entries have.
    pub async fn size_of_action(&self, id: ActionId) -> Result<usize> {
        let select = "SELECT CAST(COALESCE(SUM(octet_length(payload)), 0) AS BIGINT) FROM log WHERE action_id = $1";
        let size: i64 = sqlx::query_scalar(select).bind(blob(&id.0)).fetch_one(&self.pool).await?;
        Ok(size as usize)
    }

    /// Logs something that changes no action and no authority.
    pub async fn record(&self, entry: &Entry) -> Result<()> {
        self.record_with_notices(entry, &[]).await
    }

    pub async fn record_with_notices(&self, entry: &Entry, notices: &[Notice]) -> Result<()> {
        let mut db = self.begin().await?;
        outbox::add(&mut db, entry, notices).await?;
        append(&mut db, self.dialect, &[entry]).await?;
        db.commit().await
    }
}
