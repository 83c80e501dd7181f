//! Handles a proposal, in four stages: evaluate, enforce, record, execute.
//!
//! Holds, budgets and the epoch are checked by the write itself, in its transaction. If the write
//! is refused, the proposal starts again and takes that into account.

use std::sync::Arc;

use countersign_core::action::Action;
use countersign_core::envelope::{Envelope, Executor};
use countersign_core::log::rfc3339;
use countersign_core::policy::{Call, Denial, Verdict};
use countersign_protocol::{Answer, ProposeRequest, REPEAT_NOTICE};
use countersign_runtime::{Attempts, Error, Result};
use countersign_store::WriteOutcome;
use countersign_types::{ActionId, Reason, Status, Timestamp};

use super::command::{Origin, ProposeCommand, check_lengths, has_caller_only_fields, run_name};
use super::draft::DraftAction;
use super::evaluate::{Evaluation, EvaluationContext};
use super::execute::ExecuteResult;
use super::grants::GrantCoverage;
use super::retry::{RetryKeyClaim, RetryMatch};
use super::working_dir::WorkingDir;
use crate::Caller;
use crate::metrics::Metrics;
use crate::pipeline::Pipeline;
use crate::vault::UnmaskedAction;

/// The parts of a proposal that are the same in every attempt.
struct PreparedCall<'a> {
    command: &'a ProposeCommand,
    working_dir: WorkingDir,
    /// The action that the call undoes, with its secrets restored.
    undone: Option<UnmaskedAction<'a>>,
}

/// What earlier attempts at a proposal have found out.
#[derive(Default)]
struct Obstacles {
    /// The index of a budget that the call exceeds.
    exceeded_budget: Option<usize>,
    /// An identical action that succeeded, of which the call may or may not be a retry.
    repeats: Option<ActionId>,
    /// The hold that refused the previous attempt.
    hold: Option<BlockingHold>,
}

/// Another run's hold on a record that `action` would have written.
struct BlockingHold {
    action: Box<Action>,
    until: Timestamp,
}

/// How one attempt at a proposal ended. All but `Answered` call for another attempt.
enum AttemptOutcome {
    Answered(Answer),
    /// The call may be a retry of this action, so it must be evaluated as one that needs approval.
    MayRepeat(ActionId),
    Held(BlockingHold),
    OverBudget(usize),
    /// The policy, an agent or a person changed after the caller's snapshot was taken.
    StaleEpoch,
    Conflict,
}

impl Pipeline {
    /// Evaluates a call and records it as an action. An allowed action is committed at once.
    pub async fn propose(
        self: &Arc<Self>,
        mut caller: Caller,
        command: &ProposeCommand,
    ) -> Result<Answer> {
        let _timer = self.metrics.as_deref().map(Metrics::time_proposal);
        let prepared = self.prepare_call(&caller, command).await?;
        let mut known = Obstacles::default();
        let mut attempts = Attempts::default();
        loop {
            attempts.begin_next().await?;
            let attempt = self.attempt_proposal(&caller, &prepared, &known).await?;
            // A hold applies to one attempt only, since it may end at any moment.
            known.hold = None;
            match attempt {
                AttemptOutcome::Answered(answer) => return Ok(answer),
                AttemptOutcome::MayRepeat(earlier) => known.repeats = Some(earlier),
                AttemptOutcome::Held(hold) => known.hold = Some(hold),
                AttemptOutcome::OverBudget(budget) => known.exceeded_budget = Some(budget),
                AttemptOutcome::StaleEpoch => {
                    caller = Box::pin(self.callers.refresh_caller(&caller)).await?;
                    // The policy may have changed, and with it the budgets.
                    known.exceeded_budget = None;
                }
                AttemptOutcome::Conflict => {}
            }
        }
    }

    async fn prepare_call<'a>(
        &self,
        caller: &Caller,
        command: &'a ProposeCommand,
    ) -> Result<PreparedCall<'a>> {
        check_lengths(&command.request, command.idempotency_key.as_deref())?;
        let working_dir = self.resolve_working_dir(caller, &command.request).await?;
        let undone = match command.origin.undone_action() {
            Some(action) => Some(Box::pin(self.vault.unmask(action)).await?),
            None => None,
        };
        Ok(PreparedCall { command, working_dir, undone })
    }

    async fn attempt_proposal(
        self: &Arc<Self>,
        caller: &Caller,
        prepared: &PreparedCall<'_>,
        known: &Obstacles,
    ) -> Result<AttemptOutcome> {
        let command = prepared.command;

        // Evaluate: the policy and the run's grants give a verdict.
        let draft = self.evaluate_proposal(caller, prepared, known).await?;

        // Enforce: a retry gets its earlier action, and the validators can change the verdict.
        let keys = match self.match_retry(caller, command, &draft).await? {
            RetryMatch::New(keys) => *keys,
            RetryMatch::Uncertain(earlier) => return Ok(AttemptOutcome::MayRepeat(earlier)),
            RetryMatch::Earlier(earlier) => {
                return Box::pin(self.answer_retry(caller, &earlier))
                    .await
                    .map(AttemptOutcome::Answered);
            }
        };
        let draft = match draft.validation_plan {
            Some(_) => Box::pin(self.validate(draft, command.origin.contested_action())).await?,
            None => draft,
        };
        self.check_pending_limit(&draft, &command.origin)?;

        // Record, and execute if the call is allowed.
        let retry_key = keys.retry_key;
        let (action, outcome) = match self.record_proposal(caller, draft, keys).await? {
            ExecuteResult::Recorded(answer) => return Ok(AttemptOutcome::Answered(answer)),
            ExecuteResult::NotRecorded(action, outcome) => (action, outcome),
        };

        // The write was refused, so nothing was stored and nothing ran.
        match outcome {
            WriteOutcome::Held(until) => Ok(AttemptOutcome::Held(BlockingHold { action, until })),
            WriteOutcome::OverBudget(budget) => Ok(AttemptOutcome::OverBudget(budget)),
            WriteOutcome::StaleEpoch => Ok(AttemptOutcome::StaleEpoch),
            WriteOutcome::Conflict | WriteOutcome::Saved => {
                let Some(key) = retry_key else { return Ok(AttemptOutcome::Conflict) };
                let claim = RetryKeyClaim::new(key, action.envelope());
                Box::pin(self.join_concurrent_call(caller, &claim)).await
            }
        }
    }

    /// Evaluates the call, masks its secrets and applies the run's grants. Writes no action.
    async fn evaluate_proposal(
        &self,
        caller: &Caller,
        prepared: &PreparedCall<'_>,
        known: &Obstacles,
    ) -> Result<DraftAction> {
        let PreparedCall { command, working_dir, undone } = prepared;
        let ProposeCommand { request, origin, relay, .. } = command;
        // An undo is evaluated as the call that it reverses.
        let args = undone.as_ref().map_or(&request.args, |undone| &undone.args);
        let editor = origin.edit().map(|(_, editor)| editor.as_str());
        let call = Call { editor, ..working_dir.apply_to(caller.actor.call(&request.tool, args)) };
        let context = EvaluationContext {
            found: request.found.as_ref(),
            relay,
            sealed: None,
            go_ahead: origin.go_ahead(),
            undoes: undone.as_ref().map(|undone| &*undone.action),
            lacks_undo: request.keeps_undo == Some(false),
            exceeded_budget: known.exceeded_budget,
            has_expectation: request.expect.is_some(),
            repeats: known.repeats,
        };
        let evaluation = match refuse_before_policy(caller, command, known) {
            Some(refused) => refused,
            None => self.evaluate(&caller.snapshot, &call, context).await,
        };

        let mut evaluated =
            self.mask_evaluation(caller, &request.args, undone.as_ref(), call, evaluation);
        let coverage = if matches!(evaluated.evaluation.verdict, Verdict::NeedsApproval(_))
            && let Some(run) = run_name(caller, request)
        {
            Box::pin(self.find_grant_coverage(caller, &run, &mut evaluated)).await?
        } else {
            GrantCoverage::NotGrantable
        };
        Ok(self.build_draft(caller, command, evaluated, &context)?.with_coverage(coverage))
    }

    /// Fails if the call needs approval, and its agent already has too many actions waiting. A
    /// person's edit is exempt, because it replaces an action that is waiting.
    fn check_pending_limit(&self, draft: &DraftAction, origin: &Origin) -> Result<()> {
        let Envelope { tenant, agent, .. } = &draft.proposal.envelope;
        if matches!(draft.decision.verdict, Verdict::NeedsApproval(_))
            && origin.edit().is_none()
            && self.tenants.state(tenant)?.agents_at_pending_limit.read().contains(agent)
        {
            return Err(Error::TooManyRequests(
                "this agent has reached its limit of actions waiting for approval",
            ));
        }
        Ok(())
    }

    /// Answers with the action that took the call's retry key first, if there is one.
    async fn join_concurrent_call(
        &self,
        caller: &Caller,
        claim: &RetryKeyClaim,
    ) -> Result<AttemptOutcome> {
        match self.find_by_retry_key(caller, claim).await? {
            Some(earlier) => {
                self.answer_retry(caller, &earlier).await.map(AttemptOutcome::Answered)
            }
            None => Ok(AttemptOutcome::Conflict),
        }
    }

    /// Answers a retry with the earlier action. A retry writes nothing, so no write has checked the
    /// caller's epoch, and this function must.
    async fn answer_retry(&self, caller: &Caller, earlier: &Action) -> Result<Answer> {
        self.callers.refresh_caller(caller).await?;
        let mut answer =
            self.follow_go_ahead(caller, self.actions.answer_in_clear(earlier).await).await?;
        if answer.status == Status::Succeeded {
            answer.message = format!("{REPEAT_NOTICE} {}", answer.message);
        }
        Ok(Answer { repeat: true, ..answer })
    }
}

/// Returns the evaluation of a call that is refused whatever the policy says: because of a hold, a
/// freeze or the wrong executor.
fn refuse_before_policy(
    caller: &Caller,
    command: &ProposeCommand,
    known: &Obstacles,
) -> Option<Evaluation> {
    if let Some(hold) = &known.hold {
        return Some(blocked_by_hold(hold));
    }
    let denial =
        freeze_denial(caller, &command.request).or_else(|| executor_mismatch(caller, command))?;
    Some(Evaluation::refused(Verdict::Denied(denial)))
}

fn blocked_by_hold(BlockingHold { action, until }: &BlockingHold) -> Evaluation {
    let envelope = action.envelope();
    let why = format!(
        "the hold ends when that write is done or rejected, or else at {}",
        rfc3339(*until)
    );
    Evaluation {
        class: envelope.class,
        executor: envelope.executor.clone(),
        tool_hash: envelope.tool_hash,
        resources: envelope.resources.clone(),
        ..Evaluation::refused(Verdict::Blocked { reason: Reason::Held, why })
    }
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
