//! Handles a proposal: evaluates the call, records it as an action, and executes it if it is
//! allowed.

use countersign_core::action::Action;
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::log::{LogEntry, rfc3339};
use countersign_core::policy::{Call, CallAnalysis, Denial, Tool, Verdict};
use countersign_protocol::{ProposeRequest, SurveyResponse};
use countersign_store::{ActionKeys, ActionWrite, WriteOutcome};
use countersign_types::{Reason, Status, Timestamp};
use serde_json::json;

use super::command::{Origin, ProposeCommand, check_lengths, has_caller_only_fields, run_name};
use super::evaluate::{Evaluation, EvaluationContext};
use super::execute::ExecuteResult;
use super::retry::{RetryKeyClaim, RetryMatch};
use super::seal::SealedAction;
use super::{Permit, secrets};
use crate::error::MAX_ATTEMPTS;
use crate::metrics::Metrics;
use crate::runs::UNKNOWN_ROLE;
use crate::{Answer, Caller, Error, Gate, Result, queue, random};

impl Gate {
    /// Returns the paths that the caller should inspect on its disk before it proposes this call.
    /// This decides nothing, and records no action.
    pub async fn survey(
        &self,
        caller: &Caller,
        request: &ProposeRequest,
    ) -> Result<SurveyResponse> {
        check_lengths(request, None)?;
        let caller = self.refresh_caller(caller).await?;
        let working_dir = self.resolve_working_dir(&caller, request).await?;
        let call = working_dir.apply_to(caller.actor.call(&request.tool, &request.args));
        let analysis = caller.snapshot.policy.iter().find_map(|policy| policy.analyze(&call).ok());
        let is_caller_executed = |tool: &Tool| tool.executor == Executor::Caller;
        let analysis = analysis.filter(|reading| reading.tool.is_some_and(is_caller_executed));
        let surveyed = |parsed: CallAnalysis<'_>| SurveyResponse {
            root: parsed.dirs.root.as_str().to_owned(),
            paths: parsed.paths_to_inspect(),
        };
        Ok(analysis.map(surveyed).unwrap_or_default())
    }

    /// Evaluates a call and records it as an action. An allowed action is committed at once.
    pub async fn propose(&self, mut caller: Caller, command: &ProposeCommand) -> Result<Answer> {
        let _timing = self.0.metrics.as_ref().map(Metrics::time_proposal);
        let ProposeCommand { request, origin, .. } = command;
        check_lengths(request, command.idempotency_key.as_deref())?;
        let working_dir = self.resolve_working_dir(&caller, request).await?;
        let original = match origin.undone_action() {
            Some(original) => Some(Box::pin(self.vault().unmask(original)).await?),
            None => None,
        };
        let mut context = EvaluationContext {
            found: request.found.as_ref(),
            relay: &command.relay,
            sealed: None,
            go_ahead: origin.go_ahead(),
            undoes: original.as_ref().map(|original| &*original.action),
            lacks_undo: request.keeps_undo == Some(false),
            exceeded_budget: None,
            has_expectation: request.expect.is_some(),
            repeats: None,
        };
        let editor = origin.edit().map(|(_, by)| by.as_str());
        let mut refusal = None;
        for _ in 0..MAX_ATTEMPTS {
            let args = original.as_ref().map_or(&request.args, |original| &original.args);
            let call =
                Call { editor, ..working_dir.apply_to(caller.actor.call(&request.tool, args)) };
            let mut evaluation = match refusal.take().or_else(|| {
                freeze_denial(&caller, request)
                    .or_else(|| executor_mismatch(&caller, command))
                    .map(Verdict::Denied)
                    .map(Evaluation::refused)
            }) {
                Some(refused) => refused,
                None => self.evaluate(&caller.snapshot, &call, context).await,
            };
            let marked = match &original {
                Some(original) => original.marked.clone(),
                None => secrets::find_secrets(&caller.snapshot, &call, &mut evaluation),
            };
            secrets::redact_evaluation(&marked, &mut evaluation);
            let mut masked = self.mask_call(marked, &request.args);
            original.iter().for_each(|original| masked.masker.learn(&original.redactions));
            if let Verdict::NeedsApproval(_) = evaluation.verdict
                && let Some(run) = run_name(&caller, request)
            {
                Box::pin(self.apply_grants(&caller, &run, (&call, &mut masked), &mut evaluation))
                    .await?;
            }
            let validation_plan = evaluation.validation_plan.take();
            let mut draft =
                self.build_draft(&caller, command, (&call, masked), evaluation, &context)?;
            let index = match self
                .match_retry(&caller, command, &draft, validation_plan.is_some())
                .await?
            {
                RetryMatch::Earlier(earlier) => {
                    return Box::pin(self.answer_retry(&caller, &earlier)).await;
                }
                RetryMatch::New(index) => *index,
                RetryMatch::Uncertain(earlier) => {
                    context.repeats = Some(earlier);
                    continue;
                }
            };
            if let Some(validation_plan) = validation_plan {
                Box::pin(self.validate(&mut draft, origin.contested_action(), *validation_plan))
                    .await?;
            }
            let Envelope { tenant, agent, .. } = &draft.proposal.envelope;
            if matches!(draft.decision.verdict, Verdict::NeedsApproval(_))
                && editor.is_none()
                && self.tenant_state(tenant)?.agents_at_pending_limit.read().contains(agent)
            {
                return Err(Error::TooManyRequests(
                    "this agent has reached its limit of actions waiting for approval",
                ));
            }
            let permit = Permit::for_allowed(&draft.decision.verdict);
            let SealedAction { action, plan, claims, attachments, redactions } =
                self.limit_refusal_size(&caller, self.seal(&caller, draft));
            let claim = index.retry_key.map(|key| RetryKeyClaim::new(key, action.envelope()));
            let write = self
                .build_first_write(&action, index)
                .with_incident(unknown_role_incident(&action));
            let write =
                write.with_claims(claims).with_blobs(attachments.blobs, attachments.secrets);
            let write = write.with_epoch(Some(caller.snapshot.epoch));
            let (action, written) = match permit {
                Some(permit) => match self.execute(permit, action, write, plan).await? {
                    ExecuteResult::Started(answer) => return Ok(answer),
                    ExecuteResult::NotStarted(action, written) => (*action, written),
                },
                None => (action, self.store().write_step(write).await?),
            };
            match (written, claim) {
                (WriteOutcome::Saved, _) => {
                    self.announce(&action);
                    let mut answer = self.answer_for(&action);
                    redactions.restore(&mut answer);
                    return Ok(answer);
                }
                (WriteOutcome::Held(until), _) => refusal = Some(blocked_by_hold(action, until)),
                (WriteOutcome::OverBudget(budget), _) => context.exceeded_budget = Some(budget),
                (WriteOutcome::Conflict, Some(claim)) => {
                    if let Some(earlier) = Box::pin(self.find_by_retry_key(&caller, &claim)).await?
                    {
                        return Box::pin(self.answer_retry(&caller, &earlier)).await;
                    }
                }
                (WriteOutcome::Conflict, None) => {}
                // The policy may have changed, and with it the budgets.
                (WriteOutcome::StaleEpoch, _) => {
                    (caller, context.exceeded_budget) =
                        (Box::pin(self.refresh_caller(&caller)).await?, None)
                }
            }
        }
        Err(Error::Contended)
    }

    /// Answers a retry with the earlier action. A retry writes nothing, so no write has checked the
    /// caller's epoch, and this function must.
    async fn answer_retry(&self, caller: &Caller, earlier: &Action) -> Result<Answer> {
        self.refresh_caller(caller).await?;
        let mut answer = self.follow_go_ahead(caller, self.answer_in_clear(earlier).await).await?;
        if answer.status == Status::Succeeded {
            answer.message = format!(
                "This call repeats an earlier one, and did not run again. {}",
                answer.message
            );
        }
        Ok(Answer { repeat: true, ..answer })
    }

    /// Builds the write that records step 0 of `action`, with its queue entry and notifications.
    pub(crate) fn build_first_write(&self, action: &Action, index: ActionKeys) -> ActionWrite {
        let queued =
            action.envelope().windows.and_then(|_| queue::entry(action, action.last_step()));
        ActionWrite::first(action, ActionKeys { queued, ..index }, random::salt())
            .with_notices(self.action_notices(action, action.last_step()))
    }
}

/// Returns the evaluation that blocks `action`, because another run holds its record until `until`.
fn blocked_by_hold(action: Action, until: Timestamp) -> Evaluation {
    let Envelope { class, executor, tool_hash, resources, .. } = action.proposal.envelope;
    let why =
        format!("the hold ends when that write is done or rejected, or else at {}", rfc3339(until));
    let refused = Evaluation::refused(Verdict::Blocked { reason: Reason::Held, why });
    Evaluation { class, executor, tool_hash, resources, ..refused }
}

/// Returns a denial if a freeze covers the caller or the tool.
fn freeze_denial(caller: &Caller, request: &ProposeRequest) -> Option<Denial> {
    let target = caller.snapshot.find_freeze(&caller.actor, Some(&request.tool))?;
    Some(Denial::new(Reason::Frozen, format!("the freeze of {target}")))
}

/// Returns a denial if the request assumes the wrong executor for its tool. Returns `None` if the
/// caller does not have the tool, which the policy then denies.
fn executor_mismatch(caller: &Caller, command: &ProposeCommand) -> Option<Denial> {
    let ProposeCommand { request, origin, .. } = command;
    let is_over_mcp = matches!(origin, Origin::Mcp);
    if matches!(origin, Origin::Undo(_)) || !(is_over_mcp || has_caller_only_fields(request)) {
        return None;
    }
    let policy = (*caller.snapshot.policy).as_ref().ok()?;
    let tool = policy.permitted_tool(&caller.actor.call(&request.tool, &request.args)).ok()?;
    match tool.is_some_and(|tool| tool.executor != Executor::Caller) {
        false if is_over_mcp => {
            Some(Denial::new(Reason::UnknownTool, "MCP has only the tools that the gate executes"))
        }
        true if has_caller_only_fields(request) => Some(Denial::new(
            Reason::InvalidArguments,
            "the gate executes this tool, so it takes no `cwd`, `root`, `preview`, `versions`, `found` or `keeps_undo`",
        )),
        _ => None,
    }
}

/// Returns an extra log entry if the token's role is not in the policy. That is more than a denial:
/// it shows that something is configured wrongly.
fn unknown_role_incident(action: &Action) -> Option<LogEntry> {
    let (Envelope { tenant, agent, role, .. }, step) = (action.envelope(), action.last_step());
    (step.detail.reason == Some(Reason::UnknownRole)).then(|| {
        let payload = json!({ "action": action.id(), "agent": agent, "role": role });
        LogEntry::new(tenant, step.at, UNKNOWN_ROLE, &payload, random::salt())
    })
}
