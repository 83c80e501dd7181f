//! An action, and how it is stored in the audit log.
//!
//! An action has no stored form other than its steps: step 0 holds the proposal, and each later
//! step is one change of status. The JSON of these types is hashed, so their keys and the order of
//! their fields must not change.

use countersign_types::{
    ActionId, Digest, Expectation, Inference, Preview, Reason, Status, Timestamp, ToolFacts,
    UndoSupport, Validation, ValidatorVerdict,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::claim::BudgetSpend;
use crate::envelope::{Envelope, Executor, Versions};
use crate::lifecycle::{self, LifecycleEvent};
use crate::log::{ACTION_KIND_PREFIX, LogEntry, Salt};
use crate::requirement::ApprovalRequirement;
use crate::statement::Signature;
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
    pub flagged_resources: Vec<String>,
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
    /// The action that replaces this one, after a person has edited the arguments.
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
    pub target_transaction_id: Option<String>,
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

/// The JSON payload of a step's log entry. Only step 0 has a proposal.
#[derive(Serialize, Deserialize)]
struct StepPayload<P, D> {
    #[serde(skip_serializing_if = "Option::is_none")]
    proposal: Option<P>,
    detail: D,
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

/// A call, from its proposal to its outcome: the proposal and every step so far.
#[derive(Clone, Debug)]
pub struct Action {
    /// The proposal. It is boxed, as `last` is, because a future that holds an action is copied
    /// whole when it moves.
    pub proposal: Box<Proposal>,
    pub envelope_hash: Digest,
    /// Every step but the latest, oldest first.
    earlier: Vec<ActionStep>,
    last: Box<ActionStep>,
}

/// The error for an action whose log entries fail their integrity checks.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the record of this action has been altered: {0}")]
pub struct AlteredRecord(&'static str);

fn unreadable_entry(_: serde_json::Error) -> AlteredRecord {
    AlteredRecord("a log entry cannot be read")
}

impl Action {
    /// Returns a new action whose only step is `first`.
    pub fn new(proposal: Proposal, first: ActionStep) -> Self {
        Self {
            envelope_hash: proposal.envelope.hash(),
            proposal: Box::new(proposal),
            earlier: Vec::new(),
            last: Box::new(first),
        }
    }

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

    pub fn id(&self) -> ActionId {
        self.envelope().action
    }

    pub fn envelope(&self) -> &Envelope {
        &self.proposal.envelope
    }

    /// Returns the facts and the lookup result in the preview, if it has any.
    pub fn brief(&self) -> Option<&ToolFacts> {
        self.proposal.brief()
    }

    pub fn status(&self) -> Status {
        self.last.status
    }

    pub fn last_step(&self) -> &ActionStep {
        &self.last
    }

    /// Returns the number of the last step, counted from 0.
    pub fn last_step_number(&self) -> i64 {
        self.earlier.len() as i64
    }

    /// Returns every step, oldest first.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &ActionStep> {
        self.earlier.iter().chain([&*self.last])
    }

    pub fn details_mut(&mut self) -> impl Iterator<Item = &mut StepDetail> {
        self.earlier.iter_mut().chain([&mut *self.last]).map(|step| &mut step.detail)
    }

    /// Returns whether recognised credentials were removed from any step.
    pub fn has_redactions(&self) -> bool {
        self.steps().any(|step| step.detail.has_redactions)
    }

    /// Returns whether the action has secret arguments or recognised credentials.
    pub fn has_secrets(&self) -> bool {
        self.proposal.secrets.is_some() || self.has_redactions()
    }

    /// Returns the time until which the action's secrets must be stored, once `step` has been
    /// added.
    pub fn needs_secrets_until(&self, step: &ActionStep) -> Timestamp {
        let can_be_undone =
            self.has_undo_data() && lifecycle::has_changed_target(step.status, self.envelope());
        lifecycle::needs_secrets_until(step.status, self.envelope(), can_be_undone, step.at)
    }

    /// Returns the value that `select` finds in the most recent step that has one.
    pub fn find_latest<'a, T>(&'a self, select: impl Fn(&'a StepDetail) -> Option<T>) -> Option<T> {
        self.steps().rev().find_map(|step| select(&step.detail))
    }

    /// Returns the amounts that `step` gives back to budgets.
    ///
    /// A budget is refunded only when the gate or a person knows that the action changed nothing. A
    /// caller's own report of a failure is not enough.
    pub fn refunds(&self, step: &ActionStep) -> Vec<BudgetSpend> {
        let is_trusted = self.envelope().executor != Executor::Caller || step.detail.by.is_some();
        let did_nothing = is_trusted && matches!(step.status, Status::Failed | Status::Stale);
        self.steps().filter(|_| did_nothing).flat_map(|step| step.detail.spent.clone()).collect()
    }

    pub fn signatures(&self) -> impl Iterator<Item = &Signature> {
        self.steps().filter_map(|step| step.detail.signature.as_ref())
    }

    /// Returns the names of the people who have signed the action.
    pub fn signed_by(&self) -> impl Iterator<Item = &str> {
        self.steps()
            .filter(|step| step.detail.signature.is_some())
            .filter_map(|step| step.detail.by.as_deref())
    }

    /// Returns whether the preview says that the executor stores what is needed to undo the action.
    pub fn has_undo_data(&self) -> bool {
        let undo = self.proposal.preview.as_ref().map(|preview| preview.undo);
        matches!(undo, Some(UndoSupport::Restorable | UndoSupport::Compensable))
    }

    /// Returns whether the action only asks for permission to run a preview.
    pub fn is_go_ahead(&self) -> bool {
        self.proposal.preview.as_ref().is_some_and(Preview::asks_for_go_ahead)
    }

    /// Returns whether the action ended because a validator rejected it.
    pub fn is_rejected_by_validator(&self) -> bool {
        self.last.detail.reason == Some(Reason::ValidatorRejected)
    }

    /// Returns whether validators rejected the action, and people may overrule every one of those
    /// rejections.
    pub fn may_be_contested(&self) -> bool {
        self.is_rejected_by_validator()
            && self.proposal.rejections().all(|rejection| rejection.may_overrule)
    }

    /// Returns the answers of the machine reviewers that approved the action in place of a person.
    pub fn reviewers(&self) -> impl Iterator<Item = &Validation> {
        let passed_without_person = self.envelope().windows.is_none()
            && self.proposal.worst_validator_verdict() == ValidatorVerdict::Pass;
        self.proposal
            .validations
            .iter()
            .filter(move |validation| validation.is_reviewer && passed_without_person)
    }

    /// Returns whether the action is, or has been, in the queue that people see: it needed
    /// approval, or its outcome became unknown.
    pub fn involves_people(&self) -> bool {
        self.envelope().windows.is_some() || self.steps().any(|step| step.status == Status::Unknown)
    }

    pub fn is_escalated(&self) -> bool {
        self.steps().any(|step| step.detail.escalation_note.is_some())
    }

    /// Returns when the action will escalate automatically, or `None` if it no longer will after
    /// `step`.
    pub fn escalates_at(&self, step: &ActionStep) -> Option<Timestamp> {
        let has_escalated = self.is_escalated() || step.detail.escalation_note.is_some();
        self.proposal.escalate_at.filter(|_| step.status == Status::NeedsApproval && !has_escalated)
    }

    /// Returns the approval requirements that apply now, with any escalation taken into account.
    pub fn requirements(&self) -> Vec<ApprovalRequirement> {
        self.apply_escalation(&self.proposal.requirements)
    }

    /// Returns a copy of `requirements`. If the action has been escalated, the copy includes the
    /// approvers that escalation adds.
    pub fn apply_escalation(
        &self,
        requirements: &[ApprovalRequirement],
    ) -> Vec<ApprovalRequirement> {
        requirements
            .iter()
            .map(if self.is_escalated() {
                ApprovalRequirement::escalated
            } else {
                ApprovalRequirement::clone
            })
            .collect()
    }

    /// Returns when the current status expires, if it has a time limit.
    pub fn deadline(&self) -> Option<Timestamp> {
        lifecycle::deadline(self.status(), self.envelope(), self.last.at)
    }

    /// Returns the step that `event` would add, or `None` if the lifecycle does not allow `event`
    /// in the current status.
    pub fn step_for(
        &self,
        event: LifecycleEvent,
        at: Timestamp,
        mut detail: StepDetail,
    ) -> Option<ActionStep> {
        let status = lifecycle::advance(self.status(), event)?;
        detail.reason = match (event, status) {
            (LifecycleEvent::Invalidate(reason), _) => Some(reason),
            (_, Status::Expired) => Some(Reason::Expired),
            _ => None,
        };
        Some(ActionStep { status, at, detail })
    }

    /// Returns the log entry for step 0, which holds the proposal and its verdict.
    pub fn first_entry(&self, salt: Salt) -> LogEntry {
        self.build_entry(0, Some(&self.proposal), &self.last, salt)
    }

    /// Returns the log entry that would add `step` to the action.
    pub fn next_entry(&self, step: &ActionStep, salt: Salt) -> LogEntry {
        self.build_entry(self.last_step_number() + 1, None, step, salt)
    }

    /// Appends `step`. Call this only after the step's log entry is durable.
    pub fn push(&mut self, step: ActionStep) {
        self.earlier.push(std::mem::replace(&mut self.last, step));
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

/// Returns the hash of a new preview's text, as the log will have it.
pub fn preview_hash(preview: &Preview) -> Digest {
    hash::sha256(json::text(preview).get())
}

#[cfg(test)]
mod tests {
    use countersign_types::Tenant;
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
