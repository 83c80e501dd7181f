//! Limits the concurrent requests of each agent, together with its child runs. An agent that floods
//! the gate only delays its own requests.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_runtime::{Error, Result};
use countersign_store::Agent;
use countersign_types::Tenant;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Caller;
use crate::callers::allowance::RefusalAllowance;
use crate::callers::memory::MemoryPools;

/// The most requests that one agent can have in progress. This is half of one of the writer's
/// batches, so that the next batch always has room for other agents.
const MAX_CONCURRENT_REQUESTS: usize = 256;
const MAX_QUEUED_REQUESTS: usize = 16_384;
/// A request takes one more permit for each this many bytes of its body.
const BYTES_PER_PERMIT: usize = 64 << 10;

/// The limits that one agent shares with its child runs.
pub(crate) struct AgentLimiter {
    in_progress: Arc<Semaphore>,
    queued: Semaphore,
    pub allowance: Mutex<RefusalAllowance>,
    pub memory: MemoryPools,
}

impl Default for AgentLimiter {
    fn default() -> Self {
        Self {
            in_progress: Arc::new(Semaphore::new(MAX_CONCURRENT_REQUESTS)),
            queued: Semaphore::new(MAX_QUEUED_REQUESTS),
            allowance: Mutex::default(),
            memory: MemoryPools::for_agent(),
        }
    }
}

/// The limiter of each agent, by tenant and agent name.
#[derive(Default)]
pub(crate) struct AgentLimiters(Mutex<HashMap<(Tenant, String), Arc<AgentLimiter>>>);

impl AgentLimiters {
    /// Returns the limiters that have turned calls away since they last logged that, each with its
    /// tenant and agent name.
    pub fn with_calls_turned_away(&self) -> Vec<((Tenant, String), Arc<AgentLimiter>)> {
        let limiters = self.0.lock();
        let found = limiters.iter().filter(|(_, limiter)| limiter.allowance.lock().turned_away > 0);
        found.map(|(agent, limiter)| (agent.clone(), Arc::clone(limiter))).collect()
    }

    pub fn get_or_create(&self, agent: &Agent) -> Arc<AgentLimiter> {
        Arc::clone(self.0.lock().entry((agent.tenant.clone(), agent.name.clone())).or_default())
    }
}

impl Caller {
    /// Waits until the agent has capacity for a request with a body of `bytes`. The capacity is
    /// reserved until the permit is dropped.
    pub async fn admit(&self, bytes: usize) -> Result<RequestPermit> {
        let _queued =
            self.limiter.queued.try_acquire().map_err(|_| {
                Error::TooManyRequests("this agent has too many requests in progress")
            })?;
        let permits = Arc::clone(&self.limiter.in_progress)
            .acquire_many_owned(permits_for(bytes) as u32)
            .await;
        permits.map(RequestPermit).map_err(Error::internal)
    }
}

/// The part of an agent's capacity that one request has reserved.
pub struct RequestPermit(OwnedSemaphorePermit);

impl RequestPermit {
    /// Extends the permit to cover a body of `bytes`, or fails at once. Waiting could deadlock two
    /// requests that each hold part of the capacity.
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        if let more @ 1.. = permits_for(bytes).saturating_sub(self.0.num_permits()) {
            let permits = Arc::clone(self.0.semaphore()).try_acquire_many_owned(more as u32);
            self.0.merge(permits.map_err(|_| {
                Error::TooManyRequests(
                    "this agent has no capacity left for a body of unknown length",
                )
            })?);
        }
        Ok(())
    }
}

fn permits_for(bytes: usize) -> usize {
    (1 + bytes / BYTES_PER_PERMIT).min(MAX_CONCURRENT_REQUESTS)
}
