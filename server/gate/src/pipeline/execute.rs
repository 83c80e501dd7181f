//! Spends a permit: first the durable record, and only then the release or the effect.

use countersign_core::action::{Action, Detail};
use countersign_core::json;
use countersign_core::lifecycle::Event;
use countersign_store::{ActionWrite, Written};
use countersign_types::Reason;

use super::Permit;
use crate::connector::{Outcome, Plan};
use crate::error::ATTEMPTS;
use crate::{Answer, Error, Gate, Result};

pub(super) enum Spent {
    Done(Answer),
    /// The write did not go through, so nothing ran.
    Not(Written),
}

impl Gate {
    /// `write` records the last step of `action`, which is `released` or `running`.
    pub(super) async fn spend(
        &self,
        permit: Permit,
        action: Action,
        write: ActionWrite,
        plan: Option<Plan>,
    ) -> Result<Spent> {
        let Some(plan) = plan else {
            return Ok(match self.store().write(write).await? {
                Written::Done => {
                    self.announce(&action);
                    Spent::Done(Answer { execute: true, ..self.answer(&action) })
                }
                written => Spent::Not(written),
            });
        };
        // A task of its own, so that a caller who hangs up cannot cut it short.
        let gate = self.clone();
        let task = tokio::spawn(async move { gate.run(permit, action, write, plan).await });
        task.await.map_err(Error::internal)?
    }

    async fn run(
        &self,
        permit: Permit,
        mut action: Action,
        write: ActionWrite,
        plan: Plan,
    ) -> Result<Spent> {
        match self.store().write(write.keeping(plan.kept)).await? {
            Written::Done => self.announce(&action),
            written => return Ok(Spent::Not(written)),
        }
        let saying = |message| Detail { message: Some(message), ..Detail::default() };
        let (event, detail) = match (plan.effect)(permit).await {
            Outcome::Succeeded(result) => {
                (Event::Succeed, Detail { result: Some(json::text(&result)), ..Detail::default() })
            }
            Outcome::TargetChanged => (Event::Void(Reason::TargetChanged), Detail::default()),
            Outcome::Failed(cause) => (Event::Fail, saying(cause)),
            Outcome::Unknown(cause) => (Event::LoseTrack, saying(cause)),
        };
        for _ in 0..ATTEMPTS {
            if self.advance(&mut action, event, detail.clone(), None).await? {
                return Ok(Spent::Done(self.answer(&action)));
            }
            // It took so long that it was marked `unknown`.
            action = self.current(&action.envelope().tenant, action.id()).await?.action;
        }
        Err(Error::Contended)
    }
}
