//! Opens and closes the gate's database.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use countersign_tunnel::Tunnel;
use parking_lot::Mutex;
use sqlx::any::AnyConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor};
use url::Url;

use crate::connection::within;
use crate::dialect::Dialect;
use crate::exclusion::{self, Exclusion};
use crate::migrations::{self, MIGRATIONS};
use crate::pool::{Opener, Pool};
use crate::reserve::{self, Reserve};
use crate::turn::Turns;
use crate::writer::Writer;
use crate::{Error, Result, Store};

/// How long the gate waits for each answer of its database, unless it is configured otherwise.
pub const USUAL_TIMEOUT: Duration = Duration::from_secs(15);
/// The same for a statement that may go through the whole database, as in a backup or a migration.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Why a database is opened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// To serve it, or to run a command on it. Its schema is brought up to date.
    Use,
    /// To copy it. Its schema stays as it is, since an earlier release may be serving it.
    Backup,
    /// To replace what it holds. Nobody else may have it open.
    Restore,
    /// To fill a new file that nobody else knows of, with this version of the schema.
    NewCopy(usize),
}

#[derive(Clone)]
pub enum Database {
    /// An absolute path.
    Sqlite(PathBuf),
    Postgres(Url),
}

/// Never shows a password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "SQLite at {}", path.display()),
            Self::Postgres(url) => {
                let host = url.host_str().unwrap_or("localhost");
                write!(f, "PostgreSQL at {host}:{}{}", url.port().unwrap_or(5432), url.path())
            }
        }
    }
}

impl Database {
    pub fn url(&self) -> Result<String> {
        match self {
            Self::Sqlite(path) => Url::from_file_path(path)
                .map(|url| format!("sqlite://{}?mode=rwc", url.path()))
                .map_err(|()| Error::Database("its path is not absolute".to_owned())),
            Self::Postgres(url) => Ok(url.to_string()),
        }
    }
}

impl Store {
    /// Connects and starts the writer. No later wait for the database lasts longer than `timeout`.
    pub async fn open(database: &Database, purpose: Purpose, timeout: Duration) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let dialect = match database {
            Database::Sqlite(_) => Dialect::Sqlite,
            Database::Postgres(_) => Dialect::Postgres,
        };
        let is_shared = matches!(purpose, Purpose::Use | Purpose::Backup);
        let (url, tunnel) = match database {
            Database::Postgres(url) if Tunnel::may_use_tls(url) => {
                let tunnel = Tunnel::open(url).await.map_err(Error::Database)?;
                (tunnel.url().to_string(), Some(Arc::new(tunnel)))
            }
            _ => (database.url()?, None),
        };
        let opener = Opener {
            options: url.parse::<AnyConnectOptions>()?.disable_statement_logging(),
            _tunnel: tunnel,
            settings: dialect.settings(timeout),
            share_database: (is_shared && dialect == Dialect::Postgres).then_some(exclusion::SHARE),
            timeout,
        };
        // The migrator waits for a lock of its own, however short the configured time-out is.
        let first = Opener {
            settings: dialect.settings(timeout.max(USUAL_TIMEOUT)),
            timeout: USUAL_TIMEOUT,
            ..opener.clone()
        };
        let reserve = Reserve::of(database);
        reserve.release(reserve::COMMAND_BYTES);
        let exclusion = match purpose {
            Purpose::Use | Purpose::Backup => Exclusion::shared(database)?,
            Purpose::Restore => Some(Exclusion::alone(database, &first).await?),
            Purpose::NewCopy(_) => None,
        };

        let mut raw = first.open().await?;
        let found = migrations::version(&mut raw, dialect, first.timeout).await?;
        let schema_version = match purpose {
            Purpose::Use | Purpose::Restore => MIGRATIONS.len(),
            Purpose::Backup => found,
            Purpose::NewCopy(version) => version,
        };
        if purpose != Purpose::Backup {
            migrations::migrate(&mut raw, dialect, schema_version).await?;
        }

        let pool = Pool::new(opener.clone(), 8);
        // With a connection in the pool, closing the first does not end SQLite's -wal file.
        drop(pool.acquire().await?);
        within(first.timeout, raw.close()).await?;
        let settings = format!("{}; {}", opener.settings, dialect.without_sync());
        let turns = Turns::new(dialect, timeout);
        Ok(Self {
            unsynced: Pool::new(Opener { settings, ..opener.clone() }, 2),
            writer: Writer::start(Pool::new(opener, 1), dialect, turns.clone(), (&reserve, &pool)),
            exclusion: Arc::new(Mutex::new(exclusion)),
            pool,
            dialect,
            turns,
            reserve,
            schema_version,
        })
    }

    /// Closes it for every clone. SQLite then has all that was written in its one file.
    pub async fn close(&self) {
        tokio::join!(self.writer.close(), self.unsynced.close());
        self.pool.close().await;
        drop(self.exclusion.lock().take());
    }

    pub async fn checkpoint(&self) -> Result<()> {
        if let Some(statement) = self.dialect.checkpoint() {
            self.pool.execute(statement).await?;
        }
        Ok(())
    }

    /// Fails unless the database answers a read, has room, and saves a write.
    pub async fn check_health(&self) -> Result<()> {
        self.latest_id().await?;
        self.check_room().await?;
        self.writer.probe().await
    }

    /// The version of its schema, which is 0 if no gate has ever used it.
    pub fn schema_version(&self) -> usize {
        self.schema_version
    }
}
