//! Takes an action from its proposal to its outcome.
//!
//! 1. `propose` takes a `command` through four stages:
//!    - evaluate: the policy (`evaluate`) and the run's `grants` give a verdict, in a `draft`;
//!    - enforce: `retry` looks for an earlier identical call, and `validate` asks the validators;
//!    - record: `seal` completes the envelope, and `record` writes step 0;
//!    - execute: an allowed call goes to `execute` at once.
//! 2. People decide, in the module `approvals`. An agent can `contest` a validator.
//! 3. `commit` gets a permit from `recheck`, and passes it to `execute`.
//! 4. Afterwards, `reconcile` resolves an unknown outcome, and `undo` reverses an action.

mod abridge;
mod citations;
pub(crate) mod command;
mod commit;
mod contest;
mod draft;
mod evaluate;
mod execute;
mod go_ahead;
mod grants;
mod propose;
mod recheck;
mod reconcile;
mod record;
mod retry;
mod seal;
mod secrets;
mod survey;
mod target_state;
mod undo;
mod validate;
mod wait_and_report;
mod working_dir;

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_audit::AuditLog;
use countersign_connectors::{Connectors, Storage};
use countersign_runtime::{Clock, LogWriter};
use countersign_store::Store;
use tokio_util::task::TaskTracker;

pub use self::command::ProposeCommand;
pub(crate) use self::recheck::Permit;
pub(crate) use self::reconcile::{ReconciliationJob, settlement};
pub(crate) use self::retry::call_hash;
pub(crate) use self::working_dir::RunRootCache;
use crate::actions::Actions;
use crate::callers::Callers;
use crate::governance::Governance;
use crate::metrics::Metrics;
use crate::rollback::RollbackGuard;
use crate::signals::Signals;
use crate::tenants::Tenants;
use crate::validator::Validator;
use crate::validity::Validity;
use crate::vault::Vault;

/// Evaluates, records and executes agents' calls. Nothing else runs a connector's plan, or
/// releases a call to its agent.
pub struct Pipeline {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) log: LogWriter,
    pub(crate) vault: Vault,
    pub(crate) connectors: Arc<Connectors>,
    pub(crate) metrics: Option<Arc<Metrics>>,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) callers: Arc<Callers>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) actions: Arc<Actions>,
    pub(crate) validity: Arc<Validity>,
    pub(crate) rollback_guard: Arc<RollbackGuard>,
    pub(crate) governance: Arc<Governance>,
    pub(crate) audit: Arc<AuditLog>,
    /// Identifies this gate in the `running` steps that it writes.
    pub(crate) instance_id: String,
    pub(crate) validators: BTreeMap<String, Validator>,
    pub(crate) connector_storage: Arc<dyn Storage>,
    pub(crate) run_roots: RunRootCache,
    /// The tasks in which connectors are executing actions.
    pub(crate) executions: TaskTracker,
}
