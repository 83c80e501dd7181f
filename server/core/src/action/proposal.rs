//! The proposal that starts an action.

use countersign_types::{
    ActionId, Digest, Expectation, Inference, Preview, ResourceName, Timestamp, ToolFacts,
    Validation, ValidatorVerdict,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::envelope::Envelope;
use crate::requirement::ApprovalRequirement;
use crate::trace::TraceContext;
use crate::{hash, json};

/// The call that was proposed, and what the policy decided about it. A proposal is stored in step 0
/// and never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub envelope: Envelope,
    /// The call's arguments, with secrets masked. This one copy is hashed, shown and executed.
    pub args: Box<RawValue>,
    /// Whether the call was refused and was too large to store whole. `args` then holds only the
    /// start of the arguments.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_abridged: bool,
    /// The JSON pointers of the secret arguments, and the hash under which their values are stored
    /// outside the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets: Option<(Vec<String>, Digest)>,
    /// A description of the rule that decided. People see it; agents never do.
    pub why: String,
    /// The resource that was denied, or the resources that need approval.
    #[serde(rename = "at_issue", default, skip_serializing_if = "Vec::is_empty")]
    pub flagged_resources: Vec<ResourceName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
    /// Who must approve. Empty if nobody is asked.
    #[serde(rename = "quotas", default, skip_serializing_if = "Vec::is_empty")]
    pub requirements: Vec<ApprovalRequirement>,
    /// When the action escalates automatically, if it is still waiting then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalate_at: Option<Timestamp>,
    /// The count that an approver must type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirm_count: Option<u64>,
    /// The index, in the policy, of the budget that the call would exceed.
    #[serde(rename = "overspent", default, skip_serializing_if = "Option::is_none")]
    pub exceeded_budget: Option<usize>,
    /// The agent's label for the conversation turn in which it made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    /// The reason that the agent gave for the call. Nothing verifies it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_says: Option<String>,
    /// The W3C trace context of the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceContext>,
    /// What the validators answered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub validations: Vec<Validation>,
    /// What the agent said that the call would change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expectation>,
    /// The steps of reasoning that the agent sent, for validators to check.
    #[serde(rename = "steps", default, skip_serializing_if = "Vec::is_empty")]
    pub reasoning_steps: Vec<Inference>,
    /// For a handoff, the role that receives the artifact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receiver: Option<String>,
    /// An identical earlier action that succeeded. The gate cannot tell whether this call is a
    /// retry of that action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<ActionId>,
}

impl Proposal {
    /// Returns a proposal with no approval requirements, and with every optional field empty.
    pub fn new(envelope: Envelope, args: Box<RawValue>, preview: Option<Preview>) -> Self {
        Self {
            envelope,
            args,
            preview,
            is_abridged: false,
            secrets: None,
            why: String::new(),
            flagged_resources: Vec::new(),
            requirements: Vec::new(),
            escalate_at: None,
            confirm_count: None,
            exceeded_budget: None,
            turn: None,
            agent_says: None,
            trace: None,
            validations: Vec::new(),
            expect: None,
            reasoning_steps: Vec::new(),
            receiver: None,
            repeats: None,
        }
    }

    /// Returns the facts and the lookup result in the preview, if it has any.
    pub fn brief(&self) -> Option<&ToolFacts> {
        self.preview.as_ref()?.tool_facts.as_ref()
    }

    /// Returns the answers of the validators that rejected the call.
    pub fn rejections(&self) -> impl Iterator<Item = &Validation> {
        self.validations.iter().filter(|validation| validation.verdict == ValidatorVerdict::Reject)
    }

    /// Returns the most severe verdict of any validator, or `Pass` if none was asked.
    pub fn worst_validator_verdict(&self) -> ValidatorVerdict {
        self.validations
            .iter()
            .map(|validation| validation.verdict)
            .max()
            .unwrap_or(ValidatorVerdict::Pass)
    }

    /// Returns the hash of the validations' text, as the log will have it.
    pub fn validations_hash(&self) -> Option<Digest> {
        (!self.validations.is_empty()).then(|| hash::sha256(json::text(&self.validations).get()))
    }
}

/// Returns the hash of a new preview's text, as the log will have it.
pub fn preview_hash(preview: &Preview) -> Digest {
    hash::sha256(json::text(preview).get())
}
