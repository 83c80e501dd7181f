//! SQLite as a target. Each call has a connection of its own, so that it leaves nothing behind.

mod capture;
mod guard;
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

use self::capture::Captures;
use super::SqlSettings;
use super::query::Rows;
use super::tally::Tally;
use super::trial::{Database, Loss, Open, Script, Step, TRY_UNDO_WITHIN, Trial};
use crate::connector::{Fault, Outcome};

const MAX_VALUE_BYTES: i32 = 16 << 20;

#[derive(Clone)]
pub(super) struct Sqlite {
    path: PathBuf,
    settings: SqlSettings,
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(match (error.sqlite_error_code(), error) {
            (Some(ErrorCode::OperationInterrupted), _) => {
                "it ran past the statement time-out".to_owned()
            }
            (Some(ErrorCode::DatabaseBusy), _) => "it waited past the lock time-out".to_owned(),
            (Some(ErrorCode::CannotOpen), _) => "its database cannot be opened".to_owned(),
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, error) => error.to_string(),
        })
    }
}

impl Sqlite {
    pub fn new(path: &Path, settings: &SqlSettings) -> Self {
        Self { path: path.to_owned(), settings: settings.clone() }
    }

    fn open(&self, mode: OpenFlags) -> Result<Connection, Fault> {
        let mut db =
            Connection::open_with_flags(&self.path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        db.busy_timeout(self.settings.lock_timeout)?;
        db.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        db.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        db.execute_batch(
            "PRAGMA foreign_keys = ON; PRAGMA temp_store = FILE; PRAGMA synchronous = FULL",
        )?;
        self.start_clock(&mut db)?;
        Ok(db)
    }

    fn start_clock(&self, db: &mut Connection) -> Result<(), Fault> {
        let deadline = Instant::now() + self.settings.statement_timeout;
        Ok(db.progress_handler(10_000, Some(move || Instant::now() > deadline))?)
    }

    fn read(&self, sql: &str) -> Result<Rows, Fault> {
        let db = self.open(OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let (mut statement, mut answer) = (db.prepare(sql)?, Rows::new(self.settings.max_rows));
        answer.columns = statement.column_names().map(str::to_owned).collect();
        let (width, mut rows) = (answer.columns.len(), statement.raw_query());
        while let Some(row) = rows.next()?
            && answer.push(
                (0..width).map(|at| row.get_ref(at).map(value::json)).collect::<Result<_, _>>()?,
            )
        {}
        Ok(answer)
    }

    fn try_out(&self, script: &Script, keeps_rows: bool) -> Result<(Trial, Connection), Fault> {
        let mut db = self.open(OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        db.execute_batch("BEGIN IMMEDIATE")?;
        if script.undoes.is_some() {
            db.execute_batch("PRAGMA defer_foreign_keys = ON")?;
        }
        let (outline, mut trial) = (&script.outline, Trial::default());
        let before = outline.changes_schema.then(|| schema::all(&db)).transpose()?;
        for (name, how) in &outline.losses {
            trial.losses.extend(self.loss(&db, name, how)?);
        }

        let mut captures = Captures::new(&mut db, script, self.settings.max_changes)?;
        for step in &script.steps {
            match step {
                Step::Check(query, meaning) => check(&db, query, *meaning)?,
                Step::Run(sql) => {
                    let mut batch = Batch::new(&db, sql);
                    while let Some(mut statement) = captures.guard.around(|| batch.next())? {
                        captures.follow(&db)?;
                        captures.guard.around(|| statement.raw_query().map(|_| Ok(())).count())?;
                    }
                }
            }
        }
        outline.filled.iter().try_for_each(|name| captures.take_as_new(&db, &name.bare))?;
        self.start_clock(&mut db)?;

        if let Some(before) = before {
            trial.compare(&before, &schema::all(&db)?);
        }
        let (followed, around) = captures.finish(&mut db, &mut trial)?;
        let (tables, logs): (Vec<_>, Vec<_>) = followed.into_iter().unzip();
        let mut tally = Tally::new(tables, &around, script, keeps_rows, self.settings.max_changes);
        logs.iter().enumerate().try_for_each(|(place, log)| log.read(&db, place, &mut tally))?;
        Ok((Trial { rows: tally.finish()?, ..trial }, db))
    }

    fn loss(&self, db: &Connection, name: &TableName, how: &str) -> Result<Option<Loss>, Fault> {
        let schema::Found::Table(found) = schema::find(db, &name.bare)? else { return Ok(None) };
        let mut statement = db.prepare(&format!("SELECT * FROM {}", found.table.sql))?;
        let (width, mut rows, mut hasher, mut count) =
            (statement.column_count(), statement.raw_query(), Sha256::new(), 0);
        while let Some(row) = rows.next()? {
            value::literals(row, 0..width)?
                .iter()
                .for_each(|cell| hasher.update([cell, ","].concat()));
            count += 1;
        }
        let fingerprint = hex::encode(hasher.finalize());
        Ok(Some(Loss { table: found.table.name, how: how.to_owned(), rows: count, fingerprint }))
    }
}

fn check(db: &Connection, query: &str, meaning: fn() -> Fault) -> Result<(), Fault> {
    if db.prepare(query)?.exists([])? { Ok(()) } else { Err(meaning()) }
}

/// Runs an undo and takes it back. Succeeds if it works, or is too slow to tell.
fn try_undo(db: &mut Connection, undo: &Script) -> Result<(), Fault> {
    let deadline = Instant::now() + TRY_UNDO_WITHIN;
    db.execute_batch("SAVEPOINT undo; PRAGMA defer_foreign_keys = ON")?;
    db.progress_handler(10_000, Some(move || Instant::now() > deadline))?;
    let tried = undo.steps.iter().try_for_each(|step| match step {
        Step::Check(query, meaning) => check(db, query, *meaning),
        Step::Run(sql) => Ok(db.execute_batch(sql)?),
    });
    db.progress_handler(0, None::<fn() -> bool>)?;
    // An interruption, or a trigger's `RAISE(ROLLBACK)`, has ended the whole transaction.
    if !db.is_autocommit() {
        db.execute_batch("ROLLBACK TO undo")?;
    }
    if Instant::now() > deadline { Ok(()) } else { tried }
}

fn end_preview(mut db: Connection, undos: &[Script]) -> Result<Option<Fault>, Fault> {
    // From here on SQLite turns any commit into a rollback.
    db.commit_hook(Some(|| true))?;
    let mut obstacle = None;
    for undo in undos {
        match try_undo(&mut db, undo) {
            Ok(()) => {
                obstacle = None;
                break;
            }
            Err(fault) => obstacle = obstacle.or(Some(fault)),
        }
        if db.is_autocommit() {
            break;
        }
    }
    // Only a commit checks deferred foreign keys. It does so before it waits for any lock.
    db.busy_timeout(Duration::ZERO)?;
    match db.execute_batch("COMMIT") {
        Err(error)
            if error
                .sqlite_error()
                .is_some_and(|code| code.extended_code == SQLITE_CONSTRAINT_FOREIGNKEY) =>
        {
            Err(error.into())
        }
        _ => Ok(obstacle),
    }
}

#[async_trait]
impl Database for Sqlite {
    async fn query(&self, sql: String) -> Result<Rows, Fault> {
        let sqlite = self.clone();
        spawn_blocking(move || sqlite.read(&sql)).await.map_err(Fault::failed)?
    }

    async fn attempt(
        &self,
        script: Arc<Script>,
        keeps_rows: bool,
    ) -> Result<(Trial, Box<dyn Open>), Fault> {
        let sqlite = self.clone();
        let (trial, db) = spawn_blocking(move || sqlite.try_out(&script, keeps_rows))
            .await
            .map_err(Fault::failed)??;
        Ok((trial, Box::new(db)))
    }
}

#[async_trait]
impl Open for Connection {
    fn trace(&self) -> String {
        "about to commit".to_owned()
    }

    async fn roll_back(self: Box<Self>) {
        drop(spawn_blocking(move || drop(self)).await);
    }

    async fn end_preview(self: Box<Self>, undos: Vec<Script>) -> Result<Option<Fault>, Fault> {
        spawn_blocking(move || end_preview(*self, &undos)).await.map_err(Fault::failed)?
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
                    Fault::from(error).into()
                }
                _ => Outcome::Unknown(error.to_string()),
            }),
        }
    }
}
