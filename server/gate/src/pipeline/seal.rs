//! Builds the envelope that binds an evaluated call and everything that was measured about it.

use countersign_core::action::{Action, ActionStep, Proposal, StepDetail, preview_hash};
use countersign_core::claim::{Charge, Hold};
use countersign_core::envelope::{ApprovalWindows, Envelope, Executor};
use countersign_core::grant::GrantTerms;
use countersign_core::policy::{Call, Verdict};
use countersign_core::{claim, hash};
use countersign_protocol::ProposeRequest;
use countersign_store::{Claims, SecretValue};
use countersign_types::{
    ActionId, Count, DiffLineKind, FileChange, Preview, PreviewSource, Reason, Status, UndoSupport,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::block_in_place;

use super::command::{ProposeCommand, label_text, run_name, to_versions};
use super::evaluate::{Evaluation, EvaluationContext};
use super::secrets::MaskedCall;
use crate::connector::{Blobs, Plan};
use crate::masking::{MaskedValues, Masker};
use crate::vault::Attachments;
use crate::{Caller, Error, Gate, Result, answer, random};

/// An evaluated and masked call that is not yet an action. Validators can still change its verdict,
/// so its envelope lacks the parts that follow from the verdict.
pub(super) struct DraftAction {
    pub proposal: Proposal,
    pub decision: DraftDecision,
    pub plan: Option<Plan>,
    /// The pages of rows that the preview refers to.
    pub row_pages: Blobs,
    pub masker: Masker,
    /// The call's marked secrets, encrypted.
    marked: Option<SecretValue>,
    holds: Vec<Hold>,
    charges: Vec<Charge>,
}

/// A verdict, with the grants that allow the call or the terms of the grant that an approval may
/// create.
pub(super) struct DraftDecision {
    pub verdict: Verdict,
    pub grants: Vec<ActionId>,
    granted_by: Vec<String>,
    terms: Option<GrantTerms>,
}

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

impl DraftDecision {
    /// Returns a decision that involves no grants.
    pub fn new(verdict: Verdict) -> Self {
        Self { verdict, grants: Vec::new(), granted_by: Vec::new(), terms: None }
    }
}

impl Gate {
    /// Builds the proposal for an evaluated call, and masks the secrets in it.
    pub(super) fn build_draft(
        &self,
        caller: &Caller,
        command: &ProposeCommand,
        (call, masked): (&Call<'_>, MaskedCall),
        evaluation: Evaluation,
        context: &EvaluationContext<'_>,
    ) -> Result<DraftAction> {
        let ProposeCommand { request, origin, .. } = command;
        let MaskedCall { args, marked: secrets, mut masker } = masked;
        let id = ActionId(random::id(self.now()));
        let Evaluation {
            verdict,
            class,
            executor,
            tool_hash,
            resources,
            mut plan,
            title,
            brief,
            holds,
            charges,
            terms,
            grants,
            granted_by,
            ..
        } = evaluation;
        let mut row_pages = Vec::new();
        let (mut preview, versions) = match (&mut plan, &verdict) {
            (_, Verdict::Denied(_) | Verdict::Blocked { .. }) => Default::default(),
            (Some(plan), _) => {
                row_pages.append(&mut plan.pages);
                (plan.preview.take(), std::mem::take(&mut plan.versions))
            }
            (None, _) => (supplied_preview(request), to_versions(&request.versions)),
        };
        if brief.is_some() {
            let preview = preview.get_or_insert_with(|| Preview::new(PreviewSource::Measured));
            (preview.title, preview.tool_facts) = (title.or(preview.title.take()), brief);
        }
        let mut agent_says = request.reason.clone().filter(|reason| !reason.is_empty());
        let mut steps = request.steps.clone();
        let mut marked = None;
        let secrets = (!secrets.is_empty()).then(|| {
            let redactor = secrets.redactor();
            let (hash, value) = self.vault().encrypt_marked(id, &secrets);
            let claimed = steps.iter_mut().flat_map(|step| {
                [&mut step.premise, &mut step.conclusion].into_iter().chain(&mut step.sources)
            });
            claimed.chain(&mut agent_says).for_each(|text| redactor.redact(text));
            preview
                .iter_mut()
                .filter(|preview| preview.source != PreviewSource::Measured)
                .for_each(|preview| redactor.redact_preview(preview));
            marked = Some(value);
            (secrets.pointers(), hash)
        });
        let envelope = Envelope {
            action: id,
            tenant: caller.actor.agent.tenant.clone(),
            agent_id: caller.agent_id(),
            agent: call.agent.to_owned(),
            role: call.role.to_owned(),
            run: run_name(caller, request),
            on_behalf_of: call.on_behalf_of.map(str::to_owned),
            tool: call.tool.to_owned(),
            executor,
            tool_hash,
            args_hash: hash::sha256(args.get()),
            cwd: call.cwd.map(str::to_owned),
            root: call.root.map(str::to_owned),
            resources,
            class,
            policy_version: caller.snapshot.policy_version,
            versions,
            preview_hash: None,
            windows: None,
            terms: None,
            undoes: origin.undone_action().map(Action::id),
            revises: origin.edit().cloned(),
            validations_hash: None,
            contests: origin.contested_action().map(Action::id),
            nonce: random::nonce(),
        };
        let mut proposal = Proposal {
            secrets,
            exceeded_budget: context.exceeded_budget,
            repeats: context.repeats,
            turn: label_text(&request.turn).map(str::to_owned),
            agent_says,
            trace: command.trace.clone(),
            expect: request.expect.clone(),
            reasoning_steps: steps,
            receiver: plan.as_ref().and_then(|plan| Some(plan.handoff.as_ref()?.receiver.clone())),
            ..Proposal::new(envelope, args, preview)
        };
        if let Some(preview) = proposal.preview.as_mut().filter(|_| !row_pages.is_empty()) {
            block_in_place(|| masker.mask_rows(&mut preview.table_changes, &mut row_pages))
                .map_err(Error::internal)?;
        }
        masker.mask(&mut proposal);
        proposal.envelope.preview_hash = proposal.preview.as_ref().map(preview_hash);
        let decision = DraftDecision { verdict, grants, granted_by, terms };
        Ok(DraftAction { proposal, decision, plan, row_pages, masker, marked, holds, charges })
    }

    /// Completes the envelope from the final verdict, and creates the action with its first step.
    /// Writes nothing.
    pub(super) fn seal(&self, caller: &Caller, draft: DraftAction) -> SealedAction {
        let DraftAction {
            mut proposal,
            decision: DraftDecision { verdict, grants, granted_by, terms },
            mut plan,
            row_pages: kept,
            mut masker,
            marked,
            holds,
            charges,
        } = draft;
        let now = self.now();
        let mut detail = StepDetail {
            reason: verdict.reason(),
            message: answer::cause_for_agent(&verdict),
            ..StepDetail::default()
        };
        verdict.why().clone_into(&mut proposal.why);
        let mut undo = Blobs::new();
        let status = match verdict {
            Verdict::Allowed { .. } => {
                (detail, undo) = self.start_detail(plan.as_mut(), &charges, now);
                (detail.grants, detail.granted_by) = (grants, granted_by);
                if proposal.envelope.executor == Executor::Caller {
                    Status::Released
                } else {
                    Status::Running
                }
            }
            Verdict::Blocked { reason: Reason::ValidatorRejected, .. } => {
                detail.message = answer::validator_feedback(&proposal);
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
                (proposal.envelope.terms, proposal.requirements, proposal.flagged_resources) =
                    (terms, ask.requirements, ask.resources);
                Status::NeedsApproval
            }
        };
        masker.mask(&mut proposal.why);
        masker.mask(&mut proposal.validations);
        masker.mask_resources(&mut proposal.flagged_resources);
        let step = (proposal.envelope.action, 0);
        let mut attachments = self.vault().mask_step(step, &mut masker, &mut detail, undo);
        attachments.blobs.extend(kept);
        attachments.secrets.extend(marked);
        proposal.envelope.validations_hash = proposal.validations_hash();
        let holder = (!holds.is_empty())
            .then(|| claim::holder_id(caller.id(), proposal.envelope.run.as_deref()));
        // If a person is asked because one budget is exceeded, only the hard budgets, which deny,
        // still apply.
        let limits = charges
            .into_iter()
            .filter(|charge| charge.is_hard || proposal.exceeded_budget.is_none())
            .collect();
        let claims = Some(Claims { holds: holder.map(|holder| (holder, holds)), budgets: limits });
        let claims = claims
            .filter(|_| !matches!(status, Status::Blocked | Status::NeedsRevision))
            .unwrap_or_default();
        SealedAction {
            action: Action::new(proposal, ActionStep { status, at: now, detail }),
            plan,
            claims,
            attachments,
            redactions: masker.redactions().clone(),
        }
    }
}

/// Builds a preview from the one that the caller sent. All of it is kept. Its count and diff are
/// extracted for the card, but no route sees them.
fn supplied_preview(request: &ProposeRequest) -> Option<Preview> {
    let empty = request.keeps_undo.map(|_| serde_json::json!({}));
    let preview = request.preview.as_ref().or(empty.as_ref())?;
    let undo = request.keeps_undo.map_or(UndoSupport::Unavailable, |keeps| {
        if keeps { UndoSupport::Restorable } else { UndoSupport::TooLarge }
    });
    let changes = preview.get("changes").and_then(|list| Vec::<FileChange>::deserialize(list).ok());
    let changes = changes.filter(|changes| changes.iter().all(is_consistent)).unwrap_or_default();
    let mut rest = preview.clone();
    if let Some(members) = rest.as_object_mut().filter(|_| !changes.is_empty()) {
        members.remove("changes");
    }
    let records =
        preview.get("count").and_then(Value::as_u64).map(|number| Count::new(number, "record"));
    let count = records.or_else(|| (!changes.is_empty()).then(|| Count::lines(&changes)));
    Some(Preview {
        count,
        changes,
        undo,
        ..Preview::new(PreviewSource::Supplied(rest.to_string()))
    })
}

/// Returns true if a supplied diff has valid line numbers, and as many added and removed lines as
/// it claims.
fn is_consistent(change: &FileChange) -> bool {
    let count_lines = |mark| {
        change.hunks.iter().flat_map(|hunk| hunk.lines()).filter(|line| line.kind == mark).count()
            as u64
    };
    change.hunks.iter().all(|hunk| u32::try_from(hunk.old_start.max(hunk.new_start)).is_ok())
        && (count_lines(DiffLineKind::Added), count_lines(DiffLineKind::Removed))
            == (change.added, change.removed)
}
