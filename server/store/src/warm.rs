//! For the small queries of each request. Taking a connection from a pool and giving it back each
//! cost a round trip, so the one that last answered is kept at hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyPool};

use crate::Result;

pub(crate) type Query<'q> = sqlx::query::Query<'q, Any, AnyArguments>;

/// An older one goes back to the pool to be tested, since the database may have restarted.
const FRESH_FOR: Duration = Duration::from_secs(1);

type Kept = (PoolConnection<Any>, Instant);

#[derive(Clone, Debug)]
pub(crate) struct Warm {
    pool: AnyPool,
    kept: Arc<Mutex<Option<Kept>>>,
}

impl Warm {
    pub fn new(pool: AnyPool) -> Self {
        Self { pool, kept: Arc::default() }
    }

    async fn take(&self) -> Result<PoolConnection<Any>> {
        let kept = self.kept.lock().take().filter(|(_, since)| since.elapsed() < FRESH_FOR);
        Ok(match kept {
            Some((db, _)) => db,
            None => Box::pin(self.pool.acquire()).await?,
        })
    }

    /// One that has failed goes back to the pool, which tests it.
    fn keep<T>(&self, db: PoolConnection<Any>, result: sqlx::Result<T>) -> Result<T> {
        let result = result?;
        *self.kept.lock() = Some((db, Instant::now()));
        Ok(result)
    }

    pub async fn rows(&self, query: Query<'_>) -> Result<Vec<AnyRow>> {
        let mut db = self.take().await?;
        let rows = query.fetch_all(&mut *db).await;
        self.keep(db, rows)
    }

    pub async fn row(&self, query: Query<'_>) -> Result<Option<AnyRow>> {
        Ok(self.rows(query).await?.pop())
    }

    /// Returns how many rows it changed.
    pub async fn execute(&self, query: Query<'_>) -> Result<u64> {
        let mut db = self.take().await?;
        let done = query.execute(&mut *db).await;
        Ok(self.keep(db, done)?.rows_affected())
    }

    pub async fn close(&self) {
        drop(self.kept.lock().take());
        self.pool.close().await;
    }
}
