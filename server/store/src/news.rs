//! Gates that share a PostgreSQL tell each other of the steps that someone may be waiting for.
//!
//! It only saves time. Whoever waits also looks again now and then.

use std::time::Duration;

use countersign_core::json;
use countersign_types::{ActionId, Tenant};
use sqlx::Executor;
use sqlx::postgres::PgListener;

use crate::actions::ActionWrite;
use crate::connection::{Connection, within};
use crate::dialect::Dialect;
use crate::{Result, Store};

/// A notification has at most 8,000 bytes.
const PER_NOTIFICATION: usize = 100;

/// Steps of these actions have been logged, and whether people are asked about any of them.
pub type Steps = (Tenant, Vec<ActionId>, bool);

pub struct News {
    listener: PgListener,
    timeout: Duration,
}

pub(crate) async fn tell(
    db: &mut Connection,
    dialect: Dialect,
    writes: &[&ActionWrite],
) -> Result<()> {
    let Some(notify) = dialect.notify() else { return Ok(()) };
    let awaited: Vec<_> = writes.iter().filter(|it| it.is_awaited).collect();
    for some in awaited
        .chunk_by(|a, b| a.entry.tenant == b.entry.tenant)
        .flat_map(|own| own.chunks(PER_NOTIFICATION))
    {
        let Some(tenant) = some.first().map(|it| it.entry.tenant.clone()) else { continue };
        let steps: Steps =
            (tenant, some.iter().map(|it| it.id).collect(), some.iter().any(|it| it.is_for_people));
        sqlx::query(notify).bind(json::text(&steps).get()).execute(&mut *db).await?;
    }
    Ok(())
}

impl Store {
    /// `None` where no other gate can share the database.
    pub async fn news(&self) -> Result<Option<News>> {
        if self.dialect.notify().is_none() {
            return Ok(None);
        }
        let timeout = self.pool.timeout();
        let mut listener = within(timeout, PgListener::connect(self.pool.url())).await?;
        within(timeout, listener.listen("countersign")).await?;
        Ok(Some(News { listener, timeout }))
    }
}

impl News {
    /// `None` where some may have been missed.
    pub async fn next(&mut self) -> Result<Option<Steps>> {
        loop {
            if let Ok(received) = tokio::time::timeout(self.timeout, self.listener.try_recv()).await
            {
                return Ok(received?.and_then(|news| serde_json::from_str(news.payload()).ok()));
            }
            // A connection that has gone silent looks the same as one with no news.
            within(self.timeout, self.listener.execute("SELECT 1")).await?;
        }
    }
}
