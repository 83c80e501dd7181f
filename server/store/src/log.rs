use countersign_core::log::Entry;
use countersign_types::{ActionId, Digest, Tenant, Timestamp};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::columns::{Columns, blob};
use crate::connection::Connection;
use crate::dialect::Dialect;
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

impl Store {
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
