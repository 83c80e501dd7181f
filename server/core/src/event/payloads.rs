//! The payloads of events about the policy, runs, actions and the gate itself.

use countersign_types::{ActionId, AgentId, ExportFormat, Reason};
use serde::{Deserialize, Serialize};

use super::LoggedAgent;
use crate::manifest::SignedManifest;
use crate::policy::ToolDefinitions;

/// A new policy, newly accepted tool definitions, or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AmendmentApplied {
    /// The policy's version afterwards.
    pub version: i64,
    /// The text of the new policy.
    pub policy: Option<String>,
    pub tools: ToolDefinitions,
    /// The action that admins signed. A tenant's first policy has none.
    pub action: Option<ActionId>,
}

/// All the tools that an upstream server offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolsOffered {
    pub connector: String,
    pub tools: ToolDefinitions,
}

/// A new child run, with the manifest that it was given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStarted {
    pub parent: AgentId,
    pub manifest: Box<SignedManifest>,
}

/// A child run that was denied, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunDenied {
    pub parent: LoggedAgent,
    pub request: RequestedRun,
    pub reason: Reason,
    /// A description of the rule that decided.
    pub why: String,
}

/// The child run that an agent asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestedRun {
    pub role: String,
    pub on_behalf_of: Option<String>,
    pub user_role: Option<String>,
}

/// The project folder of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRooted {
    pub agent_id: AgentId,
    /// The agent's name.
    pub agent: String,
    pub run: String,
    pub root: String,
}

/// How an agent used a role that the policy does not have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum UnknownRole {
    /// The agent made a call, and the role is that of its token.
    Call { action: ActionId, agent: String, role: String },
    /// The agent asked for a child run.
    ChildRun(Box<RunDenied>),
}

/// How many of an agent's calls were turned away since the last such entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallsTurnedAway {
    pub agent: String,
    pub calls: u64,
}

/// The sources that an agent cited for the result of an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResultCited {
    pub action: ActionId,
    pub agent: String,
    pub citations: Vec<LoggedCitation>,
}

/// One cited source, and the words of it that the agent relied on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedCitation {
    pub source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quote: Option<String>,
}

/// An action, and the name of the person who did something with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActionByPerson {
    pub action: ActionId,
    pub by: String,
}

/// A grant, and the name of the person who revoked it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrantRevoked {
    /// The action whose approval made the grant.
    pub grant: ActionId,
    pub by: String,
}

/// The name of a channel that no longer exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChannelGone {
    pub channel: String,
}

/// The gate's time before and after a correction, both in RFC 3339.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClockSetBack {
    pub from: String,
    pub to: String,
}

/// The public keys that verify checkpoints from now on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRotated {
    pub key: String,
}

/// Who downloaded an export, and what it covered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogExported {
    pub by: String,
    pub format: ExportFormat,
    /// The period, in words.
    pub period: String,
}

/// What one batch of an erasure erased.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogErased {
    /// The name of whoever erased.
    pub by: Option<String>,
    /// The leaf indexes of the erased entries.
    pub indexes: Vec<u64>,
    #[serde(default)]
    pub actions: Vec<ActionId>,
}
