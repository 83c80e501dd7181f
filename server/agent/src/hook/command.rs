//! `countersign hook`: runs, installs and uninstalls a coding agent's hook.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::Host;
use super::install::{self, SettingsOptions};
use crate::client::ConnectionOptions;
use crate::duration::parse_duration;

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
    /// Add the hook to a host's settings, and show the change
    Install(SettingsOptions),
    /// Remove the hook from a host's settings
    Uninstall(SettingsOptions),
}

fn parse_host_timeout(text: &str) -> Result<Duration, String> {
    let timeout = Some(parse_duration(text)?).filter(|timeout| timeout.as_secs() >= 1);
    timeout.ok_or_else(|| "a hook needs at least a second".to_owned())
}

impl Options {
    /// Runs the command. Only `install` and `uninstall` return an error: the hook itself always
    /// gives its host an exit code.
    pub fn run(self) -> Result<ExitCode> {
        let Self { command, connection, timeout } = self;
        let host = match command {
            Command::ClaudeCode => Host::ClaudeCode,
            Command::Codex => Host::Codex,
            Command::Gemini => Host::Gemini,
            Command::Install(options) => {
                install::install(&options, &connection, timeout)?;
                return Ok(ExitCode::SUCCESS);
            }
            Command::Uninstall(options) => {
                install::uninstall(&options)?;
                return Ok(ExitCode::SUCCESS);
            }
        };
        Ok(super::run(host, connection, timeout))
    }
}
