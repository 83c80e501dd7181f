use std::collections::BTreeMap;
use std::time::Duration;

use countersign_types::{ActionId, AgentId, Class, Digest, Tenant, Timestamp};
use serde::{Deserialize, Serialize};

use crate::grant::Terms;
use crate::{claim, hash};

/// The version of each target, such as a file's hash, by the target's name.
pub type Versions = BTreeMap<String, String>;

/// Everything that an approval is bound to. Any change makes another envelope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    pub action: ActionId,
    pub tenant: Tenant,
    /// Absent where the operator asks, as for a change of policy or an undo.
    pub agent_id: Option<AgentId>,
    pub agent: String,
    pub role: String,
    pub run: Option<String>,
    pub on_behalf_of: Option<String>,
    pub tool: String,
    pub executor: Executor,
    /// Covers the tool's definition and its connector's target. Absent for an unknown tool.
    pub tool_hash: Option<Digest>,
    pub args_hash: Digest,
    pub cwd: Option<String>,
    pub root: Option<String>,
    pub resources: Vec<String>,
    pub class: Option<Class>,
    pub policy_version: i64,
    pub versions: Versions,
    pub preview_hash: Option<Digest>,
    /// Present when a person is asked.
    pub windows: Option<Windows>,
    /// Present when a scope wider than `once` is offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Terms>,
    /// The action that this one reverses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<ActionId>,
    /// The action whose arguments a person edited to make this one, and that person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revises: Option<(ActionId, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validations_hash: Option<Digest>,
    /// The action whose rejection by a validator this one asks people to overrule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contests: Option<ActionId>,
    pub nonce: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Executor {
    /// The gate releases the action once, and the agent runs it.
    Caller,
    Connector(String),
    /// A change to the gate itself.
    Gate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Windows {
    pub answer_by: Timestamp,
    /// Counted from the last signature.
    pub commit_within_s: u64,
}

impl Windows {
    pub fn new(now: Timestamp, answer_within: Duration, commit_within: Duration) -> Self {
        Self { answer_by: now + answer_within, commit_within_s: commit_within.as_secs() }
    }
}

impl Envelope {
    pub fn hash(&self) -> Digest {
        hash::canonical(self)
    }

    pub fn holder(&self) -> Option<Digest> {
        self.agent_id.map(|agent| claim::holder(agent, self.run.as_deref()))
    }

    pub fn commit_within(&self) -> Duration {
        Duration::from_secs(self.windows.map_or(0, |windows| windows.commit_within_s))
    }

    /// Whether running it twice would do lasting harm.
    pub fn is_consequential(&self) -> bool {
        self.class >= Some(Class::IrreversibleWrite)
    }
}
