//! Executes an action that has a permit. The step is made durable first. Only then is the action
//! released to its caller, or run by its connector.

use std::sync::Arc;
use std::time::Duration;

use countersign_connectors::{Blobs, ExecutionContext, Outcome, Plan, RecoveryData};
use countersign_core::action::{Action, Revision, StepDetail};
use countersign_core::claim::Charge;
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::Envelope;
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_core::lifecycle::{self, LifecycleEvent};
use countersign_protocol::Answer;
use countersign_runtime::{Error, Result};
use countersign_store::{ActionWrite, WriteOutcome};
use countersign_types::{Class, Reason, ResourceName, Timestamp};
use serde_json::json;
use serde_json::value::RawValue;

use super::Permit;
use crate::callers::memory;
use crate::pipeline::Pipeline;

const RECORD_RETRY_DELAY: Duration = Duration::from_secs(1);
const HEARTBEAT_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_LOGGED_READ_BYTES: usize = 64 * 1024;

/// Whether the step that an execution depends on was written.
pub(super) enum ExecuteResult {
    /// The step is in the audit log. The answer has the action's status now.
    Recorded(Answer),
    /// The step could not be written, so nothing ran.
    NotRecorded(Box<Action>, WriteOutcome),
}

impl Pipeline {
    /// Returns the detail of the `released` or `running` step, and the blobs that an undo needs.
    /// Takes both out of `plan`.
    pub(super) fn start_detail(
        &self,
        plan: Option<&mut Plan>,
        charges: &[Charge],
        now: Timestamp,
    ) -> (StepDetail, Blobs) {
        let instance_id = plan.as_ref().map(|_| self.instance_id.clone());
        let (detail, blobs) =
            plan.map(|plan| std::mem::take(&mut plan.recovery)).unwrap_or_default().into_parts();
        (StepDetail { instance_id, spent: Charge::to_spends(charges, now), ..detail }, blobs)
    }

    /// Writes the last step of `action`, which is `released` or `running`, with `write`. If that
    /// succeeds, runs `plan`, or releases the action to its caller if there is no plan.
    pub(super) async fn execute(
        self: &Arc<Self>,
        permit: Permit,
        action: Action,
        write: ActionWrite,
        plan: Option<Plan>,
    ) -> Result<ExecuteResult> {
        let Some(plan) = plan else {
            return Ok(match self.store.write_step(write).await? {
                WriteOutcome::Saved => {
                    self.actions.announce(&action);
                    self.rollback_guard.record_mark_if_signed(&action).await;
                    ExecuteResult::Recorded(Answer {
                        execute: true,
                        ..self.actions.answer_for(&action)
                    })
                }
                written => ExecuteResult::NotRecorded(Box::new(action), written),
            });
        };
        // Run in a separate task, so that a caller who disconnects cannot interrupt the execution.
        let pipeline = Arc::clone(self);
        let running = async move { pipeline.run_plan(permit, action, write, plan).await };
        let task = self.executions.spawn(memory::in_current_request(running));
        let executed = task.await.map_err(Error::internal)??;
        // A connector that knew the size of its result has already reserved this memory.
        if let ExecuteResult::Recorded(Answer { result: Some(result), .. }) = &executed {
            memory::reserve_result(result.get().len()).await;
        }
        Ok(executed)
    }

    /// Writes the `running` step, runs the connector's plan, and records the outcome.
    async fn run_plan(
        self: &Arc<Self>,
        permit: Permit,
        mut action: Action,
        write: ActionWrite,
        plan: Plan,
    ) -> Result<ExecuteResult> {
        match self.store.write_step(write).await? {
            WriteOutcome::Saved => self.actions.announce(&action),
            written => return Ok(ExecuteResult::NotRecorded(Box::new(action), written)),
        }
        self.rollback_guard.record_mark_if_signed(&action).await;
        memory::shrink_body();
        let (execution, mut notes) =
            ExecutionContext::new(permit, Some(action.id()), self.actions.outgoing_trace(&action));
        let mut effect = (plan.effect)(execution);
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = &mut effect => break outcome,
                () = tokio::time::sleep(HEARTBEAT_CHECK_INTERVAL) => self.record_heartbeat(&mut action).await,
                Some((note, is_durable)) = notes.recv() => { let _ = is_durable.send(self.record_progress(&mut action, note).await.unwrap_or(false)); }
            }
        };
        let with_message = |message| StepDetail { message: Some(message), ..StepDetail::default() };
        let mut result = None;
        let mut with_result = |whole: Box<RawValue>| StepDetail {
            result: Some(result_to_log(&action, result.insert(whole))),
            ..StepDetail::default()
        };
        let (event, detail) = match outcome {
            Outcome::Succeeded(whole) => (LifecycleEvent::Succeed, with_result(whole)),
            Outcome::TargetError(whole) => (LifecycleEvent::Fail, with_result(whole)),
            Outcome::TargetChanged => {
                let Envelope { resources, versions, .. } = action.envelope();
                let targets: Vec<_> = if resources.is_empty() {
                    versions.keys().map(String::as_str).collect()
                } else {
                    resources.iter().map(ResourceName::as_str).collect()
                };
                let stale_cause =
                    Some(excerpt(&targets.join(", or "))).filter(|text| !text.is_empty());
                (
                    LifecycleEvent::Invalidate(Reason::TargetChanged),
                    StepDetail { stale_cause, ..StepDetail::default() },
                )
            }
            Outcome::Previewed(id) => {
                let revision = Some(Revision { id, changes: json!({}) });
                (LifecycleEvent::Preview, StepDetail { revision, ..StepDetail::default() })
            }
            Outcome::Failed(cause) => (LifecycleEvent::Fail, with_message(cause)),
            Outcome::Unknown(cause) => (LifecycleEvent::MarkUnknown, with_message(cause)),
        };
        if let Ok(true) = self.actions.advance(&mut action, event, detail.clone(), None).await {
            return Ok(ExecuteResult::Recorded(Answer {
                result,
                ..self.actions.answer_in_clear(&action).await
            }));
        }
        // The outcome could not be recorded yet. An error would tell the agent that nothing
        // happened, so answer `running`, as the audit log does. The agent then waits.
        let pipeline = Arc::clone(self);
        let answer = self.actions.answer_for(&action);
        self.executions.spawn(async move {
            pipeline.record_outcome_with_retries(action.envelope(), event, detail).await
        });
        Ok(ExecuteResult::Recorded(answer))
    }

    /// Renews the deadline and the holds of a long-running action, so that it does not expire.
    async fn record_heartbeat(&self, action: &mut Action) {
        if self.clock.now() >= action.last_step().at + lifecycle::HEARTBEAT_INTERVAL
            && let Err(error) = self.record_progress(action, RecoveryData::default()).await
        {
            tracing::error!(action = %action.id(), "cannot record that the action is still running: {error}");
        }
    }

    /// Records another `running` step, with what the connector wants stored. Returns whether the
    /// step was written.
    async fn record_progress(&self, action: &mut Action, intent: RecoveryData) -> Result<bool> {
        let (detail, blobs) = intent.into_parts();
        let (step, write) =
            self.actions.build_next_step(action, LifecycleEvent::Progress, detail, blobs).await?;
        let is_done = self.store.write_step(write).await? == WriteOutcome::Saved;
        if is_done {
            action.push(step);
        }
        Ok(is_done)
    }

    /// Tries to record an outcome until that succeeds. If the gate stops first, the action becomes
    /// `unknown`.
    async fn record_outcome_with_retries(
        &self,
        envelope: &Envelope,
        event: LifecycleEvent,
        detail: StepDetail,
    ) {
        loop {
            let attempt = async {
                let mut action =
                    self.actions.load_and_expire(&envelope.tenant, envelope.action).await?.action;
                let is_recorded = lifecycle::advance(action.status(), event).is_none();
                Ok::<_, Error>(
                    is_recorded
                        || self.actions.advance(&mut action, event, detail.clone(), None).await?,
                )
            };
            match attempt.await {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => {
                    tracing::error!(action = %envelope.action, "cannot record the action's outcome yet: {error}")
                }
            }
            tokio::time::sleep(RECORD_RETRY_DELAY).await;
        }
    }
}

/// Returns `result` as the audit log stores it. A read needs nobody's approval, so a large result
/// of one is replaced by its size and hash.
fn result_to_log(action: &Action, result: &RawValue) -> Box<RawValue> {
    let text = result.get();
    match action.envelope().class == Some(Class::Read) && text.len() > MAX_LOGGED_READ_BYTES {
        true => json::text(&json!({ "omitted": { "bytes": text.len(), "sha256": sha256(text) } })),
        false => result.to_owned(),
    }
}
