//! Sees which rows change, by comparing the writer with a witness that shares its first snapshot.
//!
//! A row's old version is one that only the witness sees, and its new version one that only the
//! writer does. That takes no trigger, no lock on the table and no privilege but `SELECT`.
//!
//! The likely places are looked at first. The database has counted the writes, so the rest of a
//! table is scanned only if some are still missing.

use std::collections::HashSet;

use countersign_core::resource::sql::{Finder, Outline, RowSource};
use sqlx::{AssertSqlSafe, PgConnection};

use super::catalogue::Leaf;
use super::run;
use crate::connector::Fault;
use crate::connector::sql::tally::Tally;
use crate::connector::sql::trial::text_literal;

/// Past this many writes, a scan is no slower than a guess.
const GUESS_UP_TO: u64 = 50_000;
const FIRST_BATCH: usize = 32;
const MAX_BATCH: usize = 4000;
const BYTES_PER_BATCH: usize = 4 << 20;

/// A row's place, then its values.
type Version = Vec<Option<String>>;

pub(super) struct Pair<'a> {
    pub writer: &'a mut PgConnection,
    pub witness: &'a mut PgConnection,
    pub tally: &'a mut Tally,
}

#[derive(Default)]
struct Progress {
    /// The places of the versions that must not be counted again.
    seen: HashSet<u64>,
    old: u64,
    new: u64,
}

impl Pair<'_> {
    pub async fn read(&mut self, leaf: &Leaf, outline: &Outline) -> Result<(), Fault> {
        let query =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM pg_class WHERE oid = CAST($1 AS oid))")
                .bind(leaf.oid);
        let existed: bool = query.fetch_one(&mut *self.witness).await?;
        let (mut progress, replaced) =
            (Progress::default(), if existed { leaf.updated + leaf.deleted } else { 0 });

        let finders = outline.extents.iter().filter_map(|extent| match &extent.rows {
            Some((name, RowSource::Existing(finder)))
                if name.bare == leaf.bare && finder.has_condition && extent.with.is_empty() =>
            {
                Some(finder)
            }
            _ => None,
        });
        for Finder { alias, from, .. } in
            finders.take(if (1..=GUESS_UP_TO).contains(&replaced) { usize::MAX } else { 0 })
        {
            let guess = format!(
                "t.ctid = ANY (ARRAY(SELECT {alias}.ctid {from} AND {alias}.tableoid = {}))",
                leaf.oid
            );
            run(self.witness, "SAVEPOINT guess").await?;
            // It may name what only the writer has. Any real fault comes again in the scan.
            if self.old_versions(leaf, &guess, true, &mut progress).await.is_err() {
                run(self.witness, "ROLLBACK TO guess").await?;
            }
        }
        if progress.old < replaced {
            self.old_versions(leaf, "t.xmax <> 0", false, &mut progress).await?;
        }

        let ours = "age(t.xmin) <= 0";
        if (1..=GUESS_UP_TO).contains(&leaf.inserted) && replaced == 0 {
            let pages = format!(
                "pg_relation_size({}) / CAST(current_setting('block_size') AS int)",
                leaf.oid
            );
            let tail = format!(
                "(SELECT CAST('(' || greatest({pages} - {}, 0) || ',0)' AS tid))",
                leaf.inserted + 64
            );
            self.new_versions(
                leaf,
                &format!("t.ctid >= {tail} AND {ours}"),
                existed,
                &mut progress,
            )
            .await?;
        }
        if progress.new < leaf.inserted {
            self.new_versions(leaf, ours, existed, &mut progress).await?;
        }
        Ok(())
    }

    async fn old_versions(
        &mut self,
        leaf: &Leaf,
        filter: &str,
        is_guess: bool,
        progress: &mut Progress,
    ) -> Result<(), Fault> {
        let (table, values) = (&leaf.sql, values(leaf));
        // `currtid2` follows a row to its latest version, so that a changed key or no key is no matter.
        let latest = if leaf.updated > 0 {
            format!("currtid2({}, place)", text_literal(table))
        } else {
            "place".to_owned()
        };
        let follow = format!(
            "WITH old AS MATERIALIZED (SELECT place, {latest} AS latest, n FROM unnest(CAST(CAST($1 AS text[]) AS tid[])) WITH ORDINALITY AS p (place, n)) \
             SELECT (SELECT 1 FROM ONLY {table} t WHERE t.ctid = place) IS NOT NULL, (SELECT {values} FROM ONLY {table} t WHERE t.ctid = latest) \
             FROM old ORDER BY n"
        );
        let mut cursor = Cursor::open(self.witness, leaf, filter).await?;
        while let Some(olds) = cursor.next(self.witness, &progress.seen).await? {
            let query = sqlx::query_as(AssertSqlSafe(follow.as_str())).bind(places(&olds));
            let news: Vec<(bool, Option<Version>)> = query.fetch_all(&mut *self.writer).await?;
            for (old, (_, new)) in
                olds.into_iter().zip(news).filter(|(_, (is_untouched, _))| !is_untouched)
            {
                progress.old += 1;
                let again = is_guess
                    .then_some(&old)
                    .into_iter()
                    .chain(new.as_ref().filter(|_| leaf.inserted > 0));
                progress.seen.extend(again.map(place));
                self.tally.row(
                    leaf.table,
                    Some(&literals(leaf, old)),
                    new.map(|new| literals(leaf, new)).as_deref(),
                )?;
            }
        }
        Ok(())
    }

    async fn new_versions(
        &mut self,
        leaf: &Leaf,
        filter: &str,
        existed: bool,
        progress: &mut Progress,
    ) -> Result<(), Fault> {
        let mut cursor = Cursor::open(self.writer, leaf, filter).await?;
        while let Some(news) = cursor.next(self.writer, &progress.seen).await? {
            // Transaction ids go round, so a very old row can look like ours.
            let mut older: HashSet<String> = HashSet::new();
            if existed {
                let select = format!(
                    "SELECT CAST(ctid AS text) FROM ONLY {} WHERE ctid = ANY (CAST(CAST($1 AS text[]) AS tid[]))",
                    leaf.sql
                );
                older.extend(
                    sqlx::query_scalar(AssertSqlSafe(select))
                        .bind(places(&news))
                        .fetch_all(&mut *self.witness)
                        .await?,
                );
            }
            for new in news
                .into_iter()
                .filter(|new| new.iter().take(1).flatten().all(|place| !older.contains(place)))
            {
                progress.new += 1;
                progress.seen.extend((leaf.inserted <= GUESS_UP_TO).then(|| place(&new)));
                self.tally.row(leaf.table, None, Some(&literals(leaf, new)))?;
            }
        }
        Ok(())
    }
}

/// Reads versions in batches that suit their size.
struct Cursor {
    batch: usize,
}

impl Cursor {
    async fn open(db: &mut PgConnection, leaf: &Leaf, filter: &str) -> Result<Self, Fault> {
        let select = format!("SELECT {} FROM ONLY {} t WHERE {filter}", values(leaf), leaf.sql);
        // Prepared, so that a guess cannot be more than one statement.
        let declare = AssertSqlSafe(format!("DECLARE versions NO SCROLL CURSOR FOR {select}"));
        sqlx::query(declare).persistent(false).execute(db).await?;
        Ok(Self { batch: FIRST_BATCH })
    }

    async fn next(
        &mut self,
        db: &mut PgConnection,
        seen: &HashSet<u64>,
    ) -> Result<Option<Vec<Version>>, Fault> {
        let fetch =
            sqlx::query_scalar(AssertSqlSafe(format!("FETCH {} FROM versions", self.batch)));
        let mut versions: Vec<Version> = fetch.persistent(false).fetch_all(&mut *db).await?;
        if versions.is_empty() {
            return run(db, "CLOSE versions").await.map(|()| None);
        }
        let bytes: usize = versions.iter().flatten().flatten().map(String::len).sum();
        self.batch = (BYTES_PER_BATCH * versions.len() / bytes.max(1))
            .clamp(1, MAX_BATCH.min(self.batch * 8));
        versions.retain(|version| !seen.contains(&place(version)));
        Ok(Some(versions))
    }
}

fn values(leaf: &Leaf) -> String {
    let columns = leaf.columns.iter().map(|(name, _)| format!(", CAST(t.{name} AS text)"));
    format!("ARRAY[CAST(t.ctid AS text){}]", columns.collect::<String>())
}

fn places(versions: &[Version]) -> Vec<&str> {
    versions.iter().filter_map(|version| version.first()?.as_deref()).collect()
}

/// `(page,item)` as one number.
fn place(version: &Version) -> u64 {
    let numbers = version.iter().take(1).flatten().flat_map(|text| text.split(['(', ',', ')']));
    numbers.filter_map(|number| number.parse::<u64>().ok()).fold(0, |page, item| page << 16 | item)
}

fn literals(leaf: &Leaf, version: Version) -> Vec<String> {
    let is_plain = |text: &str| {
        text != "-0" && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte))
    };
    let literal = |(value, (_, is_number)): (Option<String>, &(String, bool))| match value {
        None => "NULL".to_owned(),
        Some(text) if *is_number && is_plain(&text) => text,
        Some(text) => text_literal(&text),
    };
    version.into_iter().skip(1).zip(&leaf.columns).map(literal).collect()
}
