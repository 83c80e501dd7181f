//! Group commit: one task saves all waiting writes in one transaction, with one sync of the disk.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use countersign_types::{Status, Timestamp};
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use crate::actions::{self, ActionWrite};
use crate::claims::{self, ClaimLedger};
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::pool::Pool;
use crate::reserve::{self, DiskReserve};
use crate::transaction::{SqliteWriteLock, Transaction};
use crate::{Error, Result, change_feed, grants, log, outbox, secrets};

const MAX_BATCH_SIZE: usize = 512;
/// The largest step that is saved even when the disk is nearly full. This does not apply to a step
/// that creates an action or starts its execution.
const SMALL_STEP_BYTES: u64 = 64 << 10;
/// How much a probe writes after a failure. A full disk may still accept a few bytes.
const LARGE_PROBE_BYTES: usize = 256 << 10;

/// The result of a write that the database processed without an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    /// The write and its log entry are durable.
    Saved,
    /// Another write saved the same step or retry key first. Nothing was saved.
    Conflict,
    /// The tenant's agents, people or policy changed after the write was evaluated. Nothing was
    /// saved.
    StaleEpoch,
    /// Another run holds one of the write's records until this time. Nothing was saved.
    Held(Timestamp),
    /// The budget at this index in the policy has no room. Nothing was saved.
    OverBudget(usize),
}

/// A write that waits for the next batch.
struct QueuedWrite {
    write: ActionWrite,
    queued_at: Instant,
    reply: oneshot::Sender<Result<WriteOutcome>>,
}

/// A handle to the task that writes all steps of actions.
#[derive(Clone, Debug)]
pub(crate) struct Writer {
    queue: mpsc::Sender<QueuedWrite>,
    committer: Arc<Committer>,
}

impl Writer {
    /// Spawns the writer's task. `pool` is for the writer alone, and `readers` is used to measure
    /// the free space.
    pub fn start(
        pool: Pool,
        dialect: Dialect,
        write_lock: SqliteWriteLock,
        reserve: DiskReserve,
        readers: Pool,
    ) -> Self {
        let has_failed = AtomicBool::new(false);
        let committer =
            Arc::new(Committer { pool, dialect, write_lock, reserve, readers, has_failed });
        let (queue, receiver) = mpsc::channel(MAX_BATCH_SIZE * 4);
        tokio::spawn(Arc::clone(&committer).run(receiver));
        Self { queue, committer }
    }

    /// Queues `write` for the next batch, and waits for its outcome.
    pub async fn write(&self, write: ActionWrite) -> Result<WriteOutcome> {
        let stopped = || Error::Unavailable("the writer stopped before it answered".to_owned());
        let (reply, outcome) = oneshot::channel();
        let job = QueuedWrite { write, queued_at: Instant::now(), reply };
        self.queue.send(job).await.map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }

    /// Checks that writes work, by inserting and deleting a row in one transaction on the writer's
    /// own connection.
    pub async fn probe(&self) -> Result<()> {
        let has_failed = &self.committer.has_failed;
        let size = if has_failed.load(Ordering::Relaxed) { LARGE_PROBE_BYTES } else { 32 };
        // Use hashes as the content, because PostgreSQL would compress bytes that repeat.
        let hashes =
            (0_u64..).flat_map(|number| countersign_core::hash::sha256(number.to_be_bytes()).0);
        let key = [0_u8; 16].as_slice();
        let bytes = Vec::from_iter(hashes.take(size));
        let mut db = self.committer.begin().await?;
        let insert = "INSERT INTO kept (action_id, hash, bytes) VALUES ($1, $1, $2)";
        sqlx::query(insert).bind(key).bind(bytes).execute(&mut *db).await?;
        sqlx::query("DELETE FROM kept WHERE action_id = $1").bind(key).execute(&mut *db).await?;
        db.commit().await?;
        has_failed.store(false, Ordering::Relaxed);
        Ok(())
    }

    pub async fn close(&self) {
        self.committer.pool.close().await;
    }
}

/// The state of the writer's task.
#[derive(Debug)]
struct Committer {
    pool: Pool,
    dialect: Dialect,
    write_lock: SqliteWriteLock,
    reserve: DiskReserve,
    readers: Pool,
    /// Whether a batch has failed since the last successful probe.
    has_failed: AtomicBool,
}

/// The stage at which a batch failed.
enum BatchFailure {
    /// The transaction did not begin.
    NotBegun(Error),
    /// The transaction was rolled back. One of the writes may be the cause.
    RolledBack(Error),
    /// The commit reported an error. The batch may have been saved, so it must not be retried.
    CommitFailed(Error),
}

impl Committer {
    /// Saves batches until every handle to the writer has been dropped.
    async fn run(self: Arc<Self>, mut receiver: mpsc::Receiver<QueuedWrite>) {
        let mut jobs = Vec::new();
        while receiver.recv_many(&mut jobs, MAX_BATCH_SIZE).await > 0 {
            // A panic fails only this batch, by dropping its reply channels.
            drop(AssertUnwindSafe(self.save_batch(std::mem::take(&mut jobs))).catch_unwind().await);
        }
    }

    /// Saves one batch, and sends each caller its outcome.
    async fn save_batch(&self, jobs: Vec<QueuedWrite>) {
        let mut available_bytes =
            self.reserve.available_bytes(&self.readers).await.unwrap_or_default();
        let mut admitted = Vec::with_capacity(jobs.len());
        for job in jobs {
            match self.admit(&job, &mut available_bytes) {
                Ok(()) => admitted.push(job),
                Err(error) => drop(job.reply.send(Err(error))),
            }
        }
        if admitted.is_empty() {
            return;
        }
        let writes: Vec<_> = admitted.iter().map(|job| &job.write).collect();
        let results = self.commit_isolating_failures(&writes).await;
        for (job, result) in admitted.into_iter().zip(results) {
            // Sending fails only if the caller has gone, and then nobody needs the result.
            let _ = job.reply.send(result);
        }
    }

    /// Refuses a job that has waited too long, or that needs more than `available_bytes`.
    /// Otherwise, subtracts the space that the job needs.
    fn admit(&self, job: &QueuedWrite, available_bytes: &mut u64) -> Result<()> {
        if job.queued_at.elapsed() > self.pool.timeout() * 2 {
            return Err(Error::Unavailable("earlier writes have taken too long".to_owned()));
        }
        let write = &job.write;
        let size = job.write.size();
        let starts_work = write.is_first()
            || matches!(write.entry.status(), Some(Status::Running | Status::Released));
        if starts_work || size > SMALL_STEP_BYTES {
            *available_bytes =
                available_bytes.checked_sub(size).ok_or_else(reserve::nearly_full_error)?;
        }
        Ok(())
    }

    /// Commits `writes`, and returns a result for each. If the database refuses a statement, only
    /// the write that caused it fails.
    async fn commit_isolating_failures(
        &self,
        writes: &[&ActionWrite],
    ) -> Vec<Result<WriteOutcome>> {
        let mut outcome = self.try_commit(writes).await;
        // The connection may have been lost while it was idle. The next attempt uses a new one.
        if let Err(BatchFailure::NotBegun(_)) = outcome {
            outcome = self.try_commit(writes).await;
        }
        match outcome {
            Ok(outcomes) => outcomes.into_iter().map(Ok).collect(),
            // Halve the batch until the write that caused the error fails alone. Do not do so if
            // the database is locked or full: no write is the cause, and each half would only wait
            // again.
            Err(BatchFailure::RolledBack(Error::Database(_))) if writes.len() > 1 => {
                let (first, second) = writes.split_at(writes.len() / 2);
                let mut results = Box::pin(self.commit_isolating_failures(first)).await;
                results.extend(Box::pin(self.commit_isolating_failures(second)).await);
                results
            }
            Err(
                BatchFailure::NotBegun(error)
                | BatchFailure::RolledBack(error)
                | BatchFailure::CommitFailed(error),
            ) => {
                self.has_failed.store(true, Ordering::Relaxed);
                vec![Err(error); writes.len()]
            }
        }
    }

    async fn begin(&self) -> Result<Transaction> {
        let guard = self.write_lock.acquire().await?;
        Transaction::begin(self.pool.acquire().await?, self.dialect.begin(), guard).await
    }

    async fn try_commit(
        &self,
        writes: &[&ActionWrite],
    ) -> std::result::Result<Vec<WriteOutcome>, BatchFailure> {
        let mut db = self.begin().await.map_err(BatchFailure::NotBegun)?;
        let outcomes =
            apply_batch(&mut db, self.dialect, writes).await.map_err(BatchFailure::RolledBack)?;
        db.commit().await.map_err(BatchFailure::CommitFailed)?;
        Ok(outcomes)
    }
}

/// Runs the statements for a batch in the open transaction, and returns each write's outcome. A
/// write that is refused changes nothing.
async fn apply_batch(
    db: &mut Connection,
    dialect: Dialect,
    writes: &[&ActionWrite],
) -> Result<Vec<WriteOutcome>> {
    let mut ledger = ClaimLedger::load(db, dialect, writes).await?;
    let mut epochs = HashMap::new();
    for write in writes.iter().filter(|write| write.epoch.is_some()) {
        let tenant = &write.entry.tenant;
        if !epochs.contains_key(tenant) {
            let select = dialect.for_share("SELECT epoch FROM tenants WHERE tenant = $1");
            let epoch: i64 =
                sqlx::query_scalar(select).bind(tenant.as_str()).fetch_one(&mut *db).await?;
            epochs.insert(tenant, epoch);
        }
    }
    let is_current = |write: &ActionWrite| {
        write.epoch.is_none_or(|epoch| epochs.get(&write.entry.tenant) == Some(&epoch))
    };

    let new: Vec<_> =
        writes.iter().copied().filter(|write| write.is_first() && is_current(write)).collect();
    let conflicts = actions::insert(db, dialect, &new).await?;
    let mut results = Vec::with_capacity(writes.len());
    let mut entries = Vec::with_capacity(writes.len());
    for write in writes {
        if !is_current(write) {
            results.push(WriteOutcome::StaleEpoch);
            continue;
        }
        let outcome = match (write.is_first(), ledger.why_refused(write)) {
            (true, _) if conflicts.contains(&write.id) => WriteOutcome::Conflict,
            (true, Some(refusal)) => actions::delete_row(db, write).await.map(|()| refusal)?,
            (false, Some(refusal)) => refusal,
            (false, None) if !actions::advance(db, write).await? => WriteOutcome::Conflict,
            (_, None) => WriteOutcome::Saved,
        };
        if outcome == WriteOutcome::Saved {
            if write.may_hold && !write.is_first() {
                claims::update_holds(db, write).await?;
            }
            ledger.claim(write);
            actions::insert_blobs(db, write).await?;
            secrets::save(db, write).await?;
            grants::save(db, write).await?;
            outbox::add(db, &write.entry, &write.notices).await?;
            entries.extend([&write.entry].into_iter().chain(&write.incident));
        }
        results.push(outcome);
    }
    ledger.save(db, dialect).await?;
    log::append(db, dialect, &entries).await?;
    change_feed::notify(db, dialect, writes).await?;
    Ok(results)
}
