//! What agents send. A key that is not here is refused, so no body can name a role.

use std::collections::BTreeMap;

use countersign_core::envelope::Versions;
use countersign_core::resource::MAX_PATH_BYTES;
use countersign_types::Digest;
use serde::Deserialize;
use serde_json::Value;

use crate::{Error, Result};

const MAX_LABEL_BYTES: usize = 256;
const MAX_REASON_BYTES: usize = 16 * 1024;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `tool` and `args`")]
pub struct Propose {
    pub tool: String,
    pub args: Value,
    pub run: Option<Label>,
    pub turn: Option<Label>,
    /// The agent's own words, which nothing verifies.
    pub reason: Option<String>,
    pub cwd: Option<String>,
    pub root: Option<String>,
    pub preview: Option<Value>,
    pub versions: Option<BTreeMap<String, Label>>,
    #[serde(skip)]
    pub idempotency_key: Option<String>,
    #[serde(skip)]
    pub traceparent: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `envelope_hash`")]
pub struct Commit {
    pub envelope_hash: Digest,
    pub args: Option<Value>,
    pub versions: Option<BTreeMap<String, Label>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `status`")]
pub struct Report {
    pub status: Reported,
    pub result: Option<Value>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reported {
    Succeeded,
    Failed,
    Unknown,
}

/// A name or version, which callers write as a string or a number.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Value")]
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
        Ok(())
    }

    /// Whether it holds something that only makes sense where the caller executes.
    pub(super) fn describes_target(&self) -> bool {
        self.cwd.is_some()
            || self.root.is_some()
            || self.preview.is_some()
            || self.versions.is_some()
    }
}
