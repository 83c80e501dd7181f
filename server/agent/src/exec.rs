//! `countersign exec`: runs a command once the gate releases it.

use std::io::{ErrorKind, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use countersign_core::manifest::SignedManifest;
use countersign_protocol::{Answer, Label, ProposeRequest, ReportRequest, ReportedStatus};
use countersign_types::escape::escape_hidden;
use countersign_types::{Next, Status};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::Command;

use crate::client::{Client, ConnectionOptions, TOKEN_VARIABLE};
use crate::duration::parse_duration;
use crate::guarded_call::GuardedCall;
use crate::signals::Signals;
use crate::undo_snapshot::UndoSnapshot;

const EXIT_DENIED: u8 = 120;
const EXIT_REJECTED: u8 = 121;
const EXIT_UNANSWERED: u8 = 122;
const EXIT_STALE: u8 = 123;
const EXIT_ALREADY_RUN: u8 = 124;
/// The exit status if the gate gives no verdict, which includes every error that [`run`] returns.
pub const EXIT_NO_VERDICT: u8 = 125;
const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;
/// As in a shell, a command that a signal ends exits with this plus the signal's number.
const EXIT_SIGNAL_BASE: u8 = 128;

#[derive(Args)]
#[command(
    after_help = "Exit status: the command's own, or 120 denied, 121 rejected, 122 nobody answered, \
    123 stale, 124 already run under this key, 125 no verdict, 126 cannot run, 127 not found."
)]
pub struct Options {
    #[command(flatten)]
    connection: ConnectionOptions,
    /// The policy's tool for commands. By default, the role's first that takes a `command`
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// A reason to show the approver
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The run that the command belongs to, such as a CI job's id
    #[arg(long, value_name = "NAME", env = "COUNTERSIGN_RUN")]
    run: Option<String>,
    /// An idempotency key. Under one key the command runs at most once
    #[arg(long)]
    key: Option<String>,
    /// Stop waiting for a person after this time. Running the same command again resumes the wait
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The command, which is run as given, with no shell
    #[arg(required = true, last = true)]
    command: Vec<String>,
}

/// Proposes the command, runs it if it is released, and reports its outcome. Returns the exit
/// status.
pub async fn run(mut options: Options) -> Result<u8> {
    if let Some(program) = options.command.first_mut() {
        *program = project_program_path(program).unwrap_or(program.clone());
    }
    let client = options.connection.client()?;
    let mut signals = Signals::new()?.with_hangup()?;
    let mut waiting_action = None;
    let decision = async {
        let mut guarded =
            GuardedCall::survey(&client, build_proposal(&client, &options).await?).await?;
        let answer = guarded.propose(options.key.clone(), |_, _| Vec::new()).await?;
        if answer.status == Status::NeedsApproval {
            waiting_action = Some(answer.id);
            eprintln!("countersign: waiting for approval at {}", answer.url);
        }
        guarded
            .wait_for_release(
                answer,
                options.timeout.map(|timeout| Instant::now() + timeout),
                &options.connection,
                |_| Ok(()),
            )
            .await
    };
    let answer = tokio::select! {
        answer = decision => answer?,
        signal = signals.next() => {
            if let Some(id) = waiting_action {
                client.fetch::<Answer>(client.post(&format!("v1/actions/{id}/cancel"), &())).await?;
            }
            eprintln!("countersign: interrupted while waiting, so the command did not run");
            return Ok(exit_status_for_signal(signal.as_raw()));
        }
    };
    if !answer.execute {
        return Ok(explain_refusal(&answer));
    }
    let code = execute(&options.command, &mut signals).await?;
    let status = if code == 0 { ReportedStatus::Succeeded } else { ReportedStatus::Failed };
    let report = ReportRequest { status, result: Some(json!({ "exit_status": code })) };
    let recorded = UndoSnapshot::record_versions_after(answer.id);
    if let Err(error) = client.report(answer.id, &report).await.and(recorded) {
        eprintln!("countersign: the command ran, and its outcome is not recorded: {error:#}");
    }
    Ok(code)
}

/// Prints why the command did not run, and returns the exit status for that.
fn explain_refusal(answer: &Answer) -> u8 {
    let reason = answer.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    eprintln!("countersign: {}{reason}: {}", answer.status, escape_hidden(&answer.message));
    let status = exit_status_for_refusal(answer.status);
    if status == EXIT_ALREADY_RUN {
        eprintln!("countersign: the command was released before, so nothing ran this time");
    } else if answer.status == Status::NeedsApproval {
        eprintln!("countersign: stopped waiting, so the command did not run");
    } else {
        eprintln!("countersign: the command did not run");
    }
    eprintln!("countersign: {}", next_step(answer));
    status
}

/// Returns what to do about a command that did not run. The reader is usually a person who is
/// looking at a job's log, so this does not use the advice for models.
fn next_step(Answer { status, next, url, .. }: &Answer) -> String {
    match (status, next) {
        (Status::NeedsApproval, _) => format!("run it again to keep waiting for {url}"),
        (Status::Denied, _) => "do not try another way; ask an admin if it is needed".to_owned(),
        (Status::Rejected, _) => "do not run it again, and do not try another way".to_owned(),
        (_, Next::Revise) => format!("change the command as its card says: {url}"),
        (_, Next::ProposeAgain) => "run it again if it is still right".to_owned(),
        _ => format!("see {url}"),
    }
}

/// Builds the proposal for the command, with a tool from the agent's manifest.
async fn build_proposal(client: &Client, options: &Options) -> Result<ProposeRequest> {
    let signed: SignedManifest = client.fetch(client.get("v1/manifest", Duration::ZERO)).await?;
    let tools = signed.manifest.tools.into_iter().filter(|tool| !tool.gate_executes);
    let mut command_tools = tools.filter_map(|tool| {
        let (argument, _) =
            tool.resources.into_iter().find(|(_, kind)| kind.starts_with("command"))?;
        Some((tool.name, argument))
    });
    let found =
        command_tools.find(|(name, _)| options.tool.as_ref().is_none_or(|tool| tool == name));
    // If the role has no such tool, propose the call anyway, so that the gate refuses and logs it.
    let (tool, argument) = found.unwrap_or_else(|| {
        let named = options.tool.as_ref().map(|tool| format!(" `{tool}`")).unwrap_or_default();
        eprintln!("countersign: this agent's role has no tool{named} that takes a `command`");
        (options.tool.clone().unwrap_or("shell".into()), "command".into())
    });
    let folder = std::env::current_dir()?.into_os_string().into_string().ok();
    let folder = folder.context("the name of this folder is not UTF-8")?;
    Ok(ProposeRequest {
        tool,
        args: json!({ argument: as_shell_text(&options.command)? }),
        run: options.run.clone().map(Label),
        reason: options.reason.clone(),
        cwd: Some(folder.clone()),
        root: Some(folder),
        // A call with a key must not join another action, or the key could run the command a second
        // time.
        resume: options.key.is_none(),
        ..ProposeRequest::default()
    })
}

/// Returns the relative path of `program`, if `PATH` resolves it to a file below the working
/// directory.
///
/// The gate then evaluates and pins that file, instead of trusting the program's name.
fn project_program_path(program: &str) -> Option<String> {
    let here = std::env::current_dir().ok()?;
    let folders = std::env::var_os("PATH").filter(|_| !program.contains('/'))?;
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    };
    let found = std::env::split_paths(&folders)
        .map(|folder| here.join(folder).join(program))
        .find(is_program)?;
    Some(format!(
        "./{}",
        found.strip_prefix(&here).ok().filter(|_| here.parent().is_some())?.to_str()?
    ))
}

/// Quotes `words` so that a shell would parse exactly these words, and not take the first for a
/// keyword.
fn as_shell_text(words: &[String]) -> Result<String> {
    const KEYWORDS: &str =
        "case coproc do done elif else esac fi for function if in select then time until while";
    let text = shlex::try_join(words.iter().map(String::as_str))?;
    let is_keyword =
        words.first().is_some_and(|first| KEYWORDS.split(' ').any(|keyword| keyword == first));
    Ok(if is_keyword { format!("\\{text}") } else { text })
}

/// Runs the command, forwards signals to it, and returns its exit status.
async fn execute(words: &[String], signals: &mut Signals) -> Result<u8> {
    let (program, arguments) = words.split_first().context("there is no command")?;
    let mut child = match Command::new(program).args(arguments).env_remove(TOKEN_VARIABLE).spawn() {
        Ok(child) => child,
        Err(error) => {
            eprintln!("countersign: cannot run `{program}`: {error}");
            return Ok(if error.kind() == ErrorKind::NotFound {
                EXIT_NOT_FOUND
            } else {
                EXIT_CANNOT_RUN
            });
        }
    };
    loop {
        let signal = tokio::select! {
            status = child.wait() => {
                let status = status?;
                let code = status.code().and_then(|code| u8::try_from(code).ok());
                let signal = status.signal().unwrap_or_default();
                return Ok(code.unwrap_or_else(|| exit_status_for_signal(signal)));
            }
            signal = signals.next() => signal,
        };
        // A terminal sends Ctrl-C to the command itself, so do not send it twice.
        if (signal != Signal::INT || !std::io::stdin().is_terminal())
            && let Some(id) = child.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            kill_process(id, signal).ok();
        }
    }
}

fn exit_status_for_signal(number: i32) -> u8 {
    EXIT_SIGNAL_BASE.saturating_add(u8::try_from(number).unwrap_or_default())
}

fn exit_status_for_refusal(status: Status) -> u8 {
    use Status::*;
    match status {
        Denied => EXIT_DENIED,
        Rejected | NeedsRevision | Cancelled => EXIT_REJECTED,
        NeedsApproval | Expired => EXIT_UNANSWERED,
        Stale => EXIT_STALE,
        Released | Running | Succeeded | Failed | Unknown | Previewed => EXIT_ALREADY_RUN,
        Blocked | Approved => EXIT_NO_VERDICT,
    }
}
