use std::collections::BTreeMap;
use std::time::Duration;

use countersign_types::{ActionId, AgentId, Class, Digest, Tenant, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::grant::Terms;
use crate::{claim, hash, json};

/// The version of each target, such as a file's hash, by the target's name.
pub type Versions = BTreeMap<String, String>;

/// Everything that an approval is bound to. Any change makes another envelope.
///
/// Its members are in the order of RFC 8785.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    pub action: ActionId,
    pub agent: String,
    /// Absent where the operator asks, as for a change of policy or an undo.
    pub agent_id: Option<AgentId>,
    pub args_hash: Digest,
    pub class: Option<Class>,
    /// The action whose rejection by a validator this one asks people to overrule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contests: Option<ActionId>,
    pub cwd: Option<String>,
    pub executor: Executor,
    pub nonce: String,
    pub on_behalf_of: Option<String>,
    pub policy_version: i64,
    pub preview_hash: Option<Digest>,
    pub resources: Vec<String>,
    /// The action whose arguments a person edited to make this one, and that person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revises: Option<(ActionId, String)>,
    pub role: String,
    pub root: Option<String>,
    pub run: Option<String>,
    pub tenant: Tenant,
    /// Present when a scope wider than `once` is offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Terms>,
    pub tool: String,
    /// Covers the tool's definition and its connector's target. Absent for an unknown tool.
    pub tool_hash: Option<Digest>,
    /// The action that this one reverses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<ActionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validations_hash: Option<Digest>,
    pub versions: Versions,
    /// Present when a person is asked.
    pub windows: Option<Windows>,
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
    /// Returns the hash of a new envelope.
    pub fn hash(&self) -> Digest {
        self.hash_with_text(&json::text(self))
    }

    /// Returns the hash of `stored`, the text that this envelope was read from.
    pub fn hash_as_stored(&self, stored: &RawValue) -> serde_json::Result<Digest> {
        let text = json::text(self);
        if text.get() == stored.get() {
            return Ok(self.hash_with_text(&text));
        }
        Ok(hash::canonical(&serde_json::from_str::<Value>(stored.get())?))
    }

    fn hash_with_text(&self, text: &RawValue) -> Digest {
        // With nothing else to sort, plain JSON is canonical already, and ten times as quick to write.
        if self.terms.is_some() || self.versions.len() > 1 {
            return hash::canonical(self);
        }
        let hash = hash::sha256(text.get());
        debug_assert_eq!(hash, hash::canonical(self));
        hash
    }

    /// Returns the action that this one edits, contests or undoes, and so repeats in part.
    pub fn follows(&self) -> Option<ActionId> {
        self.revises.as_ref().map(|(original, _)| *original).or(self.contests).or(self.undoes)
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
