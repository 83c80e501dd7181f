//! Hooks for coding agents.
//!
//! A host runs the tool if its hook crashes, hangs or gives an unexpected answer. So unless the
//! gate releases the call, the hook always exits with status 2 and a reason, which every host
//! treats as a block.

mod command;
mod edits;
mod event;
mod exposure;
mod host;
mod install;
mod managed;
mod released;
mod settings;
mod token;
mod transcript;

use std::io::{Read, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use countersign_protocol::{Answer, ReportRequest, ReportedStatus};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

pub use self::command::Options;
use self::event::{HookEvent, ToolOutcome};
pub use self::exposure::check_installed_hooks;
use self::host::Host;
use self::released::ReleasedCall;
use crate::advice;
use crate::client::ConnectionOptions;
use crate::guarded_call::GuardedCall;
use crate::undo_snapshot::UndoSnapshot;

const EXIT_WARN: u8 = 1;
const EXIT_BLOCK: u8 = 2;
const MAX_EVENT_BYTES: u64 = 64 << 20;

/// What the hook tells its host.
enum HookResponse {
    Proceed,
    Block(String),
    /// A problem after the tool has run, when blocking would only hide the tool's result.
    Warn(String),
}

/// Handles the event on standard input, and returns the exit code for the host.
///
/// The hook answers before the shorter of `timeout` and the time-out in the host's settings.
fn run(host: Host, connection: ConnectionOptions, timeout: Option<Duration>) -> ExitCode {
    let started = Instant::now();
    let timeout = [timeout, settings::shortest_timeout(host)]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(host::DEFAULT_TIMEOUT);
    let margin = (timeout / 5).min(Duration::from_secs(5));
    let stop_waiting = started + timeout - margin * 3 / 2;
    let give_up = timeout - margin;

    // Work on another thread, so that neither a panic nor a hung disk can stop the hook from
    // answering.
    let (sender, receiver) = mpsc::channel();
    let worker = std::thread::Builder::new().stack_size(8 << 20);
    drop(worker.spawn(move || sender.send(handle_event(host, &connection, stop_waiting))));
    let failed = |cause| {
        HookResponse::Block(format!(
            "Countersign stopped this call, because {cause:#}. Tell the user."
        ))
    };
    let response =
        receiver.recv_timeout(give_up).unwrap_or_else(|_| Err(anyhow!("no answer came in time")));
    let (message, code) = match response.unwrap_or_else(failed) {
        HookResponse::Proceed => return ExitCode::SUCCESS,
        HookResponse::Block(message) => (message, EXIT_BLOCK),
        HookResponse::Warn(message) => (message, EXIT_WARN),
    };
    drop(writeln!(std::io::stderr(), "{message}"));
    ExitCode::from(code)
}

fn handle_event(
    host: Host,
    connection: &ConnectionOptions,
    stop_waiting: Instant,
) -> Result<HookResponse> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(MAX_EVENT_BYTES)
        .read_to_end(&mut bytes)
        .context("the host's event cannot be read")?;
    let event = HookEvent::parse(host, &bytes).context("the host's event cannot be read")?;
    let response = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        match &event.outcome {
            Some(outcome) => {
                Ok(after_tool(connection, &event, outcome).await.unwrap_or_else(|cause| {
                    HookResponse::Warn(format!(
                        "Countersign could not record this call's outcome: {cause:#}"
                    ))
                }))
            }
            None => tokio::select! {
                response = before_tool(connection, &event, stop_waiting) => response,
                _ = terminate.recv() => Err(anyhow!("the hook was told to stop")),
            },
        }
    });
    runtime.shutdown_background();
    response
}

/// Proposes the call, and lets the tool run only if the gate releases it.
async fn before_tool(
    connection: &ConnectionOptions,
    event: &HookEvent,
    stop_waiting: Instant,
) -> Result<HookResponse> {
    let client = connection.client()?;
    let mut call = GuardedCall::survey(&client, event.to_proposal()?).await?;
    if event.searches_ignored_files() {
        call.include_ignored_files();
    }
    let answer = call
        .propose(event.idempotency_key(), |pinned, root| {
            edits::predict_changes(event, pinned, root)
        })
        .await?;
    let record = |answer: &Answer| ReleasedCall::record(event, answer.id);
    let answer = call.wait_for_release(answer, Some(stop_waiting), connection, record).await?;
    Ok(if answer.execute {
        HookResponse::Proceed
    } else {
        HookResponse::Block(advice::message_for_model(&answer))
    })
}

/// Reports the call's outcome, and stops the model if the tool ran with different input than was
/// released.
async fn after_tool(
    connection: &ConnectionOptions,
    event: &HookEvent,
    outcome: &ToolOutcome,
) -> Result<HookResponse> {
    let released = ReleasedCall::take(event)?.context("the hook did not release this call")?;
    let client = connection.client()?;
    if released.has_same_input(event) {
        // No host reports when a background call ends, so its action stays `released`.
        let ToolOutcome::Ended(report) = outcome else { return Ok(HookResponse::Proceed) };
        let recorded = UndoSnapshot::record_versions_after(released.action);
        return client
            .report(released.action, report)
            .await
            .and(recorded)
            .map(|()| HookResponse::Proceed);
    }
    drop(UndoSnapshot::record_versions_after(released.action));
    let result = Some(
        json!({ "error": "the call's input was changed after its release", "ran": event.input }),
    );
    drop(
        client
            .report(released.action, &ReportRequest { status: ReportedStatus::Unknown, result })
            .await,
    );
    let warning = "Countersign: something changed this call after the gate released it, so the call \
        ran with other input. Stop, and tell the user.";
    Ok(HookResponse::Block(warning.to_owned()))
}
