//! For the small queries of each request. Taking a connection from a pool and giving it back each
//! cost a round trip, so the one that last answered is kept at hand.

use std::sync::Arc;

use parking_lot::Mutex;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyPool};

use crate::Result;

pub(crate) type Query<'q> = sqlx::query::Query<'q, Any, AnyArguments>;

#[derive(Clone, Debug)]
pub(crate) struct Warm {
    pool: AnyPool,
    kept: Arc<Mutex<Option<PoolConnection<Any>>>>,
}

impl Warm {
    pub fn new(pool: AnyPool) -> Self {
        Self { pool, kept: Arc::default() }
    }

    async fn take(&self) -> Result<PoolConnection<Any>> {
        let kept = self.kept.lock().take();
        Ok(match kept {
            Some(db) => db,
            None => Box::pin(self.pool.acquire()).await?,
        })
    }

    /// One that has failed goes back to the pool, which tests it.
    fn keep<T>(&self, db: PoolConnection<Any>, result: sqlx::Result<T>) -> Result<T> {
        let result = result?;
        *self.kept.lock() = Some(db);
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
