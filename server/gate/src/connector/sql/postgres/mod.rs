//! PostgreSQL as a target. Each call has connections of its own, so that it leaves nothing behind.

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

use self::capture::Pair;
use self::catalogue::Touched;
use self::estimate::Estimator;
use self::watchdog::Watchdog;
use super::SqlSettings;
use super::estimate::Estimate;
use super::query::Rows;
use super::tally::Tally;
use super::trial::{
    Attempt, Database, Open, Script, Step, Surroundings, TRY_UNDO_WITHIN, Trial, text_literal,
    too_many,
};
use crate::connector::{Fault, Outcome};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

/// The formats in which every value reads back as itself. The gate reads rows and definitions in these.
const EXACT_FORMATS: &str =
    "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex;";
/// The formats that the database and the role have set. An agent's SQL runs in these.
const OWN_FORMATS: &str = "SET LOCAL DateStyle TO DEFAULT; SET LOCAL extra_float_digits TO DEFAULT; \
    SET LOCAL bytea_output TO DEFAULT;";

pub(super) struct Postgres {
    url: SecretString,
    tunnel: OnceCell<Tunnel>,
    settings: SqlSettings,
}

struct Transaction {
    db: PgConnection,
    id: String,
    commit_within: Duration,
}

/// A database's detail may quote rows, so only its message goes on.
impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        let Some(said) = error.as_database_error() else {
            tracing::error!("an `sql` connector: {error}");
            return Self::failed("its database does not answer; the gate's log has the cause");
        };
        match said.code().as_deref() {
            Some("40001") => {
                Self::Moved("another transaction changed one of its rows meanwhile".to_owned())
            }
            _ => Self::failed(said.message()),
        }
    }
}

/// Sends text that may have several statements, and drops whatever rows they give.
async fn run(db: &mut PgConnection, sql: impl Into<String>) -> Result<(), Fault> {
    let mut results = sqlx::raw_sql(AssertSqlSafe(sql.into())).fetch_many(db);
    while results.try_next().await?.is_some() {}
    Ok(())
}

fn late<T>(_: T) -> Fault {
    Fault::failed("it ran past the statement time-out")
}

impl Postgres {
    pub fn new(url: &SecretString, settings: &SqlSettings) -> Self {
        Self { url: url.clone(), tunnel: OnceCell::new(), settings: settings.clone() }
    }

    async fn connect(&self) -> Result<PgConnection, Fault> {
        let open = async || {
            let url = self.url.expose_secret().parse().map_err(Fault::failed)?;
            Tunnel::open(&url).await.map_err(Fault::Failed)
        };
        let options = PgConnectOptions::from_url(self.tunnel.get_or_try_init(open).await?.url())?;
        let connecting = timeout(CONNECT_WITHIN, PgConnection::connect_with(&options)).await;
        connecting.map_err(|_| Fault::failed("its database does not answer"))?.map_err(Fault::from)
    }

    /// The settings last only for the transaction, so they are safe behind a pooler.
    fn begin(&self, mode: &str) -> String {
        let [lock, statement] =
            [self.settings.lock_timeout, self.settings.statement_timeout].map(|it| it.as_millis());
        format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ {mode};
             SET LOCAL lock_timeout = {lock}; SET LOCAL statement_timeout = {statement};
             SET LOCAL idle_in_transaction_session_timeout = {};
             SET LOCAL client_connection_check_interval = 1000; SET LOCAL jit = off;
             SET LOCAL standard_conforming_strings = on; SET LOCAL client_min_messages = error;",
            self.whole_trial().as_millis(),
        )
    }

    /// Reading the changed rows takes some times longer than changing them.
    fn whole_trial(&self) -> Duration {
        CONNECT_WITHIN + self.settings.statement_timeout * 4
    }

    async fn try_out(
        &self,
        script: &Script,
        keeps_rows: bool,
        session_name: Option<&str>,
    ) -> Result<(Trial, Transaction), Fault> {
        let (mut writer, mut witness) = tokio::try_join!(self.connect(), self.connect())?;
        let (outline, mut trial) = (&script.outline, Trial::default());
        let mut losing = Vec::new();
        for (name, how) in &outline.losses {
            losing
                .extend(catalogue::find(&mut witness, &name.sql).await?.map(|table| (table, how)));
        }
        // Before the snapshot, so that no row gets in between the count and the loss.
        let locks = losing
            .iter()
            .filter(|(table, _)| table.can_lock)
            .map(|(it, _)| format!("LOCK TABLE {} IN SHARE MODE;", it.sql));
        let name = session_name
            .map(|name| format!("SET LOCAL application_name = {};", text_literal(name)));
        let setup: String = name.into_iter().chain(locks).collect();
        run(&mut writer, self.begin("") + EXACT_FORMATS + &setup).await?;
        let select = "SELECT pg_export_snapshot(), current_setting('track_counts') = 'on', current_setting('TimeZone')";
        let (snapshot, counts, time_zone): (String, bool, String) =
            sqlx::query_as(select).fetch_one(&mut writer).await?;
        if !counts {
            return Err(Fault::failed(
                "its database has `track_counts` off, so no change can be measured",
            ));
        }
        let time_zone = trial.time_zone.insert(script.time_zone.clone().unwrap_or(time_zone));
        let join = format!(
            "SET TRANSACTION SNAPSHOT {}; SET LOCAL row_security = off; SET LOCAL TimeZone = {}; {EXACT_FORMATS}",
            text_literal(&snapshot),
            text_literal(time_zone),
        );
        run(&mut witness, self.begin("READ ONLY") + &join).await?;
        let functions = catalogue::functions(&mut writer, script).await?;
        for (table, how) in losing {
            trial.losses.push(table.loss(&mut writer, how).await?);
        }
        let before = match outline.changes_schema {
            true => Some(catalogue::schema(&mut writer).await?),
            false => None,
        };

        timeout(
            self.settings.statement_timeout + Duration::from_secs(1),
            steps(&mut writer, script),
        )
        .await
        .map_err(late)??;
        // Deferred triggers would otherwise run unseen, at the commit. A hidden row is an error, and no miscount.
        run(
            &mut writer,
            format!("SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL row_security = off; {EXACT_FORMATS}"),
        )
        .await?;
        if let Some(before) = before {
            trial.compare(&before, &catalogue::schema(&mut writer).await?);
        }

        let Touched { tables, leaves, others } =
            catalogue::touched(&mut writer, outline.changes_schema, &mut trial).await?;
        if leaves.iter().map(|leaf| leaf.inserted + leaf.updated + leaf.deleted).sum::<u64>()
            > self.settings.max_changes
        {
            return Err(too_many(self.settings.max_changes));
        }
        let around = Surroundings { relations: others, functions };
        let mut tally = Tally::new(tables, &around, script, keeps_rows, self.settings.max_changes);
        let mut pair = Pair { writer: &mut writer, witness: &mut witness, tally: &mut tally };
        for leaf in &leaves {
            pair.read(leaf, outline).await?;
        }
        drop(witness.close().await);
        let id = sqlx::query_scalar("SELECT CAST(pg_current_xact_id() AS text)")
            .fetch_one(&mut writer)
            .await?;
        let open = Transaction { db: writer, id, commit_within: self.whole_trial() };
        Ok((Trial { rows: tally.finish()?, ..trial }, open))
    }
}

/// Fails if a backslash in `sql` would mean to the database's other clients what it does not to the gate.
async fn check_backslashes(db: &mut PgConnection, sql: &str) -> Result<(), Fault> {
    let select =
        "SELECT reset_val = 'off' FROM pg_settings WHERE name = 'standard_conforming_strings'";
    if sql.contains('\\') && sqlx::query_scalar(select).fetch_one(db).await? {
        return Err(Fault::failed(
            "its database has `standard_conforming_strings` off, so a backslash is ambiguous; write `chr(92)`",
        ));
    }
    Ok(())
}

async fn steps(db: &mut PgConnection, script: &Script) -> Result<(), Fault> {
    match &script.time_zone {
        // An undo finds its rows by their text. It puts them back one by one, and may break a
        // constraint on the way.
        Some(zone) => {
            let zone = text_literal(zone);
            run(db, format!("SET LOCAL TimeZone = {zone}; SET CONSTRAINTS ALL DEFERRED")).await?;
        }
        None => run(db, OWN_FORMATS).await?,
    }
    for step in &script.steps {
        match step {
            Step::Run(sql) if script.undoes.is_some() => run(db, sql).await?,
            Step::Run(sql) => {
                check_backslashes(db, sql).await?;
                run(db, sql).await?;
            }
            Step::Check(query, meaning) => {
                if sqlx::raw_sql(AssertSqlSafe(query.as_str()))
                    .fetch_all(&mut *db)
                    .await?
                    .is_empty()
                {
                    return Err(meaning());
                }
            }
        }
    }
    Ok(())
}

/// Returns the error of the first of `undos` if none of them works.
async fn try_undos(db: &mut PgConnection, undos: &[Script]) -> Result<Option<Fault>, Fault> {
    let mut obstacle = None;
    for undo in undos {
        run(db, "SAVEPOINT undo; SET LOCAL row_security TO DEFAULT; SET LOCAL lock_timeout = 0")
            .await?;
        let tried = async {
            steps(db, undo).await?;
            run(db, "SET CONSTRAINTS ALL IMMEDIATE").await
        };
        match tried.await {
            Ok(()) => return Ok(None),
            Err(fault) => obstacle = obstacle.or(Some(fault)),
        }
        run(db, "ROLLBACK TO undo").await?;
    }
    Ok(obstacle)
}

#[async_trait]
impl Database for Postgres {
    async fn query(&self, sql: String) -> Result<Rows, Fault> {
        let mut db = self.connect().await?;
        let reading = async {
            run(&mut db, self.begin("READ ONLY")).await?;
            check_backslashes(&mut db, &sql).await?;
            query::read(&mut db, sql, self.settings.max_rows).await
        };
        let rows = timeout(self.whole_trial(), reading).await.map_err(late)?;
        // It is not read to its end, so that the database stops at the cap too.
        drop(db.close().await);
        rows
    }

    async fn attempt(
        &self,
        script: Arc<Script>,
        keeps_rows: bool,
    ) -> Result<(Trial, Box<dyn Open>), Fault> {
        let (trial, open) = timeout(self.whole_trial(), self.try_out(&script, keeps_rows, None))
            .await
            .map_err(late)??;
        Ok((trial, Box::new(open)))
    }

    async fn estimate(&self, script: &Script) -> Result<Estimate, Fault> {
        let mut db = self.connect().await?;
        let estimating = async {
            run(&mut db, self.begin("READ ONLY")).await?;
            // Counting rows runs the views and functions that the statements read.
            catalogue::functions(&mut db, script).await?;
            let cap = self.settings.max_changes.saturating_add(1);
            let estimator = Estimator { db: &mut db, cap, estimate: Estimate::default() };
            let estimate = estimator.run(&script.outline).await?;
            run(&mut db, "ROLLBACK").await.map(|()| estimate)
        };
        let within = self.settings.statement_timeout + Duration::from_secs(1);
        let estimate = timeout(within, estimating).await.map_err(late)??;
        drop(db.close().await);
        Ok(estimate)
    }

    async fn attempt_if_idle(&self, script: Arc<Script>) -> Result<Attempt, Fault> {
        let mut watchdog = Watchdog::new(self.connect().await?);
        let name = watchdog.name.clone();
        let conflict = tokio::select! {
            made = timeout(self.whole_trial(), self.try_out(&script, true, Some(&name))) => {
                let (trial, open) = made.map_err(late)??;
                return Ok(Attempt::Made(Box::new(trial), Box::new(open)));
            }
            table = watchdog.conflict() => table?,
        };
        timeout(CONNECT_WITHIN, watchdog.stop_preview()).await.map_err(late)??;
        Ok(Attempt::GaveWay(conflict))
    }

    async fn was_committed(&self, trace: &str) -> Option<bool> {
        let asking = async {
            let query = sqlx::query_scalar::<_, Option<String>>(
                "SELECT pg_xact_status(CAST(CAST($1 AS text) AS xid8))",
            )
            .bind(trace);
            query.fetch_one(&mut self.connect().await.ok()?).await.ok()?
        };
        let status = timeout(self.whole_trial(), asking).await.ok()??;
        (status != "in progress").then(|| status == "committed")
    }
}

#[async_trait]
impl Open for Transaction {
    fn trace(&self) -> String {
        self.id.clone()
    }

    async fn roll_back(mut self: Box<Self>) {
        drop(timeout(CONNECT_WITHIN, run(&mut self.db, "ROLLBACK")).await);
        drop(self.db.close().await);
    }

    async fn end_preview(mut self: Box<Self>, undos: Vec<Script>) -> Result<Option<Fault>, Fault> {
        // The database stops, and rolls back, when it finds the connection gone.
        let Ok(obstacle) = timeout(TRY_UNDO_WITHIN, try_undos(&mut self.db, &undos)).await else {
            return Ok(None);
        };
        self.roll_back().await;
        obstacle
    }

    async fn commit(mut self: Box<Self>) -> Result<(), Outcome> {
        let lost = || Outcome::Unknown("its database did not answer the commit".to_owned());
        let committing = sqlx::raw_sql("COMMIT").execute(&mut self.db);
        match timeout(self.commit_within, committing).await.map_err(|_| lost())? {
            Ok(_) => {
                drop(self.db.close().await);
                Ok(())
            }
            // Only a broken constraint or a conflict is sure to have been rolled back.
            Err(error) => match error.as_database_error().and_then(|said| said.code()) {
                Some(code) if code.starts_with("23") || code.starts_with("40") => {
                    Err(Fault::from(error).into())
                }
                _ => Err(lost()),
            },
        }
    }
}
