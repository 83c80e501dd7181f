//! The command line. Results go to stdout, alone; everything else goes to stderr.

mod agents;
mod audit;
mod backup;
mod check;
mod demo;
mod doctor;
mod exec;
mod freeze;
mod hook;
mod init;
mod notify;
mod output;
mod people;
mod policy;
mod selftest;
mod serve;
mod signals;
mod undo;
mod verify;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use countersign_gate::{Clock, Gate};
use countersign_types::{ActionId, Tenant};

use crate::client::Connection;
use crate::config::Config;
use crate::{mcp, server};

const CONFIG_FILE: &str = "countersign.toml";
/// Who the log says has run a console command.
const OPERATOR: &str = "the operator";
const POLICY_FILE: &str = "policy.toml";

/// A gate in the path of AI agents' tool calls.
///
/// No command approves an action: only a passkey does.
#[derive(Parser)]
#[command(name = "countersign", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a throwaway gate with sample files and scripted agents
    Demo(demo::Options),
    /// Write a commented countersign.toml and policy.toml here
    Init(init::Options),
    /// Judge calls against a policy, with no server
    Check(check::Options),
    /// Run the gate
    Serve {
        #[arg(long, value_name = "FILE", default_value = CONFIG_FILE)]
        config: PathBuf,
        /// Log one JSON object a line
        #[arg(long)]
        log_json: bool,
    },
    /// Copy the database and the key into a new folder, even while the gate runs
    Backup(Archive),
    /// Put a backup in the database's place; the gate is then frozen, with no approval or grant
    Restore(Archive),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Serve the gate's MCP endpoint over stdio
    Mcp {
        #[command(flatten)]
        connection: Connection,
        /// How long a call waits for a person before it is answered as pending
        #[arg(long, value_name = "TIME", default_value = "45s", value_parser = hold)]
        hold: Duration,
    },
    /// A coding agent's hook, and its installation
    Hook(hook::Options),
    /// Run a command only once the gate releases it
    Exec(exec::Options),
    /// Propose the reverse of an action
    Undo {
        #[command(flatten)]
        target: Target,
        /// The last part of its card's address
        id: ActionId,
    },
    /// Stop an agent, a role, a connector or, by default, the whole tenant
    Freeze {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        options: freeze::Options,
    },
    /// Export, compare, replay and propose the policy
    Policy {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: policy::Command,
    },
    /// Export the log, with its proofs, and erase payloads
    Audit {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: audit::Command,
    },
    /// Check an export or receipts, with no server
    Verify(verify::Options),
    /// Test the boundary of a scratch gate; with --policy, also each call that the policy forbids
    #[command(mut_arg("policy", |it| it.help("A policy whose forbidden calls are each tried")))]
    Selftest(check::Source),
    /// Review a deployment, and say what to do about each finding
    Doctor(Target),
    /// Try a channel for notifications
    Notify {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: notify::Command,
    },
    /// Add, list, rotate and revoke agents
    Agents {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: agents::Command,
    },
    /// Invite, list, revoke and recover people
    People {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: people::Command,
    },
}

#[derive(Args)]
struct Archive {
    /// The backup
    folder: PathBuf,
    /// The gate's configuration
    #[arg(long, value_name = "FILE", default_value = CONFIG_FILE)]
    config: PathBuf,
}

/// The gate and tenant that a console command works on, whether or not the server runs.
#[derive(Args)]
struct Target {
    /// The gate's configuration
    #[arg(long, global = true, value_name = "FILE", default_value = CONFIG_FILE)]
    config: PathBuf,
    /// The tenant to work on
    #[arg(long, global = true, value_name = "NAME", default_value = Tenant::DEFAULT)]
    tenant: String,
}

impl Target {
    async fn open(&self) -> Result<(Config, Gate, Tenant)> {
        let (config, tenant) = (Config::load(&self.config)?, Tenant::new(&self.tenant));
        config.policy_path(&tenant)?;
        let (gate, _) = server::open(&config, Clock::system()).await?;
        Ok((config, gate, tenant))
    }
}

pub fn run() -> ExitCode {
    let command = Cli::parse().command;
    start_logging(matches!(command, Command::Serve { log_json: true, .. }));
    output::finish(match command {
        Command::Check(options) => return check::run(&options),
        Command::Hook(options) => return hook::run(options),
        Command::Exec(options) => match as_client(exec::run(options)) {
            Ok(code) => return code,
            Err(error) => Err(error),
        },
        Command::Mcp { connection, hold } => {
            as_client(async { mcp::stdio::run(connection.open()?, hold).await }).flatten()
        }
        Command::Init(options) => in_runtime(init::run(&options)),
        Command::Demo(options) => in_runtime(demo::run(options)),
        Command::Serve { config, .. } => in_runtime(serve::run(&config)),
        Command::Backup(Archive { folder, config }) => {
            in_runtime(backup::back_up(&config, &folder))
        }
        Command::Restore(Archive { folder, config }) => {
            in_runtime(backup::restore(&config, &folder))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "countersign", &mut script);
            std::io::stdout().write_all(&script).map_err(Into::into)
        }
        Command::Undo { target, id } => in_runtime(undo::run(&target, id)),
        Command::Freeze { target, options } => in_runtime(freeze::run(&target, options)),
        Command::Policy { target, command } => in_runtime(policy::run(&target, command)),
        Command::Audit { target, command } => in_runtime(audit::run(&target, command)),
        Command::Verify(options) => verify::run(&options),
        Command::Selftest(source) => in_runtime(selftest::run(&source)),
        Command::Doctor(target) => in_runtime(doctor::run(&target)),
        Command::Notify { target, command } => in_runtime(notify::run(&target, command)),
        Command::Agents { target, command } => in_runtime(agents::run(&target, command)),
        Command::People { target, command } => in_runtime(people::run(&target, command)),
    })
}

fn in_runtime(command: impl Future<Output = Result<()>>) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // SQLite's threads wake the writer through the global queue, and every call waits for the writer.
    runtime.global_queue_interval(1).enable_all().build()?.block_on(command)
}

/// A client does one thing at a time, and starts sooner with no more threads.
fn as_client<T>(command: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command))
}

/// A number of seconds, or a time such as `10m`.
fn seconds(text: &str) -> Result<Duration, String> {
    let plain = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = plain.or_else(|| humantime::parse_duration(text).ok());
    time.filter(|time| time.as_secs() <= 30 * 24 * 60 * 60)
        .ok_or_else(|| "write a time of up to 30 days, as in 90s or 10m".to_owned())
}

fn hold(text: &str) -> Result<Duration, String> {
    let hold = Some(seconds(text)?).filter(|hold| *hold <= mcp::LONGEST_HOLD);
    hold.ok_or_else(|| "a call is held for at most 45s".to_owned())
}

fn start_logging(as_json: bool) {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    let ours = Targets::new().with_target("countersign", LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match () {
        () if as_json => lines.json().flatten_event(true).boxed(),
        () if std::io::stderr().is_terminal() => lines.without_time().boxed(),
        () => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}
