//! Asks a call's validators to check it, concurrently, before the call runs or any person is asked.

use countersign_connectors::{Plan, row_pages};
use countersign_core::action::{Action, Proposal};
use countersign_core::policy::{
    ApprovalRequest, EXPECTED_VALIDATOR, Evidence, MeasuredCall, Policy, RequiredValidator,
    Verdict, check_expectation,
};
use countersign_runtime::{Error, Result};
use countersign_types::{Class, Preview, PreviewSource, Reason, Validation, ValidatorVerdict};
use futures_util::future::join_all;
use serde_json::json;

use super::draft::{DraftAction, DraftDecision};
use crate::pipeline::Pipeline;

/// The reason shown when a call needs approval because its validators did not pass it.
pub(super) const NOT_PASSED: &str = "a validator did not pass it";

/// The checks that a call must go through, and the results of those that are already complete.
pub(super) struct ValidationPlan {
    /// The results of the policy's own invariants and schemas.
    pub completed: Vec<Validation>,
    pending: Vec<RequiredValidator>,
    /// The validators that are named only as reviewers, and are not otherwise required.
    optional_reviewers: Vec<String>,
    /// The verdict to use if the validators leave the decision to a person.
    fallback_verdict: Verdict,
}

impl ValidationPlan {
    /// Lists the validators that a call needs, and checks the policy's invariants at once. Returns
    /// `None` if the call needs no validation.
    pub fn for_call(
        policy: &Policy,
        measured: MeasuredCall<'_>,
        evidence: &Evidence,
        verdict: &Verdict,
        plan: Option<&Plan>,
        has_expectation: bool,
    ) -> Option<Box<Self>> {
        let handoff = plan.and_then(|plan| plan.handoff.as_ref());
        let mut pending = verdict.validators().to_vec();
        pending.extend(handoff.into_iter().flat_map(|handoff| handoff.validators.clone()));
        if has_expectation
            && measured.analysis.class() > Class::Read
            && pending.iter().all(|validator| validator.name != EXPECTED_VALIDATOR)
        {
            pending.push(RequiredValidator::new(EXPECTED_VALIDATOR));
        }
        if pending.is_empty() && handoff.is_none() {
            return None;
        }
        RequiredValidator::merge(&mut pending);
        let optional_reviewers = pending
            .iter()
            .filter(|validator| !validator.is_required)
            .map(|validator| validator.name.clone())
            .collect();
        let mut completed = Vec::from_iter(handoff.map(|handoff| handoff.schema_check.clone()));
        // The receiver's validators may assume that its schema holds, so skip them if it does not.
        pending.retain(|_| {
            completed.iter().all(|validation| validation.verdict == ValidatorVerdict::Pass)
        });
        let preview = plan.and_then(|plan| plan.preview.as_ref());
        pending.retain(|required| {
            let result = policy.check_invariant(&required.name, measured, preview, || {
                row_pages::changed_rows(preview?, &plan?.pages)
            });
            result.map(|validation| completed.push(required.annotate(validation))).is_none()
        });
        let not_passed =
            Evidence { forced_approval_reason: Some(NOT_PASSED.to_owned()), ..evidence.clone() };
        Some(Box::new(Self {
            completed,
            pending,
            optional_reviewers,
            fallback_verdict: policy
                .evaluate(measured.call, measured.analysis, &not_passed)
                .verdict,
        }))
    }

    /// Returns the results of the `contested` proposal. Fails if they no longer apply to `new`, or
    /// if `new` needs a validator that was not asked then.
    fn reuse_results(&self, contested: &Proposal, new: &Proposal) -> Result<Vec<Validation>> {
        let was_asked = |name: &String| {
            name == EXPECTED_VALIDATOR
                || contested.validations.iter().any(|validation| validation.validator == *name)
        };
        let completed = self.completed.iter().map(|validation| &validation.validator);
        let mut names = completed.chain(self.pending.iter().map(|validator| &validator.name));
        if rejection_still_applies(contested, new) && names.all(was_asked) {
            return Ok(contested.validations.clone());
        }
        let cause =
            "the target or the policy has changed since the rejection; propose the call again";
        Err(Error::Conflict(cause.to_owned()))
    }

    /// Removes the optional reviewers, and treats the others as plain validators. Call this when a
    /// grant covers the call, because a person has then already decided.
    pub fn dismiss_reviewers(&mut self) {
        self.completed
            .retain(|validation| !self.optional_reviewers.contains(&validation.validator));
        self.pending.retain(|validator| validator.is_required);
        self.completed.iter_mut().for_each(|validation| validation.is_reviewer = false);
        self.pending.iter_mut().for_each(|validator| validator.is_reviewer = false);
    }
}

impl Pipeline {
    /// Asks the pending validators, and returns the draft with their results and the verdict that
    /// follows from them. A contest reuses the results of the `contested` action.
    pub(super) async fn validate(
        &self,
        mut draft: DraftAction,
        contested: Option<&Action>,
    ) -> Result<DraftAction> {
        let Some(plan) = draft.validation_plan.take() else { return Ok(draft) };
        draft.proposal.validations = match contested {
            Some(original) => plan.reuse_results(&original.proposal, &draft.proposal)?,
            None => {
                let questions =
                    plan.pending.iter().map(|required| self.ask_validator(required, &draft));
                [plan.completed, join_all(questions).await.concat()].concat()
            }
        };
        let is_contest = contested.is_some();
        if let Some(verdict) = verdict_after(&draft.proposal, plan.fallback_verdict, is_contest) {
            draft.decision = DraftDecision::new(verdict);
        }
        Ok(draft)
    }

    /// Asks one validator. Returns one result, or one for each step of the agent's reasoning if the
    /// validator checks steps.
    async fn ask_validator(
        &self,
        required: &RequiredValidator,
        DraftAction { proposal, row_pages: pages, masker, .. }: &DraftAction,
    ) -> Vec<Validation> {
        // A validator acts in place of a signer, so it sees the credentials. Otherwise an agent
        // could hide text from it by making that text look like a credential.
        let in_clear = |question: serde_json::Value| {
            let text = question.to_string();
            masker.redactions().restore_json(&text).unwrap_or(text)
        };
        let name = &required.name;
        let is_edit = proposal.envelope.revises.is_some();
        let results = match self.validators.get(name) {
            // A person has edited the arguments, so the agent's expectation no longer applies.
            None if name == EXPECTED_VALIDATOR && is_edit => Vec::new(),
            None if name == EXPECTED_VALIDATOR => {
                vec![check_expectation(proposal.expect.as_ref(), proposal.preview.as_ref())]
            }
            None => vec![
                Validation::new(name, ValidatorVerdict::Failed)
                    .with_evidence("the validator is not configured"),
            ],
            Some(validator) if !validator.settings.checks_steps => {
                // A preview from the caller is unverified and could contain the agent's reasoning,
                // so the validator does not see it.
                let preview = proposal.preview.clone().and_then(|preview| match preview.source {
                    PreviewSource::Measured => Some(preview),
                    PreviewSource::Supplied(_) => preview.tool_facts.map(|brief| Preview {
                        tool_facts: Some(brief),
                        ..Preview::new(PreviewSource::Measured)
                    }),
                });
                let rows =
                    preview.as_ref().and_then(|preview| row_pages::changed_rows(preview, pages));
                let question = json!({ "envelope": proposal.envelope, "args": proposal.args, "preview": preview, "rows": rows });
                vec![validator.ask(name, &in_clear(question)).await]
            }
            Some(_) if proposal.reasoning_steps.is_empty() => {
                vec![
                    Validation::new(name, ValidatorVerdict::Unsure)
                        .with_evidence("The agent gave no steps"),
                ]
            }
            Some(validator) => {
                let ask = async |(step, number)| Validation {
                    step: Some(number),
                    ..validator.ask(name, &in_clear(json!({ "step": step }))).await
                };
                join_all(proposal.reasoning_steps.iter().zip(1..).map(ask)).await
            }
        };
        results.into_iter().map(|validation| required.annotate(validation)).collect()
    }
}

/// Returns the verdict that follows from the worst of a proposal's validations, or `None` if the
/// policy's verdict stands. `fallback` is the verdict that leaves the decision to a person.
fn verdict_after(proposal: &Proposal, fallback: Verdict, is_contest: bool) -> Option<Verdict> {
    let names = |test: &dyn Fn(&Validation) -> bool| {
        let matching = proposal.validations.iter().filter(|validation| test(validation));
        Vec::from_iter(matching.map(ToString::to_string)).join(" and ")
    };
    let worst = proposal.worst_validator_verdict();
    let worst_names = names(&|validation| validation.verdict == worst);
    let reviewers = names(&|validation| validation.is_reviewer);
    let ask_person = |why| match fallback {
        Verdict::NeedsApproval(ask) => {
            Verdict::NeedsApproval(Box::new(ApprovalRequest { why, ..*ask }))
        }
        other => other,
    };
    Some(match worst {
        ValidatorVerdict::Pass if reviewers.is_empty() => return None,
        ValidatorVerdict::Pass => {
            Verdict::Allowed { why: format!("approved by {reviewers}"), validators: Vec::new() }
        }
        ValidatorVerdict::Unsure => ask_person(format!("{worst_names} is unsure")),
        ValidatorVerdict::Reject if is_contest => {
            ask_person(format!("the agent contests the rejection by {worst_names}"))
        }
        ValidatorVerdict::Reject => Verdict::Blocked {
            reason: Reason::ValidatorRejected,
            why: format!("rejected by {worst_names}"),
        },
        ValidatorVerdict::Failed => Verdict::Blocked {
            reason: Reason::ValidatorFailed,
            why: format!("no answer from {worst_names}"),
        },
    })
}

/// Returns true if a validator's rejection of `earlier` still applies to `new`, which is the same
/// call. A changed expectation or step matters only to the validators that see it.
pub(super) fn rejection_still_applies(earlier: &Proposal, new: &Proposal) -> bool {
    let (before, now) = (&earlier.envelope, &new.envelope);
    let still_applies = |validation: &Validation| match validation.step {
        Some(number) => earlier
            .reasoning_steps
            .iter()
            .zip(1..)
            .any(|(step, position)| position == number && new.reasoning_steps.contains(step)),
        None => validation.validator != EXPECTED_VALIDATOR || earlier.expect == new.expect,
    };
    (before.policy_version, &before.versions, earlier.brief())
        == (now.policy_version, &now.versions, new.brief())
        && earlier.rejections().any(still_applies)
}
