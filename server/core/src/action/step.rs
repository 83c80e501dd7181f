//! The steps of an action, and what each can record.

use countersign_types::{ActionId, Reason, Status, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::claim::BudgetSpend;
use crate::envelope::Versions;
use crate::statement::Signature;

/// What a step records besides its status and time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepDetail {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// A message that the agent may read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The name of the person who decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<RawValue>>,
    /// The grants that approved the action in place of a person. Each is identified by the action
    /// that created it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<ActionId>,
    /// The names of the people who signed those grants.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub granted_by: Vec<String>,
    /// The validators whose rejections the signers overruled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overruled: Vec<String>,
    /// The note with which the action was escalated. Only people read it.
    #[serde(rename = "escalation", default, skip_serializing_if = "Option::is_none")]
    pub escalation_note: Option<String>,
    /// How long the card had been shown to the signer, in milliseconds. In a batch, the time is
    /// divided among the actions that were signed together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_ms: Option<u64>,
    /// A description of the change that made the action stale. Only people read it.
    #[serde(rename = "changed", default, skip_serializing_if = "Option::is_none")]
    pub stale_cause: Option<String>,
    /// The action that replaces this one, after a person has edited the arguments or a go-ahead's
    /// preview has run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The data that the connector needs to undo the action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Box<RawValue>>,
    /// The versions that the targets will have after execution, if the connector can tell.
    #[serde(rename = "leaves", default, skip_serializing_if = "Option::is_none")]
    pub versions_after: Option<Versions>,
    /// The id by which the target itself knows the change, such as a database transaction's id.
    #[serde(rename = "trace", default, skip_serializing_if = "Option::is_none")]
    pub target_change_id: Option<String>,
    /// What this step took from budgets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spent: Vec<BudgetSpend>,
    /// The gate instance that is executing the action. Several instances can share one database.
    #[serde(rename = "station", default, skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    /// Whether recognised credentials were removed from this step, to be stored outside the log.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_redactions: bool,
}

/// The action that replaces this one, after a person edited its arguments.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub id: ActionId,
    /// The arguments that differ, with their new values.
    pub changes: serde_json::Value,
}

/// One change of an action's status. Each step is stored as one log entry.
#[derive(Clone, Debug)]
pub struct ActionStep {
    pub status: Status,
    pub at: Timestamp,
    pub detail: StepDetail,
}
