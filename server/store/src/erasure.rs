//! Erases the payloads of log entries, and everything that was copied from them. Their hashes stay,
//! so the log still verifies.

use countersign_core::claim;
use countersign_core::event::AuditEvent;
use countersign_core::log::LogEntry;
use countersign_core::search_term::{self, SearchTerm};
use countersign_types::{ActionId, Digest, Facet, Tenant};
use sqlx::AssertSqlSafe;

use crate::columns::{comma_separated, uuid_bytes};
use crate::connection::Connection;
use crate::postings::{self, PostingBatch};
use crate::{Result, Store, StoredEntry, log, sequencer};

/// What is needed to erase one log entry and, if it starts an action, that action's later steps.
pub struct ErasableRecord {
    /// The leaf index of each entry.
    pub leaf_indexes: Vec<u64>,
    /// The hash of the run whose project folder the entry recorded, if it recorded one.
    rooted_run: Option<Digest>,
    ids: Vec<i64>,
    /// The action, and the number of its last step.
    pub action: Option<(ActionId, i64)>,
    /// The index terms that reveal the entries' content.
    terms: Vec<SearchTerm>,
}

impl ErasableRecord {
    pub fn new(leaf_indexes: Vec<u64>, entries: &[StoredEntry]) -> Self {
        let terms = entries
            .iter()
            .flat_map(|logged| search_term::for_entry(&logged.entry))
            .filter(SearchTerm::is_agent_content);
        let action = entries.last().and_then(|logged| logged.entry.step);
        let rooted_run = entries.iter().find_map(|logged| match logged.entry.event()? {
            AuditEvent::RunRooted(rooted) => {
                Some(claim::holder_id(rooted.agent_id, Some(&rooted.run)))
            }
            _ => None,
        });
        Self {
            leaf_indexes,
            rooted_run,
            ids: entries.iter().map(|logged| logged.id).collect(),
            action,
            terms: terms.collect(),
        }
    }
}

impl Store {
    /// Erases `records` and logs `entry`. Returns false, and erases nothing, if the index or one of
    /// the actions has changed in the meantime.
    pub async fn erase(
        &self,
        tenant: &Tenant,
        records: &[ErasableRecord],
        entry: &LogEntry,
    ) -> Result<bool> {
        let index_version =
            sqlx::query_scalar("SELECT turn FROM sequencer").fetch_one(&self.pool).await?;
        let mut removed = PostingBatch::default();
        let mut marked = PostingBatch::default();
        for (leaf_index, terms) in
            records.iter().filter_map(|record| Some((record.leaf_indexes.first()?, &record.terms)))
        {
            removed.add(*leaf_index, terms.clone());
            marked.add(*leaf_index, vec![SearchTerm::new(Facet::Event, search_term::ERASED)]);
        }
        let mut rows = removed
            .merge_with_stored(self, tenant, |leaves, stored| *leaves = stored - &*leaves)
            .await?;
        rows.extend(
            marked.merge_with_stored(self, tenant, |leaves, stored| *leaves |= stored).await?,
        );

        // Erased data is overwritten through the -wal file, so the disk must have room for that
        // file to grow.
        if self.reserve.release(crate::reserve::MIN_FREE_BYTES) {
            self.truncate_wal().await?;
        }
        let mut db = self.begin().await?;
        if !sequencer::advance_index_version(&mut db, index_version, None).await? {
            return Ok(false);
        }
        for (id, step) in records.iter().filter_map(|record| record.action) {
            if !erase_action(&mut db, id, step).await? {
                return Ok(false);
            }
        }
        for run in records.iter().filter_map(|record| record.rooted_run) {
            let delete = sqlx::query("DELETE FROM run_roots WHERE tenant = $1 AND run_hash = $2");
            delete.bind(tenant.as_str()).bind(run.0.as_slice()).execute(&mut *db).await?;
        }
        let ids = comma_separated(records.iter().flat_map(|record| record.ids.iter().copied()));
        let erase = format!("UPDATE log SET payload = '', salt = $1 WHERE id IN ({ids})");
        sqlx::query(AssertSqlSafe(erase))
            .persistent(false)
            .bind([0_u8; 16].as_slice())
            .execute(&mut *db)
            .await?;
        postings::save(&mut db, self.dialect, tenant, &rows).await?;
        log::append(&mut db, self.dialect, &[entry]).await?;
        db.commit().await.map(|()| true)
    }

    /// Like [`Self::truncate_wal`], but gives up at once if a long read is in progress, so that
    /// writers are not kept waiting.
    pub async fn try_truncate_wal(&self) -> Result<bool> {
        let Some(sql) = self.dialect.checkpoint_wal() else { return Ok(true) };
        let (_, pages, copied): (i64, i64, i64) = sqlx::query_as(sql).fetch_one(&self.pool).await?;
        Ok(pages >= 0 && pages == copied && self.truncate_wal().await?)
    }

    /// Removes overwritten data from SQLite's -wal file. Call this after erasing. Returns false if
    /// a long read still needs the old pages.
    pub async fn truncate_wal(&self) -> Result<bool> {
        let Some(sql) = self.dialect.truncate_wal() else { return Ok(true) };
        loop {
            match sqlx::query_as::<_, (i64, i64, i64)>(sql).fetch_one(&self.pool).await? {
                // While another checkpoint is running, SQLite returns at once with -1 pages.
                (1, -1, _) => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
                (busy, ..) => return Ok(busy == 0),
            }
        }
    }
}

/// Deletes what is stored about an action outside the log. Returns false if the action is no longer
/// at `step`.
///
/// The action's row stays, so that its `Idempotency-Key` cannot be used again. The row gets a step
/// number that no step can follow.
async fn erase_action(db: &mut Connection, id: ActionId, step: i64) -> Result<bool> {
    let select = sqlx::query_as("SELECT call_hash, call_number FROM actions WHERE id = $1");
    let (hash, number): (Option<Vec<u8>>, Option<i64>) =
        select.bind(uuid_bytes(&id.0)).fetch_one(&mut *db).await?;
    let call = hash.and_then(|hash| hash.try_into().ok()).zip(number);
    // Remove a retry key that was derived from the call, because it would let someone guess the
    // arguments.
    let derived_key = call
        .map(|(hash, number)| claim::implicit_idempotency_key(Digest(hash), number))
        .unwrap_or_default();
    let update = "UPDATE actions SET step = -2, retry_key = NULLIF(retry_key, $3), call_hash = NULL, \
        retry_until = NULL, queue_item = NULL, queue_words = NULL WHERE id = $1 AND step = $2";
    let updated = sqlx::query(update)
        .bind(uuid_bytes(&id.0))
        .bind(step)
        .bind(derived_key.0.as_slice())
        .execute(&mut *db)
        .await?;
    for delete in [
        "DELETE FROM kept WHERE action_id = $1",
        "DELETE FROM secret_values WHERE action_id = $1",
        "DELETE FROM outbox WHERE subject = $1",
        "DELETE FROM grants WHERE action_id = $1",
    ] {
        sqlx::query(delete).bind(uuid_bytes(&id.0)).execute(&mut *db).await?;
    }
    Ok(updated.rows_affected() == 1)
}
