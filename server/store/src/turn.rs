//! Transactions that write. SQLite has one at a time, and would have the others poll for their turn.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::{Any, AnyConnection};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::dialect::Dialect;
use crate::warm::Query;
use crate::{Result, Store};

#[derive(Clone, Debug)]
pub(crate) struct Turns(Option<Arc<Mutex<()>>>);

impl Turns {
    pub fn new(dialect: Dialect) -> Self {
        Self((dialect == Dialect::Sqlite).then(Arc::default))
    }

    pub async fn take(&self) -> Option<OwnedMutexGuard<()>> {
        Some(self.0.clone()?.lock_owned().await)
    }
}

pub(crate) struct Transaction {
    db: sqlx::Transaction<'static, Any>,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Store {
    pub(crate) async fn begin(&self) -> Result<Transaction> {
        let turn = self.turns.take().await;
        Ok(Transaction { db: self.pool.begin_with(self.dialect.begin()).await?, _turn: turn })
    }

    /// For a write that matters only if a later one is durable. Both databases sync their logs in order,
    /// so that one takes it to the disk. Returns how many rows it changed.
    pub(crate) async fn write_unsynced(&self, query: Query<'_>) -> Result<u64> {
        let _turn = self.turns.take().await;
        self.unsynced.execute(query).await
    }
}

impl Transaction {
    pub async fn commit(self) -> Result<()> {
        Ok(self.db.commit().await?)
    }
}

impl Deref for Transaction {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.db
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.db
    }
}
