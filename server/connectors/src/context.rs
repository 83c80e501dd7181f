//! What a connector is given to preview a call.

use std::sync::Arc;

use countersign_core::action::Action;
use countersign_core::policy::{Call, CallAnalysis, Evidence, Policy, Tool};
use countersign_types::{ActionId, Tenant, ToolName};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{ConnectorError, Progress, Storage};

/// A call to preview, with the policy's analysis of it and the services that a connector may use.
pub struct PreviewContext<'a> {
    pub call: Call<'a>,
    pub tool: &'a Tool,
    /// The approved action, if this preview is its recheck before the commit.
    pub approved: Option<&'a Action>,
    /// The go-ahead that allows this preview to run, however heavy it is.
    pub go_ahead: Option<ActionId>,
    pub relay: &'a ProgressRelay,
    pub tenant: &'a Tenant,
    pub storage: &'a Arc<dyn Storage>,
    /// The policy's analysis of the call. A connector adds the resources that it finds.
    pub analysis: CallAnalysis<'a>,
    /// The evidence that the policy will decide on. A connector adds what it measures.
    pub evidence: Evidence,
    /// `None` for a lookup, which the policy itself makes and which is not authorized.
    pub policy: Option<&'a Policy>,
}

/// The channel that carries an upstream server's progress to the caller while an action runs.
#[derive(Clone, Debug, Default)]
pub struct ProgressRelay {
    pub progress: Option<mpsc::Sender<Progress>>,
}

impl<'a> PreviewContext<'a> {
    /// Returns the tool's name without the connector's prefix.
    pub fn verb(&self) -> &'a str {
        ToolName::split(self.call.tool).map_or(self.call.tool, |(_, verb)| verb)
    }

    /// Returns the string argument `name`. The type is checked here, because a policy may have
    /// replaced the tool's schema.
    pub fn string_arg(&self, name: &str) -> Result<&'a str, ConnectorError> {
        let text = self.call.args.get(name).and_then(Value::as_str);
        text.ok_or_else(|| ConnectorError::Failed(format!("`{name}` must be a string")))
    }

    /// Lets `add` record further resources that the call reaches, and then authorizes the call
    /// again.
    ///
    /// Call this before returning any error that could reveal something about those resources.
    pub fn authorize_resources(
        &mut self,
        add: impl FnOnce(&mut CallAnalysis<'a>),
    ) -> Result<(), ConnectorError> {
        add(&mut self.analysis);
        self.policy
            .map_or(Ok(()), |policy| policy.authorize(&self.analysis))
            .map_err(ConnectorError::Denied)
    }
}
