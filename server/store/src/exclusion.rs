//! Keeps a restore apart from every gate and command that has the database open.
//!
//! A restore replaces all that the database holds, so a call answered meanwhile would be lost.
//! Everyone else shares a lock, and a restore takes that lock alone. On SQLite it is a file lock.
//! On PostgreSQL each connection takes an advisory lock, so a gate that was cut off when a restore
//! began cannot connect again until it ends.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use sqlx::Executor;
use tokio::time::{Instant, sleep};

use crate::connection::Connection;
use crate::pool::{Opener, Pool};
use crate::{Database, Error, Result};

pub(crate) const RESTORING: &str = "a restore is under way";

/// The second key is the schema, since gates may share a database and not their tables.
pub(crate) const SHARE: &str = "SELECT 1 WHERE pg_try_advisory_lock_shared(1129533262, \
    COALESCE((SELECT CAST(oid AS INTEGER) FROM pg_namespace WHERE nspname = current_schema()), 0))";
const TAKE_ALONE: &str = "SELECT 1 WHERE pg_try_advisory_lock(1129533262, \
    COALESCE((SELECT CAST(oid AS INTEGER) FROM pg_namespace WHERE nspname = current_schema()), 0))";

/// The connections of a gate that has just stopped take a moment to end.
const WAIT_FOR_OTHERS: Duration = Duration::from_secs(1);
const TRY_EVERY: Duration = Duration::from_millis(50);

/// The lock, until it is dropped.
#[derive(Debug)]
pub(crate) enum Exclusion {
    File { _locked: File },
    Session { _locked: Connection },
}

/// The file that is locked for the SQLite database at `path`.
pub fn lock_file(path: &Path) -> PathBuf {
    path.with_extension("lock")
}

fn open_lock_file(database: &Path) -> Result<File> {
    let path = lock_file(database);
    let flags = OFlags::CREATE | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = rustix::fs::open(&path, flags, Mode::RUSR | Mode::WUSR);
    opened.map(File::from).map_err(|error| Error::Database(format!("{}: {error}", path.display())))
}

fn is_taken(attempt: std::result::Result<(), TryLockError>) -> Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(Error::Database(format!("its lock: {error}"))),
    }
}

impl Exclusion {
    /// Returns `None` on PostgreSQL, where each connection runs [`SHARE`].
    pub fn shared(database: &Database) -> Result<Option<Self>> {
        let Database::Sqlite(path) = database else { return Ok(None) };
        let file = open_lock_file(path)?;
        if !is_taken(file.try_lock_shared())? {
            return Err(Error::Restoring);
        }
        Ok(Some(Self::File { _locked: file }))
    }

    pub async fn alone(database: &Database, opener: &Opener) -> Result<Self> {
        let deadline = Instant::now() + WAIT_FOR_OTHERS;
        while Instant::now() < deadline {
            if let Some(lock) = Self::try_alone(database, opener).await? {
                return Ok(lock);
            }
            sleep(TRY_EVERY).await;
        }
        Err(Error::InUse)
    }

    async fn try_alone(database: &Database, opener: &Opener) -> Result<Option<Self>> {
        if let Database::Sqlite(path) = database {
            let file = open_lock_file(path)?;
            return Ok(is_taken(file.try_lock())?.then_some(Self::File { _locked: file }));
        }
        let mut session = Pool::new(opener.clone(), 1).acquire().await?;
        let is_taken = session.fetch_optional(TAKE_ALONE).await?.is_some();
        Ok(is_taken.then_some(Self::Session { _locked: session }))
    }
}
