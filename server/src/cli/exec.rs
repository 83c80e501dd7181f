//! Runs a command once the gate releases it.

use std::io::{ErrorKind, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use countersign_core::manifest::SignedManifest;
use countersign_gate::{Answer, Label, Propose, Report, Reported};
use countersign_types::Status;
use countersign_types::escape::visible;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::Command;

use super::signals::Signals;
use super::{output, seconds};
use crate::advice;
use crate::client::{Client, Connection, Errand, Keepsake, TOKEN_VARIABLE};

const DENIED: u8 = 120;
const REJECTED: u8 = 121;
const UNANSWERED: u8 = 122;
const STALE: u8 = 123;
const SPENT: u8 = 124;
const NO_VERDICT: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const BY_SIGNAL: u8 = 128;

#[derive(Args)]
#[command(
    after_help = "Exit status: the command's own, or 120 denied, 121 rejected, 122 nobody answered, \
    123 stale, 124 already run under this key, 125 no verdict, 126 cannot run, 127 not found."
)]
pub struct Options {
    #[command(flatten)]
    connection: Connection,
    /// The policy's tool for commands. By default, the role's first that takes a `command`
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Words for the approver
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The run that it belongs to, such as a CI job's id
    #[arg(long, value_name = "NAME", env = "COUNTERSIGN_RUN")]
    run: Option<String>,
    /// Under one key the command runs at most once
    #[arg(long)]
    key: Option<String>,
    /// Stop waiting for a person after this. Running it again takes the wait up
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    timeout: Option<Duration>,
    /// It is run as it is, with no shell
    #[arg(required = true, last = true)]
    command: Vec<String>,
}

pub async fn run(options: Options) -> ExitCode {
    attempt(options)
        .await
        .map_or_else(|error| output::fail(&error, NO_VERDICT.into()), ExitCode::from)
}

async fn attempt(mut options: Options) -> Result<u8> {
    if let Some(program) = options.command.first_mut() {
        *program = in_project(program).unwrap_or(program.clone());
    }
    let (client, mut signals) = (options.connection.open()?, Signals::new()?.with_hangup()?);
    let mut action = None;
    let seek = async {
        let mut errand = Errand::begin(&client, call(&client, &options).await?).await?;
        let answer = errand.propose(|_, _| Vec::new()).await?;
        if answer.status == Status::NeedsApproval {
            action = Some(answer.id);
            eprintln!("countersign: waiting for approval at {}", answer.url);
        }
        errand
            .follow(
                answer,
                options.timeout.map(|timeout| Instant::now() + timeout),
                &options.connection,
                |_| Ok(()),
            )
            .await
    };
    let answer = tokio::select! {
        answer = seek => answer?,
        signal = signals.next() => {
            if let Some(id) = action {
                client.ask::<Answer>(client.post(&format!("v1/actions/{id}/cancel"), &())).await?;
            }
            return Ok(status_of_signal(signal.as_raw()));
        }
    };
    if !answer.execute {
        let reason = answer.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        eprintln!("countersign: {}{reason}: {}", answer.status, visible(&answer.message));
        let status = status_of_refusal(answer.status);
        if status == SPENT {
            eprintln!("countersign: it was released before, so nothing ran this time");
        } else if answer.status == Status::NeedsApproval {
            eprintln!("countersign: stopped waiting, so it did not run");
        } else {
            eprintln!("countersign: the command did not run");
        }
        eprintln!("countersign: {}", advice::next_step(&answer));
        return Ok(status);
    }
    let code = execute(&options.command, &mut signals).await?;
    let status = if code == 0 { Reported::Succeeded } else { Reported::Failed };
    let report = Report { status, result: Some(json!({ "exit_status": code })) };
    let kept = Keepsake::close(answer.id);
    if let Err(error) = client.report(answer.id, &report).await.and(kept) {
        eprintln!("countersign: the command ran, and its outcome is not recorded: {error:#}");
    }
    Ok(code)
}

async fn call(client: &Client, options: &Options) -> Result<Propose> {
    let signed: SignedManifest = client.ask(client.get("v1/manifest", Duration::ZERO)).await?;
    let tools = signed.manifest.tools.into_iter().filter(|tool| !tool.gate_executes);
    let mut takers = tools.filter_map(|tool| {
        let (argument, _) =
            tool.resources.into_iter().find(|(_, kind)| kind.starts_with("command"))?;
        Some((tool.name, argument))
    });
    let found = takers.find(|(name, _)| options.tool.as_ref().is_none_or(|tool| tool == name));
    // With no such tool it is proposed all the same, so that the refusal is the gate's, and logged.
    let unlisted = || (options.tool.clone().unwrap_or("shell".into()), "command".into());
    let (tool, argument) = found.unwrap_or_else(unlisted);
    let folder = std::env::current_dir()?.into_os_string().into_string().ok();
    let folder = folder.context("the name of this folder is not UTF-8")?;
    Ok(Propose {
        tool,
        args: json!({ argument: as_shell_text(&options.command)? }),
        run: options.run.clone().map(Label),
        reason: options.reason.clone(),
        cwd: Some(folder.clone()),
        root: Some(folder),
        // A key must belong to its own action, or it could run the command a second time.
        resume: options.key.is_none(),
        idempotency_key: options.key.clone(),
        ..Propose::default()
    })
}

/// Where `PATH` finds `program` below this folder. It is then judged, and pinned, as the file that it is.
fn in_project(program: &str) -> Option<String> {
    let (here, folders) = (
        std::env::current_dir().ok()?,
        std::env::var_os("PATH").filter(|_| !program.contains('/'))?,
    );
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    let found = std::env::split_paths(&folders)
        .map(|folder| here.join(folder).join(program))
        .find(is_program)?;
    Some(format!(
        "./{}",
        found.strip_prefix(&here).ok().filter(|_| here.parent().is_some())?.to_str()?
    ))
}

/// Text in which a shell would find these very words, and no keyword of its own.
fn as_shell_text(words: &[String]) -> Result<String> {
    const KEYWORDS: &str =
        "case coproc do done elif else esac fi for function if in select then time until while";
    let text = shlex::try_join(words.iter().map(String::as_str))?;
    let is_keyword = words.first().is_some_and(|first| KEYWORDS.split(' ').any(|it| it == first));
    Ok(if is_keyword { format!("\\{text}") } else { text })
}

async fn execute(words: &[String], signals: &mut Signals) -> Result<u8> {
    let (program, arguments) = words.split_first().context("there is no command")?;
    let mut child = match Command::new(program).args(arguments).env_remove(TOKEN_VARIABLE).spawn() {
        Ok(child) => child,
        Err(error) => {
            eprintln!("countersign: cannot run `{program}`: {error}");
            return Ok(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN });
        }
    };
    loop {
        let signal = tokio::select! {
            status = child.wait() => {
                let status = status?;
                let own = status.code().and_then(|code| u8::try_from(code).ok());
                return Ok(own.unwrap_or_else(|| status_of_signal(status.signal().unwrap_or_default())));
            }
            signal = signals.next() => signal,
        };
        // A terminal's Ctrl-C has reached the command already.
        if (signal != Signal::INT || !std::io::stdin().is_terminal())
            && let Some(id) = child.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            kill_process(id, signal).ok();
        }
    }
}

fn status_of_signal(number: i32) -> u8 {
    BY_SIGNAL.saturating_add(u8::try_from(number).unwrap_or_default())
}

fn status_of_refusal(status: Status) -> u8 {
    use Status::*;
    match status {
        Denied => DENIED,
        Rejected | NeedsRevision | Cancelled => REJECTED,
        NeedsApproval | Expired => UNANSWERED,
        Stale => STALE,
        Released | Running | Succeeded | Failed | Unknown | Previewed => SPENT,
        Blocked | Approved => NO_VERDICT,
    }
}
