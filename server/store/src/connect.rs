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

use crate::connection::with_timeout;
use crate::database_lock::{self, DatabaseLock};
use crate::dialect::Dialect;
use crate::migrations::{self, MIGRATIONS};
use crate::pool::{ConnectionConfig, Pool};
use crate::reserve::{self, DiskReserve};
use crate::transaction::SqliteWriteLock;
use crate::writer::Writer;
use crate::{Error, Result, Store};

/// How long the gate waits for each response from its database, unless configured otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the gate waits for a statement that may go through the whole database, as in a backup
/// or a migration.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Why a database is opened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OpenPurpose {
    /// To serve the database, or to run a command on it. The schema is brought up to date.
    Use,
    /// To copy the database. The schema is left as it is, because an earlier release may be serving
    /// it.
    Backup,
    /// To replace the database's contents. No other process may have it open.
    Restore,
    /// To fill a new file that no other process knows of, using this schema version.
    NewCopy(usize),
}

/// Where the gate's database is.
#[derive(Clone)]
pub enum Database {
    /// The absolute path of a SQLite file.
    Sqlite(PathBuf),
    Postgres(Url),
}

/// Describes the database without showing its password.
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
                .map_err(|()| Error::Database("the SQLite file's path is not absolute".to_owned())),
            Self::Postgres(url) => Ok(url.to_string()),
        }
    }
}

impl Store {
    /// Connects, migrates the schema if `purpose` calls for it, and starts the writer. After that,
    /// no wait for the database lasts longer than `timeout`.
    pub async fn open(
        database: &Database,
        purpose: OpenPurpose,
        timeout: Duration,
    ) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let dialect = match database {
            Database::Sqlite(_) => Dialect::Sqlite,
            Database::Postgres(_) => Dialect::Postgres,
        };
        let is_shared = matches!(purpose, OpenPurpose::Use | OpenPurpose::Backup);
        let (url, tunnel) = match database {
            Database::Postgres(url) if Tunnel::may_use_tls(url) => {
                let tunnel = Tunnel::open(url).await.map_err(Error::Database)?;
                (tunnel.url().to_string(), Some(Arc::new(tunnel)))
            }
            _ => (database.url()?, None),
        };
        let config = ConnectionConfig {
            options: url.parse::<AnyConnectOptions>()?.disable_statement_logging(),
            _tunnel: tunnel,
            settings: dialect.session_settings(timeout),
            shared_lock_query: (is_shared && dialect == Dialect::Postgres)
                .then_some(database_lock::TRY_SHARED_LOCK),
            timeout,
        };
        // The migrator waits for its own lock, so give the first connection at least the default
        // timeout, however short the configured one is.
        let setup_config = ConnectionConfig {
            settings: dialect.session_settings(timeout.max(DEFAULT_TIMEOUT)),
            timeout: DEFAULT_TIMEOUT,
            ..config.clone()
        };
        let reserve = DiskReserve::for_database(database);
        reserve.release(reserve::COMMAND_BYTES);
        let lock = match purpose {
            OpenPurpose::Use | OpenPurpose::Backup => DatabaseLock::shared(database)?,
            OpenPurpose::Restore => Some(DatabaseLock::exclusive(database, &setup_config).await?),
            OpenPurpose::NewCopy(_) => None,
        };

        let mut raw = setup_config.connect().await?;
        let current_version =
            migrations::load_version(&mut raw, dialect, setup_config.timeout).await?;
        let schema_version = match purpose {
            OpenPurpose::Use | OpenPurpose::Restore => MIGRATIONS.len(),
            OpenPurpose::Backup => current_version,
            OpenPurpose::NewCopy(version) => version,
        };
        if purpose != OpenPurpose::Backup {
            migrations::migrate(&mut raw, dialect, schema_version).await?;
        }

        let pool = Pool::new(config.clone(), 8);
        // Put a connection in the pool first. Closing the last connection would make SQLite delete
        // its -wal file.
        drop(pool.acquire().await?);
        with_timeout(setup_config.timeout, raw.close()).await?;
        let settings = format!("{}; {}", config.settings, dialect.disable_sync());
        let write_lock = SqliteWriteLock::new(dialect, timeout);
        Ok(Self {
            unsynced_pool: Pool::new(ConnectionConfig { settings, ..config.clone() }, 2),
            writer: Writer::start(
                Pool::new(config, 1),
                dialect,
                write_lock.clone(),
                reserve.clone(),
                pool.clone(),
            ),
            database_lock: Arc::new(Mutex::new(lock)),
            pool,
            dialect,
            write_lock,
            reserve,
            schema_version,
        })
    }

    /// Closes the database for every clone of this store. With SQLite, all written data is then in
    /// the main database file.
    pub async fn close(&self) {
        tokio::join!(self.writer.close(), self.unsynced_pool.close());
        self.pool.close().await;
        drop(self.database_lock.lock().take());
    }

    /// Copies SQLite's -wal file into the database, without blocking the writer. Does nothing on
    /// PostgreSQL.
    pub async fn checkpoint_wal(&self) -> Result<()> {
        if let Some(statement) = self.dialect.checkpoint_wal() {
            self.pool.execute(statement).await?;
        }
        Ok(())
    }

    /// Checks that the database answers a read, has disk space, and saves a write.
    pub async fn check_health(&self) -> Result<()> {
        self.latest_entry_id().await?;
        self.check_disk_space().await?;
        self.writer.probe().await
    }

    /// Returns the version of the database's schema, which is 0 if no gate has ever used it.
    pub fn schema_version(&self) -> usize {
        self.schema_version
    }
}
