//! Takes an MCP call through the pipeline, and keeps the request open while a person decides.
//!
//! An approved action is committed only if its caller is still connected. If the caller has gone,
//! the action keeps waiting: clients also cancel when their own time runs out, and their retry
//! should find it.

use std::time::Duration;

use countersign_connectors::{Progress, ProgressRelay};
use countersign_core::action::Revision;
use countersign_core::trace::TraceContext;
use countersign_gate::ProposeCommand;
use countersign_protocol::{Answer, CommitRequest, Label, ProposeRequest};
use countersign_runtime::{Error, Result};
use countersign_types::{Next, Status};
use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, ProgressToken};
use rmcp::service::RequestContext;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::request::McpRequest;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// The most edits of one call that are followed in a row.
const MAX_EDITS: usize = 16;
const IDEMPOTENCY_META_KEY: &str = "countersign/idempotency-key";

/// Proposes the call, waits for a decision for as long as the request allows, and commits an
/// approved action.
pub async fn run(
    mcp: &McpRequest,
    call: CallToolRequestParams,
    context: &RequestContext<RoleServer>,
) -> Result<Answer> {
    let gate = &mcp.gate;
    let caller = &mcp.caller;
    let deadline = Instant::now() + mcp.hold;
    let (mut reporter, progress) = ProgressReporter::new(context);
    let request = ProposeRequest {
        tool: call.name.into_owned(),
        args: call.arguments.unwrap_or_default().into(),
        run: mcp.run.clone().map(Label),
        expect: parse_meta(context, "countersign/expect")?,
        steps: parse_meta(context, "countersign/steps")?.unwrap_or_default(),
        ..ProposeRequest::default()
    };
    let key = context.meta.get(IDEMPOTENCY_META_KEY).and_then(Value::as_str).map(str::to_owned);
    let trace = TraceContext::parse(context.meta.get_traceparent(), context.meta.get_tracestate());
    let relay = ProgressRelay { progress };
    let command = ProposeCommand::over_mcp(request, key, trace, relay.clone());
    let mut answer =
        reporter.forward_during(gate.pipeline.propose(caller.clone(), &command)).await?;
    // Free the request's permit and memory, so that waiting for a person costs the gate nothing.
    drop((command, mcp.permit.lock().take()));
    mcp.memory.release_body();
    let is_over =
        |answer: &Answer| !matches!(answer.status, Status::NeedsApproval | Status::Approved);
    let was_known = answer.repeat;
    let mut is_repeat = answer.repeat && is_over(&answer);
    let mut edits = serde_json::Map::new();
    loop {
        // Follow a person's edits. The gate executes the edited call itself, so the model need not
        // send it again.
        for _ in 0..MAX_EDITS {
            let Some(revision) = answer.revision.take() else { break };
            edits.extend(revision.changes.as_object().cloned().unwrap_or_default());
            answer = gate.pipeline.wait(caller, revision.id, Duration::ZERO).await?;
            is_repeat = was_known && is_over(&answer);
        }
        let left = deadline.saturating_duration_since(Instant::now());
        let next = async {
            match (answer.next, answer.envelope_hash) {
                (Next::Wait, _) if !left.is_zero() && !gate.signals.is_closed() => {
                    reporter.report(format!("{} {}", answer.message, answer.url)).await;
                    gate.pipeline
                        .wait(caller, answer.id, left.min(PROGRESS_INTERVAL))
                        .await
                        .map(Some)
                }
                (Next::Commit, Some(envelope_hash)) => {
                    let commit = CommitRequest::new(envelope_hash);
                    // Free this memory before waiting for a permit, because requests that hold
                    // permits may be waiting for it.
                    mcp.memory.release_result();
                    let _permit = caller.admit(0).await?;
                    let committed = reporter
                        .forward_during(gate.pipeline.commit(caller, answer.id, &commit, &relay))
                        .await?;
                    Ok(Some(committed.into_answer()).filter(|latest| latest.next != Next::Commit))
                }
                _ => Ok(None),
            }
        };
        let next = tokio::select! {
            biased;
            () = context.ct.cancelled() => None,
            () = mcp.cancelled() => None,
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

/// Parses the value that the client sent under `key` in the request's `_meta`.
fn parse_meta<T: DeserializeOwned>(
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

/// Sends progress notifications to a client that asked for them: the gate's while it waits, then
/// the upstream server's.
struct ProgressReporter<'a> {
    context: &'a RequestContext<RoleServer>,
    subscription: Option<(ProgressToken, mpsc::Receiver<Progress>)>,
    /// How many notifications of its own the gate has sent. Progress must increase, so this is
    /// added to the upstream's values.
    sent: f64,
}

impl<'a> ProgressReporter<'a> {
    fn new(context: &'a RequestContext<RoleServer>) -> (Self, Option<mpsc::Sender<Progress>>) {
        let channel = |token| {
            let (sender, receiver) = mpsc::channel(64);
            ((token, receiver), sender)
        };
        let (listening, sender) = context.meta.get_progress_token().map(channel).unzip();
        (Self { context, subscription: listening, sent: 0.0 }, sender)
    }

    async fn report(&mut self, message: String) {
        if let Some((token, _)) = &self.subscription {
            let progress = Progress::new(token.clone(), self.sent).with_message(message);
            self.sent += 1.0;
            drop(self.context.peer.notify_progress(progress).await);
        }
    }

    /// Runs `work`, and meanwhile forwards the upstream's progress to the client.
    async fn forward_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let Some((token, upstream)) = &mut self.subscription else { return work.await };
        let mut work = std::pin::pin!(work);
        loop {
            let mut progress = tokio::select! {
                biased;
                Some(progress) = upstream.recv() => progress,
                done = &mut work => return done,
            };
            progress.progress_token = token.clone();
            progress.progress += self.sent;
            progress.total = progress.total.map(|total| total + self.sent);
            drop(self.context.peer.notify_progress(progress).await);
        }
    }
}
