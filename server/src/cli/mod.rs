//! The command line. Only results go to stdout; everything else goes to stderr.

mod agents;
mod audit;
mod backup;
mod check;
mod demo;
mod doctor;
mod freeze;
mod init;
mod notify;
mod output;
mod people;
mod policy;
mod selftest;
mod serve;
mod undo;
mod verify;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use countersign_agent::{exec, hook, mcp};
use countersign_gate::Gate;
use countersign_runtime::Clock;
use countersign_types::{ActionId, Tenant};

use crate::config::Config;
use crate::server;

const CONFIG_FILE: &str = "countersign.toml";
/// The name under which the audit log records work done from the command line.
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
    /// Evaluate calls against a policy, with no server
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
    Backup(BackupOptions),
    /// Replace the database with a backup; the gate is then frozen, with no approval or grant
    Restore(BackupOptions),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Serve the gate's MCP endpoint over stdio
    Mcp(mcp::Options),
    /// Run or install a coding agent's hook
    Hook(hook::Options),
    /// Run a command only once the gate releases it
    Exec(exec::Options),
    /// Propose the reverse of an action
    Undo {
        #[command(flatten)]
        target: TenantOptions,
        /// The action's id, which is the last part of its card's address
        id: ActionId,
    },
    /// Stop an agent, a role, a connector or, by default, the whole tenant
    Freeze {
        #[command(flatten)]
        target: TenantOptions,
        #[command(flatten)]
        options: freeze::Options,
    },
    /// Export, compare, replay and propose the policy
    Policy {
        #[command(flatten)]
        target: TenantOptions,
        #[command(subcommand)]
        command: policy::Command,
    },
    /// Export the audit log, with its proofs, and erase payloads
    Audit {
        #[command(flatten)]
        target: TenantOptions,
        #[command(subcommand)]
        command: audit::Command,
    },
    /// Check an export or receipts, with no server
    Verify(verify::Options),
    /// Test the boundary of a scratch gate; with --policy, also each call that the policy forbids
    #[command(mut_arg("policy", |arg| arg.help("A policy whose forbidden calls are each tried")))]
    Selftest(check::PolicyOptions),
    /// Review a deployment, and say what to do about each finding
    Doctor(TenantOptions),
    /// Test a notification channel
    Notify {
        #[command(flatten)]
        target: TenantOptions,
        #[command(subcommand)]
        command: notify::Command,
    },
    /// Add, list, rotate and revoke agents
    Agents {
        #[command(flatten)]
        target: TenantOptions,
        #[command(subcommand)]
        command: agents::Command,
    },
    /// Invite, list, revoke and recover people
    People {
        #[command(flatten)]
        target: TenantOptions,
        #[command(subcommand)]
        command: people::Command,
    },
}

#[derive(Args)]
struct BackupOptions {
    /// The backup's folder
    folder: PathBuf,
    /// The gate's configuration
    #[arg(long, value_name = "FILE", default_value = CONFIG_FILE)]
    config: PathBuf,
}

/// The options that choose the gate and the tenant to work on, whether or not the server is
/// running.
#[derive(Args)]
struct TenantOptions {
    /// The gate's configuration
    #[arg(long, global = true, value_name = "FILE", default_value = CONFIG_FILE)]
    config: PathBuf,
    /// The tenant to work on
    #[arg(long, global = true, value_name = "NAME", default_value = Tenant::DEFAULT)]
    tenant: String,
}

impl TenantOptions {
    /// Loads the configuration, checks that it has the tenant, and opens the gate without serving
    /// it.
    async fn open(&self) -> Result<(Config, Gate, Tenant)> {
        let config = Config::load(&self.config)?;
        let tenant = Tenant::new(&self.tenant);
        config.policy_path(&tenant)?;
        let (gate, _) = server::open(&config, Clock::system()).await?;
        Ok((config, gate, tenant))
    }
}

/// Parses the command line, and runs the command.
pub fn run() -> ExitCode {
    let command = Cli::parse().command;
    start_logging(matches!(command, Command::Serve { log_json: true, .. }));
    output::exit_code(match command {
        Command::Check(options) => return check::run(&options),
        Command::Hook(options) => match options.run() {
            Ok(code) => return code,
            Err(error) => Err(error),
        },
        Command::Exec(options) => match block_on_current_thread(exec::run(options)) {
            Ok(status) => return status.into(),
            Err(error) => return output::report_error(&error, exec::EXIT_NO_VERDICT.into()),
        },
        Command::Mcp(options) => block_on_current_thread(mcp::run(options)),
        Command::Init(options) => block_on(init::run(&options)),
        Command::Demo(options) => block_on(demo::run(options)),
        Command::Serve { config, .. } => block_on(serve::run(&config)),
        Command::Backup(BackupOptions { folder, config }) => {
            block_on(backup::back_up(&config, &folder))
        }
        Command::Restore(BackupOptions { folder, config }) => {
            block_on(backup::restore(&config, &folder))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "countersign", &mut script);
            std::io::stdout().write_all(&script).map_err(Into::into)
        }
        Command::Undo { target, id } => block_on(undo::run(&target, id)),
        Command::Freeze { target, options } => block_on(freeze::run(&target, options)),
        Command::Policy { target, command } => block_on(policy::run(&target, command)),
        Command::Audit { target, command } => block_on(audit::run(&target, command)),
        Command::Verify(options) => verify::run(&options),
        Command::Selftest(source) => block_on(selftest::run(&source)),
        Command::Doctor(target) => block_on(doctor::run(&target)),
        Command::Notify { target, command } => block_on(notify::run(&target, command)),
        Command::Agents { target, command } => block_on(agents::run(&target, command)),
        Command::People { target, command } => block_on(people::run(&target, command)),
    })
}

/// Runs `command` on a multi-threaded runtime.
fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // SQLite's threads wake the writer through the global queue, and every call waits for the
    // writer. So poll that queue on every tick.
    runtime.global_queue_interval(1).enable_all().build()?.block_on(command)
}

/// Runs `command` on this thread. A client does one thing at a time, and starts faster without
/// worker threads.
fn block_on_current_thread<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

fn start_logging(as_json: bool) {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    let ours = Targets::new().with_target("countersign", LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if as_json {
        lines.json().flatten_event(true).boxed()
    } else if std::io::stderr().is_terminal() {
        lines.without_time().boxed()
    } else {
        lines.boxed()
    };
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}
