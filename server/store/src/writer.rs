//! Group commit: one task puts all waiting writes into one transaction, and one sync of the disk.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use countersign_types::{Status, Timestamp};
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use crate::actions::{self, ActionWrite};
use crate::claims::{self, Ledger};
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::pool::Pool;
use crate::reserve::{self, Reserve};
use crate::turn::{Transaction, Turns};
use crate::{Error, Result, grants, log, news, outbox, secrets};

const MAX_BATCH: usize = 512;
/// A step up to this size that ends an action is saved even on a disk that is nearly full.
const SMALL_STEP_BYTES: u64 = 64 << 10;
/// After a failure, a probe writes this much, since a full disk may still take a few bytes.
const LARGE_PROBE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// Durable, with its log entry.
    Done,
    /// Another write got there first. Nothing was saved.
    Lost,
    /// Agents, people or policy changed after it was judged. Nothing was saved.
    OldEpoch,
    /// Another run holds one of its records until then. Nothing was saved.
    Held(Timestamp),
    /// The budget at this place in the policy has no room. Nothing was saved.
    Over(usize),
}

struct Job {
    write: ActionWrite,
    queued_at: Instant,
    reply: oneshot::Sender<Result<Written>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Writer {
    jobs: mpsc::Sender<Job>,
    committer: Arc<Committer>,
}

impl Writer {
    /// `pool` is the writer's own. The reserve is measured through the other.
    pub fn start(
        pool: Pool,
        dialect: Dialect,
        turns: Turns,
        (reserve, readers): (&Reserve, &Pool),
    ) -> Self {
        let (reserve, readers, has_failed) = (reserve.clone(), readers.clone(), false.into());
        let committer = Arc::new(Committer { pool, dialect, turns, reserve, readers, has_failed });
        let (jobs, receiver) = mpsc::channel(MAX_BATCH * 4);
        tokio::spawn(Arc::clone(&committer).serve(receiver));
        Self { jobs, committer }
    }

    pub async fn write(&self, write: ActionWrite) -> Result<Written> {
        let stopped = || Error::Unavailable("its writer stopped before it answered".to_owned());
        let (reply, answer) = oneshot::channel();
        let job = Job { write, queued_at: Instant::now(), reply };
        self.jobs.send(job).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }

    /// Commits a row and its deletion on the writer's own connection, to see whether writes work.
    pub async fn probe(&self) -> Result<()> {
        let has_failed = &self.committer.has_failed;
        let size = if has_failed.load(Ordering::Relaxed) { LARGE_PROBE_BYTES } else { 32 };
        // PostgreSQL would compress bytes that repeat.
        let hashes = (0_u64..).flat_map(|n| countersign_core::hash::sha256(n.to_be_bytes()).0);
        let (key, bytes) = ([0_u8; 16].as_slice(), Vec::from_iter(hashes.take(size)));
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

#[derive(Debug)]
struct Committer {
    pool: Pool,
    dialect: Dialect,
    turns: Turns,
    reserve: Reserve,
    readers: Pool,
    /// Whether a batch has failed since the last probe that passed.
    has_failed: AtomicBool,
}

enum Failure {
    /// The transaction did not begin.
    NotBegun(Error),
    /// Rolled back. One of the writes may be to blame.
    NotSaved(Error),
    /// It may have been saved, so it must not be tried again.
    Ambiguous(Error),
}

impl Committer {
    async fn serve(self: Arc<Self>, mut receiver: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while receiver.recv_many(&mut jobs, MAX_BATCH).await > 0 {
            // A panic fails this batch, whose replies are dropped, and no later one.
            drop(AssertUnwindSafe(self.save(std::mem::take(&mut jobs))).catch_unwind().await);
        }
    }

    async fn save(&self, jobs: Vec<Job>) {
        let mut room = self.reserve.room(&self.readers).await.unwrap_or_default();
        let mut admitted = Vec::with_capacity(jobs.len());
        for job in jobs {
            match self.admit(&job, &mut room) {
                Ok(()) => admitted.push(job),
                Err(error) => drop(job.reply.send(Err(error))),
            }
        }
        if admitted.is_empty() {
            return;
        }
        let writes: Vec<_> = admitted.iter().map(|job| &job.write).collect();
        let results = self.settle(&writes).await;
        for (job, result) in admitted.into_iter().zip(results) {
            // A caller that has gone needs no answer.
            let _ = job.reply.send(result);
        }
    }

    /// Refuses a job that has waited too long, or that needs more than is left of `room`.
    fn admit(&self, job: &Job, room: &mut u64) -> Result<()> {
        if job.queued_at.elapsed() > self.pool.timeout() * 2 {
            return Err(Error::Unavailable("earlier writes have taken too long".to_owned()));
        }
        let (write, size) = (&job.write, job.write.size());
        let starts_work = write.is_first()
            || matches!(write.entry.status(), Some(Status::Running | Status::Released));
        if starts_work || size > SMALL_STEP_BYTES {
            *room = room.checked_sub(size).ok_or_else(reserve::nearly_full)?;
        }
        Ok(())
    }

    async fn settle(&self, writes: &[&ActionWrite]) -> Vec<Result<Written>> {
        let mut outcome = self.attempt(writes).await;
        // The connection may have been lost while it was idle. The next attempt has a new one.
        if let Err(Failure::NotBegun(_)) = outcome {
            outcome = self.attempt(writes).await;
        }
        match outcome {
            Ok(written) => written.into_iter().map(Ok).collect(),
            // Halving finds the write that is to blame, so that it fails alone. No write is to
            // blame for a database that is locked or full, and each half would only wait again.
            Err(Failure::NotSaved(Error::Database(_))) if writes.len() > 1 => {
                let (first, second) = writes.split_at(writes.len() / 2);
                let mut results = Box::pin(self.settle(first)).await;
                results.extend(Box::pin(self.settle(second)).await);
                results
            }
            Err(
                Failure::NotBegun(error) | Failure::NotSaved(error) | Failure::Ambiguous(error),
            ) => {
                self.has_failed.store(true, Ordering::Relaxed);
                vec![Err(error); writes.len()]
            }
        }
    }

    async fn begin(&self) -> Result<Transaction> {
        let turn = self.turns.take().await?;
        Transaction::begin(self.pool.acquire().await?, self.dialect.begin(), turn).await
    }

    async fn attempt(&self, writes: &[&ActionWrite]) -> std::result::Result<Vec<Written>, Failure> {
        let mut db = self.begin().await.map_err(Failure::NotBegun)?;
        let written = apply(&mut db, self.dialect, writes).await.map_err(Failure::NotSaved)?;
        db.commit().await.map_err(Failure::Ambiguous)?;
        Ok(written)
    }
}

async fn apply(
    db: &mut Connection,
    dialect: Dialect,
    writes: &[&ActionWrite],
) -> Result<Vec<Written>> {
    let mut ledger = Ledger::open(db, dialect, writes).await?;
    let mut epochs = HashMap::new();
    for write in writes.iter().filter(|write| write.epoch.is_some()) {
        let tenant = &write.entry.tenant;
        if !epochs.contains_key(tenant) {
            let select = dialect.holding("SELECT epoch FROM tenants WHERE tenant = $1");
            let epoch: i64 =
                sqlx::query_scalar(select).bind(tenant.as_str()).fetch_one(&mut *db).await?;
            epochs.insert(tenant, epoch);
        }
    }
    let is_current = |write: &ActionWrite| {
        write.epoch.is_none_or(|epoch| epochs.get(&write.entry.tenant) == Some(&epoch))
    };

    let new: Vec<_> = writes.iter().copied().filter(|w| w.is_first() && is_current(w)).collect();
    let beaten = actions::insert(db, dialect, &new).await?;
    let mut results = Vec::with_capacity(writes.len());
    let mut entries = Vec::with_capacity(writes.len());
    for write in writes {
        if !is_current(write) {
            results.push(Written::OldEpoch);
            continue;
        }
        let written = match (write.is_first(), ledger.refusal(write)) {
            (true, _) if beaten.contains(&write.id) => Written::Lost,
            (true, Some(refusal)) => actions::withdraw(db, write).await.map(|()| refusal)?,
            (false, Some(refusal)) => refusal,
            (false, None) if !actions::advance(db, write).await? => Written::Lost,
            (_, None) => Written::Done,
        };
        if written == Written::Done {
            if write.may_hold && !write.is_first() {
                claims::follow(db, write).await?;
            }
            ledger.take(write);
            actions::keep(db, write).await?;
            secrets::save(db, write).await?;
            grants::record(db, write).await?;
            outbox::add(db, &write.entry, &write.notices).await?;
            entries.extend([&write.entry].into_iter().chain(&write.incident));
        }
        results.push(written);
    }
    ledger.save(db, dialect).await?;
    log::append(db, dialect, &entries).await?;
    news::tell(db, dialect, writes).await?;
    Ok(results)
}
