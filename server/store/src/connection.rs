//! One connection to the gate's database, with a timeout on every statement.

use std::io;
use std::time::Duration;

use async_stream::try_stream;
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sqlx::any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{Any, AnyConnection, Either, Execute, Executor, SqlStr};
use tokio::sync::OwnedSemaphorePermit;

use crate::pool::Pool;

/// The results of a statement: its rows, followed by how many rows it changed.
pub(crate) type ResultStream<'e> = BoxStream<'e, sqlx::Result<Either<AnyQueryResult, AnyRow>>>;

/// Runs `work`, and fails if it takes longer than `timeout`. A server that has lost power does not
/// close its connections, so the wait could otherwise last for ever.
pub(crate) async fn with_timeout<T>(
    timeout: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| {
        let message = format!("no answer within {timeout:?}");
        Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
    })
}

/// A connection that is borrowed from a pool. Dropping it returns it to the pool, unless it may be
/// broken.
#[derive(Debug)]
pub(crate) struct Connection {
    /// The driver's connection. A running statement takes it out of here, so abandoning that
    /// statement closes the connection.
    raw: Option<AnyConnection>,
    pool: Pool,
    /// How long to wait for each response.
    pub timeout: Duration,
    _permit: OwnedSemaphorePermit,
}

impl Connection {
    pub fn new(raw: AnyConnection, pool: Pool, permit: OwnedSemaphorePermit) -> Self {
        Self { raw: Some(raw), timeout: pool.timeout(), pool, _permit: permit }
    }

    /// Closes the connection, which rolls back any transaction that it has open.
    pub fn discard(&mut self) {
        self.raw = None;
    }

    /// Runs a statement, with a timeout on each of its results.
    pub fn run_statement<'e, 'q: 'e>(
        &'e mut self,
        query: impl 'q + Execute<'q, Any>,
    ) -> ResultStream<'e> {
        Box::pin(try_stream! {
            let mut raw = self.take()?;
            let mut results = raw.fetch_many(query);
            let end = loop {
                match with_timeout(self.timeout, results.try_next()).await {
                    Ok(Some(result)) => yield result,
                    end => break end,
                }
            };
            drop(results);
            self.finish(raw, end.as_ref().err());
            end?;
        })
    }

    pub fn prepare_statement<'e>(
        &'e mut self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>> {
        Box::pin(async move {
            let mut raw = self.take()?;
            let prepared = with_timeout(self.timeout, raw.prepare_with(sql, parameters)).await;
            self.finish(raw, prepared.as_ref().err());
            prepared
        })
    }

    fn take(&mut self) -> sqlx::Result<AnyConnection> {
        self.raw.take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
    }

    /// Keeps `raw` for the next statement, unless `error` shows that the connection is lost.
    fn finish(&mut self, raw: AnyConnection, error: Option<&sqlx::Error>) {
        if error.is_some_and(is_disconnection) {
            self.pool.discard_idle();
        } else {
            self.raw = Some(raw);
        }
    }
}

/// Returns whether `error` means that the connection is no longer usable. PostgreSQL's error
/// classes 08, 25 and 57 include a server that is shutting down or has become a standby.
fn is_disconnection(error: &sqlx::Error) -> bool {
    let Some(database_error) = error.as_database_error() else { return true };
    let code = database_error.code().unwrap_or_default();
    code.len() == 5 && ["08", "25", "57"].iter().any(|class| code.starts_with(class))
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(raw) = self.raw.take() {
            self.pool.put_back(raw);
        }
    }
}
