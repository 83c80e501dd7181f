//! Takes a call through the pipeline, and holds it while a person decides.
//!
//! Only a caller who is still there gets a commit. One who has gone leaves the action waiting, since
//! clients also cancel when their own time runs out, and their retry should find it.

use std::time::Duration;

use countersign_core::action::Revision;
use countersign_core::trace::Trace;
use countersign_gate::{Answer, Commit, Error, Label, Progress, Propose, Relay, Result};
use countersign_types::{Next, Status};
use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, ProgressToken};
use rmcp::service::RequestContext;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::visit::Visit;

const TELL_EVERY: Duration = Duration::from_secs(5);
const MAX_EDITS: usize = 16;
const KEY: &str = "countersign/idempotency-key";

pub async fn call(
    visit: &Visit,
    call: CallToolRequestParams,
    context: &RequestContext<RoleServer>,
) -> Result<Answer> {
    let (gate, caller, until) = (&visit.gate, &visit.caller, Instant::now() + visit.hold);
    let (mut teller, progress) = Teller::new(context);
    let request = Propose {
        tool: call.name.into_owned(),
        args: call.arguments.unwrap_or_default().into(),
        run: visit.run.clone().map(Label),
        idempotency_key: context.meta.get(KEY).and_then(Value::as_str).map(str::to_owned),
        expect: claimed(context, "countersign/expect")?,
        steps: claimed(context, "countersign/steps")?.unwrap_or_default(),
        is_for_gate: true,
        trace: Trace::read(context.meta.get_traceparent(), context.meta.get_tracestate()),
        relay: Relay { progress },
        ..Propose::default()
    };
    let mut answer = teller.relaying(gate.propose(caller.clone(), &request)).await?;
    // Waiting for a person takes nothing from the gate.
    let relay = request.relay.clone();
    drop((request, visit.place.lock().take()));
    visit.memory.release_body();
    let is_over = |it: &Answer| !matches!(it.status, Status::NeedsApproval | Status::Approved);
    let (was_known, mut is_repeat) = (answer.repeat, answer.repeat && is_over(&answer));
    let mut edits = serde_json::Map::new();
    loop {
        // The gate executes it, so the model need not send a person's edit back word for word.
        for _ in 0..MAX_EDITS {
            let Some(revision) = answer.revision.take() else { break };
            edits.extend(revision.changes.as_object().cloned().unwrap_or_default());
            answer = gate.wait(caller, revision.id, Duration::ZERO).await?;
            is_repeat = was_known && is_over(&answer);
        }
        let left = until.saturating_duration_since(Instant::now());
        let next = async {
            match (answer.next, answer.envelope_hash) {
                (Next::Wait, _) if !left.is_zero() && !gate.is_closed() => {
                    teller.tell(format!("{} {}", answer.message, answer.url)).await;
                    gate.wait(caller, answer.id, left.min(TELL_EVERY)).await.map(Some)
                }
                (Next::Commit, Some(envelope_hash)) => {
                    let commit = Commit { relay: relay.clone(), ..Commit::new(envelope_hash) };
                    // Those who have a place may be waiting for this memory.
                    visit.memory.release_result();
                    let _place = caller.admit(0).await?;
                    let committed =
                        teller.relaying(gate.commit(caller, answer.id, &commit)).await?;
                    Ok(Some(committed.into_answer()).filter(|it| it.next != Next::Commit))
                }
                _ => Ok(None),
            }
        };
        let next = tokio::select! {
            biased;
            () = context.ct.cancelled() => None,
            () = visit.cancelled() => None,
            next = next => next?,
        };
        match next {
            Some(next) => answer = next,
            None => {
                let revision =
                    (!edits.is_empty()).then(|| Revision { id: answer.id, changes: edits.into() });
                return Ok(Answer { repeat: is_repeat, revision, ..answer });
            }
        }
    }
}

fn claimed<T: DeserializeOwned>(
    context: &RequestContext<RoleServer>,
    key: &str,
) -> Result<Option<T>> {
    context
        .meta
        .get(key)
        .map(T::deserialize)
        .transpose()
        .map_err(|error| Error::Invalid(format!("`{key}`: {error}")))
}

/// Sends progress to a client that asked for it: the gate's while it waits, then the upstream's.
struct Teller<'a> {
    context: &'a RequestContext<RoleServer>,
    listening: Option<(ProgressToken, mpsc::Receiver<Progress>)>,
    /// Progress must rise, so the upstream's starts from here.
    told: f64,
}

impl<'a> Teller<'a> {
    fn new(context: &'a RequestContext<RoleServer>) -> (Self, Option<mpsc::Sender<Progress>>) {
        let channel = |token| {
            let (sender, receiver) = mpsc::channel(64);
            ((token, receiver), sender)
        };
        let (listening, sender) = context.meta.get_progress_token().map(channel).unzip();
        (Self { context, listening, told: 0.0 }, sender)
    }

    async fn tell(&mut self, message: String) {
        if let Some((token, _)) = &self.listening {
            let progress = Progress::new(token.clone(), self.told).with_message(message);
            self.told += 1.0;
            drop(self.context.peer.notify_progress(progress).await);
        }
    }

    async fn relaying<T>(&mut self, work: impl Future<Output = T>) -> T {
        let Some((token, upstream)) = &mut self.listening else { return work.await };
        let mut work = std::pin::pin!(work);
        loop {
            let mut progress = tokio::select! {
                biased;
                Some(progress) = upstream.recv() => progress,
                done = &mut work => return done,
            };
            progress.progress_token = token.clone();
            progress.progress += self.told;
            progress.total = progress.total.map(|total| total + self.told);
            drop(self.context.peer.notify_progress(progress).await);
        }
    }
}
