//! Every difference between the two databases.

use std::time::Duration;

use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// Run on each new connection. A commit is on the disk before it returns.
    ///
    /// The database gives up on a lock before the gate gives up on the database. PostgreSQL also
    /// ends the session of a gate that has gone silent, which would otherwise keep its locks.
    pub fn settings(self, timeout: Duration) -> String {
        let (millis, lock_millis) = (timeout.as_millis(), timeout.as_millis() * 2 / 3);
        match self {
            Self::Sqlite => format!(
                "PRAGMA busy_timeout = {lock_millis}; PRAGMA journal_mode = WAL;
                 PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 16000;
                 PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = ON"
            ),
            Self::Postgres => format!(
                "SET lock_timeout = {lock_millis}; SET idle_in_transaction_session_timeout = {millis};
                 SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10;
                 SET tcp_keepalives_count = 3; SET client_min_messages = warning;
                 SELECT set_config('synchronous_commit', 'on', false)
                 WHERE current_setting('synchronous_commit') = 'off'"
            ),
        }
    }

    /// Returns a row if the database has the table that lists its migrations.
    pub fn find_migrations(self) -> &'static str {
        match self {
            Self::Sqlite => "SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations'",
            Self::Postgres => "SELECT 1 WHERE to_regclass('_sqlx_migrations') IS NOT NULL",
        }
    }

    /// Run after the settings, on a connection whose commits reach the disk with the next that is synced.
    pub fn without_sync(self) -> &'static str {
        match self {
            Self::Sqlite => "PRAGMA synchronous = NORMAL",
            Self::Postgres => "SET synchronous_commit = off",
        }
    }

    /// SQLite must take its write lock first, or a read followed by a write can fail to get it.
    pub fn begin(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN IMMEDIATE",
            Self::Postgres => "BEGIN",
        }
    }

    /// A transaction that reads one moment throughout.
    pub fn begin_snapshot(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN",
            Self::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        }
    }

    /// Keeps every other writer out of `tables` until the transaction ends.
    pub fn exclude_all(self, tables: &[&str]) -> Option<SqlStr> {
        (self == Self::Postgres).then(|| {
            AssertSqlSafe(format!("LOCK TABLE {} IN EXCLUSIVE MODE", tables.join(", ")))
                .into_sql_str()
        })
    }

    /// Run after entries have been inserted with ids of their own.
    pub fn resume_ids(self) -> Option<&'static str> {
        (self == Self::Postgres)
            .then_some("SELECT setval(pg_get_serial_sequence('log', 'id'), MAX(id)) FROM log")
    }

    /// Tells the other gates `$1` once the transaction commits. SQLite has no others.
    pub fn notify(self) -> Option<&'static str> {
        (self == Self::Postgres).then_some("SELECT 1 FROM pg_notify('countersign', $1)")
    }

    /// Makes `select` hold its rows against change until the transaction ends.
    pub fn holding(self, select: &'static str) -> SqlStr {
        match self {
            Self::Sqlite => select.into_sql_str(),
            Self::Postgres => AssertSqlSafe(format!("{select} FOR SHARE")).into_sql_str(),
        }
    }

    /// Run in a transaction, it waits for every other that has. SQLite has one writer anyway.
    pub fn exclude_other_writers(self) -> Option<&'static str> {
        let lock = "SELECT 1 FROM pg_advisory_xact_lock(CAST(CAST('holds' AS regclass) AS BIGINT))";
        (self == Self::Postgres).then_some(lock)
    }

    /// Run in a transaction before it takes ids for log entries. SQLite commits them in order anyway.
    pub fn announce_append(self) -> Option<&'static str> {
        let lock =
            "SELECT 1 FROM pg_advisory_xact_lock_shared(CAST(CAST('log' AS regclass) AS BIGINT))";
        (self == Self::Postgres).then_some(lock)
    }

    /// Waits for every transaction that has announced an append, and keeps more from starting.
    pub fn await_appends(self) -> Option<&'static str> {
        let lock = "SELECT 1 FROM pg_advisory_xact_lock(CAST(CAST('log' AS regclass) AS BIGINT))";
        (self == Self::Postgres).then_some(lock)
    }

    /// Does beside the writer most of what a commit would otherwise stop for. PostgreSQL has its own process for it.
    pub fn checkpoint(self) -> Option<&'static str> {
        (self == Self::Sqlite).then_some("PRAGMA wal_checkpoint(PASSIVE)")
    }

    /// Takes what has been overwritten out of the database's files. PostgreSQL does so in its own time.
    pub fn drop_old_pages(self) -> Option<&'static str> {
        (self == Self::Sqlite).then_some("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    /// The test that one string of bytes has another in it.
    pub fn has_bytes(self, whole: &str, part: &str) -> String {
        match self {
            Self::Sqlite => format!("instr({whole}, {part}) > 0"),
            Self::Postgres => format!("position({part} IN {whole}) > 0"),
        }
    }

    /// `insert` with its `{rows}` filled by placeholders.
    pub fn with_rows(self, insert: &str, rows: usize, columns: usize) -> SqlStr {
        let values = match self {
            // SQLite finds numbered placeholders in quadratic time.
            Self::Sqlite => vec![vec!["?"; columns].join(","); rows],
            Self::Postgres => {
                let mut numbers = (1..).map(|number| format!("${number}"));
                (0..rows)
                    .map(|_| numbers.by_ref().take(columns).collect::<Vec<_>>().join(","))
                    .collect()
            }
        };
        AssertSqlSafe(insert.replace("{rows}", &format!("({})", values.join("),(")))).into_sql_str()
    }

    /// A migration, which is written for PostgreSQL. Its checksum is taken after this.
    pub fn schema(self, migration: &'static str) -> SqlStr {
        match self {
            Self::Postgres => migration.into_sql_str(),
            Self::Sqlite => AssertSqlSafe(
                migration
                    .replace("BIGINT GENERATED BY DEFAULT AS IDENTITY", "INTEGER")
                    .replace("BYTEA", "BLOB")
                    .replace("/* clustered */", "WITHOUT ROWID"),
            )
            .into_sql_str(),
        }
    }
}
