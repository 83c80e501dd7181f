//! Finds the rows that a transaction changed, by comparing two connections.
//!
//! The writer runs the statements. The observer shares the snapshot that the writer started with. A
//! row's old version is one that only the observer sees, and its new version is one that only the
//! writer sees. This needs no trigger, no table lock and no privilege other than `SELECT`.
//!
//! The likely locations are searched first. PostgreSQL has counted the writes, so the rest of a
//! table is scanned only if some are still missing.

use std::collections::HashSet;

use countersign_core::resource::sql::{ExistingRows, RowSource, SqlOutline};
use sqlx::{AssertSqlSafe, PgConnection};

use super::catalogue::PhysicalTable;
use super::execute_batch;
use crate::ConnectorError;
use crate::sql::collector::RowCollector;
use crate::sql::trial::text_literal;

/// Above this many writes, scanning the table is no slower than searching the likely locations
/// first.
const MAX_WRITES_TO_GUESS: u64 = 50_000;
const FIRST_BATCH_SIZE: usize = 32;
const MAX_BATCH_SIZE: usize = 4000;
const BYTES_PER_BATCH: usize = 4 << 20;

/// One version of a row: its `ctid` and then its values, all as text.
type RowVersion = Vec<Option<String>>;

/// Reads changed rows from the writer and the observer, and passes them to the collector.
pub(super) struct ChangeReader<'a> {
    pub writer: &'a mut PgConnection,
    pub observer: &'a mut PgConnection,
    pub collector: &'a mut RowCollector,
}

/// How many row versions have been found in one table so far.
#[derive(Default)]
struct FoundVersions {
    /// The `ctid`s of the versions that must not be counted again.
    seen: HashSet<u64>,
    old: u64,
    new: u64,
}

impl ChangeReader<'_> {
    /// Collects every row of `table` that the transaction changed.
    pub async fn read(
        &mut self,
        table: &PhysicalTable,
        outline: &SqlOutline,
    ) -> Result<(), ConnectorError> {
        let query =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM pg_class WHERE oid = CAST($1 AS oid))")
                .bind(table.oid);
        let existed: bool = query.fetch_one(&mut *self.observer).await?;
        let mut progress = FoundVersions::default();
        let replaced = if existed { table.updated + table.deleted } else { 0 };

        let finders = outline.affected_rows.iter().filter_map(|extent| match &extent.rows {
            Some((name, RowSource::Existing(finder)))
                if name.bare_name == table.bare
                    && finder.has_condition
                    && extent.with.is_empty() =>
            {
                Some(finder)
            }
            _ => None,
        });
        for ExistingRows { alias, from, .. } in
            finders.take(if (1..=MAX_WRITES_TO_GUESS).contains(&replaced) { usize::MAX } else { 0 })
        {
            let guess = format!(
                "t.ctid = ANY (ARRAY(SELECT {alias}.ctid {from} AND {alias}.tableoid = {}))",
                table.oid
            );
            execute_batch(self.observer, "SAVEPOINT guess").await?;
            // The guess may name something that only the writer can see. A real error will occur
            // again in the scan.
            if self.read_updates_and_deletes(table, &guess, true, &mut progress).await.is_err() {
                execute_batch(self.observer, "ROLLBACK TO guess").await?;
            }
        }
        if progress.old < replaced {
            self.read_updates_and_deletes(table, "t.xmax <> 0", false, &mut progress).await?;
        }

        let ours = "age(t.xmin) <= 0";
        if (1..=MAX_WRITES_TO_GUESS).contains(&table.inserted) && replaced == 0 {
            let pages = format!(
                "pg_relation_size({}) / CAST(current_setting('block_size') AS int)",
                table.oid
            );
            let tail = format!(
                "(SELECT CAST('(' || greatest({pages} - {}, 0) || ',0)' AS tid))",
                table.inserted + 64
            );
            self.read_inserts(
                table,
                &format!("t.ctid >= {tail} AND {ours}"),
                existed,
                &mut progress,
            )
            .await?;
        }
        if progress.new < table.inserted {
            self.read_inserts(table, ours, existed, &mut progress).await?;
        }
        Ok(())
    }

    /// Collects the updated and deleted rows among those that match `filter` in the observer's
    /// snapshot.
    async fn read_updates_and_deletes(
        &mut self,
        table: &PhysicalTable,
        filter: &str,
        is_guess: bool,
        progress: &mut FoundVersions,
    ) -> Result<(), ConnectorError> {
        let name = &table.sql;
        let values = version_expression(table);
        // `currtid2` follows a row to its latest version, even if its key changed or it has none.
        let latest = if table.updated > 0 {
            format!("currtid2({}, place)", text_literal(name))
        } else {
            "place".to_owned()
        };
        let follow = format!(
            "WITH old AS MATERIALIZED (SELECT place, {latest} AS latest, n FROM unnest(CAST(CAST($1 AS text[]) AS tid[])) WITH ORDINALITY AS p (place, n)) \
             SELECT (SELECT 1 FROM ONLY {name} t WHERE t.ctid = place) IS NOT NULL, (SELECT {values} FROM ONLY {name} t WHERE t.ctid = latest) \
             FROM old ORDER BY n"
        );
        let mut cursor = VersionCursor::open(self.observer, table, filter).await?;
        while let Some(old_versions) = cursor.next_batch(self.observer, &progress.seen).await? {
            let query = sqlx::query_as(AssertSqlSafe(follow.as_str())).bind(ctids(&old_versions));
            let new_versions: Vec<(bool, Option<RowVersion>)> =
                query.fetch_all(&mut *self.writer).await?;
            for (old, (_, new)) in old_versions
                .into_iter()
                .zip(new_versions)
                .filter(|(_, (is_untouched, _))| !is_untouched)
            {
                progress.old += 1;
                let again = is_guess
                    .then_some(&old)
                    .into_iter()
                    .chain(new.as_ref().filter(|_| table.inserted > 0));
                progress.seen.extend(again.map(packed_ctid));
                self.collector.add_row(
                    table.table_index,
                    Some(&literals(table, old)),
                    new.map(|new| literals(table, new)).as_deref(),
                )?;
            }
        }
        Ok(())
    }

    /// Collects the inserted rows among those that match `filter` in the writer's transaction.
    async fn read_inserts(
        &mut self,
        table: &PhysicalTable,
        filter: &str,
        existed: bool,
        progress: &mut FoundVersions,
    ) -> Result<(), ConnectorError> {
        let mut cursor = VersionCursor::open(self.writer, table, filter).await?;
        while let Some(new_versions) = cursor.next_batch(self.writer, &progress.seen).await? {
            // Transaction ids wrap around, so a very old row can look as if this transaction wrote
            // it.
            let mut older: HashSet<String> = HashSet::new();
            if existed {
                let select = format!(
                    "SELECT CAST(ctid AS text) FROM ONLY {} WHERE ctid = ANY (CAST(CAST($1 AS text[]) AS tid[]))",
                    table.sql
                );
                older.extend(
                    sqlx::query_scalar(AssertSqlSafe(select))
                        .bind(ctids(&new_versions))
                        .fetch_all(&mut *self.observer)
                        .await?,
                );
            }
            for new in new_versions
                .into_iter()
                .filter(|new| new.iter().take(1).flatten().all(|ctid| !older.contains(ctid)))
            {
                progress.new += 1;
                progress
                    .seen
                    .extend((table.inserted <= MAX_WRITES_TO_GUESS).then(|| packed_ctid(&new)));
                self.collector.add_row(table.table_index, None, Some(&literals(table, new)))?;
            }
        }
        Ok(())
    }
}

/// A database cursor that reads row versions in batches of about `BYTES_PER_BATCH`.
struct VersionCursor {
    batch_size: usize,
}

impl VersionCursor {
    async fn open(
        db: &mut PgConnection,
        table: &PhysicalTable,
        filter: &str,
    ) -> Result<Self, ConnectorError> {
        let select = format!(
            "SELECT {} FROM ONLY {} t WHERE {filter}",
            version_expression(table),
            table.sql
        );
        // Prepare the statement, so that a filter made from the agent's SQL cannot add a second
        // one.
        let declare = AssertSqlSafe(format!("DECLARE versions NO SCROLL CURSOR FOR {select}"));
        sqlx::query(declare).persistent(false).execute(db).await?;
        Ok(Self { batch_size: FIRST_BATCH_SIZE })
    }

    /// Returns the next batch without the versions in `seen`, or `None` at the end.
    async fn next_batch(
        &mut self,
        db: &mut PgConnection,
        seen: &HashSet<u64>,
    ) -> Result<Option<Vec<RowVersion>>, ConnectorError> {
        let fetch =
            sqlx::query_scalar(AssertSqlSafe(format!("FETCH {} FROM versions", self.batch_size)));
        let mut versions: Vec<RowVersion> = fetch.persistent(false).fetch_all(&mut *db).await?;
        if versions.is_empty() {
            return execute_batch(db, "CLOSE versions").await.map(|()| None);
        }
        let bytes: usize = versions.iter().flatten().flatten().map(String::len).sum();
        self.batch_size = (BYTES_PER_BATCH * versions.len() / bytes.max(1))
            .clamp(1, MAX_BATCH_SIZE.min(self.batch_size * 8));
        versions.retain(|version| !seen.contains(&packed_ctid(version)));
        Ok(Some(versions))
    }
}

/// Returns the SQL expression that selects a `RowVersion` from the alias `t`.
fn version_expression(table: &PhysicalTable) -> String {
    let columns = table.columns.iter().map(|(name, _)| format!(", CAST(t.{name} AS text)"));
    format!("ARRAY[CAST(t.ctid AS text){}]", columns.collect::<String>())
}

fn ctids(versions: &[RowVersion]) -> Vec<&str> {
    versions.iter().filter_map(|version| version.first()?.as_deref()).collect()
}

/// Packs a version's `ctid`, which is `(page,item)`, into one number.
fn packed_ctid(version: &RowVersion) -> u64 {
    let numbers = version.iter().take(1).flatten().flat_map(|text| text.split(['(', ',', ')']));
    numbers.filter_map(|number| number.parse::<u64>().ok()).fold(0, |page, item| page << 16 | item)
}

/// Returns a version's values as SQL literals.
fn literals(table: &PhysicalTable, version: RowVersion) -> Vec<String> {
    let is_plain = |text: &str| {
        text != "-0" && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte))
    };
    let literal = |(value, (_, is_number)): (Option<String>, &(String, bool))| match value {
        None => "NULL".to_owned(),
        Some(text) if *is_number && is_plain(&text) => text,
        Some(text) => text_literal(&text),
    };
    version.into_iter().skip(1).zip(&table.columns).map(literal).collect()
}
