//! An action, and how it is stored in the audit log.
//!
//! An action has no stored form other than its steps: step 0 holds the proposal, and each later
//! step is one change of status. The JSON of these types is hashed, so their keys and the order of
//! their fields must not change.

mod proposal;
mod recorded_call;
mod step;
mod stored;

use countersign_types::{
    ActionId, Digest, Preview, Reason, Status, Timestamp, ToolFacts, UndoSupport, Validation,
    ValidatorVerdict,
};

pub use self::proposal::{Proposal, preview_hash};
pub use self::recorded_call::RecordedCall;
pub use self::step::{ActionStep, Revision, StepDetail};
pub use self::stored::AlteredRecord;
pub(crate) use self::stored::StepPayload;
use crate::claim::BudgetSpend;
use crate::envelope::{Envelope, Executor};
use crate::lifecycle::{self, LifecycleEvent};
use crate::requirement::ApprovalRequirement;
use crate::statement::Signature;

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

    /// Returns the action that replaced this one: a person's edit, or what a go-ahead measured.
    pub fn successor(&self) -> Option<ActionId> {
        self.last_step().detail.revision.as_ref().map(|revision| revision.id)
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

    /// Appends `step`. Call this only after the step's log entry is durable.
    pub fn push(&mut self, step: ActionStep) {
        self.earlier.push(std::mem::replace(&mut self.last, step));
    }
}
