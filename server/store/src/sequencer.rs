//! Adds committed log entries to their tenants' Merkle trees and to the search index, and seals the
//! new tree heads.
//!
//! Any gate may do this. A gate computes everything before it saves. If two gates do so at once,
//! the second saves nothing.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use countersign_core::key::GateKey;
use countersign_core::search_term;
use countersign_types::Tenant;
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row};

use tokio::task::coop::consume_budget;

use crate::connection::Connection;
use crate::log::STREAMED_COLUMNS;
use crate::postings::{self, PostingBatch};
use crate::tree::TreeAppender;
use crate::{Result, Store, log};

/// The most entries in one batch. Each term is read and written once for each batch, so larger
/// batches are cheaper, but the writer waits while a batch is saved.
const MAX_ENTRIES_PER_BATCH: i64 = 16_384;
const MAX_TERMS_PER_BATCH: usize = 400_000;

/// Raises the index's version, which is the column `turn`, and saves `last_id` if given. Returns
/// false if the index has changed since `version` was read.
pub(crate) async fn advance_index_version(
    db: &mut Connection,
    version: i64,
    last_id: Option<i64>,
) -> Result<bool> {
    let update =
        "UPDATE sequencer SET turn = turn + 1, last_id = COALESCE($1, last_id) WHERE turn = $2";
    Ok(sqlx::query(update).bind(last_id).bind(version).execute(db).await?.rows_affected() == 1)
}

impl Store {
    /// Returns the id of the log's latest entry, or 0 if the log is empty.
    pub async fn latest_entry_id(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT COALESCE(MAX(id), 0) FROM log").fetch_one(&self.pool).await?)
    }

    /// Returns the id of the latest entry that has been added to a tree.
    pub async fn latest_sequenced_id(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT last_id FROM sequencer").fetch_one(&self.pool).await?)
    }

    /// Adds the next batch of entries to the trees and the index. Returns how many ids the log has
    /// beyond that batch.
    pub async fn sequence_next_batch(&self, key: &GateKey) -> Result<u64> {
        let select = "SELECT last_id, turn, (SELECT COALESCE(MAX(id), 0) FROM log) FROM sequencer";
        let (from, index_version, latest): (i64, i64, i64) =
            sqlx::query_as(select).fetch_one(&self.pool).await?;
        if latest <= from {
            return Ok(0);
        }
        // A transaction that took an id below the latest may not have committed yet.
        if let Some(lock) = self.dialect.wait_for_appends() {
            sqlx::query(lock).execute(&self.pool).await?;
        }
        let select = format!(
            "SELECT {STREAMED_COLUMNS}, first.id AS first_id \
            FROM log LEFT JOIN log AS first ON log.step > 0 AND first.action_id = log.action_id AND first.step = 0 \
            WHERE log.id > $1 AND log.id <= $2 ORDER BY log.id LIMIT $3"
        );
        let query =
            sqlx::query(AssertSqlSafe(select)).bind(from).bind(latest).bind(MAX_ENTRIES_PER_BATCH);
        let mut rows = query.fetch(&self.pool);
        let mut entries = Vec::new();
        let mut to = latest;
        let mut terms_left = MAX_TERMS_PER_BATCH;
        while terms_left > 0
            && let Some(row) = rows.try_next().await?
        {
            let entry = log::entry_from_streamed_row(&self.pool, &row).await?;
            let first: Option<i64> = row.try_get("first_id")?;
            to = row.try_get("id")?;
            let terms = search_term::for_entry(&entry);
            terms_left = terms_left.saturating_sub(terms.len());
            entries.push((to, first, entry.leaf_hash(), terms, entry.tenant));
            consume_budget().await;
        }
        drop(rows);

        let mut tenants: HashMap<Tenant, (TreeAppender, PostingBatch)> = HashMap::new();
        for (id, first, leaf, terms, tenant) in entries {
            let (appender, postings) = match tenants.entry(tenant) {
                Occupied(known) => known.into_mut(),
                Vacant(new) => {
                    let appender = self.load_tree_appender(new.key(), key).await?;
                    new.insert((appender, PostingBatch::default()))
                }
            };
            let own_leaf = appender.push(id, leaf);
            let leaf_index = match first {
                Some(first) => appender.find_leaf_index(self, first).await?.unwrap_or(own_leaf),
                None => own_leaf,
            };
            postings.add(leaf_index, terms);
            consume_budget().await;
        }
        let mut rows = Vec::new();
        for (tenant, (appender, postings)) in tenants {
            rows.push((
                appender,
                postings.merge_with_stored(self, &tenant, |new, stored| *new |= stored).await?,
                tenant,
            ));
        }

        let mut db = self.begin().await?;
        if !advance_index_version(&mut db, index_version, Some(to)).await? {
            db.roll_back().await;
            return Ok((latest - from).unsigned_abs());
        }
        for (appender, postings, tenant) in rows {
            appender.save(&mut db, key).await?;
            postings::save(&mut db, self.dialect, &tenant, &postings).await?;
        }
        db.commit().await?;
        Ok((latest - to).unsigned_abs())
    }
}
