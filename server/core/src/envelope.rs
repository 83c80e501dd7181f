//! The envelope: the description of an action that a signature covers.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_types::{
    ActionId, AgentId, Class, Digest, ResourceName, Tenant, Timestamp, ToolName,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::grant::GrantTerms;
use crate::{claim, hash, json};

/// The version of each target, such as a file's hash, keyed by the target's name.
pub type Versions = BTreeMap<String, String>;

/// Everything that an approval is bound to. A change to any field gives a different hash, so
/// earlier signatures no longer apply.
///
/// The fields must stay in the order that RFC 8785 (canonical JSON) gives their keys, because
/// `hash` relies on that order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    pub action: ActionId,
    pub agent: String,
    /// `None` for an action that an operator proposes, such as a change of policy or an undo.
    pub agent_id: Option<AgentId>,
    pub args_hash: Digest,
    pub class: Option<Class>,
    /// The action that a validator rejected, if this action asks people to overrule that rejection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contests: Option<ActionId>,
    pub cwd: Option<String>,
    pub executor: Executor,
    pub nonce: String,
    pub on_behalf_of: Option<String>,
    pub policy_version: i64,
    pub preview_hash: Option<Digest>,
    pub resources: Vec<ResourceName>,
    /// If a person's edit created this action: the original action, and the name of that person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revises: Option<(ActionId, String)>,
    pub role: String,
    pub root: Option<String>,
    pub run: Option<String>,
    pub tenant: Tenant,
    /// What a grant from this approval would cover. Present only if a scope wider than `once` is
    /// offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<GrantTerms>,
    pub tool: ToolName,
    /// The hash of the tool's definition and its connector's target. `None` for an unknown tool.
    pub tool_hash: Option<Digest>,
    /// The action that this one reverses, if this is an undo.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<ActionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validations_hash: Option<Digest>,
    /// The versions that the targets had when the call was previewed.
    pub versions: Versions,
    /// The time limits for approving and committing. Present only if a person is asked.
    pub windows: Option<ApprovalWindows>,
}

/// Who executes an action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Executor {
    /// The agent executes the action, after the gate has released it once.
    Caller,
    /// The gate executes the action through the connector with this name.
    Connector(String),
    /// The action is a change to the gate itself.
    Gate,
}

/// The time limits of an action that needs approval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalWindows {
    /// When the action expires if it has not been approved.
    pub answer_by: Timestamp,
    /// How many seconds the agent has to commit, counted from the last signature.
    pub commit_within_s: u64,
}

impl ApprovalWindows {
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
        // The fields are declared in canonical order. If no nested keys need sorting, the plain
        // JSON is therefore canonical already, and it is ten times faster to write.
        if self.terms.is_some() || self.versions.len() > 1 {
            return hash::canonical(self);
        }
        let hash = hash::sha256(text.get());
        debug_assert_eq!(hash, hash::canonical(self));
        hash
    }

    /// Returns the earlier action that this one edits, contests or undoes. This action repeats some
    /// of that action's content.
    pub fn predecessor(&self) -> Option<ActionId> {
        self.revises.as_ref().map(|(original, _)| *original).or(self.contests).or(self.undoes)
    }

    /// Returns the id under which this action's run owns holds and grants, or `None` if no agent
    /// proposed the action.
    pub fn holder_id(&self) -> Option<Digest> {
        self.agent_id.map(|agent| claim::holder_id(agent, self.run.as_deref()))
    }

    /// Returns how long the agent has to commit after approval, or zero if nobody is asked.
    pub fn commit_within(&self) -> Duration {
        Duration::from_secs(self.windows.map_or(0, |windows| windows.commit_within_s))
    }

    /// Returns whether executing the action twice would do lasting harm.
    pub fn is_consequential(&self) -> bool {
        self.class >= Some(Class::IrreversibleWrite)
    }
}
