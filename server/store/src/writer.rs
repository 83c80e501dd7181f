//! Group commit: one task puts all waiting writes into one transaction, and one sync of the disk.

use std::collections::HashMap;
use std::time::Duration;

use countersign_types::Timestamp;
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Connection};
use tokio::sync::{mpsc, oneshot};

use crate::actions::{self, ActionWrite};
use crate::claims::{self, Ledger};
use crate::dialect::Dialect;
use crate::turn::Turns;
use crate::{Error, Result, grants, log, news, outbox};

const MAX_BATCH: usize = 512;
const BATCH_WITHIN: Duration = Duration::from_secs(30);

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
    reply: oneshot::Sender<Result<Written>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Writer(mpsc::Sender<Job>);

impl Writer {
    pub fn start(pool: AnyPool, dialect: Dialect, turns: Turns) -> Self {
        let (sender, mut receiver) = mpsc::channel(MAX_BATCH * 4);
        tokio::spawn(async move {
            let mut line = Line { pool, dialect, connection: None };
            let mut jobs = Vec::new();
            while receiver.recv_many(&mut jobs, MAX_BATCH).await > 0 {
                let _turn = turns.take().await;
                jobs.extend(
                    std::iter::from_fn(|| receiver.try_recv().ok()).take(MAX_BATCH - jobs.len()),
                );
                let writes: Vec<_> = jobs.iter().map(|job: &Job| &job.write).collect();
                let results = line.settle(&writes).await;
                for (job, result) in jobs.drain(..).zip(results) {
                    // A caller that has gone needs no answer.
                    let _ = job.reply.send(result);
                }
            }
        });
        Self(sender)
    }

    pub async fn write(&self, write: ActionWrite) -> Result<Written> {
        let stopped = || Error::Database("its writer has stopped".to_owned());
        let (reply, answer) = oneshot::channel();
        self.0.send(Job { write, reply }).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

/// The writer's own connection, replaced after any failure.
struct Line {
    pool: AnyPool,
    dialect: Dialect,
    connection: Option<PoolConnection<Any>>,
}

enum Failure {
    /// The connection was broken before the transaction began.
    NotBegun(Error),
    /// Rolled back. One of the writes may be to blame.
    NotSaved(Error),
    /// It may have been saved, so it must not be tried again.
    Ambiguous(Error),
}

impl Line {
    async fn settle(&mut self, writes: &[&ActionWrite]) -> Vec<Result<Written>> {
        let mut outcome = self.attempt(writes).await;
        if let Err(Failure::NotBegun(_)) = outcome {
            outcome = self.attempt(writes).await;
        }
        match outcome {
            Ok(written) => written.into_iter().map(Ok).collect(),
            // Halving finds the write that is to blame, so that it fails alone.
            Err(Failure::NotSaved(_)) if writes.len() > 1 => {
                let (first, second) = writes.split_at(writes.len() / 2);
                let mut results = Box::pin(self.settle(first)).await;
                results.extend(Box::pin(self.settle(second)).await);
                results
            }
            Err(
                Failure::NotBegun(error) | Failure::NotSaved(error) | Failure::Ambiguous(error),
            ) => {
                vec![Err(error); writes.len()]
            }
        }
    }

    async fn attempt(
        &mut self,
        writes: &[&ActionWrite],
    ) -> std::result::Result<Vec<Written>, Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.pool.acquire().await.map_err(|error| Failure::NotBegun(error.into()))?,
        };
        let transaction = async {
            let begun = connection.begin_with(self.dialect.begin()).await;
            let mut db = begun.map_err(|error| Failure::NotBegun(error.into()))?;
            let written = apply(&mut db, self.dialect, writes).await.map_err(Failure::NotSaved)?;
            db.commit().await.map_err(|error| Failure::Ambiguous(error.into()))?;
            Ok(written)
        };
        let silent = || Failure::Ambiguous(Error::Database("it does not answer".to_owned()));
        let outcome = tokio::time::timeout(BATCH_WITHIN, transaction).await;
        let outcome = outcome.unwrap_or_else(|_| Err(silent()));
        match outcome {
            Ok(_) => self.connection = Some(connection),
            Err(_) => connection.close_on_drop(),
        }
        outcome
    }
}

async fn apply(
    db: &mut AnyConnection,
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
