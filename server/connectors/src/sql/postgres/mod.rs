//! Runs SQL on PostgreSQL. Each call opens its own connections, so that no session state outlives
//! it.

mod capture;
mod catalogue;
mod estimate;
mod query;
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

use self::capture::ChangeReader;
use self::catalogue::WrittenRelations;
use self::estimate::Estimator;
use self::watchdog::Watchdog;
use super::SqlSettings;
use super::collector::RowCollector;
use super::estimate::PreviewEstimate;
use super::query::QueryResult;
use super::trial::{
    OpenTransaction, RelatedDefinitions, ScriptStep, SqlScript, TargetDatabase, Trial,
    TrialAttempt, UNDO_TRIAL_TIMEOUT, text_literal, too_many_rows,
};
use crate::{ConnectorError, Outcome};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Selects the formats in which every value can be read back exactly. The gate reads rows and
/// definitions in these formats.
const EXACT_FORMATS: &str =
    "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex;";
/// Restores the formats that the database and its user have configured. An agent's SQL runs in
/// these formats.
const DEFAULT_FORMATS: &str = "SET LOCAL DateStyle TO DEFAULT; SET LOCAL extra_float_digits TO DEFAULT; \
    SET LOCAL bytea_output TO DEFAULT;";

/// A PostgreSQL database that is a connector's target.
pub(super) struct Postgres {
    url: SecretString,
    tunnel: OnceCell<Tunnel>,
    settings: SqlSettings,
}

/// The open transaction of a trial.
struct PostgresTransaction {
    db: PgConnection,
    id: String,
    commit_timeout: Duration,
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

    /// Runs `script` and collects its changes. The returned transaction is still open.
    async fn execute_and_measure(
        &self,
        script: &SqlScript,
        keeps_rows: bool,
        session_name: Option<&str>,
    ) -> Result<(Trial, PostgresTransaction), ConnectorError> {
        let (mut writer, mut observer) = tokio::try_join!(self.connect(), self.connect())?;
        let outline = &script.outline;
        let mut trial = Trial::default();
        let mut losing = Vec::new();
        for (name, how) in &outline.losses {
            losing
                .extend(catalogue::find(&mut observer, &name.sql).await?.map(|table| (table, how)));
        }
        // Lock before taking the snapshot, so that no row can be added between the count and the
        // loss.
        let locks = losing
            .iter()
            .filter(|(table, _)| table.can_lock)
            .map(|(table, _)| format!("LOCK TABLE {} IN SHARE MODE;", table.sql));
        let name = session_name
            .map(|name| format!("SET LOCAL application_name = {};", text_literal(name)));
        let setup: String = name.into_iter().chain(locks).collect();
        execute_batch(&mut writer, self.begin_sql("") + EXACT_FORMATS + &setup).await?;
        let select = "SELECT pg_export_snapshot(), current_setting('track_counts') = 'on', current_setting('TimeZone')";
        let (snapshot, tracks_counts, time_zone): (String, bool, String) =
            sqlx::query_as(select).fetch_one(&mut writer).await?;
        if !tracks_counts {
            return Err(ConnectorError::failed(
                "the database has `track_counts` off, so no change can be measured",
            ));
        }
        let time_zone = trial.time_zone.insert(script.time_zone.clone().unwrap_or(time_zone));
        let join = format!(
            "SET TRANSACTION SNAPSHOT {}; SET LOCAL row_security = off; SET LOCAL TimeZone = {}; {EXACT_FORMATS}",
            text_literal(&snapshot),
            text_literal(time_zone),
        );
        execute_batch(&mut observer, self.begin_sql("READ ONLY") + &join).await?;
        let functions = catalogue::reachable_functions(&mut writer, script).await?;
        for (table, how) in losing {
            trial.losses.push(table.measure_loss(&mut writer, how).await?);
        }
        let before = match outline.changes_schema {
            true => Some(catalogue::schema(&mut writer).await?),
            false => None,
        };

        timeout(
            self.settings.statement_timeout + Duration::from_secs(1),
            run_script(&mut writer, script),
        )
        .await
        .map_err(timed_out)??;
        // Run deferred triggers now, or they would run unmeasured at the commit. With row security
        // off, a hidden row causes an error and not a wrong count.
        execute_batch(
            &mut writer,
            format!("SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL row_security = off; {EXACT_FORMATS}"),
        )
        .await?;
        if let Some(before) = before {
            trial.record_schema_changes(&before, &catalogue::schema(&mut writer).await?);
        }

        let WrittenRelations { tables, physical_tables: leaves, others } =
            catalogue::written_relations(&mut writer, outline.changes_schema, &mut trial).await?;
        if leaves.iter().map(|leaf| leaf.inserted + leaf.updated + leaf.deleted).sum::<u64>()
            > self.settings.max_changes
        {
            return Err(too_many_rows(self.settings.max_changes));
        }
        let related = RelatedDefinitions { relations: others, functions };
        let mut collector =
            RowCollector::new(tables, &related, script, keeps_rows, self.settings.max_changes);
        let mut reader = ChangeReader {
            writer: &mut writer,
            observer: &mut observer,
            collector: &mut collector,
        };
        for leaf in &leaves {
            reader.read(leaf, outline).await?;
        }
        drop(observer.close().await);
        let id = sqlx::query_scalar("SELECT CAST(pg_current_xact_id() AS text)")
            .fetch_one(&mut writer)
            .await?;
        let transaction =
            PostgresTransaction { db: writer, id, commit_timeout: self.trial_timeout() };
        Ok((Trial { rows: collector.finish()?, ..trial }, transaction))
    }
}

/// Fails if `sql` has a backslash that the database's other clients would read differently from the
/// gate.
async fn check_backslashes(db: &mut PgConnection, sql: &str) -> Result<(), ConnectorError> {
    let select =
        "SELECT reset_val = 'off' FROM pg_settings WHERE name = 'standard_conforming_strings'";
    if sql.contains('\\') && sqlx::query_scalar(select).fetch_one(db).await? {
        return Err(ConnectorError::failed(
            "the database has `standard_conforming_strings` off, so a backslash is ambiguous; write `chr(92)`",
        ));
    }
    Ok(())
}

/// Runs the steps of `script`, in the formats and the time zone that it expects.
async fn run_script(db: &mut PgConnection, script: &SqlScript) -> Result<(), ConnectorError> {
    match &script.time_zone {
        // An undo finds rows by their text, so it needs the original time zone. It restores them
        // one by one, and may break a constraint until it has finished.
        Some(zone) => {
            let zone = text_literal(zone);
            execute_batch(db, format!("SET LOCAL TimeZone = {zone}; SET CONSTRAINTS ALL DEFERRED"))
                .await?;
        }
        None => execute_batch(db, DEFAULT_FORMATS).await?,
    }
    for step in &script.steps {
        match step {
            ScriptStep::Run(sql) if script.undoes.is_some() => execute_batch(db, sql).await?,
            ScriptStep::Run(sql) => {
                check_backslashes(db, sql).await?;
                execute_batch(db, sql).await?;
            }
            ScriptStep::Check(query, error) => {
                if sqlx::raw_sql(AssertSqlSafe(query.as_str()))
                    .fetch_all(&mut *db)
                    .await?
                    .is_empty()
                {
                    return Err(error());
                }
            }
        }
    }
    Ok(())
}

/// Tries `undos` in order until one works. Returns the first one's error if none does.
async fn try_undos(
    db: &mut PgConnection,
    undos: &[SqlScript],
) -> Result<Option<ConnectorError>, ConnectorError> {
    let mut first_error = None;
    for undo in undos {
        execute_batch(
            db,
            "SAVEPOINT undo; SET LOCAL row_security TO DEFAULT; SET LOCAL lock_timeout = 0",
        )
        .await?;
        let tried = async {
            run_script(db, undo).await?;
            execute_batch(db, "SET CONSTRAINTS ALL IMMEDIATE").await
        };
        match tried.await {
            Ok(()) => return Ok(None),
            Err(fault) => first_error = first_error.or(Some(fault)),
        }
        execute_batch(db, "ROLLBACK TO undo").await?;
    }
    Ok(first_error)
}

#[async_trait]
impl TargetDatabase for Postgres {
    async fn query(&self, sql: String) -> Result<QueryResult, ConnectorError> {
        let mut db = self.connect().await?;
        let reading = async {
            execute_batch(&mut db, self.begin_sql("READ ONLY")).await?;
            check_backslashes(&mut db, &sql).await?;
            query::read(&mut db, sql, self.settings.max_rows).await
        };
        let rows = timeout(self.trial_timeout(), reading).await.map_err(timed_out)?;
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
                let (trial, open) = made.map_err(timed_out)??;
                return Ok(TrialAttempt::Completed(Box::new(trial), Box::new(open)));
            }
            table = watchdog.wait_for_conflict() => table?,
        };
        timeout(CONNECT_TIMEOUT, watchdog.stop_preview()).await.map_err(timed_out)??;
        Ok(TrialAttempt::TableInUse(conflict))
    }

    async fn was_committed(&self, trace: &str) -> Option<bool> {
        let asking = async {
            let query = sqlx::query_scalar::<_, Option<String>>(
                "SELECT pg_xact_status(CAST(CAST($1 AS text) AS xid8))",
            )
            .bind(trace);
            query.fetch_one(&mut self.connect().await.ok()?).await.ok()?
        };
        let status = timeout(self.trial_timeout(), asking).await.ok()??;
        (status != "in progress").then(|| status == "committed")
    }
}

#[async_trait]
impl OpenTransaction for PostgresTransaction {
    fn id(&self) -> String {
        self.id.clone()
    }

    async fn roll_back(mut self: Box<Self>) {
        drop(timeout(CONNECT_TIMEOUT, execute_batch(&mut self.db, "ROLLBACK")).await);
        drop(self.db.close().await);
    }

    async fn end_preview(
        mut self: Box<Self>,
        undos: Vec<SqlScript>,
    ) -> Result<Option<ConnectorError>, ConnectorError> {
        // On a time-out the connection is dropped, which makes the database stop and roll back.
        let Ok(undo_error) = timeout(UNDO_TRIAL_TIMEOUT, try_undos(&mut self.db, &undos)).await
        else {
            return Ok(None);
        };
        self.roll_back().await;
        undo_error
    }

    async fn commit(mut self: Box<Self>) -> Result<(), Outcome> {
        let lost = || Outcome::Unknown("the database did not answer the commit".to_owned());
        let committing = sqlx::raw_sql("COMMIT").execute(&mut self.db);
        match timeout(self.commit_timeout, committing).await.map_err(|_| lost())? {
            Ok(_) => {
                drop(self.db.close().await);
                Ok(())
            }
            // Only a constraint violation (class 23) or a conflict (class 40) is certain to have
            // been rolled back.
            Err(error) => match error.as_database_error().and_then(|cause| cause.code()) {
                Some(code) if code.starts_with("23") || code.starts_with("40") => {
                    Err(ConnectorError::from(error).into())
                }
                _ => Err(lost()),
            },
        }
    }
}
