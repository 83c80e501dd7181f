//! Has a call's validators check it, side by side, before it runs or anyone is asked.

use countersign_core::action::Proposal;
use countersign_core::policy::{
    Ask, Call, Demand, EXPECTED, Policy, Reading, Verdict, check_expectation,
};
use countersign_types::{Class, Opinion, Preview, Reason, Source, Validation};
use futures_util::future::join_all;
use serde_json::json;

use super::Propose;
use super::seal::{Draft, Ruling};
use crate::connector::Plan;
use crate::{Error, Gate, Result, records};

pub(super) const NOT_PASSED: &str = "a validator did not pass it";

pub(super) struct Scrutiny {
    /// What the policy's own invariants and schemas said.
    pub done: Vec<Validation>,
    to_ask: Vec<Demand>,
    /// Those that are named as reviewers, and as nothing else.
    mere_reviewers: Vec<String>,
    /// The verdict if a person must decide after all.
    handed_over: Verdict,
}

impl Scrutiny {
    pub fn of(
        policy: &Policy,
        (call, reading): (&Call<'_>, &mut Reading<'_>),
        verdict: &Verdict,
        plan: Option<&Plan>,
        has_expectation: bool,
    ) -> Option<Box<Self>> {
        let handoff = plan.and_then(|plan| plan.handoff.as_ref());
        let mut to_ask = verdict.demands().to_vec();
        to_ask.extend(handoff.into_iter().flat_map(|it| it.demands.clone()));
        if has_expectation
            && reading.class() > Class::Read
            && to_ask.iter().all(|it| it.name != EXPECTED)
        {
            to_ask.push(Demand::new(EXPECTED));
        }
        if to_ask.is_empty() && handoff.is_none() {
            return None;
        }
        Demand::merge(&mut to_ask);
        let mere_reviewers =
            to_ask.iter().filter(|it| !it.is_required).map(|it| it.name.clone()).collect();
        let mut done = Vec::from_iter(handoff.map(|it| it.shape.clone()));
        // The receiver's validators may count on its schema.
        to_ask.retain(|_| done.iter().all(|it| it.verdict == Opinion::Pass));
        let preview = plan.and_then(|plan| plan.preview.as_ref());
        to_ask.retain(|demand| {
            let said = policy.check_invariant(&demand.name, (call, reading), preview, || {
                records::changed(preview?, &plan?.pages)
            });
            said.map(|said| done.push(demand.mark(said))).is_none()
        });
        reading.insists = Some(NOT_PASSED.to_owned());
        Some(Box::new(Self {
            done,
            to_ask,
            mere_reviewers,
            handed_over: policy.decide(call, reading),
        }))
    }

    /// A person has decided already, by a grant.
    pub fn dismiss_reviewers(&mut self) {
        self.done.retain(|it| !self.mere_reviewers.contains(&it.validator));
        self.to_ask.retain(|it| it.is_required);
        self.done.iter_mut().for_each(|it| it.is_reviewer = false);
        self.to_ask.iter_mut().for_each(|it| it.is_reviewer = false);
    }
}

impl Gate {
    pub(super) async fn validate(
        &self,
        draft: &mut Draft,
        request: &Propose,
        scrutiny: Scrutiny,
    ) -> Result<()> {
        let Scrutiny { mut done, to_ask, handed_over, .. } = scrutiny;
        let has_heard_all = |earlier: &Proposal| {
            let mut names =
                done.iter().map(|it| &it.validator).chain(to_ask.iter().map(|it| &it.name));
            names.all(|name| {
                name == EXPECTED || earlier.validations.iter().any(|it| it.validator == *name)
            })
        };
        match &request.contests {
            Some(original)
                if is_alike(&original.proposal, &draft.proposal)
                    && has_heard_all(&original.proposal) =>
            {
                done.clone_from(&original.proposal.validations)
            }
            Some(_) => {
                return Err(Error::Conflict(
                    "its target or the policy has changed since; propose it again".to_owned(),
                ));
            }
            None => done.extend(
                join_all(to_ask.iter().map(|demand| self.consult(demand, draft))).await.concat(),
            ),
        }
        let Draft { proposal, ruling, .. } = draft;
        proposal.validations = done;
        let names = |test: &dyn Fn(&Validation) -> bool| {
            Vec::from_iter(
                proposal.validations.iter().filter(|it| test(it)).map(ToString::to_string),
            )
            .join(" and ")
        };
        let (worst, reviewers) = (proposal.opinion(), names(&|it| it.is_reviewer));
        let who = names(&|it| it.verdict == worst);
        let asking = |why| match handed_over {
            Verdict::Ask(ask) => Verdict::Ask(Box::new(Ask { why, ..*ask })),
            other => other,
        };
        *ruling = match worst {
            Opinion::Pass if reviewers.is_empty() => return Ok(()),
            Opinion::Pass => Ruling::of(Verdict::Allowed {
                why: format!("approved by {reviewers}"),
                demands: Vec::new(),
            }),
            Opinion::Unsure => Ruling::of(asking(format!("{who} is unsure"))),
            Opinion::Reject if request.contests.is_some() => {
                Ruling::of(asking(format!("its agent contests the rejection by {who}")))
            }
            Opinion::Reject => Ruling::of(Verdict::Blocked {
                reason: Reason::ValidatorRejected,
                why: format!("rejected by {who}"),
            }),
            Opinion::Failed => Ruling::of(Verdict::Blocked {
                reason: Reason::ValidatorFailed,
                why: format!("no answer from {who}"),
            }),
        };
        Ok(())
    }

    /// One opinion, or one for each step.
    async fn consult(
        &self,
        demand: &Demand,
        Draft { proposal, kept, masker, .. }: &Draft,
    ) -> Vec<Validation> {
        // A validator stands in for a signer, so nothing may hide from it as a credential.
        let in_clear = |question: serde_json::Value| {
            let text = question.to_string();
            masker.redactions().restore_json(&text).unwrap_or(text)
        };
        let (name, is_edit) = (&demand.name, proposal.envelope.revises.is_some());
        let all = match self.0.validators.get(name) {
            // The arguments are now a person's, who claims nothing.
            None if name == EXPECTED && is_edit => Vec::new(),
            None if name == EXPECTED => {
                vec![check_expectation(proposal.expect.as_ref(), proposal.preview.as_ref())]
            }
            None => vec![Validation::new(name, Opinion::Failed).because("it is not configured")],
            Some(validator) if !validator.settings.checks_steps => {
                // A caller's own preview is its word, and could carry its reasoning.
                let preview = proposal.preview.clone().and_then(|it| match it.source {
                    Source::Measured => Some(it),
                    Source::Supplied(_) => it.brief.map(|brief| Preview {
                        brief: Some(brief),
                        ..Preview::new(Source::Measured)
                    }),
                });
                let rows = preview.as_ref().and_then(|preview| records::changed(preview, kept));
                let question = json!({ "envelope": proposal.envelope, "args": proposal.args, "preview": preview, "rows": rows });
                vec![validator.ask(self, name, &in_clear(question)).await]
            }
            Some(_) if proposal.steps.is_empty() => {
                vec![Validation::new(name, Opinion::Unsure).because("The agent gave no steps")]
            }
            Some(validator) => {
                let ask = async |(step, number)| Validation {
                    step: Some(number),
                    ..validator.ask(self, name, &in_clear(json!({ "step": step }))).await
                };
                join_all(proposal.steps.iter().zip(1..).map(ask)).await
            }
        };
        all.into_iter().map(|said| demand.mark(said)).collect()
    }
}

/// Whether a rejection of one still stands for the other, which is the same call. Other claims are
/// news only to the validators that see them.
pub(super) fn is_alike(earlier: &Proposal, new: &Proposal) -> bool {
    let (before, now) = (&earlier.envelope, &new.envelope);
    let stands = |said: &Validation| match said.step {
        Some(number) => {
            earlier.steps.iter().zip(1..).any(|(step, at)| at == number && new.steps.contains(step))
        }
        None => said.validator != EXPECTED || earlier.expect == new.expect,
    };
    (before.policy_version, &before.versions, earlier.brief())
        == (now.policy_version, &now.versions, new.brief())
        && earlier.rejections().any(stands)
}
