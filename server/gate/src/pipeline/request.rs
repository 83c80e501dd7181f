//! What agents send. A key that is not here is refused, so no body can name a role.

use std::collections::BTreeMap;

use countersign_core::action::Action;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_core::resource::{Findings, MAX_PATH_BYTES, Survey};
use countersign_core::trace::Trace;
use countersign_types::{ActionId, Digest, Expectation, Inference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Caller, Error, Relay, Result};

const MAX_LABEL_BYTES: usize = 256;
const MAX_STEPS: usize = 20;
const MAX_CLAIMED_BYTES: usize = 64 * 1024;
const MAX_REASON_BYTES: usize = 16 * 1024;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `tool` and `args`")]
pub struct Propose {
    #[schemars(length(min = 1, max = 256))]
    pub tool: String,
    #[schemars(extend("type" = "object"))]
    pub args: Value,
    #[schemars(extend("minLength" = 1, "maxLength" = 256))]
    pub run: Option<Label>,
    #[schemars(extend("minLength" = 1, "maxLength" = 256))]
    pub turn: Option<Label>,
    /// The agent's own words, which nothing verifies.
    pub reason: Option<String>,
    /// The change that it should make. The gate holds what it measures to this.
    pub expect: Option<Expectation>,
    /// The agent's argument for it. A validator may check each step alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub steps: Vec<Inference>,
    pub cwd: Option<String>,
    pub root: Option<String>,
    pub preview: Option<Value>,
    pub versions: Option<BTreeMap<String, Label>>,
    /// What the caller found at the paths of a survey.
    pub found: Option<Findings>,
    /// Whether the caller keeps what the call overwrites. If it cannot, the call is irreversible.
    pub keeps_undo: Option<bool>,
    /// Even under a new `Idempotency-Key`, join an identical call that is waiting or approved.
    #[serde(default)]
    pub resume: bool,
    #[serde(skip)]
    pub idempotency_key: Option<String>,
    #[serde(skip)]
    pub undoes: Option<Action>,
    /// The action whose rejection by a validator it contests.
    #[serde(skip)]
    pub contests: Option<Action>,
    /// The action whose arguments a person edited, and that person.
    #[serde(skip)]
    pub revises: Option<(ActionId, String)>,
    /// The go-ahead that is being spent on this call's preview.
    #[serde(skip)]
    pub go_ahead: Option<ActionId>,
    /// The caller can execute nothing itself, as over MCP.
    #[serde(skip)]
    pub is_for_gate: bool,
    #[serde(skip)]
    pub trace: Option<Trace>,
    #[serde(skip)]
    pub relay: Relay,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `envelope_hash`")]
pub struct Commit {
    pub envelope_hash: Digest,
    pub args: Option<Value>,
    pub versions: Option<BTreeMap<String, Label>>,
    /// What is at the paths of the survey now, if the proposal said what was.
    pub found: Option<Findings>,
    #[serde(skip)]
    pub relay: Relay,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `status`")]
pub struct Report {
    pub status: Reported,
    pub result: Option<Value>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reported {
    Succeeded,
    Failed,
    Unknown,
}

/// Asks for an undo. A caller that will carry it out itself describes it, as in a proposal.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Reverse {
    #[schemars(extend("minLength" = 1, "maxLength" = 256))]
    pub run: Option<Label>,
    pub reason: Option<String>,
    pub preview: Option<Value>,
    pub versions: Option<BTreeMap<String, Label>>,
}

/// Asks people to overrule a validator.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `reason`")]
pub struct Contest {
    #[schemars(length(min = 1))]
    pub reason: String,
    /// As in the proposal, if that had it.
    pub found: Option<Findings>,
}

/// The paths to look at before proposing a call.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Surveyed {
    /// The project folder, as the paths name it.
    pub root: String,
    pub paths: Survey,
}

/// A name or version, which callers write as a string or a number.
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

pub(super) fn text(label: &Option<Label>) -> Option<&str> {
    label.as_ref().map(|label| label.0.as_str())
}

pub(super) fn versions(sent: &Option<BTreeMap<String, Label>>) -> Versions {
    sent.iter().flatten().map(|(target, version)| (target.clone(), version.0.clone())).collect()
}

impl Commit {
    pub fn new(envelope_hash: Digest) -> Self {
        Self { envelope_hash, args: None, versions: None, found: None, relay: Relay::default() }
    }
}

impl Propose {
    pub(super) fn check_lengths(&self) -> Result<()> {
        let fields = [
            ("tool", Some(self.tool.as_str()), MAX_LABEL_BYTES),
            ("run", text(&self.run), MAX_LABEL_BYTES),
            ("turn", text(&self.turn), MAX_LABEL_BYTES),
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
                || json::text(&(&self.expect, &self.steps)).get().len() > MAX_CLAIMED_BYTES)
        {
            return Err(Error::Invalid(
                "a call has at most 20 `steps`, and 64 KiB of those and `expect`".to_owned(),
            ));
        }
        Ok(())
    }

    /// Whether it holds something that only makes sense where the caller executes.
    pub(super) fn describes_target(&self) -> bool {
        self.cwd.is_some()
            || self.root.is_some()
            || self.preview.is_some()
            || self.versions.is_some()
            || self.found.is_some()
            || self.keeps_undo.is_some()
    }

    /// A child run is one run, whatever its calls say.
    pub(super) fn run_of(&self, caller: &Caller) -> Option<String> {
        let own = caller.actor.child.as_ref().map(|child| child.run.id.to_string());
        own.or_else(|| text(&self.run).map(str::to_owned))
    }
}
