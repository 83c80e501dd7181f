//! Evidence: what is known about a call from outside the policy.

use serde_json::Value;

use crate::action::Action;
use crate::requirement::ApprovalRequirement;

/// What the gate has measured or knows about a call, and the policy cannot work out by itself.
///
/// The default is no evidence: nothing has been measured, and no budget has been used. Resources
/// that are found on disk or by a connector are not here. They are added to the call's
/// `CallAnalysis`, so that they can be authorized before anything more is measured.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The number of records that the call would change. This never comes from the caller.
    pub count: Option<u64>,
    /// The result of the tool's lookup. A tool that has a lookup gets no facts without it.
    pub lookup: Option<Value>,
    pub budgets: BudgetEvidence,
    /// A reason that the call needs approval whatever the routes allow.
    pub forced_approval_reason: Option<String>,
    /// Present if the action is an undo. The call is then that of the original action.
    pub undo: Option<UndoEvidence>,
}

/// What is known about the room that is left in the policy's budgets.
#[derive(Clone, Copy, Debug, Default)]
pub enum BudgetEvidence {
    /// Nothing has been spent, so only a call that is larger than a whole budget exceeds it.
    #[default]
    Unspent,
    /// Every budget is assumed to have room. The store checks that when it records the charges.
    CheckedOnWrite,
    /// The budget with this index in the policy has no room for the call.
    Exceeded(usize),
}

/// What an undo takes over from the action that it reverses.
#[derive(Clone, Debug)]
pub struct UndoEvidence {
    /// The facts of the original call. They are not computed again, since the target has changed.
    pub(super) facts: Option<Value>,
    /// Who had to approve the original action.
    pub(super) requirements: Vec<ApprovalRequirement>,
}

impl UndoEvidence {
    /// Returns the evidence for undoing `original` under the policy with `policy_version`.
    pub fn new(original: &Action, policy_version: i64) -> Self {
        let facts = original.brief().and_then(|brief| serde_json::from_str(&brief.facts).ok());
        // The original action may have reached more than its arguments name, through a link or
        // inside a folder. Unless the policy has changed, its undo needs the same approvers.
        let requirements = if original.envelope().policy_version == policy_version {
            original.proposal.requirements.clone()
        } else {
            Vec::new()
        };
        Self { facts, requirements }
    }
}
