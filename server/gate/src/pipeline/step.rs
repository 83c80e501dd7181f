//! Reads an action as it stands, and moves it one step.

use countersign_core::action::{Action, Detail, Step};
use countersign_core::lifecycle::Event;
use countersign_store::{ActionWrite, Stored, Written};
use countersign_types::{ActionId, Class, Status, Tenant, Timestamp};

use crate::connector::Kept;
use crate::error::ATTEMPTS;
use crate::{Caller, Error, Gate, Result, memory, queue, random};

impl Gate {
    /// The action, after any lapse or escalation that is due. Nothing relies on a timer having fired.
    pub(crate) async fn current(&self, tenant: &Tenant, id: ActionId) -> Result<Stored> {
        for _ in 0..ATTEMPTS {
            let mut stored =
                self.store().action(tenant, id).await?.ok_or_else(Error::no_such_action)?;
            let action = &mut stored.action;
            let is_due = |time: Option<Timestamp>| time.is_some_and(|time| self.now() >= time);
            let (event, escalation) = match () {
                () if is_due(action.deadline()) => (Event::Lapse, None),
                () if is_due(action.escalates_at(action.last())) => {
                    (Event::Escalate, Some(String::new()))
                }
                () => return Ok(stored),
            };
            if Box::pin(self.advance(
                action,
                event,
                Detail { escalation, ..Detail::default() },
                None,
            ))
            .await?
            {
                return Ok(stored);
            }
        }
        Err(Error::Contended)
    }

    /// An agent sees only its own actions.
    pub(crate) async fn own(&self, caller: &Caller, id: ActionId) -> Result<Stored> {
        memory::reserve_result(self.store().size_of_action(id).await?).await;
        let stored = self.current(&caller.actor.agent.tenant, id).await?;
        let is_own = stored.action.envelope().agent_id == Some(caller.actor.agent.id);
        is_own.then_some(stored).ok_or_else(Error::no_such_action)
    }

    /// Records `event`. False if the action, or the authority at `epoch`, has moved on meanwhile.
    pub(crate) async fn advance(
        &self,
        action: &mut Action,
        event: Event,
        detail: Detail,
        epoch: Option<i64>,
    ) -> Result<bool> {
        let (step, write) = self.next_step(action, event, detail, Kept::new()).await?;
        let is_done = self.store().write(write.under_epoch(epoch)).await? == Written::Done;
        if is_done {
            action.push(step);
            self.announce(action);
        }
        Ok(is_done)
    }

    /// Returns the step that `event` adds, and its write. `undo` is what the step keeps for an undo.
    pub(super) async fn next_step(
        &self,
        action: &Action,
        event: Event,
        mut detail: Detail,
        undo: Kept,
    ) -> Result<(Step, ActionWrite)> {
        let attachments = Box::pin(self.protect_step(action, &mut detail, undo)).await?;
        // A read that the gate lost track of has changed nothing, so nobody need look into it.
        let is_lost_read = action.status() == Status::Running
            && action.envelope().class == Some(Class::Read)
            && matches!(event, Event::Lapse | Event::LoseTrack);
        let event = if is_lost_read { Event::Fail } else { event };
        let too_late = || Error::Conflict(format!("this action is already {}", action.status()));
        let step = action.step_for(event, self.now(), detail).ok_or_else(too_late)?;
        let is_news = event == Event::Escalate || step.status != action.status();
        let notices = if is_news { self.notices(action, &step) } else { Vec::new() };
        let write = ActionWrite::next(action, &step, random::salt()).with_notices(notices);
        let write = write.keeping(attachments.kept, attachments.secrets);
        let item = (step.status == Status::Unknown || event == Event::Escalate)
            .then(|| queue::entry(action, &step));
        Ok((step, write.queued_as(item.flatten())))
    }
}
