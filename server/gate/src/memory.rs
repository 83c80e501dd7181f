//! The gate's memory budget. A request waits for room before it reads a large body or loads a large
//! result, and keeps that room until its answer has been sent.
//!
//! The budget is divided into shares. A request takes at most one reservation for each [`Stage`],
//! in their order, and never waits for an earlier stage while it holds a later one. So no two
//! requests can wait for each other. Small requests take nothing, medium ones do not queue behind
//! large ones, and no agent can take the whole of a share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lanes::Lane;
use crate::{Caller, Gate};

const MIB: usize = 1 << 20;
/// A request that needs no more than this takes nothing from the budget. Its lane limits it.
const SMALL_BYTES: usize = MIB / 2;
const MEDIUM_BYTES: usize = 8 * MIB;
/// A body of up to this size fits in its connection's own buffers.
const SMALL_UPLOAD_BYTES: usize = 64 << 10;
/// A body is parsed, measured, hashed and logged, and each step makes copies.
const COPIES_OF_A_BODY: usize = 16;
/// The same for what is left of it once its action is in the log.
const COPIES_WHILE_RUNNING: usize = 4;
const COPIES_OF_A_RESULT: usize = 8;
pub(crate) const SMALL_RESULT_BYTES: usize = SMALL_BYTES / COPIES_OF_A_RESULT;
/// What one more JSON value and one more object take once they are parsed.
const VALUE_BYTES: usize = 64;
const OBJECT_BYTES: usize = 1024;

#[derive(Clone, Copy)]
enum Stage {
    /// The body is arriving.
    Upload,
    /// The body is being judged and logged.
    Body,
    /// Something is loaded for the request: a file, a stored action or a target's answer.
    Result,
}

/// One semaphore for each share, with a permit for each byte.
pub(crate) struct Shares {
    uploads: Share,
    medium_bodies: Share,
    large_bodies: Share,
    medium_results: Share,
    large_results: Share,
}

struct Share {
    bytes: usize,
    free: Arc<Semaphore>,
}

impl Share {
    fn of_mib(mib: usize) -> Self {
        Self { bytes: mib * MIB, free: Arc::new(Semaphore::new(mib * MIB)) }
    }

    async fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.free).acquire_many_owned(bytes as u32).await.ok()
    }
}

impl Shares {
    pub fn of_the_gate() -> Self {
        Self {
            uploads: Share::of_mib(32),
            medium_bodies: Share::of_mib(24),
            large_bodies: Share::of_mib(160),
            medium_results: Share::of_mib(24),
            large_results: Share::of_mib(160),
        }
    }

    /// The part of each share that one agent may hold. A larger request counts as this much.
    pub fn of_one_agent() -> Self {
        Self {
            uploads: Share::of_mib(16),
            medium_bodies: Share::of_mib(12),
            large_bodies: Share::of_mib(128),
            medium_results: Share::of_mib(12),
            large_results: Share::of_mib(128),
        }
    }

    fn share_for(&self, stage: Stage, bytes: usize) -> Option<&Share> {
        match stage {
            Stage::Upload => (bytes > SMALL_UPLOAD_BYTES).then_some(&self.uploads),
            _ if bytes <= SMALL_BYTES => None,
            Stage::Body if bytes <= MEDIUM_BYTES => Some(&self.medium_bodies),
            Stage::Body => Some(&self.large_bodies),
            Stage::Result if bytes <= MEDIUM_BYTES => Some(&self.medium_results),
            Stage::Result => Some(&self.large_results),
        }
    }
}

/// Room in one of the gate's shares, and the same room in its agent's part of that share.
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

#[derive(Default)]
struct Held {
    upload: Option<Reservation>,
    body: Option<Reservation>,
    result: Option<Reservation>,
    body_length: usize,
}

impl Held {
    fn of(&mut self, stage: Stage) -> &mut Option<Reservation> {
        match stage {
            Stage::Upload => &mut self.upload,
            Stage::Body => &mut self.body,
            Stage::Result => &mut self.result,
        }
    }
}

/// The memory that one request has reserved. It is given back when the last clone is dropped.
#[derive(Clone)]
pub struct RequestMemory {
    gate: Arc<Shares>,
    lane: Arc<Lane>,
    held: Arc<Mutex<Held>>,
}

tokio::task_local! {
    /// The request that this task works for. Connectors reach it without a parameter of their own.
    static REQUEST: Option<RequestMemory>;
}

impl Gate {
    pub fn memory_for(&self, caller: &Caller) -> RequestMemory {
        let (gate, lane) = (Arc::clone(&self.0.memory), Arc::clone(&caller.lane));
        RequestMemory { gate, lane, held: Arc::default() }
    }
}

impl RequestMemory {
    /// Waits for room to receive a body of `length` bytes.
    pub async fn reserve_upload(&self, length: usize) {
        self.reserve(Stage::Upload, length).await;
    }

    /// Waits for room to work on a body that has arrived.
    pub async fn reserve_body(&self, body: &[u8]) {
        let count = |wanted: u8| body.iter().filter(|byte| **byte == wanted).count();
        let parsed = count(b',') * VALUE_BYTES + count(b'{') * OBJECT_BYTES;
        self.reserve(Stage::Body, body.len() * COPIES_OF_A_BODY + parsed).await;
        let mut held = self.held.lock();
        (held.upload, held.body_length) = (None, body.len());
    }

    /// Runs `work`, and counts what the gate loads for it as this request's.
    pub fn counting<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        REQUEST.scope(Some(self.clone()), work)
    }

    pub fn has_large_result(&self) -> bool {
        self.held.lock().result.is_some()
    }

    /// Gives back all but the room for an answer of `length` bytes.
    pub fn keep_for_answer(&self, length: usize) {
        let mut held = self.held.lock();
        held.body = None;
        held.result.iter_mut().for_each(|result| result.shrink_to(length));
    }

    pub fn release_body(&self) {
        self.held.lock().body = None;
    }

    pub fn release_result(&self) {
        self.held.lock().result = None;
    }

    async fn reserve(&self, stage: Stage, bytes: usize) {
        let shares =
            self.lane.memory.share_for(stage, bytes).zip(self.gate.share_for(stage, bytes));
        let Some((agents_part, share)) = shares else { return };
        // To wait for more while holding some could deadlock, so a smaller reservation goes first.
        // What has been loaded is not counted during that wait, so a little more is not worth it.
        let counted = bytes.min(agents_part.bytes);
        let has_enough = {
            let mut held = self.held.lock();
            held.of(stage).take_if(|reservation| reservation.bytes < counted / 2);
            held.of(stage).is_some()
        };
        if !has_enough {
            let permits = [agents_part.take(counted).await, share.take(counted).await];
            let permits = permits.into_iter().flatten().collect();
            *self.held.lock().of(stage) = Some(Reservation { bytes: counted, permits });
        }
    }
}

fn current() -> Option<RequestMemory> {
    REQUEST.try_with(Option::clone).ok().flatten()
}

/// Waits for room to load `length` bytes for the current request, if there is one.
pub(crate) async fn reserve_result(length: usize) {
    if length > SMALL_RESULT_BYTES
        && let Some(request) = current()
    {
        Box::pin(request.reserve(Stage::Result, length.saturating_mul(COPIES_OF_A_RESULT))).await;
    }
}

/// Call it before a long wait, once what was loaded has been dropped.
pub(crate) fn release_result() {
    current().inspect(RequestMemory::release_result);
}

/// Call it once the request's action is in the log, since its target may take long over it.
pub(crate) fn shrink_body() {
    if let Some(request) = current() {
        let Held { body, body_length, .. } = &mut *request.held.lock();
        body.iter_mut().for_each(|body| body.shrink_to(*body_length * COPIES_WHILE_RUNNING));
    }
}

/// Lets `work` go on counting against the current request in a task of its own.
pub(crate) fn carried_over<F: Future>(work: F) -> impl Future<Output = F::Output> {
    REQUEST.scope(current(), work)
}
