//! Transactions, and the lock that queues SQLite's writers.
//!
//! SQLite allows one writer at a time. Without the lock, the other writers would poll until it is
//! their turn.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use sqlx::Executor;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::connection::{Connection, with_timeout};
use crate::dialect::Dialect;
use crate::pool::Query;
use crate::{Result, Store};

/// Holds the write lock until dropped. Always `None` on PostgreSQL, which needs no such lock.
pub(crate) type WriteGuard = Option<OwnedMutexGuard<()>>;

/// Makes this process's writers wait in line for SQLite. Does nothing on PostgreSQL.
#[derive(Clone, Debug)]
pub(crate) struct SqliteWriteLock {
    lock: Option<Arc<Mutex<()>>>,
    timeout: Duration,
}

impl SqliteWriteLock {
    pub fn new(dialect: Dialect, timeout: Duration) -> Self {
        Self { lock: (dialect == Dialect::Sqlite).then(Arc::default), timeout }
    }

    pub async fn acquire(&self) -> Result<WriteGuard> {
        let Some(lock) = self.lock.clone() else { return Ok(None) };
        Ok(Some(with_timeout(self.timeout, async { Ok(lock.lock_owned().await) }).await?))
    }
}

/// An open transaction. Dropping it rolls it back.
pub(crate) struct Transaction {
    db: Connection,
    is_open: bool,
    _guard: WriteGuard,
}

impl Store {
    pub(crate) async fn begin(&self) -> Result<Transaction> {
        let guard = self.write_lock.acquire().await?;
        Transaction::begin(self.pool.acquire().await?, self.dialect.begin(), guard).await
    }

    /// Runs a write without waiting for the disk, and returns how many rows it changed.
    ///
    /// Use this for a write that matters only if a later write is durable. Both databases sync
    /// their logs in order, so the later write makes this one durable too.
    pub(crate) async fn write_unsynced(&self, query: Query<'_>) -> Result<u64> {
        let _guard = self.write_lock.acquire().await?;
        Ok(query.execute(&self.unsynced_pool).await?.rows_affected())
    }
}

impl Transaction {
    pub async fn begin(
        mut db: Connection,
        statement: &'static str,
        guard: WriteGuard,
    ) -> Result<Self> {
        db.execute(statement).await?;
        Ok(Self { db, is_open: true, _guard: guard })
    }

    pub async fn commit(mut self) -> Result<()> {
        self.db.execute("COMMIT").await?;
        self.is_open = false;
        Ok(())
    }

    /// Rolls back, and returns the connection to the pool. Dropping the transaction closes the
    /// connection instead.
    pub async fn roll_back(mut self) {
        self.is_open = self.db.execute("ROLLBACK").await.is_err();
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.is_open {
            self.db.discard();
        }
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.db
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.db
    }
}
