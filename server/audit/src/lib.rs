//! Everything that reads the audit log as a whole: checkpoints, search, charts, alerts, exports,
//! verification and erasure.
//!
//! This crate never changes the state of an action.

mod alerts;
mod calls;
mod denies;
mod erasure;
mod export;
mod history;
mod index;
mod jsonl;
mod leftovers;
mod period;
mod search;
mod sequencer;
mod summaries;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_core::key::GateKey;
use countersign_runtime::{Clock, Job, LogWriter, TenantNames};
use countersign_store::Store;

pub use self::erasure::{ErasedBy, ErasureReport};
pub use self::export::Export;
pub use self::period::is_time_zone;
pub use self::verify::{VerificationReport, verify};

/// An export holds a database connection for as long as its reader takes, so few may run at once.
const MAX_CONCURRENT_EXPORTS: usize = 2;

/// The audit logs of all tenants.
pub struct AuditLog {
    store: Store,
    clock: Clock,
    key: Arc<GateKey>,
    log: LogWriter,
    tenant_names: TenantNames,
    /// Lets only one task at a time add log entries to the Merkle trees.
    sequencer_lock: tokio::sync::Mutex<()>,
    export_permits: tokio::sync::Semaphore,
}

impl AuditLog {
    pub fn new(
        store: Store,
        clock: Clock,
        key: Arc<GateKey>,
        log: LogWriter,
        tenant_names: TenantNames,
    ) -> Self {
        Self {
            store,
            clock,
            key,
            log,
            tenant_names,
            sequencer_lock: tokio::sync::Mutex::default(),
            export_permits: tokio::sync::Semaphore::new(MAX_CONCURRENT_EXPORTS),
        }
    }

    /// Returns the background jobs that sequence new entries and raise alerts.
    pub fn jobs(self: &Arc<Self>) -> Vec<Box<dyn Job>> {
        vec![
            Box::new(sequencer::SequencerJob { audit: Arc::clone(self) }),
            Box::new(alerts::AlertJob { audit: Arc::clone(self), last_checks: BTreeMap::new() }),
        ]
    }
}
