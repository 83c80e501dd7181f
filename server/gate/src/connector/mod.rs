//! Connectors hold the access, measure the change and make it. Only the pipeline reaches them.

mod files;
mod mcp;
mod order;
mod plan;

use async_trait::async_trait;
use countersign_core::policy::{Denial, Offer};
use serde_json::Value;

pub(crate) use self::files::Files;
pub(crate) use self::mcp::Mcp;
pub use self::mcp::{McpSettings, Progress, Transport, list_tools};
pub(crate) use self::order::Order;
pub use self::order::Relay;
pub(crate) use self::plan::{Outcome, Plan};

#[async_trait]
pub(crate) trait Connector: Send + Sync {
    /// Its tools, and what it points at. Touches nothing.
    fn describe(&self) -> Offer;

    /// Measures a call, and changes nothing. The plan's effect then executes it.
    async fn preview(&self, order: &mut Order<'_>) -> Result<Plan, Fault>;

    /// A read's result, as a policy's `lookup` sees it.
    fn as_lookup(&self, result: Value) -> Value {
        result
    }
}

#[derive(Debug)]
pub(crate) enum Fault {
    /// The call turns out to reach something that it may not.
    Denied(Denial),
    /// The agent may read the cause.
    Failed(String),
}
