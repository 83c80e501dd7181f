//! Lets gates that share a PostgreSQL database notify each other of steps that someone may be
//! waiting for.
//!
//! This only reduces latency. Anything that waits also polls from time to time.

use std::time::Duration;

use countersign_core::json;
use countersign_types::{ActionId, Tenant};
use sqlx::Executor;
use sqlx::postgres::PgListener;

use crate::actions::ActionWrite;
use crate::connection::{Connection, with_timeout};
use crate::dialect::Dialect;
use crate::{Result, Store};

/// Keeps a notification within PostgreSQL's limit of 8,000 bytes.
const MAX_ACTIONS_PER_NOTIFICATION: usize = 100;

/// One notification: a tenant, its actions that have new steps, and whether any of them involves
/// people.
pub type ChangedActions = (Tenant, Vec<ActionId>, bool);

/// Receives notifications of new steps from the gates that share the database.
pub struct ChangeListener {
    listener: PgListener,
    timeout: Duration,
}

/// Notifies all gates, when the transaction commits, of those `writes` that someone may be waiting
/// for.
pub(crate) async fn notify(
    db: &mut Connection,
    dialect: Dialect,
    writes: &[&ActionWrite],
) -> Result<()> {
    let Some(statement) = dialect.notify() else { return Ok(()) };
    let awaited: Vec<_> = writes.iter().filter(|write| write.is_awaited).collect();
    for chunk in awaited
        .chunk_by(|a, b| a.entry.tenant == b.entry.tenant)
        .flat_map(|tenant_writes| tenant_writes.chunks(MAX_ACTIONS_PER_NOTIFICATION))
    {
        let Some(tenant) = chunk.first().map(|write| write.entry.tenant.clone()) else { continue };
        let changed: ChangedActions = (
            tenant,
            chunk.iter().map(|write| write.id).collect(),
            chunk.iter().any(|write| write.involves_people),
        );
        sqlx::query(statement).bind(json::text(&changed).get()).execute(&mut *db).await?;
    }
    Ok(())
}

impl Store {
    /// Starts listening for changes. Returns `None` on SQLite, where no other gate can share the
    /// database.
    pub async fn listen_for_changes(&self) -> Result<Option<ChangeListener>> {
        if self.dialect.notify().is_none() {
            return Ok(None);
        }
        let timeout = self.pool.timeout();
        let mut listener = with_timeout(timeout, PgListener::connect(self.pool.url())).await?;
        with_timeout(timeout, listener.listen("countersign")).await?;
        Ok(Some(ChangeListener { listener, timeout }))
    }
}

impl ChangeListener {
    /// Waits for the next notification. Returns `None` if some notifications may have been missed.
    pub async fn next(&mut self) -> Result<Option<ChangedActions>> {
        loop {
            if let Ok(received) = tokio::time::timeout(self.timeout, self.listener.try_recv()).await
            {
                return Ok(received?
                    .and_then(|notification| serde_json::from_str(notification.payload()).ok()));
            }
            // A dead connection looks the same as an idle one, so test it.
            with_timeout(self.timeout, self.listener.execute("SELECT 1")).await?;
        }
    }
}
