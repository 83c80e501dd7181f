//! Builds the proposal and the envelope that bind an evaluated call and everything that was
//! measured about it.

use countersign_connectors::{Blobs, Plan};
use countersign_core::action::{Action, Proposal, preview_hash};
use countersign_core::claim::{Charge, Hold};
use countersign_core::envelope::Envelope;
use countersign_core::grant::GrantTerms;
use countersign_core::hash;
use countersign_core::policy::{Call, Verdict};
use countersign_core::secret::Redactor;
use countersign_protocol::ProposeRequest;
use countersign_runtime::{Error, Result, random};
use countersign_store::SecretValue;
use countersign_types::{
    ActionId, Count, DiffLineKind, FileChange, Preview, PreviewSource, UndoSupport,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::block_in_place;

use super::command::{ProposeCommand, label_text, run_name, to_versions};
use super::evaluate::{Evaluation, EvaluationContext};
use super::grants::GrantCoverage;
use super::secrets::MaskedCall;
use super::validate::ValidationPlan;
use crate::Caller;
use crate::masking::Masker;
use crate::pipeline::Pipeline;

/// A call with its evaluation and its masked arguments. Marked secrets are redacted in `evaluation`.
pub(super) struct EvaluatedCall<'a> {
    pub call: Call<'a>,
    pub evaluation: Evaluation,
    pub masked: MaskedCall,
}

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
    pub marked: Option<SecretValue>,
    pub holds: Vec<Hold>,
    pub charges: Vec<Charge>,
    /// The validation that the call still needs, if any.
    pub validation_plan: Option<Box<ValidationPlan>>,
}

/// A verdict, with the grants that allow the call or the terms of the grant that an approval may
/// create.
pub(super) struct DraftDecision {
    pub verdict: Verdict,
    pub grants: Vec<ActionId>,
    pub granted_by: Vec<String>,
    pub terms: Option<GrantTerms>,
}

impl DraftDecision {
    /// Returns a decision that involves no grants.
    pub fn new(verdict: Verdict) -> Self {
        Self { verdict, grants: Vec::new(), granted_by: Vec::new(), terms: None }
    }
}

impl DraftAction {
    /// Allows the call if grants cover it. Otherwise, sets the terms that an approver may grant.
    pub fn with_coverage(mut self, coverage: GrantCoverage) -> Self {
        match coverage {
            GrantCoverage::NotGrantable => {}
            GrantCoverage::Uncovered(terms) => self.decision.terms = Some(terms),
            GrantCoverage::Covered { grants, granted_by } => {
                let why = format!("a grant by {}", granted_by.join(" and "));
                let verdict = Verdict::Allowed { why, validators: Vec::new() };
                self.decision = DraftDecision { verdict, grants, granted_by, terms: None };
                if let Some(plan) = &mut self.validation_plan {
                    plan.dismiss_reviewers();
                }
            }
        }
        self
    }
}

impl Pipeline {
    /// Builds the proposal for an evaluated call, and masks the secrets in it.
    pub(super) fn build_draft(
        &self,
        caller: &Caller,
        command: &ProposeCommand,
        evaluated: EvaluatedCall<'_>,
        context: &EvaluationContext<'_>,
    ) -> Result<DraftAction> {
        let ProposeCommand { request, origin, .. } = command;
        let EvaluatedCall { call, evaluation, masked } = evaluated;
        let MaskedCall { args, marked: secrets, mut masker } = masked;
        let id = ActionId(random::id(self.clock.now()));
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
            validation_plan,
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
            preview.title = title.or(preview.title.take());
            preview.tool_facts = brief;
        }
        let envelope = Envelope {
            action: id,
            tenant: caller.actor.agent.tenant.clone(),
            agent_id: caller.agent_id(),
            agent: call.agent.to_owned(),
            role: call.role.to_owned(),
            run: run_name(caller, request),
            on_behalf_of: call.on_behalf_of.map(str::to_owned),
            tool: call.tool.into(),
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
            exceeded_budget: context.exceeded_budget,
            repeats: context.repeats,
            turn: label_text(&request.turn).map(str::to_owned),
            agent_says: request.reason.clone().filter(|reason| !reason.is_empty()),
            trace: command.trace.clone(),
            expect: request.expect.clone(),
            reasoning_steps: request.steps.clone(),
            receiver: plan.as_ref().and_then(|plan| Some(plan.handoff.as_ref()?.receiver.clone())),
            ..Proposal::new(envelope, args, preview)
        };
        let marked = if secrets.is_empty() {
            None
        } else {
            redact_claims(&secrets.redactor(), &mut proposal);
            let (hash, encrypted) = self.vault.encrypt_marked(id, &secrets);
            proposal.secrets = Some((secrets.pointers(), hash));
            Some(encrypted)
        };
        if let Some(preview) = proposal.preview.as_mut().filter(|_| !row_pages.is_empty()) {
            block_in_place(|| masker.mask_rows(&mut preview.table_changes, &mut row_pages))
                .map_err(Error::internal)?;
        }
        masker.mask(&mut proposal);
        proposal.envelope.preview_hash = proposal.preview.as_ref().map(preview_hash);
        let decision = DraftDecision::new(verdict);
        Ok(DraftAction {
            proposal,
            decision,
            plan,
            row_pages,
            masker,
            marked,
            holds,
            charges,
            validation_plan,
        })
    }
}

/// Redacts marked secrets wherever the agent repeats them in its own words or its own preview.
fn redact_claims(redactor: &Redactor, proposal: &mut Proposal) {
    let steps = proposal.reasoning_steps.iter_mut().flat_map(|step| {
        [&mut step.premise, &mut step.conclusion].into_iter().chain(&mut step.sources)
    });
    steps.chain(&mut proposal.agent_says).for_each(|text| redactor.redact(text));
    if let Some(preview) = &mut proposal.preview
        && preview.source != PreviewSource::Measured
    {
        redactor.redact_preview(preview);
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
    let count_lines = |kind| {
        change.hunks.iter().flat_map(|hunk| hunk.lines()).filter(|line| line.kind == kind).count()
            as u64
    };
    change.hunks.iter().all(|hunk| u32::try_from(hunk.old_start.max(hunk.new_start)).is_ok())
        && (count_lines(DiffLineKind::Added), count_lines(DiffLineKind::Removed))
            == (change.added, change.removed)
}
