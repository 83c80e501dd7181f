//! Handles what an agent does with an action besides committing it: wait, report and cancel.

use std::time::Duration;

use countersign_core::action::StepDetail;
use countersign_core::envelope::Executor;
use countersign_core::json;
use countersign_core::lifecycle::{self, LifecycleEvent};
use countersign_protocol::{Answer, ReportRequest, ReportedStatus};
use countersign_runtime::{Attempt, Error, Result, retry_on_conflict};
use countersign_types::{ActionId, Next, Status};
use tokio::time::Instant;

use crate::pipeline::Pipeline;
use crate::{ActionChangeResponse, Caller};

/// How often a waiting request reloads its action, in case a notification from another process was
/// lost.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

impl Pipeline {
    /// Returns the action's answer as soon as the agent no longer has to wait, or after `timeout`.
    pub async fn wait(&self, caller: &Caller, id: ActionId, timeout: Duration) -> Result<Answer> {
        let until = Instant::now() + timeout;
        let mut changes = self.signals.watch(id);
        loop {
            // Thousands of requests can wait at once, so each keeps as little as possible in memory
            // while it waits.
            let load_answer = async || {
                let action = self
                    .actions
                    .load_for_agent(&self.callers.refresh_caller(caller).await?, id)
                    .await?
                    .action;
                Ok::<_, Error>(self.actions.answer_in_clear(&action).await)
            };
            let now = match Box::pin(load_answer()).await? {
                answer
                    if answer.next != Next::Wait
                        || Instant::now() >= until
                        || self.signals.is_closed() =>
                {
                    return Ok(answer);
                }
                _ => Instant::now(),
            };
            crate::callers::memory::release_result();
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep_until(until.min(now + POLL_INTERVAL)) => {}
                () = self.signals.closed() => {}
            }
        }
    }

    /// Records the outcome that the agent reports for a released action.
    pub async fn report(
        &self,
        caller: &Caller,
        id: ActionId,
        report: &ReportRequest,
    ) -> Result<ActionChangeResponse> {
        let (event, status) = match report.status {
            ReportedStatus::Succeeded => (LifecycleEvent::Succeed, Status::Succeeded),
            ReportedStatus::Failed => (LifecycleEvent::Fail, Status::Failed),
            ReportedStatus::Unknown => (LifecycleEvent::MarkUnknown, Status::Unknown),
        };
        let detail =
            StepDetail { result: report.result.as_ref().map(json::text), ..StepDetail::default() };
        self.advance_for_agent(caller, id, event, status, detail).await
    }

    /// Cancels an action that has not run.
    pub async fn cancel(&self, caller: &Caller, id: ActionId) -> Result<ActionChangeResponse> {
        self.advance_for_agent(
            caller,
            id,
            LifecycleEvent::Cancel,
            Status::Cancelled,
            StepDetail::default(),
        )
        .await
    }

    /// Applies `event` to one of the caller's own actions. If the action already has the status
    /// `to`, this changes nothing and still succeeds.
    async fn advance_for_agent(
        &self,
        caller: &Caller,
        id: ActionId,
        event: LifecycleEvent,
        to: Status,
        detail: StepDetail,
    ) -> Result<ActionChangeResponse> {
        retry_on_conflict(|| async {
            let caller = self.callers.refresh_caller(caller).await?;
            let mut action = self.actions.load_for_agent(&caller, id).await?.action;
            // Only the executor of an action knows its outcome.
            let is_permitted =
                event == LifecycleEvent::Cancel || action.envelope().executor == Executor::Caller;
            if !is_permitted
                || (action.status() != to && lifecycle::advance(action.status(), event).is_none())
            {
                return Ok(Attempt::Done(ActionChangeResponse::Refused(
                    self.actions.answer_for(&action),
                )));
            }
            if action.status() == to
                || self
                    .actions
                    .advance(&mut action, event, detail.clone(), Some(caller.snapshot.epoch))
                    .await?
            {
                return Ok(Attempt::Done(ActionChangeResponse::Accepted(
                    self.actions.answer_in_clear(&action).await,
                )));
            }
            Ok(Attempt::Conflict)
        })
        .await
    }
}
