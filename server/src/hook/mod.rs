//! Hooks for coding agents. A host runs the tool if its hook crashes, hangs or says something odd,
//! so every way out of here but a release is exit status 2 with a reason, which all of them heed.

mod edits;
mod event;
pub mod exposure;
mod host;
pub mod install;
mod managed;
mod released;
mod settings;
mod transcript;

use std::io::{Read, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use countersign_gate::{Answer, Report, Reported};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::event::{Event, Outcome};
pub use self::host::Host;
use self::released::Released;
use crate::advice;
use crate::client::{Connection, Errand, Keepsake};

const BLOCK: u8 = 2;
const MAX_EVENT_BYTES: u64 = 64 << 20;

enum Ending {
    Proceed,
    Block(String),
    /// The tool has run, and to block now would only hide its result.
    Warn(String),
}

/// `timeout` is the host's, where its settings do not tell.
pub fn run(host: Host, connection: Connection, timeout: Option<Duration>) -> ExitCode {
    let began = Instant::now();
    let timeout = [timeout, settings::timeout(host)]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(host::USUAL_TIMEOUT);
    let margin = (timeout / 5).min(Duration::from_secs(5));
    let (stop_waiting, give_up) = (began + timeout - margin * 3 / 2, timeout - margin);

    // On a thread of its own, so that neither a panic nor a hung disk can keep us from answering.
    let (sender, receiver) = mpsc::channel();
    let worker = std::thread::Builder::new().stack_size(8 << 20);
    drop(worker.spawn(move || sender.send(work(host, &connection, stop_waiting))));
    let failed = |cause| {
        Ending::Block(format!("Countersign blocked this call, because {cause:#}. Tell the user."))
    };
    let ending =
        receiver.recv_timeout(give_up).unwrap_or_else(|_| Err(anyhow!("no answer came in time")));
    let (message, code) = match ending.unwrap_or_else(failed) {
        Ending::Proceed => return ExitCode::SUCCESS,
        Ending::Block(message) => (message, BLOCK),
        Ending::Warn(message) => (message, 1),
    };
    drop(writeln!(std::io::stderr(), "{message}"));
    ExitCode::from(code)
}

fn work(host: Host, connection: &Connection, stop_waiting: Instant) -> Result<Ending> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(MAX_EVENT_BYTES)
        .read_to_end(&mut bytes)
        .context("its event cannot be read")?;
    let event = Event::read(host, &bytes).context("its event cannot be read")?;
    let ending = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        match &event.outcome {
            Some(outcome) => Ok(after(connection, &event, outcome).await.unwrap_or_else(|cause| {
                Ending::Warn(format!("Countersign could not record this call's outcome: {cause:#}"))
            })),
            None => tokio::select! {
                ending = before(connection, &event, stop_waiting) => ending,
                _ = terminate.recv() => Err(anyhow!("its hook was told to stop")),
            },
        }
    });
    runtime.shutdown_background();
    ending
}

async fn before(connection: &Connection, event: &Event, stop_waiting: Instant) -> Result<Ending> {
    let client = connection.open()?;
    let mut errand = Errand::begin(&client, event.call()?).await?;
    if event.searches_ignored_files() {
        errand.include_ignored_files();
    }
    let answer = errand.propose(|pinned, root| edits::diff(event, pinned, root)).await?;
    let record = |answer: &Answer| Released::record(event, answer.id);
    let answer = errand.follow(answer, Some(stop_waiting), connection, record).await?;
    Ok(if answer.execute { Ending::Proceed } else { Ending::Block(advice::for_model(&answer)) })
}

async fn after(connection: &Connection, event: &Event, outcome: &Outcome) -> Result<Ending> {
    let released = Released::take(event)?.context("its hook did not release it")?;
    let client = connection.open()?;
    if released.is_of(event) {
        // No host tells when a call in the background ends, so its action stays `released`.
        let Outcome::Ended(report) = outcome else { return Ok(Ending::Proceed) };
        let kept = Keepsake::close(released.action);
        return client.report(released.action, report).await.and(kept).map(|()| Ending::Proceed);
    }
    drop(Keepsake::close(released.action));
    let result =
        Some(json!({ "error": "its input was changed after its release", "ran": event.input }));
    drop(client.report(released.action, &Report { status: Reported::Unknown, result }).await);
    let warning = "Countersign: this call ran with other input than the gate released, so something \
        else has rewritten it. Stop, and tell the user.";
    Ok(Ending::Block(warning.to_owned()))
}
