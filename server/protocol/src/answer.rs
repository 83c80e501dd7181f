//! What the gate responds with: an answer about an action, or an error.

use countersign_core::action::Revision;
use countersign_types::{ActionId, Class, Digest, Next, Reason, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The sentence that tells a model that its call was treated as a retry.
pub const REPEAT_NOTICE: &str = "This call repeats an earlier one, and did not run again.";

/// The current state of an action, and what the agent should do next.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub id: ActionId,
    pub status: Status,
    pub next: Next,
    pub class: Option<Class>,
    pub reason: Option<Reason>,
    pub message: String,
    pub envelope_hash: Option<Digest>,
    /// The deadline of the current status, in RFC 3339 format.
    pub expires_at: Option<String>,
    /// The address of the action's card.
    pub url: String,
    /// Permission for the caller to execute the action. For an action that the caller executes,
    /// this is true in exactly one answer.
    pub execute: bool,
    /// True if the call was treated as a retry. The answer then describes the earlier action.
    pub repeat: bool,
    #[schemars(with = "serde_json::Value")]
    pub result: Option<Box<RawValue>>,
    /// The action that replaces this one, because a person edited the arguments or a go-ahead was
    /// used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// True if a validator rejected the action and a person may overrule that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_contest: bool,
}

/// RFC 9457 problem details.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub struct ProblemDetails {
    pub r#type: &'static str,
    pub title: &'static str,
    pub status: u16,
    pub detail: String,
}
