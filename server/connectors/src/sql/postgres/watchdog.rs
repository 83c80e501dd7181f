//! Stops the preview of a schema change as soon as it waits for a table lock, or makes another
//! session wait.
//!
//! A table may look idle and still be in use. While a session holds or waits for an exclusive lock,
//! all other readers of that table wait too.

use std::time::Duration;

use sqlx::PgConnection;

use crate::ConnectorError;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A separate connection that watches the locks of one preview.
pub(super) struct Watchdog {
    db: PgConnection,
    /// The `application_name` of the preview's session, which identifies it even behind a
    /// connection pooler.
    pub session_name: String,
}

impl Watchdog {
    pub fn new(db: PgConnection) -> Self {
        Self {
            db,
            session_name: format!(
                "countersign preview {}",
                hex::encode(rand::random::<[u8; 16]>())
            ),
        }
    }

    /// Waits until the preview blocks another session or is blocked by one, and returns the table
    /// concerned.
    pub async fn wait_for_conflict(&mut self) -> Result<String, ConnectorError> {
        let select = "SELECT CAST(CAST(l.relation AS regclass) AS text) FROM pg_stat_activity preview, pg_locks l \
            WHERE preview.application_name = $1 AND l.locktype = 'relation' AND NOT l.granted \
            AND (l.pid = preview.pid OR preview.pid = ANY (pg_blocking_pids(l.pid))) LIMIT 1";
        loop {
            let query = sqlx::query_scalar(select).bind(&self.session_name);
            if let Some(table) = query.fetch_optional(&mut self.db).await? {
                return Ok(table);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Ends the preview's session, which frees its locks.
    pub async fn stop_preview(&mut self) -> Result<(), ConnectorError> {
        let select =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1";
        sqlx::query(select).bind(&self.session_name).execute(&mut self.db).await?;
        Ok(())
    }
}
