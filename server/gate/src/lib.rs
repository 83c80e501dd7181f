//! The gate: evaluates agents' calls, collects approvals, and executes what is allowed or approved.
//!
//! The HTTP API, MCP, the web app and the command line all go through the parts of a [`Gate`]. No
//! other code changes the state of an action. Start reading at the module `pipeline`.
//!
//! Each part holds only what it uses, and may call only parts that `open.rs` builds before it.

mod actions;
mod admin;
mod approvals;
mod callers;
mod cipher;
mod cleanup;
mod clock_correction;
mod connector_services;
mod doctor;
mod erasure;
mod expiry;
mod governance;
mod masking;
mod metrics;
mod open;
mod pipeline;
mod queue;
mod rollback;
mod runs;
mod serving;
mod settings;
mod signals;
mod telemetry;
mod tenants;
mod validator;
mod validity;
mod vault;
mod views;

use std::ops::Deref;
use std::sync::Arc;

use countersign_audit::AuditLog;
use countersign_identity::Identity;
use countersign_notify::Notifier;
use countersign_runtime::{Clock, PublicUrl};
use countersign_store::Store;

pub use self::actions::ActionChangeResponse;
pub use self::approvals::{Ceremony, CeremonyOutcome, PasskeyPrompt};
pub use self::callers::memory::RequestMemory;
pub use self::callers::{Caller, RequestPermit};
pub use self::governance::{
    DEFAULT_REPLAY_CALLS, PolicyComparison, PolicyEditorOutcome, PolicyFileStatus, ReplayReport,
    VerdictChange,
};
pub use self::pipeline::ProposeCommand;
pub use self::settings::{Settings, TenantSettings};
pub use self::telemetry::Collector;
pub use self::validator::{ModelSettings, ValidatorSettings};
use crate::admin::{Admin, Freezes};
use crate::approvals::{Approvals, Ceremonies};
use crate::callers::Callers;
use crate::erasure::Erasure;
use crate::governance::Governance;
use crate::metrics::Metrics;
use crate::pipeline::Pipeline;
use crate::rollback::RollbackGuard;
use crate::runs::Runs;
use crate::signals::Signals;
use crate::telemetry::Telemetry;
use crate::tenants::Tenants;
use crate::views::Views;

/// A handle to the gate's parts. All clones share them.
#[derive(Clone)]
pub struct Gate(Arc<GateParts>);

impl Deref for Gate {
    type Target = GateParts;

    fn deref(&self) -> &GateParts {
        &self.0
    }
}

/// The parts of one gate.
pub struct GateParts {
    // What agents use.
    pub callers: Arc<Callers>,
    pub pipeline: Arc<Pipeline>,
    pub runs: Runs,

    // What approvers use.
    pub views: Views,
    pub approvals: Arc<Approvals>,
    pub ceremonies: Ceremonies,

    // What admins, auditors and the operator use.
    pub identity: Arc<Identity>,
    pub admin: Arc<Admin>,
    pub freezes: Arc<Freezes>,
    pub governance: Arc<Governance>,
    pub audit: Arc<AuditLog>,
    pub erasure: Arc<Erasure>,
    pub notifier: Arc<Notifier>,
    pub rollback_guard: Arc<RollbackGuard>,

    // What the HTTP API, MCP, the web app and the command line all use.
    pub clock: Clock,
    pub public_url: PublicUrl,
    pub tenants: Arc<Tenants>,
    pub signals: Arc<Signals>,

    store: Store,
    metrics: Option<Arc<Metrics>>,
    telemetry: Option<Arc<Telemetry>>,
    background: serving::Background,
}
