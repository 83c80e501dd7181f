//! A pool of connections to the gate's database.
//!
//! The driver's own pool is not used, because it tests each returned connection with no timeout.
//! When a server goes silent, those tests never finish, and the pool never has a free connection
//! again.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use async_stream::try_stream;
use countersign_tunnel::Tunnel;
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sqlx::any::{AnyArguments, AnyConnectOptions, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{
    Any, AnyConnection, AssertSqlSafe, ConnectOptions, Connection as _, Execute, Executor, SqlStr,
};
use tokio::sync::Semaphore;

use crate::Result;
use crate::connection::{Connection, ResultStream, with_timeout};

pub(crate) type Query<'q> = sqlx::query::Query<'q, Any, AnyArguments>;

/// How long a connection may be idle and still be used without a test. After that, the server may
/// have restarted.
const MAX_IDLE_WITHOUT_PING: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// The settings for opening a connection.
#[derive(Clone)]
pub(crate) struct ConnectionConfig {
    pub options: AnyConnectOptions,
    /// The tunnel that `options` points to if TLS may be used. It must stay open for as long as
    /// `options` is in use.
    pub _tunnel: Option<Arc<Tunnel>>,
    /// The statements that each new connection runs.
    pub settings: String,
    /// The query that takes the shared lock after the settings. It returns a row unless a restore
    /// is in progress.
    pub shared_lock_query: Option<&'static str>,
    pub timeout: Duration,
}

impl ConnectionConfig {
    pub async fn connect(&self) -> sqlx::Result<AnyConnection> {
        let opening = async {
            let mut raw = self.options.connect().await?;
            raw.execute(AssertSqlSafe(self.settings.as_str())).await?;
            if let Some(lock_query) = self.shared_lock_query
                && raw.fetch_all(lock_query).await?.is_empty()
            {
                return Err(io::Error::other(crate::database_lock::RESTORING_MESSAGE).into());
            }
            Ok(raw)
        };
        with_timeout(self.timeout, opening).await
    }
}

/// A pool of connections. A statement that is executed on the pool borrows a connection for its
/// duration.
#[derive(Clone)]
pub(crate) struct Pool(Arc<PoolState>);

struct PoolState {
    config: ConnectionConfig,
    permits: Arc<Semaphore>,
    /// The idle connections, each with when it was returned. The most recently used is last.
    idle: Mutex<Vec<(AnyConnection, Instant)>>,
}

/// Leaves out the URL, which may contain a password.
impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pool")
    }
}

impl Pool {
    /// Creates a pool that opens connections as they are needed, up to `size`.
    pub fn new(config: ConnectionConfig, size: usize) -> Self {
        let permits = Arc::new(Semaphore::new(size));
        Self(Arc::new(PoolState { config, permits, idle: Mutex::default() }))
    }

    pub fn timeout(&self) -> Duration {
        self.0.config.timeout
    }

    pub fn url(&self) -> &str {
        self.0.config.options.database_url.as_str()
    }

    pub async fn acquire(&self) -> sqlx::Result<Connection> {
        let waiting = async {
            Arc::clone(&self.0.permits).acquire_owned().await.map_err(|_| sqlx::Error::PoolClosed)
        };
        let permit = with_timeout(self.timeout(), waiting).await?;
        let idle = self.0.idle.lock().pop();
        let raw = match idle {
            Some((raw, since)) if since.elapsed() < MAX_IDLE_WITHOUT_PING => raw,
            idle => Box::pin(self.ping_or_connect(idle.map(|(raw, _)| raw))).await?,
        };
        Ok(Connection::new(raw, self.clone(), permit))
    }

    /// Returns the `idle` connection if it answers a ping, and otherwise opens a new one.
    async fn ping_or_connect(&self, idle: Option<AnyConnection>) -> sqlx::Result<AnyConnection> {
        if let Some(mut raw) = idle {
            if with_timeout(PING_TIMEOUT.min(self.timeout()), raw.ping()).await.is_ok() {
                return Ok(raw);
            }
            self.discard_idle();
        }
        self.0.config.connect().await
    }

    pub fn put_back(&self, mut raw: AnyConnection) {
        if !self.0.permits.is_closed() {
            // One large row would otherwise keep the connection's buffers large for good.
            raw.shrink_buffers();
            self.0.idle.lock().push((raw, Instant::now()));
        }
    }

    /// Closes all idle connections. Call this when one connection has been lost, because the others
    /// lead to the same server.
    pub fn discard_idle(&self) {
        self.0.idle.lock().clear();
    }

    pub async fn close(&self) {
        self.0.permits.close();
        let idle = std::mem::take(&mut *self.0.idle.lock());
        for (raw, _) in idle {
            drop(with_timeout(self.timeout(), raw.close()).await);
        }
    }

    pub async fn all_rows(&self, query: Query<'_>) -> Result<Vec<AnyRow>> {
        Ok(query.fetch_all(self).await?)
    }

    pub async fn optional_row(&self, query: Query<'_>) -> Result<Option<AnyRow>> {
        Ok(query.fetch_optional(self).await?)
    }

    /// Runs a statement on a connection that is borrowed until the stream ends.
    pub fn run_statement<'e, 'q: 'e>(&self, query: impl 'q + Execute<'q, Any>) -> ResultStream<'e> {
        let pool = self.clone();
        Box::pin(try_stream! {
            let mut connection = pool.acquire().await?;
            let mut results = connection.run_statement(query);
            while let Some(result) = results.try_next().await? {
                yield result;
            }
        })
    }

    pub fn prepare_statement<'e>(
        &self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>> {
        let pool = self.clone();
        Box::pin(async move { pool.acquire().await?.prepare_statement(sql, parameters).await })
    }
}
