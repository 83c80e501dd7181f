//! `countersign hook`: runs, installs and uninstalls a coding agent's hook.

use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::{output, parse_duration};
use crate::client::ConnectionOptions;
use crate::hook::install::{self, SettingsOptions};
use crate::hook::{self, Host};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: ConnectionOptions,
    /// The time that the host allows the hook. Shortly before it ends, the hook blocks a call that
    /// is still waiting
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_host_timeout)]
    timeout: Option<Duration>,
}

#[derive(Subcommand)]
enum Command {
    /// Evaluate the Claude Code event on standard input
    ClaudeCode,
    /// Evaluate the Codex event on standard input
    Codex,
    /// Evaluate the Gemini CLI event on standard input
    Gemini,
    /// Add the hook to an agent's settings, and show the change
    Install(SettingsOptions),
    /// Remove the hook from an agent's settings
    Uninstall(SettingsOptions),
}

fn parse_host_timeout(text: &str) -> Result<Duration, String> {
    let timeout = Some(parse_duration(text)?).filter(|timeout| timeout.as_secs() >= 1);
    timeout.ok_or_else(|| "a hook needs at least a second".to_owned())
}

pub fn run(Options { command, connection, timeout }: Options) -> ExitCode {
    let outcome = match command {
        Command::ClaudeCode => return hook::run(Host::ClaudeCode, connection, timeout),
        Command::Codex => return hook::run(Host::Codex, connection, timeout),
        Command::Gemini => return hook::run(Host::Gemini, connection, timeout),
        Command::Install(target) => install::install(&target, &connection, timeout),
        Command::Uninstall(target) => install::uninstall(&target),
    };
    output::exit_code(outcome)
}
