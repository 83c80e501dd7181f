use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, ConnectOptions, Connection, Executor};
use url::Url;

use crate::dialect::Dialect;
use crate::turn::Turns;
use crate::warm::Warm;
use crate::writer::Writer;
use crate::{Error, Result, Store};

/// Append only: a released migration never changes.
pub(crate) const MIGRATIONS: &[(&str, &str)] =
    &[("gate", include_str!("../../../migrations/0001_gate.sql"))];

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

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
    /// Connects, brings the schema up to date and starts the writer.
    pub async fn open(database: &Database) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let dialect = match database {
            Database::Sqlite(_) => Dialect::Sqlite,
            Database::Postgres(_) => Dialect::Postgres,
        };
        let options = database.url()?.parse::<AnyConnectOptions>()?.disable_statement_logging();

        // A pool would retry in silence; one plain connection names the cause at once.
        let first = tokio::time::timeout(CONNECT_WITHIN, options.connect()).await;
        let mut first = first.map_err(|_| Error::Database("it does not answer".to_owned()))??;
        first.execute(dialect.settings()).await?;
        migrate(&mut first, dialect).await?;

        let pool_of = |size, is_synced: bool| {
            let settings = [dialect.settings()]
                .into_iter()
                .chain((!is_synced).then(|| dialect.without_sync()));
            AnyPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(CONNECT_WITHIN)
                .test_before_acquire(dialect == Dialect::Postgres)
                .after_connect(move |connection, _| {
                    let settings = settings.clone();
                    Box::pin(async move {
                        for setting in settings {
                            connection.execute(setting).await?;
                        }
                        Ok(())
                    })
                })
        };
        let unsynced = Warm::new(pool_of(2, false).connect_lazy_with(options.clone()));
        let pool = pool_of(9, true).connect_with(options).await?;
        first.close().await?;
        let turns = Turns::new(dialect);
        Ok(Self {
            writer: Writer::start(pool.clone(), dialect, turns.clone()),
            warm: Warm::new(pool.clone()),
            pool,
            unsynced,
            dialect,
            turns,
        })
    }

    /// SQLite then has all that was written in its one file.
    pub async fn close(self) {
        drop(self.writer);
        self.unsynced.close().await;
        self.warm.close().await;
    }

    pub async fn checkpoint(&self) -> Result<()> {
        if let Some(statement) = self.dialect.checkpoint() {
            self.pool.execute(statement).await?;
        }
        Ok(())
    }

    /// Whether the database answers.
    pub async fn ping(&self) -> Result<()> {
        Ok(self.pool.acquire().await?.ping().await?)
    }
}

async fn migrate(connection: &mut AnyConnection, dialect: Dialect) -> Result<()> {
    let migrations = MIGRATIONS.iter().zip(1..).map(|((name, sql), version)| {
        Migration::new(version, (*name).into(), MigrationType::Simple, dialect.schema(sql), false)
    });
    let migrator = Migrator::with_migrations(migrations.collect());
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(_) => {
            Error::Database("a newer release has written it; run that release".to_owned())
        }
        error => Error::Database(error.to_string()),
    })
}
