//! Copies a whole database as of one moment. The source and the destination may each be SQLite or
//! PostgreSQL.

use std::path::Path;

use countersign_types::Digest;
use sqlx::{AssertSqlSafe, Row};

use crate::columns::RowExt;
use crate::table_copy::copy_table;
use crate::transaction::Transaction;
use crate::{Database, Error, LONG_TIMEOUT, OpenPurpose, Result, Store, migrations};

/// The tables that a backup copies. Each comes after the tables that it refers to.
const COPIED_TABLES: [&str; 25] = [
    "keyhole",
    "tenants",
    "policies",
    "freezes",
    "edits",
    "alerts",
    "upstreams",
    "agents",
    "run_roots",
    "people",
    "passkeys",
    "actions",
    "holds",
    "spends",
    "grants",
    "grant_uses",
    "outbox",
    "log",
    "sequencer",
    "heads",
    "leaves",
    "postings",
    "kept",
    "items",
    "unencrypted_secrets",
];
/// The tables that a backup leaves out. They hold secrets, or credentials that may have been ended
/// since the backup was made.
const EXCLUDED_TABLES: [&str; 4] = ["sessions", "links", "child_runs", "secret_values"];

/// A position in the log: the id of an entry, and the hash of its payload.
pub type LogPosition = (i64, Digest);

impl Store {
    /// Copies the database into a new SQLite file. The copy has the same schema version, so the
    /// release that created the database can restore it.
    pub async fn back_up_to(&self, path: &Path) -> Result<()> {
        let purpose = OpenPurpose::NewCopy(self.schema_version);
        let copy = Self::open(&Database::Sqlite(path.to_owned()), purpose, LONG_TIMEOUT).await?;
        let copied = copy.copy_from(self, 0).await;
        copy.close().await;
        copied
    }

    /// Replaces the contents of this database with those of `source`, in one transaction. Every
    /// tenant is then frozen, so that a copy cannot execute an approved action a second time.
    ///
    /// Both databases must have the same schema version. Nothing is replaced if this database's log
    /// has grown past `latest_id`, because the caller has no backup of the later entries.
    pub async fn copy_from(&self, source: &Self, latest_id: i64) -> Result<()> {
        let existing = migrations::table_names(self.schema_version);
        let present = |tables: &[&'static str]| -> Vec<&'static str> {
            tables.iter().copied().filter(|table| existing.contains(table)).collect()
        };
        let copied = present(&COPIED_TABLES);
        let excluded = present(&EXCLUDED_TABLES);
        let snapshot = source.dialect.begin_snapshot();
        let mut from = Transaction::begin(source.pool.acquire().await?, snapshot, None).await?;
        let mut to = self.begin().await?;
        if let Some(lock) = self.dialect.lock_tables(&existing) {
            sqlx::query(lock).execute(&mut *to).await?;
        }
        let later = sqlx::query("SELECT id FROM log WHERE id > $1 LIMIT 1").bind(latest_id);
        if later.fetch_optional(&mut *to).await?.is_some() {
            return Err(Error::InUse);
        }
        let (epoch, index_version): (i64, i64) = sqlx::query_as(
            "SELECT (SELECT COALESCE(MAX(epoch), 0) FROM tenants), turn FROM sequencer",
        )
        .fetch_one(&mut *to)
        .await?;
        for table in excluded.iter().chain(copied.iter().rev()) {
            sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))).execute(&mut *to).await?;
        }
        for table in copied {
            copy_table(table, &mut from, &mut to, self.dialect).await?;
        }
        // Raise the epochs past their old values, so that a running gate drops everything that it
        // has cached.
        sqlx::query("UPDATE tenants SET epoch = epoch + $1 + 1")
            .bind(epoch)
            .execute(&mut *to)
            .await?;
        sqlx::query("UPDATE sequencer SET turn = turn + $1 + 1")
            .bind(index_version)
            .execute(&mut *to)
            .await?;
        let freeze = "INSERT INTO freezes (tenant, target) SELECT tenant, 'everything' FROM tenants WHERE TRUE ON CONFLICT DO NOTHING";
        for statement in [freeze].into_iter().chain(self.dialect.reset_log_sequence()) {
            sqlx::query(statement).execute(&mut *to).await?;
        }
        to.commit().await?;
        from.roll_back().await;
        self.truncate_wal().await.map(drop)
    }

    /// Deletes all sessions, enrolment links, child runs and secret values, which are the rows that
    /// a backup leaves out.
    pub async fn delete_short_lived_secrets(&self) -> Result<()> {
        for table in EXCLUDED_TABLES {
            sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))).execute(&self.pool).await?;
        }
        Ok(())
    }

    /// Returns the position of the log's latest entry, and whether the log still contains the given
    /// earlier position. Returns `None` if the log is empty.
    pub async fn load_latest_position(
        &self,
        (id, hash): LogPosition,
    ) -> Result<Option<(LogPosition, bool)>> {
        let select = "SELECT id, payload_hash, (SELECT COUNT(*) FROM log WHERE id = $1 AND payload_hash = $2) FROM log ORDER BY id DESC LIMIT 1";
        let row =
            self.pool.optional_row(sqlx::query(select).bind(id).bind(hash.0.as_slice())).await?;
        row.map(|row| {
            Ok((
                (row.try_get("id")?, Digest(row.get_bytes("payload_hash")?)),
                row.try_get::<i64, _>(2)? == 1,
            ))
        })
        .transpose()
    }
}

#[cfg(test)]
#[test]
fn every_table_is_accounted_for() {
    let mut created = migrations::table_names(usize::MAX);
    let mut listed = [&COPIED_TABLES[..], &EXCLUDED_TABLES].concat();
    created.sort_unstable();
    listed.sort_unstable();
    assert_eq!(created, listed);
}
