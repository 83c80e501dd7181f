//! What an agent does with an action besides committing it: wait, report and cancel.

use std::time::Duration;

use countersign_core::action::Detail;
use countersign_core::envelope::Executor;
use countersign_core::json;
use countersign_core::lifecycle::{self, Event};
use countersign_types::{ActionId, Next, Status};
use tokio::time::Instant;

use super::{Report, Reported};
use crate::error::ATTEMPTS;
use crate::{Answer, Caller, Committed, Error, Gate, Result};

/// In case another process's word of a step has not come.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

impl Gate {
    /// The action, as soon as there is no more to wait for, or after `patience`.
    pub async fn wait(&self, caller: &Caller, id: ActionId, patience: Duration) -> Result<Answer> {
        let until = Instant::now() + patience;
        let mut changes = self.0.signals.watch(id);
        loop {
            // Thousands wait at once, so each holds as little as it can meanwhile.
            let look = async || {
                let action = self.own(&self.confirm(caller).await?, id).await?.action;
                Ok::<_, Error>(self.answer_in_clear(&action).await)
            };
            let now = match Box::pin(look()).await? {
                answer
                    if answer.next != Next::Wait || Instant::now() >= until || self.is_closed() =>
                {
                    return Ok(answer);
                }
                _ => Instant::now(),
            };
            crate::memory::release_result();
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep_until(until.min(now + LOOK_AGAIN)) => {}
                () = self.closed() => {}
            }
        }
    }

    /// Records what a released action did.
    pub async fn report(
        &self,
        caller: &Caller,
        id: ActionId,
        report: &Report,
    ) -> Result<Committed> {
        let (event, status) = match report.status {
            Reported::Succeeded => (Event::Succeed, Status::Succeeded),
            Reported::Failed => (Event::Fail, Status::Failed),
            Reported::Unknown => (Event::LoseTrack, Status::Unknown),
        };
        let detail = Detail { result: report.result.as_ref().map(json::text), ..Detail::default() };
        self.move_own(caller, id, (event, status), detail).await
    }

    pub async fn cancel(&self, caller: &Caller, id: ActionId) -> Result<Committed> {
        self.move_own(caller, id, (Event::Cancel, Status::Cancelled), Detail::default()).await
    }

    /// Asking again for the state that an action is in changes nothing, and is no error.
    async fn move_own(
        &self,
        caller: &Caller,
        id: ActionId,
        (event, to): (Event, Status),
        detail: Detail,
    ) -> Result<Committed> {
        for _ in 0..ATTEMPTS {
            let caller = self.confirm(caller).await?;
            let mut action = self.own(&caller, id).await?.action;
            // Only whoever executed an action knows its outcome.
            let may_say = event == Event::Cancel || action.envelope().executor == Executor::Caller;
            if !may_say
                || (action.status() != to && lifecycle::advance(action.status(), event).is_none())
            {
                return Ok(Committed::Refused(self.answer(&action)));
            }
            if action.status() == to
                || self
                    .advance(&mut action, event, detail.clone(), Some(caller.authority.epoch))
                    .await?
            {
                return Ok(Committed::Accepted(self.answer_in_clear(&action).await));
            }
        }
        Err(Error::Contended)
    }
}
