//! Loads the current state of an action, and records its next step.

use countersign_core::action::{Action, ActionStep, StepDetail};
use countersign_core::lifecycle::LifecycleEvent;
use countersign_store::{ActionWrite, StoredAction, WriteOutcome};
use countersign_types::{ActionId, Class, Status, Tenant, Timestamp};

use crate::connector::Blobs;
use crate::error::MAX_ATTEMPTS;
use crate::{Caller, Error, Gate, Result, memory, queue, random};

impl Gate {
    /// Loads an action, and first records its expiry or escalation if one is due. Correctness
    /// therefore never depends on a timer having fired.
    pub(crate) async fn load_and_expire(
        &self,
        tenant: &Tenant,
        id: ActionId,
    ) -> Result<StoredAction> {
        for _ in 0..MAX_ATTEMPTS {
            let mut stored =
                self.store().load_action(tenant, id).await?.ok_or_else(Error::no_such_action)?;
            let action = &mut stored.action;
            let is_due = |time: Option<Timestamp>| time.is_some_and(|time| self.now() >= time);
            let (event, escalation_note) = if is_due(action.deadline()) {
                (LifecycleEvent::Expire, None)
            } else if is_due(action.escalates_at(action.last_step())) {
                (LifecycleEvent::Escalate, Some(String::new()))
            } else {
                return Ok(stored);
            };
            if Box::pin(self.advance(
                action,
                event,
                StepDetail { escalation_note, ..StepDetail::default() },
                None,
            ))
            .await?
            {
                return Ok(stored);
            }
        }
        Err(Error::Contended)
    }

    /// Loads one of the caller's own actions. Another agent's action is reported as not found.
    pub(crate) async fn load_for_agent(
        &self,
        caller: &Caller,
        id: ActionId,
    ) -> Result<StoredAction> {
        memory::reserve_result(self.store().size_of_action(id).await?).await;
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
        let is_done =
            self.store().write_step(write.with_epoch(epoch)).await? == WriteOutcome::Saved;
        if is_done {
            action.push(step);
            self.announce(action);
        }
        Ok(is_done)
    }

    /// Builds the step that `event` adds, and the write that would record it. `undo` has the blobs
    /// that the step stores for an undo.
    pub(super) async fn build_next_step(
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
        let step = action.step_for(event, self.now(), detail).ok_or_else(too_late)?;
        let should_notify = event == LifecycleEvent::Escalate || step.status != action.status();
        let notices = if should_notify { self.action_notices(action, &step) } else { Vec::new() };
        let write = ActionWrite::next(action, &step, random::salt()).with_notices(notices);
        let write = write.with_blobs(attachments.blobs, attachments.secrets);
        let item = (step.status == Status::Unknown || event == LifecycleEvent::Escalate)
            .then(|| queue::entry(action, &step));
        Ok((step, write.with_queue_entry(item.flatten())))
    }
}
