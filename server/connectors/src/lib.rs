//! Connectors hold the credentials for a target, measure what a call would change, and execute it.
//! Only the pipeline calls them.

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
    fn describe(&self) -> ConnectorInfo;

    /// Measures a call without changing anything. The `effect` of the returned plan executes the
    /// call.
    async fn preview(&self, order: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError>;

    /// Plans the undo of an action, whose call is the one in the context. Fails if the target has
    /// changed since that action.
    async fn preview_undo(
        &self,
        order: &mut PreviewContext<'_>,
        past: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError>;

    /// Returns whether an action with an unknown outcome took effect, or `None` if the target's own
    /// record does not tell.
    async fn reconcile(&self, past: &ExecutedAction<'_>) -> Option<bool>;

    /// Compares the target with how a successful action left it, when an identical call arrives.
    ///
    /// Returns `None` if the connector cannot tell. The gate does not ask if the action recorded
    /// its `versions_after`.
    async fn target_state(
        &self,
        _past: &ExecutedAction<'_>,
        _: &ProposedRows<'_>,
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
    fn from(fault: ConnectorError) -> Self {
        match fault {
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
