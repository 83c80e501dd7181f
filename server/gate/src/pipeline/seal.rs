//! Turns a draft into an action: completes its envelope from the final verdict, and adds step 0.

use countersign_connectors::{Blobs, Plan};
use countersign_core::action::{Action, ActionStep, StepDetail};
use countersign_core::envelope::{ApprovalWindows, Executor};
use countersign_core::policy::Verdict;
use countersign_core::{claim, describe};
use countersign_store::Claims;
use countersign_types::{Preview, Reason, Status};

use super::draft::{DraftAction, DraftDecision};
use crate::Caller;
use crate::masking::MaskedValues;
use crate::pipeline::Pipeline;
use crate::vault::Attachments;

/// A new action whose envelope is final, with everything that is written together with its first
/// step.
pub(super) struct SealedAction {
    pub action: Action,
    pub plan: Option<Plan>,
    pub claims: Claims,
    pub attachments: Attachments,
    /// The values that were masked in the action.
    pub redactions: MaskedValues,
}

impl Pipeline {
    /// Completes the envelope from the final verdict, and creates the action with its first step.
    /// Writes nothing.
    pub(super) fn seal(&self, caller: &Caller, draft: DraftAction) -> SealedAction {
        let DraftAction {
            mut proposal,
            decision: DraftDecision { verdict, grants, granted_by, terms },
            mut plan,
            row_pages,
            mut masker,
            marked,
            holds,
            charges,
            ..
        } = draft;
        let now = self.clock.now();
        let mut detail = StepDetail {
            reason: verdict.reason(),
            message: describe::cause_for_agent(&verdict),
            ..StepDetail::default()
        };
        verdict.why().clone_into(&mut proposal.why);
        let mut undo = Blobs::new();
        let status = match verdict {
            Verdict::Allowed { .. } => {
                (detail, undo) = self.start_detail(plan.as_mut(), &charges, now);
                detail.grants = grants;
                detail.granted_by = granted_by;
                if proposal.envelope.executor == Executor::Caller {
                    Status::Released
                } else {
                    Status::Running
                }
            }
            Verdict::Blocked { reason: Reason::ValidatorRejected, .. } => {
                detail.message = describe::validator_feedback(&proposal);
                Status::NeedsRevision
            }
            Verdict::Blocked { .. } => Status::Blocked,
            Verdict::Denied(denial) => {
                proposal.flagged_resources.extend(denial.resource);
                Status::Denied
            }
            Verdict::NeedsApproval(ask) => {
                let records = proposal
                    .preview
                    .as_ref()
                    .and_then(Preview::record_count)
                    .map(|count| count.number);
                proposal.confirm_count = records.filter(|records| *records > ask.confirm_above);
                proposal.escalate_at = ask.escalate_after.map(|wait| now + wait);
                proposal.envelope.windows =
                    Some(ApprovalWindows::new(now, ask.answer_within, ask.commit_within));
                proposal.envelope.terms = terms;
                proposal.requirements = ask.requirements;
                proposal.flagged_resources = ask.resources;
                Status::NeedsApproval
            }
        };
        masker.mask(&mut proposal.why);
        masker.mask(&mut proposal.validations);
        masker.mask_resources(&mut proposal.flagged_resources);
        let mut attachments =
            self.vault.mask_step(proposal.envelope.action, 0, &mut masker, &mut detail, undo);
        attachments.blobs.extend(row_pages);
        attachments.secrets.extend(marked);
        proposal.envelope.validations_hash = proposal.validations_hash();
        let holder = (!holds.is_empty())
            .then(|| claim::holder_id(caller.id(), proposal.envelope.run.as_deref()));
        // If a person is asked because one budget is exceeded, only the hard budgets, which deny,
        // still apply.
        let budgets = charges
            .into_iter()
            .filter(|charge| charge.is_hard || proposal.exceeded_budget.is_none())
            .collect();
        let claims = match status {
            Status::Blocked | Status::NeedsRevision => Claims::default(),
            _ => Claims { holds: holder.map(|holder| (holder, holds)), budgets },
        };
        SealedAction {
            action: Action::new(proposal, ActionStep { status, at: now, detail }),
            plan,
            claims,
            attachments,
            redactions: masker.redactions().clone(),
        }
    }
}
