//! Runs SQL on SQLite. Each call opens its own connection, so that no session state outlives it.

mod authorizer;
mod capture;
mod schema;
mod value;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use countersign_core::resource::sql::TableName;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::ffi::SQLITE_CONSTRAINT_FOREIGNKEY;
use rusqlite::limits::Limit;
use rusqlite::{Batch, Connection, ErrorCode, OpenFlags};
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use self::capture::ChangeCapture;
use super::SqlSettings;
use super::collector::RowCollector;
use super::query::QueryResult;
use super::trial::{
    OpenTransaction, ScriptStep, SqlScript, TableLoss, TargetDatabase, Trial, UNDO_TRIAL_TIMEOUT,
};
use crate::{ConnectorError, Outcome};

const MAX_VALUE_BYTES: i32 = 16 << 20;

/// An SQLite database that is a connector's target.
#[derive(Clone)]
pub(super) struct Sqlite {
    path: PathBuf,
    settings: SqlSettings,
}

impl From<rusqlite::Error> for ConnectorError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(match (error.sqlite_error_code(), error) {
            (Some(ErrorCode::OperationInterrupted), _) => {
                "the SQL ran past the statement time-out".to_owned()
            }
            (Some(ErrorCode::DatabaseBusy), _) => {
                "the SQL waited past the lock time-out".to_owned()
            }
            (Some(ErrorCode::CannotOpen), _) => "the database cannot be opened".to_owned(),
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, error) => error.to_string(),
        })
    }
}

impl Sqlite {
    pub fn new(path: &Path, settings: &SqlSettings) -> Self {
        Self { path: path.to_owned(), settings: settings.clone() }
    }

    fn open(&self, mode: OpenFlags) -> Result<Connection, ConnectorError> {
        let mut db =
            Connection::open_with_flags(&self.path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        db.busy_timeout(self.settings.lock_timeout)?;
        db.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        db.execute_batch(
            "PRAGMA foreign_keys = ON; PRAGMA temp_store = FILE; PRAGMA synchronous = FULL",
        )?;
        self.start_timeout(&mut db)?;
        Ok(db)
    }

    /// Starts the statement time-out afresh.
    fn start_timeout(&self, db: &mut Connection) -> Result<(), ConnectorError> {
        let deadline = Instant::now() + self.settings.statement_timeout;
        Ok(db.progress_handler(10_000, Some(move || Instant::now() > deadline))?)
    }

    fn run_query(&self, sql: &str) -> Result<QueryResult, ConnectorError> {
        let db = self.open(OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let mut statement = db.prepare(sql)?;
        let mut answer = QueryResult::new(self.settings.max_rows);
        answer.columns = statement.column_names().map(str::to_owned).collect();
        let width = answer.columns.len();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()?
            && answer.push(
                (0..width)
                    .map(|index| row.get_ref(index).map(value::to_json))
                    .collect::<Result<_, _>>()?,
            )
        {}
        Ok(answer)
    }

    /// Runs `script` and collects its changes. The returned connection's transaction is still open.
    fn execute_and_measure(
        &self,
        script: &SqlScript,
        keeps_rows: bool,
    ) -> Result<(Trial, Connection), ConnectorError> {
        let mut db = self.open(OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        db.execute_batch("BEGIN IMMEDIATE")?;
        if script.undoes.is_some() {
            db.execute_batch("PRAGMA defer_foreign_keys = ON")?;
        }
        let outline = &script.outline;
        let mut trial = Trial::default();
        let before = outline.changes_schema.then(|| schema::definitions(&db)).transpose()?;
        for (name, how) in &outline.losses {
            trial.losses.extend(self.measure_loss(&db, name, how)?);
        }

        let mut capture = ChangeCapture::new(&mut db, script, self.settings.max_changes)?;
        for step in &script.steps {
            match step {
                ScriptStep::Check(query, error) => require_row(&db, query, *error)?,
                ScriptStep::Run(sql) => {
                    let mut batch = Batch::new(&db, sql);
                    while let Some(mut statement) =
                        capture.authorizer.while_enabled(|| batch.next())?
                    {
                        capture.track_written_tables(&db)?;
                        capture
                            .authorizer
                            .while_enabled(|| statement.raw_query().map(|_| Ok(())).count())?;
                    }
                }
            }
        }
        outline
            .filled_tables
            .iter()
            .try_for_each(|name| capture.record_all_as_new(&db, &name.bare_name))?;
        self.start_timeout(&mut db)?;

        if let Some(before) = before {
            trial.record_schema_changes(&before, &schema::definitions(&db)?);
        }
        let (tracked, related) = capture.finish(&mut db, &mut trial)?;
        let (tables, logs): (Vec<_>, Vec<_>) = tracked.into_iter().unzip();
        let mut collector =
            RowCollector::new(tables, &related, script, keeps_rows, self.settings.max_changes);
        logs.iter()
            .enumerate()
            .try_for_each(|(index, log)| log.read(&db, index, &mut collector))?;
        Ok((Trial { rows: collector.finish()?, ..trial }, db))
    }

    /// Counts and hashes the rows of a table that the call is about to lose. Returns `None` if
    /// there is no such table.
    fn measure_loss(
        &self,
        db: &Connection,
        name: &TableName,
        how: &str,
    ) -> Result<Option<TableLoss>, ConnectorError> {
        let schema::SchemaObject::Table(found) = schema::find(db, &name.bare_name)? else {
            return Ok(None);
        };
        let mut statement = db.prepare(&format!("SELECT * FROM {}", found.table.sql))?;
        let width = statement.column_count();
        let mut rows = statement.raw_query();
        let mut hasher = Sha256::new();
        let mut count = 0;
        while let Some(row) = rows.next()? {
            value::literals(row, 0..width)?
                .iter()
                .for_each(|cell| hasher.update([cell, ","].concat()));
            count += 1;
        }
        let fingerprint = hex::encode(hasher.finalize());
        Ok(Some(TableLoss {
            table: found.table.name,
            how: how.to_owned(),
            rows: count,
            fingerprint,
        }))
    }
}

/// Fails with `error` unless `query` returns a row.
fn require_row(
    db: &Connection,
    query: &str,
    error: fn() -> ConnectorError,
) -> Result<(), ConnectorError> {
    if db.prepare(query)?.exists([])? { Ok(()) } else { Err(error()) }
}

/// Runs an undo and rolls it back. Succeeds if the undo works, or is too slow to tell.
fn try_undo(db: &mut Connection, undo: &SqlScript) -> Result<(), ConnectorError> {
    let deadline = Instant::now() + UNDO_TRIAL_TIMEOUT;
    db.execute_batch("SAVEPOINT undo; PRAGMA defer_foreign_keys = ON")?;
    db.progress_handler(10_000, Some(move || Instant::now() > deadline))?;
    let tried = undo.steps.iter().try_for_each(|step| match step {
        ScriptStep::Check(query, error) => require_row(db, query, *error),
        ScriptStep::Run(sql) => Ok(db.execute_batch(sql)?),
    });
    db.progress_handler(0, None::<fn() -> bool>)?;
    // An interruption, or a trigger's `RAISE(ROLLBACK)`, may have ended the whole transaction.
    if !db.is_autocommit() {
        db.execute_batch("ROLLBACK TO undo")?;
    }
    if Instant::now() > deadline { Ok(()) } else { tried }
}

fn end_preview(
    mut db: Connection,
    undos: &[SqlScript],
) -> Result<Option<ConnectorError>, ConnectorError> {
    // From here on SQLite turns any commit into a rollback.
    db.commit_hook(Some(|| true))?;
    let mut first_error = None;
    for undo in undos {
        match try_undo(&mut db, undo) {
            Ok(()) => {
                first_error = None;
                break;
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
        if db.is_autocommit() {
            break;
        }
    }
    // Only `COMMIT` checks deferred foreign keys. It does so before waiting for any lock.
    db.busy_timeout(Duration::ZERO)?;
    match db.execute_batch("COMMIT") {
        Err(error)
            if error
                .sqlite_error()
                .is_some_and(|code| code.extended_code == SQLITE_CONSTRAINT_FOREIGNKEY) =>
        {
            Err(error.into())
        }
        _ => Ok(first_error),
    }
}

#[async_trait]
impl TargetDatabase for Sqlite {
    async fn query(&self, sql: String, _: &[String]) -> Result<QueryResult, ConnectorError> {
        let sqlite = self.clone();
        spawn_blocking(move || sqlite.run_query(&sql)).await.map_err(ConnectorError::failed)?
    }

    async fn run_trial(
        &self,
        script: Arc<SqlScript>,
        keeps_rows: bool,
    ) -> Result<(Trial, Box<dyn OpenTransaction>), ConnectorError> {
        let sqlite = self.clone();
        let (trial, db) = spawn_blocking(move || sqlite.execute_and_measure(&script, keeps_rows))
            .await
            .map_err(ConnectorError::failed)??;
        Ok((trial, Box::new(db)))
    }
}

#[async_trait]
impl OpenTransaction for Connection {
    fn id(&self) -> String {
        "about to commit".to_owned()
    }

    async fn roll_back(self: Box<Self>) {
        drop(spawn_blocking(move || drop(self)).await);
    }

    async fn end_preview(
        self: Box<Self>,
        undos: Vec<SqlScript>,
    ) -> Result<Option<ConnectorError>, ConnectorError> {
        spawn_blocking(move || end_preview(*self, &undos)).await.map_err(ConnectorError::failed)?
    }

    async fn commit(mut self: Box<Self>) -> Result<(), Outcome> {
        let commit = move || {
            self.progress_handler(0, None::<fn() -> bool>)
                .and_then(|()| self.execute_batch("COMMIT"))
        };
        match spawn_blocking(commit).await.map_err(|error| Outcome::Unknown(error.to_string()))? {
            Ok(()) => Ok(()),
            Err(error) => Err(match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseBusy | ErrorCode::ConstraintViolation) => {
                    ConnectorError::from(error).into()
                }
                _ => Outcome::Unknown(error.to_string()),
            }),
        }
    }
}
