//! Converts an action to its log entries, and back.

use countersign_types::Status;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Action, ActionStep, Proposal};
use crate::hash;
use crate::log::{ACTION_KIND_PREFIX, LogEntry, Salt};

/// The JSON payload of a step's log entry. Only step 0 has a proposal.
///
/// A reader that needs only a few fields uses smaller types for `P` and `D`, which parse faster.
#[derive(Serialize, Deserialize)]
pub(crate) struct StepPayload<P, D> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposal: Option<P>,
    pub detail: D,
}

/// The hashed parts of a proposal, exactly as the log stores them.
///
/// A later release may serialise the same values differently, so hashes are checked against the
/// stored text and never against a new serialisation.
#[derive(Deserialize)]
struct HashedParts<'a> {
    #[serde(borrow)]
    envelope: &'a RawValue,
    preview: Option<&'a RawValue>,
    validations: Option<&'a RawValue>,
}

/// The error for an action whose log entries fail their integrity checks.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the record of this action has been altered: {0}")]
pub struct AlteredRecord(&'static str);

fn unreadable_entry(_: serde_json::Error) -> AlteredRecord {
    AlteredRecord("a log entry cannot be read")
}

impl Action {
    /// Rebuilds an action from its log entries, which must be in order. Each entry is checked
    /// against its hash.
    pub fn from_entries<'a>(
        entries: impl IntoIterator<Item = &'a LogEntry>,
    ) -> Result<Self, AlteredRecord> {
        let mut action: Option<Self> = None;
        for (entry, number) in entries.into_iter().zip(0..) {
            if !entry.is_intact() {
                return Err(AlteredRecord("a log entry does not match its hash"));
            }
            let status = entry.status().ok_or(AlteredRecord("a log entry has an unknown kind"))?;
            let StepPayload { proposal, detail } =
                serde_json::from_str(&entry.payload).map_err(unreadable_entry)?;
            let step = ActionStep { status, at: entry.at, detail };
            match (&mut action, proposal) {
                (None, Some(proposal)) => action = Some(Self::from_stored(proposal, step)?),
                (Some(action), None) => action.push(step),
                _ => return Err(AlteredRecord("the proposal is not the first step")),
            }
            if entry.step != action.as_ref().map(|action| (action.id(), number)) {
                return Err(AlteredRecord("a step is missing or belongs to another action"));
            }
        }
        action.ok_or(AlteredRecord("the action has no log entries"))
    }

    /// Reads a stored proposal, and checks its parts against the hashes in its envelope.
    fn from_stored(stored: &RawValue, first: ActionStep) -> Result<Self, AlteredRecord> {
        let proposal: Box<Proposal> =
            serde_json::from_str(stored.get()).map_err(unreadable_entry)?;
        let parts: HashedParts<'_> =
            serde_json::from_str(stored.get()).map_err(unreadable_entry)?;
        let envelope = &proposal.envelope;
        let hash_of = |text: &RawValue| hash::sha256(text.get());
        let is_refused = matches!(first.status, Status::Denied | Status::Blocked);
        let has_whole_args = !(proposal.is_abridged && is_refused);
        if (has_whole_args && hash_of(&proposal.args) != envelope.args_hash)
            || parts.preview.map(hash_of) != envelope.preview_hash
            || parts.validations.map(hash_of) != envelope.validations_hash
        {
            return Err(AlteredRecord(
                "the arguments, preview or validations do not match the envelope",
            ));
        }
        let envelope_hash = envelope.hash_as_stored(parts.envelope).map_err(unreadable_entry)?;
        Ok(Self { proposal, envelope_hash, earlier: Vec::new(), last: Box::new(first) })
    }

    /// Returns the log entry for step 0, which holds the proposal and its verdict.
    pub fn first_entry(&self, salt: Salt) -> LogEntry {
        self.build_entry(0, Some(&self.proposal), &self.last, salt)
    }

    /// Returns the log entry that would add `step` to the action.
    pub fn next_entry(&self, step: &ActionStep, salt: Salt) -> LogEntry {
        self.build_entry(self.last_step_number() + 1, None, step, salt)
    }

    fn build_entry(
        &self,
        number: i64,
        proposal: Option<&Proposal>,
        step: &ActionStep,
        salt: Salt,
    ) -> LogEntry {
        let payload = StepPayload { proposal, detail: &step.detail };
        let kind = [ACTION_KIND_PREFIX, step.status.as_str()].concat();
        let entry = LogEntry::new(&self.envelope().tenant, step.at, kind, &payload, salt);
        LogEntry { step: Some((self.id(), number)), ..entry }
    }
}

impl LogEntry {
    /// Returns false if this step was certainly not approved by a grant. This searches the
    /// payload's text, which is much faster than parsing it.
    pub fn may_use_grants(&self) -> bool {
        self.payload.contains(r#""grants":["#)
    }

    /// Returns false if this step was certainly not approved by a machine reviewer. This searches
    /// the payload's text, which is much faster than parsing it.
    pub fn may_have_reviewer(&self) -> bool {
        self.payload.contains(r#""is_reviewer":true"#)
    }
}

#[cfg(test)]
mod tests {
    use countersign_types::{Tenant, Timestamp};
    use serde_json::{Value, json};

    use super::*;

    /// Uses a log entry as a release with fewer fields would have written it.
    #[test]
    fn an_action_is_hashed_as_it_was_stored() {
        let id = "01a2e1b8-c525-76d2-9fe1-527a955bbc90";
        let preview = json!({ "source": "measured", "undo": "kept", "changes": [] });
        let envelope = json!({
            "action": id, "agent": "bot", "args_hash": hash::sha256("{}"), "executor": "caller",
            "nonce": "n", "policy_version": 1, "preview_hash": hash::sha256(preview.to_string()),
            "resources": [], "role": "coder", "tenant": "default", "tool": "pay", "versions": {},
        });
        let replay = |preview: &Value| {
            let proposal =
                json!({ "envelope": envelope, "args": {}, "why": "", "preview": preview });
            let payload = json!({ "proposal": proposal, "detail": {} });
            let tenant = Tenant::new(Tenant::DEFAULT);
            let entry = LogEntry::new(&tenant, Timestamp(0), "action.released", &payload, [0; 16]);
            let step = Some((serde_json::from_value(id.into()).unwrap(), 0));
            Action::from_entries([&LogEntry { step, ..entry }])
        };
        let action = replay(&preview).unwrap();
        assert_eq!(action.envelope_hash, hash::canonical(&envelope));
        assert_ne!(action.envelope_hash, action.envelope().hash());
        assert!(
            replay(&json!({ "source": "measured", "undo": "not_kept", "changes": [] })).is_err()
        );
    }
}
