use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::{output, seconds};
use crate::client::Connection;
use crate::hook::install::{self, Target};
use crate::hook::{self, Host};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
    /// The time that the host gives the hook. It blocks a call that is still waiting shortly before
    #[arg(long, global = true, value_name = "TIME", value_parser = host_timeout)]
    timeout: Option<Duration>,
}

#[derive(Subcommand)]
enum Command {
    /// Judge the Claude Code event on standard input
    ClaudeCode,
    /// Judge the Codex event on standard input
    Codex,
    /// Judge the Gemini CLI event on standard input
    Gemini,
    /// Add the hook to an agent's settings, and show the change
    Install(Target),
    /// Take it out again
    Uninstall(Target),
}

fn host_timeout(text: &str) -> Result<Duration, String> {
    let timeout = Some(seconds(text)?).filter(|timeout| timeout.as_secs() >= 1);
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
    output::finish(outcome)
}
