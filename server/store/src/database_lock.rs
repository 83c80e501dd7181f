//! Keeps a restore from running while any gate or command has the database open.
//!
//! A restore replaces the database's contents, so a call that was answered during one would be
//! lost. Gates and commands hold a shared lock, and a restore holds the same lock exclusively. On
//! SQLite this is a file lock. On PostgreSQL each connection takes an advisory lock, so a gate that
//! was disconnected when a restore began cannot connect again until the restore ends.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use sqlx::Executor;
use tokio::time::{Instant, sleep};

use crate::connection::Connection;
use crate::pool::{ConnectionConfig, Pool};
use crate::{Database, Error, Result};

pub(crate) const RESTORING_MESSAGE: &str = "a restore is under way";

/// Tries to take the shared lock on PostgreSQL, and returns a row on success. The lock's second key
/// is the schema, because gates may share a database without sharing their tables.
pub(crate) const TRY_SHARED_LOCK: &str = "SELECT 1 WHERE pg_try_advisory_lock_shared(1129533262, \
    COALESCE((SELECT CAST(oid AS INTEGER) FROM pg_namespace WHERE nspname = current_schema()), 0))";
const TRY_EXCLUSIVE_LOCK: &str = "SELECT 1 WHERE pg_try_advisory_lock(1129533262, \
    COALESCE((SELECT CAST(oid AS INTEGER) FROM pg_namespace WHERE nspname = current_schema()), 0))";

/// How long a restore waits for the lock. The connections of a gate that has just stopped take a
/// moment to close.
const EXCLUSIVE_LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// A shared or exclusive lock on the database, which is held until this value is dropped.
#[derive(Debug)]
pub(crate) enum DatabaseLock {
    File { _locked: File },
    Session { _locked: Connection },
}

/// Returns the path of the lock file for the SQLite database at `path`.
pub fn lock_file(path: &Path) -> PathBuf {
    path.with_extension("lock")
}

fn open_lock_file(database: &Path) -> Result<File> {
    let path = lock_file(database);
    let flags = OFlags::CREATE | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = rustix::fs::open(&path, flags, Mode::RUSR | Mode::WUSR);
    opened.map(File::from).map_err(|error| Error::Database(format!("{}: {error}", path.display())))
}

fn was_acquired(attempt: std::result::Result<(), TryLockError>) -> Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => {
            Err(Error::Database(format!("cannot lock the lock file: {error}")))
        }
    }
}

impl DatabaseLock {
    /// Takes the shared lock. Returns `None` on PostgreSQL, where each connection takes it by
    /// running [`TRY_SHARED_LOCK`].
    pub fn shared(database: &Database) -> Result<Option<Self>> {
        let Database::Sqlite(path) = database else { return Ok(None) };
        let file = open_lock_file(path)?;
        if !was_acquired(file.try_lock_shared())? {
            return Err(Error::Restoring);
        }
        Ok(Some(Self::File { _locked: file }))
    }

    /// Takes the exclusive lock, or fails with [`Error::InUse`] if the database stays open
    /// elsewhere.
    pub async fn exclusive(database: &Database, config: &ConnectionConfig) -> Result<Self> {
        let deadline = Instant::now() + EXCLUSIVE_LOCK_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(lock) = Self::try_exclusive(database, config).await? {
                return Ok(lock);
            }
            sleep(RETRY_INTERVAL).await;
        }
        Err(Error::InUse)
    }

    async fn try_exclusive(database: &Database, config: &ConnectionConfig) -> Result<Option<Self>> {
        if let Database::Sqlite(path) = database {
            let file = open_lock_file(path)?;
            return Ok(was_acquired(file.try_lock())?.then_some(Self::File { _locked: file }));
        }
        let mut session = Pool::new(config.clone(), 1).acquire().await?;
        let is_acquired = session.fetch_optional(TRY_EXCLUSIVE_LOCK).await?.is_some();
        Ok(is_acquired.then_some(Self::Session { _locked: session }))
    }
}
