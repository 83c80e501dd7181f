//! The request bodies that agents send. An unknown key is refused, so a body cannot name a role.

use std::collections::BTreeMap;

use countersign_core::action::Action;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_core::resource::{Findings, InspectionPlan, MAX_PATH_BYTES};
use countersign_core::trace::TraceContext;
use countersign_types::{ActionId, Digest, Expectation, Inference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Caller, Error, ProgressRelay, Result};

const MAX_LABEL_BYTES: usize = 256;
const MAX_STEPS: usize = 20;
/// The most bytes that `expect` and `steps` may have together.
const MAX_CLAIMS_BYTES: usize = 64 * 1024;
const MAX_REASON_BYTES: usize = 16 * 1024;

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
    #[serde(skip)]
    pub idempotency_key: Option<String>,
    /// The action that this call undoes.
    #[serde(skip)]
    pub undoes: Option<Action>,
    /// The action whose rejection by a validator this call contests.
    #[serde(skip)]
    pub contests: Option<Action>,
    /// The action whose arguments a person edited, and that person's name.
    #[serde(skip)]
    pub revises: Option<(ActionId, String)>,
    /// The go-ahead that allows this call's preview to run.
    #[serde(skip)]
    pub go_ahead: Option<ActionId>,
    /// True if the caller cannot execute anything itself, as over MCP.
    #[serde(skip)]
    pub gate_must_execute: bool,
    #[serde(skip)]
    pub trace: Option<TraceContext>,
    #[serde(skip)]
    pub relay: ProgressRelay,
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
    #[serde(skip)]
    pub relay: ProgressRelay,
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

    fn try_from(value: Value) -> std::result::Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            _ => Err("expected a string or a number"),
        }
    }
}

pub(super) fn label_text(label: &Option<Label>) -> Option<&str> {
    label.as_ref().map(|label| label.0.as_str())
}

pub(super) fn to_versions(sent: &Option<BTreeMap<String, Label>>) -> Versions {
    sent.iter().flatten().map(|(target, version)| (target.clone(), version.0.clone())).collect()
}

impl CommitRequest {
    pub fn new(envelope_hash: Digest) -> Self {
        Self {
            envelope_hash,
            args: None,
            versions: None,
            found: None,
            relay: ProgressRelay::default(),
        }
    }
}

impl ProposeRequest {
    pub(super) fn check_lengths(&self) -> Result<()> {
        let fields = [
            ("tool", Some(self.tool.as_str()), MAX_LABEL_BYTES),
            ("run", label_text(&self.run), MAX_LABEL_BYTES),
            ("turn", label_text(&self.turn), MAX_LABEL_BYTES),
            ("Idempotency-Key", self.idempotency_key.as_deref(), MAX_LABEL_BYTES),
            ("cwd", self.cwd.as_deref(), MAX_PATH_BYTES),
            ("root", self.root.as_deref(), MAX_PATH_BYTES),
            (
                "reason",
                self.reason.as_deref().filter(|reason| !reason.is_empty()),
                MAX_REASON_BYTES,
            ),
        ];
        for (name, value, limit) in fields {
            if value.is_some_and(|value| value.is_empty() || value.len() > limit) {
                return Err(Error::Invalid(format!("`{name}` must have 1 to {limit} bytes")));
            }
        }
        let has_claims = self.expect.is_some() || !self.steps.is_empty();
        if has_claims
            && (self.steps.len() > MAX_STEPS
                || json::text(&(&self.expect, &self.steps)).get().len() > MAX_CLAIMS_BYTES)
        {
            return Err(Error::Invalid(
                "a call has at most 20 `steps`, and 64 KiB of those and `expect`".to_owned(),
            ));
        }
        Ok(())
    }

    /// Returns true if the request has a field that applies only when the caller executes the tool.
    pub(super) fn has_caller_only_fields(&self) -> bool {
        self.cwd.is_some()
            || self.root.is_some()
            || self.preview.is_some()
            || self.versions.is_some()
            || self.found.is_some()
            || self.keeps_undo.is_some()
    }

    /// Returns the name of the run that the call belongs to. All calls of a child run belong to
    /// that run, whatever their `run` says.
    pub(super) fn run_name(&self, caller: &Caller) -> Option<String> {
        let child_run = caller.actor.child.as_ref().map(|child| child.run.id.to_string());
        child_run.or_else(|| label_text(&self.run).map(str::to_owned))
    }
}
