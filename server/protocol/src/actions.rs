//! The requests with which an agent proposes an action and takes it to its outcome.

use std::collections::BTreeMap;

use countersign_core::resource::{Findings, InspectionPlan};
use countersign_types::{Digest, Expectation, Inference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A call that an agent proposes.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `tool` and `args`")]
#[schemars(rename = "Propose")]
pub struct ProposeRequest {
    #[schemars(length(min = 1, max = 256))]
    pub tool: String,
    #[schemars(extend("type" = "object"))]
    pub args: Value,
    #[schemars(extend("minLength" = 1, "maxLength" = 256))]
    pub run: Option<Label>,
    #[schemars(extend("minLength" = 1, "maxLength" = 256))]
    pub turn: Option<Label>,
    /// The agent's own explanation of the call. The gate does not verify it.
    pub reason: Option<String>,
    /// The change that the agent expects. The gate compares this with the change that it measures.
    pub expect: Option<Expectation>,
    /// The steps of the agent's reasoning for the call. A validator may check each step separately.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub steps: Vec<Inference>,
    pub cwd: Option<String>,
    pub root: Option<String>,
    pub preview: Option<Value>,
    pub versions: Option<BTreeMap<String, Label>>,
    /// What the caller found at the paths that a survey listed.
    pub found: Option<Findings>,
    /// Whether the caller keeps what the call overwrites. If false, the call is irreversible.
    pub keeps_undo: Option<bool>,
    /// If true, the call joins an identical action that is waiting or approved, even under a new
    /// `Idempotency-Key`.
    #[serde(default)]
    pub resume: bool,
}

/// Asks the gate to execute or release an approved action.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `envelope_hash`")]
#[schemars(rename = "Commit")]
pub struct CommitRequest {
    pub envelope_hash: Digest,
    pub args: Option<Value>,
    pub versions: Option<BTreeMap<String, Label>>,
    /// What the caller finds at the surveyed paths now. Send this if the proposal had `found`.
    pub found: Option<Findings>,
}

impl CommitRequest {
    pub fn new(envelope_hash: Digest) -> Self {
        Self { envelope_hash, args: None, versions: None, found: None }
    }
}

/// Reports the outcome of an action that the caller executed.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `status`")]
#[schemars(rename = "Report")]
pub struct ReportRequest {
    pub status: ReportedStatus,
    pub result: Option<Value>,
}

/// An outcome that a caller can report.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Reported")]
pub enum ReportedStatus {
    Succeeded,
    Failed,
    Unknown,
}

/// Asks for an undo. A caller that will execute the undo itself describes it, as in a proposal.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
#[schemars(rename = "Reverse")]
pub struct UndoRequest {
    #[schemars(extend("minLength" = 1, "maxLength" = 256))]
    pub run: Option<Label>,
    pub reason: Option<String>,
    pub preview: Option<Value>,
    pub versions: Option<BTreeMap<String, Label>>,
}

/// Asks people to overrule a validator.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `reason`")]
#[schemars(rename = "Contest")]
pub struct ContestRequest {
    #[schemars(length(min = 1))]
    pub reason: String,
    /// What the caller finds at the surveyed paths. Send this if the proposal had `found`.
    pub found: Option<Findings>,
}

/// The paths that a caller should inspect before it proposes a call.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Surveyed")]
pub struct SurveyResponse {
    /// The project folder, written as it appears in `paths`.
    pub root: String,
    pub paths: InspectionPlan,
}

/// A name or a version, which callers may write as a string or as a number.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = ["string", "number"]))]
pub struct Label(pub String);

impl TryFrom<Value> for Label {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            _ => Err("expected a string or a number"),
        }
    }
}
