//! Loads actions, and records their steps. Every change to an action's state is built here.

mod answer;
mod secrets;

use std::sync::Arc;

use countersign_connectors::Blobs;
use countersign_core::action::{Action, ActionStep, StepDetail};
use countersign_core::lifecycle::LifecycleEvent;
use countersign_core::trace::TraceContext;
use countersign_notify::Notifier;
use countersign_runtime::{
    Attempt, Clock, Error, PublicUrl, Result, check_may_read, random, retry_on_conflict,
};
use countersign_store::{ActionKeys, ActionWrite, Notice, Store, StoredAction, WriteOutcome};
use countersign_types::view::Person;
use countersign_types::{ActionId, Class, Status, Tenant, Timestamp};

pub use self::answer::ActionChangeResponse;
use crate::callers::memory;
use crate::metrics::Metrics;
use crate::signals::Signals;
use crate::telemetry::Telemetry;
use crate::validity::VoidCause;
use crate::vault::Vault;
use crate::{Caller, queue};

/// Reads and advances actions. Each step is masked, logged with its notifications, and announced.
pub(crate) struct Actions {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) public_url: PublicUrl,
    pub(crate) vault: Vault,
    pub(crate) metrics: Option<Arc<Metrics>>,
    pub(crate) telemetry: Option<Arc<Telemetry>>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) notifier: Arc<Notifier>,
}

impl Actions {
    /// Loads an action, and first records its expiry or escalation if one is due. Correctness
    /// therefore never depends on a timer having fired.
    pub(crate) async fn load_and_expire(
        &self,
        tenant: &Tenant,
        id: ActionId,
    ) -> Result<StoredAction> {
        retry_on_conflict(|| async {
            let mut stored =
                self.store.load_action(tenant, id).await?.ok_or_else(Error::no_such_action)?;
            let action = &mut stored.action;
            let is_due =
                |time: Option<Timestamp>| time.is_some_and(|time| self.clock.now() >= time);
            let (event, escalation_note) = if is_due(action.deadline()) {
                (LifecycleEvent::Expire, None)
            } else if is_due(action.escalates_at(action.last_step())) {
                (LifecycleEvent::Escalate, Some(String::new()))
            } else {
                return Ok(Attempt::Done(stored));
            };
            let is_saved = Box::pin(self.advance(
                action,
                event,
                StepDetail { escalation_note, ..StepDetail::default() },
                None,
            ))
            .await?;
            Ok(Attempt::done_if(is_saved, stored))
        })
        .await
    }

    /// Loads one of the caller's own actions. Another agent's action is reported as not found.
    pub(crate) async fn load_for_agent(
        &self,
        caller: &Caller,
        id: ActionId,
    ) -> Result<StoredAction> {
        memory::reserve_result(self.store.size_of_action(id).await?).await;
        let stored = self.load_and_expire(&caller.actor.agent.tenant, id).await?;
        let is_own = stored.action.envelope().agent_id == Some(caller.actor.agent.id);
        is_own.then_some(stored).ok_or_else(Error::no_such_action)
    }

    /// Records `event` as the action's next step. Returns false if the action changed in the
    /// meantime, or if the tenant is no longer at `epoch`.
    pub(crate) async fn advance(
        &self,
        action: &mut Action,
        event: LifecycleEvent,
        detail: StepDetail,
        epoch: Option<i64>,
    ) -> Result<bool> {
        let (step, write) = self.build_next_step(action, event, detail, Blobs::new()).await?;
        let is_done = self.store.write_step(write.with_epoch(epoch)).await? == WriteOutcome::Saved;
        if is_done {
            action.push(step);
            self.announce(action);
        }
        Ok(is_done)
    }

    /// Builds the step that `event` adds, and the write that would record it. `undo` has the blobs
    /// that the step stores for an undo.
    pub(crate) async fn build_next_step(
        &self,
        action: &Action,
        event: LifecycleEvent,
        mut detail: StepDetail,
        undo: Blobs,
    ) -> Result<(ActionStep, ActionWrite)> {
        let attachments = Box::pin(self.mask_next_step(action, &mut detail, undo)).await?;
        // A read changes nothing. If the gate loses track of one, it counts as failed, so that
        // nobody has to settle it.
        let is_lost_read = action.status() == Status::Running
            && action.envelope().class == Some(Class::Read)
            && matches!(event, LifecycleEvent::Expire | LifecycleEvent::MarkUnknown);
        let event = if is_lost_read { LifecycleEvent::Fail } else { event };
        let too_late = || Error::Conflict(format!("this action is already {}", action.status()));
        let step = action.step_for(event, self.clock.now(), detail).ok_or_else(too_late)?;
        let should_notify = event == LifecycleEvent::Escalate || step.status != action.status();
        let notices = if should_notify { self.action_notices(action, &step) } else { Vec::new() };
        let write = ActionWrite::next(action, &step, random::salt()).with_notices(notices);
        let write = write.with_blobs(attachments.blobs, attachments.secrets);
        let item = (step.status == Status::Unknown || event == LifecycleEvent::Escalate)
            .then(|| queue::entry(action, &step));
        Ok((step, write.with_queue_entry(item.flatten())))
    }

    /// Loads an action for `viewer`. A person sees only their own tenant's actions, and sees none
    /// until an admin has confirmed them.
    pub(crate) async fn load_for_viewer(&self, viewer: &Person, id: ActionId) -> Result<Action> {
        check_may_read(viewer)?;
        Ok(self.load_and_expire(&viewer.tenant, id).await?.action)
    }

    /// Builds the write that records step 0 of `action`, with its queue entry and notifications.
    pub(crate) fn build_first_write(&self, action: &Action, keys: ActionKeys) -> ActionWrite {
        let queued =
            action.envelope().windows.and_then(|_| queue::entry(action, action.last_step()));
        ActionWrite::first(action, ActionKeys { queued, ..keys }, random::salt())
            .with_notices(self.action_notices(action, action.last_step()))
    }

    /// Records that the action is stale. Returns false if the action changed in the meantime, or if
    /// the tenant is no longer at `epoch`.
    pub(crate) async fn make_stale(
        &self,
        action: &mut Action,
        stale: VoidCause,
        epoch: Option<i64>,
    ) -> Result<bool> {
        let detail = StepDetail {
            message: stale.cause,
            stale_cause: stale.changed,
            ..StepDetail::default()
        };
        self.advance(action, LifecycleEvent::Invalidate(stale.reason), detail, epoch).await
    }

    /// Reports the last step of `action` to telemetry, metrics and whoever waits for it. Call this
    /// once the step is durable.
    pub(crate) fn announce(&self, action: &Action) {
        self.telemetry.iter().for_each(|telemetry| telemetry.record(action));
        self.metrics.iter().for_each(|metrics| metrics.count_step(action));
        let watched_id = (action.last_step_number() > 0).then(|| action.id());
        self.signals.wake(
            &action.envelope().tenant,
            watched_id.as_slice(),
            action.involves_people(),
        );
    }

    /// Returns the trace context to send to the action's target. If the gate sends no spans itself,
    /// this is the context that the agent sent.
    pub(crate) fn outgoing_trace(&self, action: &Action) -> Option<TraceContext> {
        let sent = action.proposal.trace.as_ref();
        if self.telemetry.is_some() {
            Some(TraceContext::for_action(sent, action.id()))
        } else {
            sent.cloned()
        }
    }

    fn action_notices(&self, action: &Action, step: &ActionStep) -> Vec<Notice> {
        self.notifier.action_notices(action, step, || self.outgoing_trace(action))
    }
}
