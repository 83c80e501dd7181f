//! Every difference between the SQL for SQLite and for PostgreSQL, apart from migrations.

use std::time::Duration;

use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

/// The kind of database. Its methods return SQL, or `None` where that database needs no statement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// Returns the statements to run on each new connection. They make a commit wait until it is on
    /// disk.
    ///
    /// The lock timeout is shorter than `timeout`, so the database gives up on a lock before the
    /// gate gives up on the database. PostgreSQL also ends the session of a gate that has gone
    /// silent, which would otherwise keep its locks.
    pub fn session_settings(self, timeout: Duration) -> String {
        let millis = timeout.as_millis();
        let lock_millis = timeout.as_millis() * 2 / 3;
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

    /// Returns a query that yields a row if the database has the table that lists its migrations.
    pub fn find_migrations_table(self) -> &'static str {
        match self {
            Self::Sqlite => "SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations'",
            Self::Postgres => "SELECT 1 WHERE to_regclass('_sqlx_migrations') IS NOT NULL",
        }
    }

    /// Returns the statement, to run after the session settings, that stops commits from waiting
    /// for the disk. Such a commit becomes durable with the next synced one.
    pub fn disable_sync(self) -> &'static str {
        match self {
            Self::Sqlite => "PRAGMA synchronous = NORMAL",
            Self::Postgres => "SET synchronous_commit = off",
        }
    }

    /// Returns the statement that begins a write transaction. SQLite must take its write lock at
    /// the start, or a write that follows a read can fail to get it.
    pub fn begin(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN IMMEDIATE",
            Self::Postgres => "BEGIN",
        }
    }

    /// Returns the statement that begins a transaction whose reads all see the same snapshot.
    pub fn begin_snapshot(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN",
            Self::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        }
    }

    /// Returns the statement that keeps other writers out of `tables` until the transaction ends.
    pub fn lock_tables(self, tables: &[&str]) -> Option<SqlStr> {
        (self == Self::Postgres).then(|| {
            AssertSqlSafe(format!("LOCK TABLE {} IN EXCLUSIVE MODE", tables.join(", ")))
                .into_sql_str()
        })
    }

    /// Returns the statement that makes new log ids continue after the highest one. Run it after
    /// inserting entries with explicit ids.
    pub fn reset_log_sequence(self) -> Option<&'static str> {
        (self == Self::Postgres)
            .then_some("SELECT setval(pg_get_serial_sequence('log', 'id'), MAX(id)) FROM log")
    }

    /// Returns the statement that sends `$1` to the other gates when the transaction commits. A
    /// SQLite database has no other gates.
    pub fn notify(self) -> Option<&'static str> {
        (self == Self::Postgres).then_some("SELECT 1 FROM pg_notify('countersign', $1)")
    }

    /// Returns `select` in a form that keeps its rows from changing until the transaction ends.
    pub fn for_share(self, select: &'static str) -> SqlStr {
        match self {
            Self::Sqlite => select.into_sql_str(),
            Self::Postgres => AssertSqlSafe(format!("{select} FOR SHARE")).into_sql_str(),
        }
    }

    /// Returns the statement that makes transactions take turns at claiming holds and budgets.
    /// SQLite has only one writer anyway.
    pub fn lock_claims(self) -> Option<&'static str> {
        let lock = "SELECT 1 FROM pg_advisory_xact_lock(CAST(CAST('holds' AS regclass) AS BIGINT))";
        (self == Self::Postgres).then_some(lock)
    }

    /// Returns the statement that a transaction runs before it takes ids for log entries, so that
    /// the sequencer can wait for it. SQLite commits ids in order anyway.
    pub fn lock_log_for_append(self) -> Option<&'static str> {
        let lock =
            "SELECT 1 FROM pg_advisory_xact_lock_shared(CAST(CAST('log' AS regclass) AS BIGINT))";
        (self == Self::Postgres).then_some(lock)
    }

    /// Returns the statement that waits for every transaction that is appending to the log, and
    /// meanwhile keeps others from starting to.
    pub fn wait_for_appends(self) -> Option<&'static str> {
        let lock = "SELECT 1 FROM pg_advisory_xact_lock(CAST(CAST('log' AS regclass) AS BIGINT))";
        (self == Self::Postgres).then_some(lock)
    }

    /// Returns the statement that copies the -wal file into the database while the writer
    /// continues. A commit would otherwise have to stop for this work. PostgreSQL has its own
    /// process for it.
    pub fn checkpoint_wal(self) -> Option<&'static str> {
        (self == Self::Sqlite).then_some("PRAGMA wal_checkpoint(PASSIVE)")
    }

    /// Returns the statement that removes overwritten data from the database's files. PostgreSQL
    /// does that later, by itself.
    pub fn truncate_wal(self) -> Option<&'static str> {
        (self == Self::Sqlite).then_some("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    /// Returns a condition that is true if the byte string `whole` contains `part`.
    pub fn contains_bytes(self, whole: &str, part: &str) -> String {
        match self {
            Self::Sqlite => format!("instr({whole}, {part}) > 0"),
            Self::Postgres => format!("position({part} IN {whole}) > 0"),
        }
    }

    /// Returns `insert` with `{rows}` replaced by placeholders for this many rows and columns.
    pub fn with_rows(self, insert: &str, rows: usize, columns: usize) -> SqlStr {
        let values = match self {
            // Use unnumbered placeholders, because SQLite takes quadratic time to look up numbered
            // ones.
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
}
