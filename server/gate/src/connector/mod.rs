//! Connectors hold the access, measure the change and make it. Only the pipeline reaches them.

mod files;
mod git;
mod http;
mod inert;
mod mcp;
mod order;
mod past;
mod plan;
mod restoring;
mod sql;
mod store;

use async_trait::async_trait;
use countersign_core::policy::{Denial, Offer};
use countersign_types::Reason;
use serde_json::Value;

/// The version that says what a call writes, where its arguments do not.
pub(crate) const CONTENT: &str = "commit";

pub(crate) use self::files::Files;
pub(crate) use self::git::Git;
pub use self::git::GitSettings;
pub(crate) use self::http::Http;
pub use self::http::{HttpSettings, HttpTool, Record, Request, Template};
pub(crate) use self::inert::Inert;
pub(crate) use self::mcp::Mcp;
pub use self::mcp::{McpSettings, Progress, Transport, list_tools};
pub(crate) use self::order::Order;
pub use self::order::Relay;
pub(crate) use self::past::{Past, Proposed, TargetState};
pub(crate) use self::plan::{Execution, Intent, Kept, Outcome, Plan};
pub(crate) use self::sql::Sql;
pub use self::sql::{SqlSettings, SqlTarget};
pub(crate) use self::store::RoleStore;

#[async_trait]
pub(crate) trait Connector: Send + Sync {
    /// Its tools, and what it points at. Touches nothing.
    fn describe(&self) -> Offer;

    /// Measures a call, and changes nothing. The plan's effect then executes it.
    async fn preview(&self, order: &mut Order<'_>) -> Result<Plan, Fault>;

    /// The same for the reverse of `past`, whose call is in `order`. Fails if the target has moved on.
    async fn compensate(&self, order: &mut Order<'_>, past: &Past<'_>) -> Result<Plan, Fault>;

    /// Whether an action with no outcome took effect, if the target's own record tells.
    async fn reconcile(&self, past: &Past<'_>) -> Option<bool>;

    /// Compares the target with how `past` left it, when an identical call arrives after it succeeded.
    ///
    /// Returns `None` if the connector cannot tell. It is not asked where `past` recorded the
    /// versions that it left.
    async fn target_state(&self, _past: &Past<'_>, _: &Proposed<'_>) -> Option<TargetState> {
        None
    }

    /// Whether its target answers. It changes nothing there.
    async fn ping(&self) -> Result<(), Fault>;

    /// A read's result, as a policy's `lookup` sees it.
    fn as_lookup(&self, result: Value) -> Value {
        result
    }
}

#[derive(Debug)]
pub(crate) enum Fault {
    /// The call turns out to be malformed, or to reach something that it may not.
    Denied(Denial),
    /// The agent may read the cause.
    Failed(String),
    /// The target is no longer as the action to undo left it.
    Moved(String),
}

impl Fault {
    fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    fn invalid(cause: impl ToString) -> Self {
        Self::Denied(Denial::new(Reason::InvalidArguments, cause.to_string()))
    }
}

/// An effect's fault comes before any change.
impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Denied(denial) => Self::Failed(denial.why),
            Fault::Failed(cause) => Self::Failed(cause),
            Fault::Moved(_) => Self::TargetChanged,
        }
    }
}
