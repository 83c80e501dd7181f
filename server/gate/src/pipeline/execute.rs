//! Spends a permit: first the durable record, and only then the release or the effect.

use std::time::Duration;

use countersign_core::action::{Action, Detail, Revision};
use countersign_core::claim::Charge;
use countersign_core::envelope::Envelope;
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_core::lifecycle::{self, Event};
use countersign_core::mistake::excerpt;
use countersign_store::{ActionWrite, Written};
use countersign_types::{Class, Reason, Timestamp};
use serde_json::json;
use serde_json::value::RawValue;

use super::Permit;
use crate::connector::{Execution, Intent, Kept, Outcome, Plan};
use crate::{Answer, Error, Gate, Result, memory};

const RECORD_AGAIN_AFTER: Duration = Duration::from_secs(1);
const CHECK_HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const MAX_LOGGED_READ_BYTES: usize = 64 * 1024;

pub(super) enum Spent {
    Done(Answer),
    /// The write did not go through, so nothing ran.
    Not(Box<Action>, Written),
}

impl Gate {
    /// What the step `released` or `running` records.
    pub(super) fn intent(
        &self,
        plan: Option<&mut Plan>,
        charges: &[Charge],
        now: Timestamp,
    ) -> (Detail, Kept) {
        let station = plan.as_ref().map(|_| self.0.station.clone());
        let (detail, kept) =
            plan.map(|plan| std::mem::take(&mut plan.intent)).unwrap_or_default().split();
        (Detail { station, spent: Charge::spend_all(charges, now), ..detail }, kept)
    }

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
                    self.witness_if_signed(&action).await;
                    Spent::Done(Answer { execute: true, ..self.answer(&action) })
                }
                written => Spent::Not(Box::new(action), written),
            });
        };
        // A task of its own, so that a caller who hangs up cannot cut it short.
        let gate = self.clone();
        let running = async move { gate.run(permit, action, write, plan).await };
        let task = self.0.running.spawn(memory::carried_over(running));
        let spent = task.await.map_err(Error::internal)??;
        // A connector that knew the size of its result has reserved this already.
        if let Spent::Done(Answer { result: Some(result), .. }) = &spent {
            memory::reserve_result(result.get().len()).await;
        }
        Ok(spent)
    }

    async fn run(
        &self,
        permit: Permit,
        mut action: Action,
        write: ActionWrite,
        plan: Plan,
    ) -> Result<Spent> {
        match self.store().write(write).await? {
            Written::Done => self.announce(&action),
            written => return Ok(Spent::Not(Box::new(action), written)),
        }
        self.witness_if_signed(&action).await;
        memory::shrink_body();
        let (execution, mut notes) =
            Execution::new(permit, Some(action.id()), self.onward_trace(&action));
        let mut effect = (plan.effect)(execution);
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = &mut effect => break outcome,
                () = tokio::time::sleep(CHECK_HEARTBEAT_EVERY) => self.heartbeat(&mut action).await,
                Some((intent, is_durable)) = notes.recv() => { let _ = is_durable.send(self.note(&mut action, intent).await.unwrap_or(false)); }
            }
        };
        let saying = |message| Detail { message: Some(message), ..Detail::default() };
        let mut result = None;
        let mut giving = |whole: Box<RawValue>| Detail {
            result: Some(for_the_log(&action, result.insert(whole))),
            ..Detail::default()
        };
        let (event, detail) = match outcome {
            Outcome::Succeeded(whole) => (Event::Succeed, giving(whole)),
            Outcome::Erred(whole) => (Event::Fail, giving(whole)),
            Outcome::TargetChanged => {
                let Envelope { resources, versions, .. } = action.envelope();
                let targets: Vec<_> = if resources.is_empty() {
                    versions.keys().cloned().collect()
                } else {
                    resources.clone()
                };
                let changed = Some(excerpt(&targets.join(", or "))).filter(|it| !it.is_empty());
                (Event::Void(Reason::TargetChanged), Detail { changed, ..Detail::default() })
            }
            Outcome::Previewed(id) => {
                let revision = Some(Revision { id, changes: json!({}) });
                (Event::Preview, Detail { revision, ..Detail::default() })
            }
            Outcome::Failed(cause) => (Event::Fail, saying(cause)),
            Outcome::Unknown(cause) => (Event::LoseTrack, saying(cause)),
        };
        if let Ok(true) = self.advance(&mut action, event, detail.clone(), None).await {
            return Ok(Spent::Done(Answer { result, ..self.answer_in_clear(&action).await }));
        }
        // An error would say that nothing happened. The log says `running`, so the agent waits.
        let (gate, answer) = (self.clone(), self.answer(&action));
        self.0
            .running
            .spawn(async move { gate.record_late(action.envelope(), event, detail).await });
        Ok(Spent::Done(answer))
    }

    /// Renews the deadline and the holds of an action that is taking long, so that it does not lapse.
    async fn heartbeat(&self, action: &mut Action) {
        if self.now() >= action.last().at + lifecycle::HEARTBEAT_EVERY
            && let Err(error) = self.note(action, Intent::default()).await
        {
            tracing::error!(action = %action.id(), "cannot record that it is still running: {error}");
        }
    }

    async fn note(&self, action: &mut Action, intent: Intent) -> Result<bool> {
        let (detail, kept) = intent.split();
        let (step, write) = self.next_step(action, Event::Note, detail, kept).await?;
        let is_done = self.store().write(write).await? == Written::Done;
        if is_done {
            action.push(step);
        }
        Ok(is_done)
    }

    /// Keeps trying to record an outcome. If the gate stops first, the action becomes `unknown`.
    async fn record_late(&self, envelope: &Envelope, event: Event, detail: Detail) {
        loop {
            let attempt = async {
                let mut action = self.current(&envelope.tenant, envelope.action).await?.action;
                let is_recorded = lifecycle::advance(action.status(), event).is_none();
                Ok::<_, Error>(
                    is_recorded || self.advance(&mut action, event, detail.clone(), None).await?,
                )
            };
            match attempt.await {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => {
                    tracing::error!(action = %envelope.action, "its outcome is not recorded yet: {error}")
                }
            }
            tokio::time::sleep(RECORD_AGAIN_AFTER).await;
        }
    }
}

/// Reads need nobody's leave, so a large one leaves only its hash behind.
fn for_the_log(action: &Action, result: &RawValue) -> Box<RawValue> {
    let text = result.get();
    match action.envelope().class == Some(Class::Read) && text.len() > MAX_LOGGED_READ_BYTES {
        true => json::text(&json!({ "omitted": { "bytes": text.len(), "sha256": sha256(text) } })),
        false => result.to_owned(),
    }
}
