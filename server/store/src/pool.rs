//! Lends out connections to the gate's database.
//!
//! The driver's own pool tests each returned connection with no time-out. When a server goes
//! silent, those tests never end and the pool never has room again.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use async_stream::try_stream;
use countersign_tunnel::Tunnel;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use sqlx::any::{AnyArguments, AnyConnectOptions, AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{
    Any, AnyConnection, AssertSqlSafe, ConnectOptions, Connection as _, Execute, Executor, SqlStr,
};
use tokio::sync::Semaphore;

use crate::Result;
use crate::connection::{Answers, Connection, first_row, within};

pub(crate) type Query<'q> = sqlx::query::Query<'q, Any, AnyArguments>;

/// A connection that has been idle for longer is tested first, since the server may have restarted.
const FRESH_FOR: Duration = Duration::from_secs(1);
const TEST_WITHIN: Duration = Duration::from_secs(2);

/// How to open a connection.
#[derive(Clone)]
pub(crate) struct Opener {
    pub options: AnyConnectOptions,
    /// What `options` leads to where TLS may be used. It must last as long as they do.
    pub _tunnel: Option<Arc<Tunnel>>,
    /// The statements that each new connection runs.
    pub settings: String,
    /// A query that then returns a row, unless a restore is under way.
    pub share_database: Option<&'static str>,
    pub timeout: Duration,
}

impl Opener {
    pub async fn open(&self) -> sqlx::Result<AnyConnection> {
        let opening = async {
            let mut raw = self.options.connect().await?;
            raw.execute(AssertSqlSafe(self.settings.as_str())).await?;
            if let Some(share) = self.share_database
                && raw.fetch_all(share).await?.is_empty()
            {
                return Err(io::Error::other(crate::exclusion::RESTORING).into());
            }
            Ok(raw)
        };
        within(self.timeout, opening).await
    }
}

#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    opener: Opener,
    places: Arc<Semaphore>,
    /// The most recently used is last.
    idle: Mutex<Vec<(AnyConnection, Instant)>>,
}

/// Never shows the URL, which may have a password.
impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pool")
    }
}

impl Pool {
    /// Connections are opened as they are needed, up to `size`.
    pub fn new(opener: Opener, size: usize) -> Self {
        let places = Arc::new(Semaphore::new(size));
        Self(Arc::new(Shared { opener, places, idle: Mutex::default() }))
    }

    pub fn timeout(&self) -> Duration {
        self.0.opener.timeout
    }

    pub fn url(&self) -> &str {
        self.0.opener.options.database_url.as_str()
    }

    pub async fn acquire(&self) -> sqlx::Result<Connection> {
        let waiting = async {
            Arc::clone(&self.0.places).acquire_owned().await.map_err(|_| sqlx::Error::PoolClosed)
        };
        let place = within(self.timeout(), waiting).await?;
        let idle = self.0.idle.lock().pop();
        let raw = match idle {
            Some((raw, since)) if since.elapsed() < FRESH_FOR => raw,
            idle => Box::pin(self.test_or_open(idle.map(|(raw, _)| raw))).await?,
        };
        Ok(Connection::new(raw, self.clone(), place))
    }

    async fn test_or_open(&self, idle: Option<AnyConnection>) -> sqlx::Result<AnyConnection> {
        if let Some(mut raw) = idle {
            if within(TEST_WITHIN.min(self.timeout()), raw.ping()).await.is_ok() {
                return Ok(raw);
            }
            self.discard_idle();
        }
        self.0.opener.open().await
    }

    pub fn put_back(&self, mut raw: AnyConnection) {
        if !self.0.places.is_closed() {
            // One large row would otherwise stay in its buffers for good.
            raw.shrink_buffers();
            self.0.idle.lock().push((raw, Instant::now()));
        }
    }

    /// Call it when one connection has been lost. The others went to the same server.
    pub fn discard_idle(&self) {
        self.0.idle.lock().clear();
    }

    pub async fn close(&self) {
        self.0.places.close();
        let idle = std::mem::take(&mut *self.0.idle.lock());
        for (raw, _) in idle {
            drop(within(self.timeout(), raw.close()).await);
        }
    }

    pub async fn rows(&self, query: Query<'_>) -> Result<Vec<AnyRow>> {
        Ok(query.fetch_all(self).await?)
    }

    pub async fn row(&self, query: Query<'_>) -> Result<Option<AnyRow>> {
        Ok(query.fetch_optional(self).await?)
    }
}

impl<'p> Executor<'p> for &'_ Pool {
    type Database = Any;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> Answers<'e>
    where
        E: 'q + Execute<'q, Any>,
    {
        let pool = self.clone();
        let answers = try_stream! {
            let mut connection = pool.acquire().await?;
            let mut answers = connection.fetch_many(query);
            while let Some(answer) = answers.try_next().await? {
                yield answer;
            }
        };
        answers.boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>>
    where
        E: 'q + Execute<'q, Any>,
    {
        first_row(self.fetch_many(query)).boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [AnyTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
    where
        'p: 'e,
    {
        let pool = self.clone();
        Box::pin(async move { pool.acquire().await?.prepare_with(sql, parameters).await })
    }
}
