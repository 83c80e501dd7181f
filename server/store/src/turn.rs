//! Transactions. SQLite has one writer at a time, and would have the others poll for their turn.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use sqlx::Executor;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::connection::{Connection, within};
use crate::dialect::Dialect;
use crate::pool::Query;
use crate::{Result, Store};

/// The right to write. It is `None` on PostgreSQL, which needs none.
pub(crate) type Turn = Option<OwnedMutexGuard<()>>;

#[derive(Clone, Debug)]
pub(crate) struct Turns {
    lock: Option<Arc<Mutex<()>>>,
    timeout: Duration,
}

impl Turns {
    pub fn new(dialect: Dialect, timeout: Duration) -> Self {
        Self { lock: (dialect == Dialect::Sqlite).then(Arc::default), timeout }
    }

    pub async fn take(&self) -> Result<Turn> {
        let Some(lock) = self.lock.clone() else { return Ok(None) };
        Ok(Some(within(self.timeout, async { Ok(lock.lock_owned().await) }).await?))
    }
}

/// An open transaction. Dropping it rolls it back.
pub(crate) struct Transaction {
    db: Connection,
    is_open: bool,
    _turn: Turn,
}

impl Store {
    pub(crate) async fn begin(&self) -> Result<Transaction> {
        let turn = self.turns.take().await?;
        Transaction::begin(self.pool.acquire().await?, self.dialect.begin(), turn).await
    }

    /// For a write that matters only if a later one is durable. Both databases sync their logs in order,
    /// so that one takes it to the disk. Returns how many rows it changed.
    pub(crate) async fn write_unsynced(&self, query: Query<'_>) -> Result<u64> {
        let _turn = self.turns.take().await?;
        Ok(query.execute(&self.unsynced).await?.rows_affected())
    }
}

impl Transaction {
    pub async fn begin(mut db: Connection, statement: &'static str, turn: Turn) -> Result<Self> {
        db.execute(statement).await?;
        Ok(Self { db, is_open: true, _turn: turn })
    }

    pub async fn commit(mut self) -> Result<()> {
        self.db.execute("COMMIT").await?;
        self.is_open = false;
        Ok(())
    }

    /// Keeps the connection for other work, which dropping the transaction does not.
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
