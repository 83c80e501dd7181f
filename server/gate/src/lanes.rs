//! Each agent, with its child runs, has a share of the gate. One that floods it waits behind itself.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_store::Agent;
use countersign_types::Tenant;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::allowance::Allowance;
use crate::memory::Shares;
use crate::{Caller, Error, Result};

/// Half of one of the writer's batches, so that the next always has room for others.
const AT_ONCE: usize = 256;
const MOST_QUEUED: usize = 16_384;
/// A request counts once more for each of these in its body.
const BYTES_PER_REQUEST: usize = 64 << 10;

pub(crate) struct Lane {
    places: Arc<Semaphore>,
    queue: Semaphore,
    pub allowance: Mutex<Allowance>,
    pub memory: Shares,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(AT_ONCE)),
            queue: Semaphore::new(MOST_QUEUED),
            allowance: Mutex::default(),
            memory: Shares::of_one_agent(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Lanes(Mutex<HashMap<(Tenant, String), Arc<Lane>>>);

impl Lanes {
    /// Each with its tenant and its agent's name.
    pub fn with_calls_turned_away(&self) -> Vec<((Tenant, String), Arc<Lane>)> {
        let lanes = self.0.lock();
        let found = lanes.iter().filter(|(_, lane)| lane.allowance.lock().turned_away > 0);
        found.map(|(agent, lane)| (agent.clone(), Arc::clone(lane))).collect()
    }

    pub fn of(&self, agent: &Agent) -> Arc<Lane> {
        Arc::clone(self.0.lock().entry((agent.tenant.clone(), agent.name.clone())).or_default())
    }
}

impl Caller {
    /// Waits for room for a request of `bytes`, which is kept until the result is dropped.
    pub async fn admit(&self, bytes: usize) -> Result<Admitted> {
        let _queued = self
            .lane
            .queue
            .try_acquire()
            .map_err(|_| Error::Flooding("this agent has too many requests under way"))?;
        let places = Arc::clone(&self.lane.places).acquire_many_owned(weight(bytes) as u32).await;
        places.map(Admitted).map_err(Error::internal)
    }
}

/// A request's part of its agent's share.
pub struct Admitted(OwnedSemaphorePermit);

impl Admitted {
    /// It does not wait, since two requests that each held a part could wait for each other.
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        if let more @ 1.. = weight(bytes).saturating_sub(self.0.num_permits()) {
            let places = Arc::clone(self.0.semaphore()).try_acquire_many_owned(more as u32);
            self.0.merge(places.map_err(|_| {
                Error::Flooding("this agent has no room now for a body of unknown length")
            })?);
        }
        Ok(())
    }
}

fn weight(bytes: usize) -> usize {
    (1 + bytes / BYTES_PER_REQUEST).min(AT_ONCE)
}
