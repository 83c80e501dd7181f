//! An action is its steps in the log: the proposal, then each change of state.

use countersign_types::{
    ActionId, Brief, Digest, Expectation, Inference, Opinion, Preview, Reason, Status, Timestamp,
    Undo, Validation,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::claim::Spent;
use crate::envelope::{Envelope, Executor, Versions};
use crate::lifecycle::{self, Event};
use crate::log::{ACTION, Entry, Salt};
use crate::quota::Quota;
use crate::statement::Signature;
use crate::trace::Trace;
use crate::{hash, json};

/// What was asked and how it was judged. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub envelope: Envelope,
    /// The one copy that is hashed, shown and executed, with its secrets masked.
    pub args: Box<RawValue>,
    /// The call was refused, and was too large to store whole. `args` then has only its start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_abridged: bool,
    /// Where they are in the arguments, and the hash under which they are kept apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets: Option<(Vec<String>, Digest)>,
    /// The rule that decided. People see it; agents never do.
    pub why: String,
    /// The resource that was denied, or those that need a person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub at_issue: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quotas: Vec<Quota>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalate_at: Option<Timestamp>,
    /// The count that an approver must type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirm_count: Option<u64>,
    /// The place in the policy of the budget that had no room for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overspent: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_says: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub validations: Vec<Validation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expectation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Inference>,
    /// The role that it hands an artifact to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receiver: Option<String>,
    /// An identical action that succeeded, of which this may or may not be a retry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<ActionId>,
}

impl Proposal {
    /// Nobody is asked yet.
    pub fn new(envelope: Envelope, args: Box<RawValue>, preview: Option<Preview>) -> Self {
        Self {
            envelope,
            args,
            preview,
            is_abridged: false,
            secrets: None,
            why: String::new(),
            at_issue: Vec::new(),
            quotas: Vec::new(),
            escalate_at: None,
            confirm_count: None,
            overspent: None,
            turn: None,
            agent_says: None,
            trace: None,
            validations: Vec::new(),
            expect: None,
            steps: Vec::new(),
            receiver: None,
            repeats: None,
        }
    }

    pub fn brief(&self) -> Option<&Brief> {
        self.preview.as_ref()?.brief.as_ref()
    }

    pub fn rejections(&self) -> impl Iterator<Item = &Validation> {
        self.validations.iter().filter(|it| it.verdict == Opinion::Reject)
    }

    /// The worst that a validator said.
    pub fn opinion(&self) -> Opinion {
        self.validations.iter().map(|it| it.verdict).max().unwrap_or(Opinion::Pass)
    }

    /// Returns the hash of the validations' text, as the log will have it.
    pub fn validations_hash(&self) -> Option<Digest> {
        (!self.validations.is_empty()).then(|| hash::sha256(json::text(&self.validations).get()))
    }
}

/// What a step records besides its status and time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Detail {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// Words that the agent may read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The person who decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<RawValue>>,
    /// The grants that stood in for a person, by the actions that made them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<ActionId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub granted_by: Vec<String>,
    /// The validators whose rejections its signers have overruled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overruled: Vec<String>,
    /// The note with which it was escalated. Only people read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalation: Option<String>,
    /// How long the signer had had its card, shared among those signed together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_ms: Option<u64>,
    /// What made it stale. Only people read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The connector's recipe for putting things back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Box<RawValue>>,
    /// The versions that the targets will have afterwards, where the connector can tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaves: Option<Versions>,
    /// What the target itself will know the change by, such as a transaction's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spent: Vec<Spent>,
    /// Which of the gates on this database is running it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub station: Option<String>,
    /// Whether credentials were taken out of this step, to be kept apart from the log.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_redactions: bool,
}

/// The action that takes this one's place.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub id: ActionId,
    /// The arguments that differ, with their new values.
    pub changes: serde_json::Value,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub status: Status,
    pub at: Timestamp,
    pub detail: Detail,
}

#[derive(Serialize, Deserialize)]
struct Payload<P, D> {
    #[serde(skip_serializing_if = "Option::is_none")]
    proposal: Option<P>,
    detail: D,
}

/// The parts of a proposal that are hashed, as the log has them.
///
/// A later release may write the same parts differently, so it must not serialise them again.
#[derive(Deserialize)]
struct HashedParts<'a> {
    #[serde(borrow)]
    envelope: &'a RawValue,
    preview: Option<&'a RawValue>,
    validations: Option<&'a RawValue>,
}

#[derive(Clone, Debug)]
pub struct Action {
    /// Boxed, as `last` is, since every future that holds an action is copied whole.
    pub proposal: Box<Proposal>,
    pub envelope_hash: Digest,
    earlier: Vec<Step>,
    last: Box<Step>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the record of this action has been altered: {0}")]
pub struct Altered(&'static str);

fn unreadable(_: serde_json::Error) -> Altered {
    Altered("a log entry cannot be read")
}

impl Action {
    pub fn new(proposal: Proposal, first: Step) -> Self {
        Self {
            envelope_hash: proposal.envelope.hash(),
            proposal: Box::new(proposal),
            earlier: Vec::new(),
            last: Box::new(first),
        }
    }

    /// Rebuilds an action from its entries in order, checking each against its hash.
    pub fn replay<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Result<Self, Altered> {
        let mut action: Option<Self> = None;
        for (entry, number) in entries.into_iter().zip(0..) {
            if !entry.is_intact() {
                return Err(Altered("a log entry does not match its hash"));
            }
            let status = entry.status().ok_or(Altered("a log entry has an unknown kind"))?;
            let Payload { proposal, detail } =
                serde_json::from_str(&entry.payload).map_err(unreadable)?;
            let step = Step { status, at: entry.at, detail };
            match (&mut action, proposal) {
                (None, Some(proposal)) => action = Some(Self::from_stored(proposal, step)?),
                (Some(action), None) => action.push(step),
                _ => return Err(Altered("the proposal is not the first step")),
            }
            if entry.step != action.as_ref().map(|action| (action.id(), number)) {
                return Err(Altered("a step is missing or belongs to another action"));
            }
        }
        action.ok_or(Altered("it has no log entries"))
    }

    /// Reads a stored proposal, and checks its parts against the hashes in its envelope.
    fn from_stored(stored: &RawValue, first: Step) -> Result<Self, Altered> {
        let proposal: Box<Proposal> = serde_json::from_str(stored.get()).map_err(unreadable)?;
        let parts: HashedParts<'_> = serde_json::from_str(stored.get()).map_err(unreadable)?;
        let (envelope, hash_of) = (&proposal.envelope, |text: &RawValue| hash::sha256(text.get()));
        let is_refused = matches!(first.status, Status::Denied | Status::Blocked);
        let has_whole_args = !(proposal.is_abridged && is_refused);
        if (has_whole_args && hash_of(&proposal.args) != envelope.args_hash)
            || parts.preview.map(hash_of) != envelope.preview_hash
            || parts.validations.map(hash_of) != envelope.validations_hash
        {
            return Err(Altered("its arguments, preview or validations do not match its envelope"));
        }
        let envelope_hash = envelope.hash_as_stored(parts.envelope).map_err(unreadable)?;
        Ok(Self { proposal, envelope_hash, earlier: Vec::new(), last: Box::new(first) })
    }

    pub fn id(&self) -> ActionId {
        self.envelope().action
    }

    pub fn envelope(&self) -> &Envelope {
        &self.proposal.envelope
    }

    pub fn brief(&self) -> Option<&Brief> {
        self.proposal.brief()
    }

    pub fn status(&self) -> Status {
        self.last.status
    }

    pub fn last(&self) -> &Step {
        &self.last
    }

    /// The number of the last step.
    pub fn version(&self) -> i64 {
        self.earlier.len() as i64
    }

    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.earlier.iter().chain([&*self.last])
    }

    pub fn details_mut(&mut self) -> impl Iterator<Item = &mut Detail> {
        self.earlier.iter_mut().chain([&mut *self.last]).map(|step| &mut step.detail)
    }

    pub fn has_redactions(&self) -> bool {
        self.steps().any(|step| step.detail.has_redactions)
    }

    /// Whether it has marked secrets or recognised credentials.
    pub fn has_secrets(&self) -> bool {
        self.proposal.secrets.is_some() || self.has_redactions()
    }

    /// Returns until when its secrets must be kept, once it has taken `step`.
    pub fn needs_secrets_until(&self, step: &Step) -> Timestamp {
        let can_be_undone =
            self.kept_undo() && lifecycle::has_changed_target(step.status, self.envelope());
        lifecycle::needs_secrets_until(step.status, self.envelope(), can_be_undone, step.at)
    }

    /// What the last step that has it recorded.
    pub fn latest<'a, T>(&'a self, of: impl Fn(&'a Detail) -> Option<T>) -> Option<T> {
        self.steps().rev().find_map(|step| of(&step.detail))
    }

    /// What `step` gives back to budgets. A caller's own word that it failed gives back nothing.
    pub fn refunds(&self, step: &Step) -> Vec<Spent> {
        let is_sure = self.envelope().executor != Executor::Caller || step.detail.by.is_some();
        let did_nothing = is_sure && matches!(step.status, Status::Failed | Status::Stale);
        self.steps().filter(|_| did_nothing).flat_map(|step| step.detail.spent.clone()).collect()
    }

    pub fn signatures(&self) -> impl Iterator<Item = &Signature> {
        self.steps().filter_map(|step| step.detail.signature.as_ref())
    }

    /// The names of those who have signed it.
    pub fn signed_by(&self) -> impl Iterator<Item = &str> {
        self.steps()
            .filter(|step| step.detail.signature.is_some())
            .filter_map(|step| step.detail.by.as_deref())
    }

    /// Whether its executor stored what it takes to reverse it.
    pub fn kept_undo(&self) -> bool {
        let undo = self.proposal.preview.as_ref().map(|preview| preview.undo);
        matches!(undo, Some(Undo::Kept | Undo::Compensable))
    }

    /// Whether it only asks for permission to run a preview.
    pub fn is_go_ahead(&self) -> bool {
        self.proposal.preview.as_ref().is_some_and(Preview::asks_for_go_ahead)
    }

    /// Whether it went no further than its validators' rejection.
    pub fn is_refuted(&self) -> bool {
        self.last.detail.reason == Some(Reason::ValidatorRejected)
    }

    pub fn may_be_contested(&self) -> bool {
        self.is_refuted() && self.proposal.rejections().all(|it| it.may_overrule)
    }

    /// The machines that approved it in place of a person.
    pub fn reviewers(&self) -> impl Iterator<Item = &Validation> {
        let was_unasked =
            self.envelope().windows.is_none() && self.proposal.opinion() == Opinion::Pass;
        self.proposal.validations.iter().filter(move |it| it.is_reviewer && was_unasked)
    }

    /// Whether it is in the queue, or has been.
    pub fn is_for_people(&self) -> bool {
        self.envelope().windows.is_some() || self.steps().any(|step| step.status == Status::Unknown)
    }

    pub fn is_escalated(&self) -> bool {
        self.steps().any(|step| step.detail.escalation.is_some())
    }

    /// When it escalates by itself, if it still will after `step`.
    pub fn escalates_at(&self, step: &Step) -> Option<Timestamp> {
        let is_done = self.is_escalated() || step.detail.escalation.is_some();
        self.proposal.escalate_at.filter(|_| step.status == Status::NeedsApproval && !is_done)
    }

    /// Who must sign it now.
    pub fn quotas(&self) -> Vec<Quota> {
        self.in_force(&self.proposal.quotas)
    }

    /// `quotas`, with those whom an escalation has brought in.
    pub fn in_force(&self, quotas: &[Quota]) -> Vec<Quota> {
        quotas
            .iter()
            .map(if self.is_escalated() { Quota::escalated } else { Quota::clone })
            .collect()
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        lifecycle::deadline(self.status(), self.envelope(), self.last.at)
    }

    /// The step that `event` would add, or `None` where the lifecycle has no such way.
    pub fn step_for(&self, event: Event, at: Timestamp, mut detail: Detail) -> Option<Step> {
        let status = lifecycle::advance(self.status(), event)?;
        detail.reason = match (event, status) {
            (Event::Void(reason), _) => Some(reason),
            (_, Status::Expired) => Some(Reason::Expired),
            _ => None,
        };
        Some(Step { status, at, detail })
    }

    /// The log entry of the proposal and its verdict.
    pub fn first_entry(&self, salt: Salt) -> Entry {
        self.entry(0, Some(&self.proposal), &self.last, salt)
    }

    /// The log entry that would add `step`.
    pub fn next_entry(&self, step: &Step, salt: Salt) -> Entry {
        self.entry(self.version() + 1, None, step, salt)
    }

    /// Takes a step whose entry is durable.
    pub fn push(&mut self, step: Step) {
        self.earlier.push(std::mem::replace(&mut self.last, step));
    }

    fn entry(&self, number: i64, proposal: Option<&Proposal>, step: &Step, salt: Salt) -> Entry {
        let payload = Payload { proposal, detail: &step.detail };
        let kind = [ACTION, step.status.as_str()].concat();
        let entry = Entry::new(&self.envelope().tenant, step.at, kind, &payload, salt);
        Entry { step: Some((self.id(), number)), ..entry }
    }
}

/// Returns the hash of a new preview's text, as the log will have it.
pub fn preview_hash(preview: &Preview) -> Digest {
    hash::sha256(json::text(preview).get())
}

#[cfg(test)]
mod tests {
    use countersign_types::Tenant;
    use serde_json::{Value, json};

    use super::*;

    /// The log entry is as a release with fewer fields would have written it.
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
            let entry = Entry::new(&tenant, Timestamp(0), "action.released", &payload, [0; 16]);
            let step = Some((serde_json::from_value(id.into()).unwrap(), 0));
            Action::replay([&Entry { step, ..entry }])
        };
        let action = replay(&preview).unwrap();
        assert_eq!(action.envelope_hash, hash::canonical(&envelope));
        assert_ne!(action.envelope_hash, action.envelope().hash());
        assert!(
            replay(&json!({ "source": "measured", "undo": "not_kept", "changes": [] })).is_err()
        );
    }
}
