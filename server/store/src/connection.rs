//! One connection to the gate's database, on which no statement waits for ever.

use std::io;
use std::time::Duration;

use async_stream::try_stream;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use sqlx::any::{AnyQueryResult, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{Any, AnyConnection, Either, Execute, Executor, SqlStr};
use tokio::sync::OwnedSemaphorePermit;

use crate::pool::Pool;

/// The rows of a statement, and then what it changed.
pub(crate) type Answers<'e> = BoxStream<'e, sqlx::Result<Either<AnyQueryResult, AnyRow>>>;

/// Gives up on `work` after `timeout`. A server that has lost power closes no connection.
pub(crate) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| {
        let message = format!("no answer within {timeout:?}");
        Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
    })
}

/// A connection that is on loan from a pool. Dropping it returns it, unless it cannot be trusted.
#[derive(Debug)]
pub(crate) struct Connection {
    /// Absent while a statement has it, so a statement that is abandoned closes the connection.
    raw: Option<AnyConnection>,
    pool: Pool,
    /// How long it waits for each answer.
    pub timeout: Duration,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    pub fn new(raw: AnyConnection, pool: Pool, place: OwnedSemaphorePermit) -> Self {
        Self { raw: Some(raw), timeout: pool.timeout(), pool, _place: place }
    }

    /// Closes the connection, which rolls back any transaction that it has open.
    pub fn discard(&mut self) {
        self.raw = None;
    }

    fn take(&mut self) -> sqlx::Result<AnyConnection> {
        self.raw.take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
    }

    /// Keeps `raw` for the next statement, unless `error` shows that the server has gone.
    fn finish(&mut self, raw: AnyConnection, error: Option<&sqlx::Error>) {
        if error.is_some_and(is_disconnection) {
            self.pool.discard_idle();
        } else {
            self.raw = Some(raw);
        }
    }
}

/// PostgreSQL's classes 08, 25 and 57 include a server that shuts down or has become a standby.
fn is_disconnection(error: &sqlx::Error) -> bool {
    let Some(refusal) = error.as_database_error() else { return true };
    let code = refusal.code().unwrap_or_default();
    code.len() == 5 && ["08", "25", "57"].iter().any(|class| code.starts_with(class))
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(raw) = self.raw.take() {
            self.pool.put_back(raw);
        }
    }
}

/// Reads all of `answers`, so that the statement has ended, and returns the first row.
pub(crate) async fn first_row(mut answers: Answers<'_>) -> sqlx::Result<Option<AnyRow>> {
    let mut first = None;
    while let Some(answer) = answers.try_next().await? {
        first = first.or(answer.right());
    }
    Ok(first)
}

impl<'c> Executor<'c> for &'c mut Connection {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> Answers<'e>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        let answers = try_stream! {
            let mut raw = self.take()?;
            let mut answers = raw.fetch_many(query);
            let end = loop {
                match within(self.timeout, answers.try_next()).await {
                    Ok(Some(answer)) => yield answer,
                    end => break end,
                }
            };
            drop(answers);
            self.finish(raw, end.as_ref().err());
            end?;
        };
        answers.boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Any>,
    {
        first_row(self.fetch_many(query)).boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
    where
        'c: 'e,
    {
        Box::pin(async move {
            let mut raw = self.take()?;
            let prepared = within(self.timeout, raw.prepare_with(sql, parameters)).await;
            self.finish(raw, prepared.as_ref().err());
            prepared
        })
    }
}
