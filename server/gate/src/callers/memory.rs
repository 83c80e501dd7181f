//! The gate's memory budget. A request waits for free memory before it reads a large body or loads
//! a large result. The memory stays reserved until the answer has been sent.
//!
//! The budget is divided into pools. A request takes at most one reservation for each
//! [`RequestStage`], in the order of the stages, and never waits for an earlier stage while it
//! holds a later one. Two requests can therefore never deadlock. Small requests reserve nothing,
//! medium requests do not queue behind large ones, and no agent can take a whole pool.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Caller;
use crate::callers::Callers;
use crate::callers::rate_limit::AgentLimiter;

const MIB: usize = 1 << 20;
/// A request that needs no more than this reserves nothing. Only its agent's rate limit applies.
const SMALL_BYTES: usize = MIB / 2;
const MEDIUM_BYTES: usize = 8 * MIB;
/// A body of up to this size fits in the buffers of its connection.
const SMALL_UPLOAD_BYTES: usize = 64 << 10;
/// How many copies of a body to allow for. A body is parsed, measured, hashed and logged, and each
/// of those makes copies.
const BODY_COPIES: usize = 16;
/// How many copies of a body remain once its action is in the audit log.
const BODY_COPIES_WHILE_RUNNING: usize = 4;
const RESULT_COPIES: usize = 8;
pub(crate) const SMALL_RESULT_BYTES: usize = SMALL_BYTES / RESULT_COPIES;
/// The memory that each JSON value takes once it is parsed.
const VALUE_BYTES: usize = 64;
/// The memory that each JSON object takes once it is parsed.
const OBJECT_BYTES: usize = 1024;

#[derive(Clone, Copy)]
enum RequestStage {
    /// The body is arriving.
    Upload,
    /// The call in the body is being evaluated and logged.
    Body,
    /// Data is being loaded for the request: a file, a stored action or a target's response.
    Result,
}

/// The pools into which a memory budget is divided.
pub(crate) struct MemoryPools {
    uploads: MemoryPool,
    medium_bodies: MemoryPool,
    large_bodies: MemoryPool,
    medium_results: MemoryPool,
    large_results: MemoryPool,
}

/// A fixed amount of memory, as a semaphore with one permit per byte.
struct MemoryPool {
    bytes: usize,
    free: Arc<Semaphore>,
}

impl MemoryPool {
    fn with_mib(mib: usize) -> Self {
        Self { bytes: mib * MIB, free: Arc::new(Semaphore::new(mib * MIB)) }
    }

    async fn acquire(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.free).acquire_many_owned(bytes as u32).await.ok()
    }
}

impl MemoryPools {
    /// Returns the pools that all agents share.
    pub fn for_gate() -> Self {
        Self {
            uploads: MemoryPool::with_mib(32),
            medium_bodies: MemoryPool::with_mib(24),
            large_bodies: MemoryPool::with_mib(160),
            medium_results: MemoryPool::with_mib(24),
            large_results: MemoryPool::with_mib(160),
        }
    }

    /// Returns the part of each pool that one agent may hold. A request that needs more is counted
    /// as this much.
    pub fn for_agent() -> Self {
        Self {
            uploads: MemoryPool::with_mib(16),
            medium_bodies: MemoryPool::with_mib(12),
            large_bodies: MemoryPool::with_mib(128),
            medium_results: MemoryPool::with_mib(12),
            large_results: MemoryPool::with_mib(128),
        }
    }

    /// Returns the pool from which to reserve `bytes`, or `None` if so little needs no reservation.
    fn pool_for(&self, stage: RequestStage, bytes: usize) -> Option<&MemoryPool> {
        match stage {
            RequestStage::Upload => (bytes > SMALL_UPLOAD_BYTES).then_some(&self.uploads),
            _ if bytes <= SMALL_BYTES => None,
            RequestStage::Body if bytes <= MEDIUM_BYTES => Some(&self.medium_bodies),
            RequestStage::Body => Some(&self.large_bodies),
            RequestStage::Result if bytes <= MEDIUM_BYTES => Some(&self.medium_results),
            RequestStage::Result => Some(&self.large_results),
        }
    }
}

/// Memory that is reserved twice: in one of the gate's pools, and in the agent's part of that pool.
struct Reservation {
    bytes: usize,
    permits: Vec<OwnedSemaphorePermit>,
}

impl Reservation {
    fn shrink_to(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes);
        for permit in &mut self.permits {
            drop(permit.split(permit.num_permits().saturating_sub(bytes)));
        }
    }
}

/// The reservations of one request, by stage.
#[derive(Default)]
struct Reservations {
    upload: Option<Reservation>,
    body: Option<Reservation>,
    result: Option<Reservation>,
    body_length: usize,
}

impl Reservations {
    fn for_stage(&mut self, stage: RequestStage) -> &mut Option<Reservation> {
        match stage {
            RequestStage::Upload => &mut self.upload,
            RequestStage::Body => &mut self.body,
            RequestStage::Result => &mut self.result,
        }
    }
}

/// The memory that one request has reserved. The memory is released when the last clone is dropped.
#[derive(Clone)]
pub struct RequestMemory {
    gate_pools: Arc<MemoryPools>,
    limiter: Arc<AgentLimiter>,
    reservations: Arc<Mutex<Reservations>>,
}

tokio::task_local! {
    /// The request that this task works for. Being task-local, it reaches connectors without an
    /// extra parameter.
    static CURRENT_REQUEST: Option<RequestMemory>;
}

impl Callers {
    /// Starts tracking the memory of a new request from `caller`.
    pub fn memory_for(&self, caller: &Caller) -> RequestMemory {
        RequestMemory {
            gate_pools: Arc::clone(&self.memory),
            limiter: Arc::clone(&caller.limiter),
            reservations: Arc::default(),
        }
    }
}

impl RequestMemory {
    /// Waits for enough memory to receive a body of `length` bytes.
    pub async fn reserve_upload(&self, length: usize) {
        self.reserve(RequestStage::Upload, length).await;
    }

    /// Waits for enough memory to process a body that has arrived, then releases the upload's
    /// reservation.
    pub async fn reserve_body(&self, body: &[u8]) {
        let count = |wanted: u8| body.iter().filter(|byte| **byte == wanted).count();
        let parsed = count(b',') * VALUE_BYTES + count(b'{') * OBJECT_BYTES;
        self.reserve(RequestStage::Body, body.len() * BODY_COPIES + parsed).await;
        let mut held = self.reservations.lock();
        (held.upload, held.body_length) = (None, body.len());
    }

    /// Runs `work`, and charges whatever the gate loads during it to this request.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT_REQUEST.scope(Some(self.clone()), work)
    }

    pub fn has_large_result(&self) -> bool {
        self.reservations.lock().result.is_some()
    }

    /// Releases everything except the memory for an answer of `length` bytes.
    pub fn shrink_to_answer(&self, length: usize) {
        let mut held = self.reservations.lock();
        held.body = None;
        held.result.iter_mut().for_each(|result| result.shrink_to(length));
    }

    pub fn release_body(&self) {
        self.reservations.lock().body = None;
    }

    pub fn release_result(&self) {
        self.reservations.lock().result = None;
    }

    async fn reserve(&self, stage: RequestStage, bytes: usize) {
        let pools =
            self.limiter.memory.pool_for(stage, bytes).zip(self.gate_pools.pool_for(stage, bytes));
        let Some((agent_pool, gate_pool)) = pools else { return };
        // Waiting for more memory while holding some could deadlock, so a smaller reservation is
        // released first. During that wait, what is already loaded is not counted. A reservation of
        // at least half the size is therefore kept as it is.
        let counted = bytes.min(agent_pool.bytes);
        let has_enough = {
            let mut held = self.reservations.lock();
            held.for_stage(stage).take_if(|reservation| reservation.bytes < counted / 2);
            held.for_stage(stage).is_some()
        };
        if !has_enough {
            let permits = [agent_pool.acquire(counted).await, gate_pool.acquire(counted).await];
            let permits = permits.into_iter().flatten().collect();
            *self.reservations.lock().for_stage(stage) =
                Some(Reservation { bytes: counted, permits });
        }
    }
}

fn current_request() -> Option<RequestMemory> {
    CURRENT_REQUEST.try_with(Option::clone).ok().flatten()
}

/// Waits for enough memory to load `length` bytes for the current request, if there is one.
pub(crate) async fn reserve_result(length: usize) {
    if length > SMALL_RESULT_BYTES
        && let Some(request) = current_request()
    {
        Box::pin(request.reserve(RequestStage::Result, length.saturating_mul(RESULT_COPIES))).await;
    }
}

/// Releases the current request's result reservation. Call this before a long wait, after dropping
/// what was loaded.
pub(crate) fn release_result() {
    if let Some(request) = current_request() {
        request.release_result();
    }
}

/// Shrinks the current request's body reservation. Call this once the action is in the audit log,
/// because the target may take a long time to execute it.
pub(crate) fn shrink_body() {
    if let Some(request) = current_request() {
        let Reservations { body, body_length, .. } = &mut *request.reservations.lock();
        body.iter_mut().for_each(|body| body.shrink_to(*body_length * BODY_COPIES_WHILE_RUNNING));
    }
}

/// Wraps `work` so that it is still charged to the current request when it runs in another task.
pub(crate) fn in_current_request<F: Future>(work: F) -> impl Future<Output = F::Output> {
    CURRENT_REQUEST.scope(current_request(), work)
}
