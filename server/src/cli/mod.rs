//! The command line. Results go to stdout, alone; everything else goes to stderr.

mod agents;
mod check;
mod demo;
mod init;
mod output;
mod people;
mod serve;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use countersign_gate::{Clock, Gate};
use countersign_types::Tenant;

use crate::config::Config;
use crate::server;

const CONFIG_FILE: &str = "countersign.toml";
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
    },
    /// Add, list and revoke agents
    Agents {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: agents::Command,
    },
    /// Invite, list and revoke people
    People {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: people::Command,
    },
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
    start_logging();
    let outcome = match command {
        Command::Check(options) => return check::run(&options),
        Command::Init(options) => init::run(&options),
        Command::Demo(options) => in_runtime(demo::run(options)),
        Command::Serve { config } => in_runtime(serve::run(&config)),
        Command::Agents { target, command } => in_runtime(agents::run(&target, command)),
        Command::People { target, command } => in_runtime(people::run(&target, command)),
    };
    outcome.map_or_else(|error| output::fail(&error, ExitCode::FAILURE), |()| ExitCode::SUCCESS)
}

fn in_runtime(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(command)
}

fn start_logging() {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    let ours = Targets::new().with_target("countersign", LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines =
        if std::io::stderr().is_terminal() { lines.without_time().boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}
