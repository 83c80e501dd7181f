//! Runs SQL on PostgreSQL. Each call opens its own connections, so that no session state outlives
//! it.

mod capture;
mod catalogue;
mod estimate;
mod measure;
mod query;
mod transaction;
mod watchdog;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_tunnel::Tunnel;
use futures_util::TryStreamExt;
use secrecy::{ExposeSecret, SecretString};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use self::estimate::Estimator;
use self::measure::check_backslashes;
use self::watchdog::Watchdog;
use super::SqlSettings;
use super::estimate::PreviewEstimate;
use super::query::QueryResult;
use super::trial::{OpenTransaction, SqlScript, TargetDatabase, Trial, TrialAttempt};
use crate::ConnectorError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A PostgreSQL database that is a connector's target.
pub(super) struct Postgres {
    url: SecretString,
    tunnel: OnceCell<Tunnel>,
    settings: SqlSettings,
}

/// Keeps only the message of a database error, because its detail may quote rows.
impl From<sqlx::Error> for ConnectorError {
    fn from(error: sqlx::Error) -> Self {
        let Some(cause) = error.as_database_error() else {
            tracing::error!("an `sql` connector cannot use its database: {error}");
            return Self::failed("the database does not answer; the gate's log has the cause");
        };
        match cause.code().as_deref() {
            Some("40001") => Self::TargetChanged(
                "another transaction changed one of the rows meanwhile".to_owned(),
            ),
            _ => Self::failed(cause.message()),
        }
    }
}

/// Runs one or more statements, and discards any rows that they return.
async fn execute_batch(
    db: &mut PgConnection,
    sql: impl Into<String>,
) -> Result<(), ConnectorError> {
    let mut results = sqlx::raw_sql(AssertSqlSafe(sql.into())).fetch_many(db);
    while results.try_next().await?.is_some() {}
    Ok(())
}

fn timed_out<T>(_: T) -> ConnectorError {
    ConnectorError::failed("the SQL ran past the statement time-out")
}

impl Postgres {
    pub fn new(url: &SecretString, settings: &SqlSettings) -> Self {
        Self { url: url.clone(), tunnel: OnceCell::new(), settings: settings.clone() }
    }

    async fn connect(&self) -> Result<PgConnection, ConnectorError> {
        let open = async || {
            let url = self.url.expose_secret().parse().map_err(ConnectorError::failed)?;
            Tunnel::open(&url).await.map_err(ConnectorError::Failed)
        };
        let options = PgConnectOptions::from_url(self.tunnel.get_or_try_init(open).await?.url())?;
        let connecting = timeout(CONNECT_TIMEOUT, PgConnection::connect_with(&options)).await;
        connecting
            .map_err(|_| ConnectorError::failed("the database does not answer"))?
            .map_err(ConnectorError::from)
    }

    /// Returns the SQL that begins a transaction with the connector's time-outs.
    ///
    /// The settings last only for that transaction, so they are safe behind a connection pooler.
    fn begin_sql(&self, mode: &str) -> String {
        let [lock, statement] = [self.settings.lock_timeout, self.settings.statement_timeout]
            .map(|limit| limit.as_millis());
        format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ {mode};
             SET LOCAL lock_timeout = {lock}; SET LOCAL statement_timeout = {statement};
             SET LOCAL idle_in_transaction_session_timeout = {};
             SET LOCAL client_connection_check_interval = 1000; SET LOCAL jit = off;
             SET LOCAL standard_conforming_strings = on; SET LOCAL client_min_messages = error;",
            self.trial_timeout().as_millis(),
        )
    }

    /// Returns the time limit for a whole trial. Reading the changed rows takes several times
    /// longer than changing them.
    fn trial_timeout(&self) -> Duration {
        CONNECT_TIMEOUT + self.settings.statement_timeout * 4
    }
}

#[async_trait]
impl TargetDatabase for Postgres {
    async fn query(
        &self,
        sql: String,
        relations: &[String],
    ) -> Result<QueryResult, ConnectorError> {
        let mut db = self.connect().await?;
        let querying = async {
            execute_batch(&mut db, self.begin_sql("READ ONLY")).await?;
            check_backslashes(&mut db, &sql).await?;
            catalogue::check_reads(&mut db, relations).await?;
            query::read(&mut db, sql, self.settings.max_rows).await
        };
        let rows = timeout(self.trial_timeout(), querying).await.map_err(timed_out)?;
        // Close without reading the remaining rows, so that the database stops at the limit too.
        drop(db.close().await);
        rows
    }

    async fn run_trial(
        &self,
        script: Arc<SqlScript>,
        keeps_rows: bool,
    ) -> Result<(Trial, Box<dyn OpenTransaction>), ConnectorError> {
        let (trial, transaction) =
            timeout(self.trial_timeout(), self.execute_and_measure(&script, keeps_rows, None))
                .await
                .map_err(timed_out)??;
        Ok((trial, Box::new(transaction)))
    }

    async fn estimate(&self, script: &SqlScript) -> Result<PreviewEstimate, ConnectorError> {
        let mut db = self.connect().await?;
        let estimating = async {
            execute_batch(&mut db, self.begin_sql("READ ONLY")).await?;
            // Check the functions first, because counting rows runs the views and functions that
            // the statements read.
            catalogue::reachable_functions(&mut db, script).await?;
            let count_limit = self.settings.max_changes.saturating_add(1);
            let estimator =
                Estimator { db: &mut db, count_limit, estimate: PreviewEstimate::default() };
            let estimate = estimator.run(&script.outline).await?;
            execute_batch(&mut db, "ROLLBACK").await.map(|()| estimate)
        };
        let limit = self.settings.statement_timeout + Duration::from_secs(1);
        let estimate = timeout(limit, estimating).await.map_err(timed_out)??;
        drop(db.close().await);
        Ok(estimate)
    }

    async fn run_trial_if_idle(
        &self,
        script: Arc<SqlScript>,
    ) -> Result<TrialAttempt, ConnectorError> {
        let mut watchdog = Watchdog::new(self.connect().await?);
        let name = watchdog.session_name.clone();
        let conflict = tokio::select! {
            made = timeout(self.trial_timeout(), self.execute_and_measure(&script, true, Some(&name))) => {
                let (trial, transaction) = made.map_err(timed_out)??;
                return Ok(TrialAttempt::Completed(Box::new(trial), Box::new(transaction)));
            }
            table = watchdog.wait_for_conflict() => table?,
        };
        timeout(CONNECT_TIMEOUT, watchdog.stop_preview()).await.map_err(timed_out)??;
        Ok(TrialAttempt::TableInUse(conflict))
    }

    async fn was_committed(&self, transaction_id: &str) -> Option<bool> {
        let asking = async {
            let query = sqlx::query_scalar::<_, Option<String>>(
                "SELECT pg_xact_status(CAST(CAST($1 AS text) AS xid8))",
            )
            .bind(transaction_id);
            query.fetch_one(&mut self.connect().await.ok()?).await.ok()?
        };
        let status = timeout(self.trial_timeout(), asking).await.ok()??;
        (status != "in progress").then(|| status == "committed")
    }
}
