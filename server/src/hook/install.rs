//! `hook install` and `hook uninstall`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use countersign_core::hash::sha256;
use countersign_disk::diff;
use jsonc_parser::cst::CstInputValue;

use super::Host;
use super::settings::{self, Settings};
use crate::client::{Connection, TOKEN_VARIABLE, folders};
use crate::text_file::{self, TextFile};

/// How long a call may wait for a person, before the agent is told to ask again.
const WAIT_FOR: Duration = Duration::from_secs(600);
const REPORT_WITHIN: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Target {
    #[arg(value_name = "AGENT")]
    host: Host,
    /// Change this project's settings, and not your own
    #[arg(long)]
    project: bool,
    /// Change this file
    #[arg(long, value_name = "FILE", conflicts_with = "project")]
    settings: Option<PathBuf>,
}

pub fn install(target: &Target, connection: &Connection, timeout: Option<Duration>) -> Result<()> {
    let (host, timeout) = (target.host, timeout.unwrap_or(WAIT_FOR));
    let (file, settings) = target.read()?;
    ensure!(
        !settings.disables_hooks(),
        "{} turns all hooks off; turn them on first",
        file.path.display()
    );
    let real =
        |path: &Path| std::path::absolute(path).map(|path| countersign_disk::resolve(&path)).ok();
    if let Some((other, _)) =
        settings::installed(host).into_iter().find(|(it, _)| real(it) != real(&file.path))
    {
        bail!(
            "{} has the hook already, and a second one would block each call\n  help: uninstall that first",
            other.display()
        );
    }
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let mut words =
        vec![program, "hook".into(), host.name().into(), "--url".into(), connection.url()?.into()];
    // Hosts may keep variables from a hook, and would show them to the agent's own commands.
    let token = connection.token().ok().filter(|_| connection.token_file.is_none());
    let own_file = token.as_deref().map(token_file).transpose()?;
    if let Some(path) = connection.token_file.as_ref().or(own_file.as_ref()) {
        words.extend([
            "--token-file".into(),
            std::path::absolute(path)?.to_string_lossy().into_owned(),
        ]);
    }
    let command = shlex::try_join(words.iter().map(String::as_str))?;

    let hook = |command: String, timeout: Duration| {
        let ticks = timeout.as_millis().div_ceil(host.tick().as_millis());
        let timeout = CstInputValue::Number(ticks.to_string());
        vec![
            ("type".into(), "command".into()),
            ("command".into(), command.into()),
            ("timeout".into(), timeout),
        ]
    };
    // The shell turns a crash, or a program that has gone, into a block.
    let mut before = hook(format!("{command} --timeout {}s || exit 2", timeout.as_secs()), timeout);
    before.extend((host != Host::Gemini).then(|| ("onFailure".into(), "block".into())));
    settings.remove();
    (settings.add(host.before(), before))
        .and_then(|()| {
            host.after()
                .iter()
                .try_for_each(|it| settings.add(it, hook(command.clone(), REPORT_WITHIN)))
        })
        .with_context(|| format!("cannot change {}", file.path.display()))?;

    match own_file.zip(token) {
        Some((path, token)) => {
            text_file::replace(&path, &token)?;
            eprintln!(
                "The hook reads its token from {}, so you can unset {TOKEN_VARIABLE}.",
                path.display()
            );
        }
        None if connection.token_file.is_none() => {
            eprintln!(
                "{TOKEN_VARIABLE} is not set. The hook blocks every call until the agent has it in its environment."
            );
        }
        None => {}
    }
    save(&file, &settings)?;
    match host {
        Host::ClaudeCode => eprintln!("Start Claude Code anew for the hook to take effect."),
        Host::Codex => {
            eprintln!("Codex skips a hook until you trust it: start Codex, and do that in /hooks.")
        }
        Host::Gemini => {
            eprintln!(
                "Start Gemini CLI anew. It lets a call through if both the hook and its shell are killed."
            )
        }
    }
    Ok(())
}

pub fn uninstall(target: &Target) -> Result<()> {
    let (file, settings) = target.read()?;
    settings.remove();
    save(&file, &settings)?;
    eprintln!("To end its token too, run `countersign agents revoke NAME`.");
    Ok(())
}

impl Target {
    fn read(&self) -> Result<(TextFile, Settings)> {
        let path = match (&self.settings, self.project) {
            (Some(path), _) => path.clone(),
            (None, true) => self.host.settings().into(),
            (None, false) => self.host.user_settings()?,
        };
        let file = if path.exists() {
            TextFile::read(&path)?
        } else {
            TextFile { path, text: String::new() }
        };
        let settings = Settings::parse(self.host, &file.text).with_context(|| {
            format!(
                "{} is left as it is, since {} could not read it",
                file.path.display(),
                self.host.name()
            )
        })?;
        Ok((file, settings))
    }
}

/// One for each token, so that two installs have the same command, which a host then runs once.
fn token_file(token: &str) -> Result<PathBuf> {
    Ok(folders::config()?.join(format!("{}.token", sha256(token).short().replace(' ', ""))))
}

fn save(file: &TextFile, settings: &Settings) -> Result<()> {
    let (path, text) = (file.path.display(), settings.text());
    if text == file.text {
        eprintln!("{path} needs no change.");
        return Ok(());
    }
    text_file::replace(&file.path, &text)?;
    println!("--- {path}\n+++ {path}");
    for hunk in diff::between("", &file.text, &text).hunks {
        println!("@@ line {} @@", hunk.new_start);
        hunk.text
            .lines()
            .filter(|line| !line.starts_with('\\'))
            .for_each(|line| println!("{line}"));
    }
    Ok(())
}
