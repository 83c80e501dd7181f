//! Stops the preview of a change of schema as soon as its lock on a table is in anybody's way.
//!
//! A table may look idle and be in use. While a session waits for an exclusive lock, or has one, all
//! other readers of that table wait too.

use std::time::Duration;

use sqlx::PgConnection;

use crate::connector::Fault;
use crate::random;

const LOOK_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Watchdog {
    db: PgConnection,
    /// The application name by which it knows the preview's session, even behind a pooler.
    pub name: String,
}

impl Watchdog {
    pub fn new(db: PgConnection) -> Self {
        Self { db, name: format!("countersign preview {}", hex::encode(random::salt())) }
    }

    /// Returns the first table on which the preview waits for a session, or a session for the preview.
    pub async fn conflict(&mut self) -> Result<String, Fault> {
        let select = "SELECT CAST(CAST(l.relation AS regclass) AS text) FROM pg_stat_activity preview, pg_locks l \
            WHERE preview.application_name = $1 AND l.locktype = 'relation' AND NOT l.granted \
            AND (l.pid = preview.pid OR preview.pid = ANY (pg_blocking_pids(l.pid))) LIMIT 1";
        loop {
            let query = sqlx::query_scalar(select).bind(&self.name);
            if let Some(table) = query.fetch_optional(&mut self.db).await? {
                return Ok(table);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Ends the preview's session, which frees its locks.
    pub async fn stop_preview(&mut self) -> Result<(), Fault> {
        let select =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1";
        sqlx::query(select).bind(&self.name).execute(&mut self.db).await?;
        Ok(())
    }
}
