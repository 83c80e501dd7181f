//! Connectors give the gate access to a target, such as a folder, a database or a service. A
//! connector holds the target's credentials, measures what a call would change, and executes it.
//! Only the gate's pipeline calls a connector.
//!
//! # The life of a call
//!
//! 1. The gate authorizes the call against the role's lists, and calls [`Connector::preview`].
//! 2. The connector returns a [`Plan`]: the preview for the card, the versions of the target, and
//!    the effect that would make the change. If the call needs a person, the gate drops the effect.
//! 3. After the approval, the gate calls `preview` again. If the versions differ from the signed
//!    ones, the action is stale and nothing is executed.
//! 4. The gate writes the plan's [`RecoveryData`] to the audit log, and then runs the effect, at
//!    most once. It logs the [`Outcome`].
//! 5. If the outcome is unknown, as after a crash, the gate calls [`Connector::reconcile`]. It
//!    never runs the effect again.
//!
//! # Writing a connector
//!
//! Implement [`Connector`] in a module of its own, and add a variant to [`ConnectorSettings`]. The
//! `files` module is the simplest complete example. A connector reaches the gate only through
//! [`PreviewContext`], [`ExecutionContext`], [`Storage`] and [`MemoryBudget`]. Every connector must
//! pass the suite in `server/tests/all/connector_conformance`.

mod context;
mod executed;
mod files;
mod git;
mod http;
mod mcp;
mod plan;
mod process;
mod registry;
mod restore;
mod role_store;
pub mod row_pages;
mod services;
mod sql;
mod stub;

use async_trait::async_trait;
use countersign_core::policy::{ConnectorInfo, Denial, Verdict};
use countersign_types::Reason;
use serde_json::Value;

/// The key, in an envelope's versions, of the content that a call writes when its arguments do not
/// determine that. For a push, this is the commit.
pub const CONTENT_VERSION_KEY: &str = "commit";

pub use self::context::PreviewContext;
pub use self::context::ProgressRelay;
pub use self::executed::{ExecutedAction, ProposedRows, TargetState};
pub use self::git::GitConnector;
pub use self::git::GitSettings;
pub use self::http::{HttpSettings, HttpTool, PathTemplate, RecordLookup, RequestTemplate};
pub use self::mcp::McpConnector;
pub use self::mcp::{McpSettings, McpTransport, Progress, list_tools};
pub use self::plan::{Blobs, ExecutionContext, Outcome, Plan, RecoveryData};
pub use self::registry::{ConnectorSettings, Connectors};
pub use self::services::{ExecutionPermit, Item, ItemSpace, MemoryBudget, Storage, StorageError};
pub use self::sql::{SqlSettings, SqlTarget};

/// A target on which the gate can preview and execute calls.
#[async_trait]
pub trait Connector: Send + Sync {
    /// Returns the connector's tools and the identity of its target, without contacting the target.
    ///
    /// The tools' definitions and the target are hashed into every envelope. Changing either makes
    /// waiting actions stale.
    fn describe(&self) -> ConnectorInfo;

    /// Measures a call, and returns the plan whose `effect` executes it.
    ///
    /// This runs before anyone has approved, and may run several times for one action, so it must
    /// leave no change in the target. Pass any resource that the arguments do not name to
    /// [`PreviewContext::authorize_resources`]. While the target stays the same, the plan's
    /// `versions` must stay the same too.
    ///
    /// The effect must make exactly the previewed change. Where the target allows it, the effect
    /// checks the versions atomically with that change, and returns [`Outcome::TargetChanged`] if
    /// they differ. It returns [`Outcome::Succeeded`] only once the change is durable, and
    /// [`Outcome::Unknown`] whenever it cannot rule out a change. It must never retry a write.
    async fn preview(&self, context: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError>;

    /// Plans the undo of `executed`, whose call is the one in `context`. An undo is a new action,
    /// and its plan gives the same guarantees as one from [`Self::preview`].
    ///
    /// Only the [`RecoveryData`] in the audit log is available, since the gate may have restarted.
    /// Fails with [`ConnectorError::TargetChanged`] if the target has changed since the action ran.
    async fn preview_undo(
        &self,
        context: &mut PreviewContext<'_>,
        executed: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError>;

    /// Returns whether an action with an unknown outcome took effect, without changing the target.
    ///
    /// The gate logs `Some` as the action's final outcome, so return it only with proof.
    /// `Some(false)` also promises that the change can no longer arrive; see
    /// [`ExecutedAction::is_no_longer_in_flight`]. After `None`, the gate asks again later, and a
    /// person may settle the action.
    async fn reconcile(&self, executed: &ExecutedAction<'_>) -> Option<bool>;

    /// Compares the target with how a successful action left it, when an identical call arrives.
    /// This must leave no change in the target.
    ///
    /// Returns `None` if the connector cannot tell. The gate then treats the call as a retry,
    /// unless its log has a later write to the target, in which case a person decides. The gate
    /// does not call this if the action recorded its `versions_after`.
    async fn target_state(
        &self,
        _executed: &ExecutedAction<'_>,
        _proposed: &ProposedRows<'_>,
    ) -> Option<TargetState> {
        None
    }

    /// Checks that the target answers, without changing anything there.
    async fn ping(&self) -> Result<(), ConnectorError>;

    /// Converts the result of a read into the value that a policy's `lookup` sees.
    fn lookup_value(&self, result: Value) -> Value {
        result
    }
}

/// Why a connector could not preview or execute a call.
#[derive(Debug)]
pub enum ConnectorError {
    /// The call is malformed, or reaches a resource that its role may not.
    Denied(Denial),
    /// The work failed. The cause is shown to the agent, so it must contain no secret.
    Failed(String),
    /// The target is not in the state that the call needs, as when it changed after the action to
    /// undo.
    TargetChanged(String),
}

impl ConnectorError {
    fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    fn invalid_arguments(cause: impl ToString) -> Self {
        Self::Denied(Denial::new(Reason::InvalidArguments, cause.to_string()))
    }
}

/// An effect returns an error only if it has not changed the target.
impl From<ConnectorError> for Outcome {
    fn from(error: ConnectorError) -> Self {
        match error {
            ConnectorError::Denied(denial) => Self::Failed(denial.why),
            ConnectorError::Failed(cause) => Self::Failed(cause),
            ConnectorError::TargetChanged(_) => Self::TargetChanged,
        }
    }
}

/// An error in a preview denies or blocks the call.
impl From<ConnectorError> for Verdict {
    fn from(error: ConnectorError) -> Self {
        match error {
            ConnectorError::Denied(denial) => Self::Denied(denial),
            ConnectorError::Failed(why) => Self::Blocked { reason: Reason::PreviewFailed, why },
            ConnectorError::TargetChanged(why) => {
                Self::Blocked { reason: Reason::TargetChanged, why }
            }
        }
    }
}
