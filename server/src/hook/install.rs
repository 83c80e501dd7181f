//! `hook install` and `hook uninstall`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use countersign_core::hash::sha256;
use countersign_core::policy::Weakness;
use countersign_disk::diff;
use jsonc_parser::cst::CstInputValue;

use super::managed::{self, CodexRequirements};
use super::settings::{self, HostSettings};
use super::{Host, exposure};
use crate::client::{ConnectionOptions, TOKEN_VARIABLE, folders};
use crate::text_file::{self, TextFile};

/// How long a call may wait for a person, by default, before the agent is told to send it again.
const PRE_TOOL_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the hook has to report a call's outcome.
const POST_TOOL_TIMEOUT: Duration = Duration::from_secs(60);

/// The options that choose which settings file to change.
#[derive(Args)]
pub struct SettingsOptions {
    #[arg(value_name = "AGENT")]
    host: Host,
    /// Change the machine's managed settings, where no repository can turn the hook off. This may
    /// run sudo
    #[arg(long, conflicts_with_all = ["project", "settings"])]
    managed: bool,
    /// Change this project's settings, and not your own
    #[arg(long)]
    project: bool,
    /// Change this file
    #[arg(long, value_name = "FILE", conflicts_with = "project")]
    settings: Option<PathBuf>,
}

/// Adds the hook to a host's settings, saves the agent's token, and prints the change.
pub fn install(
    target: &SettingsOptions,
    connection: &ConnectionOptions,
    timeout: Option<Duration>,
) -> Result<()> {
    let (host, timeout) = (target.host, timeout.unwrap_or(PRE_TOOL_TIMEOUT));
    let (file, settings) = target.read()?;
    ensure!(
        !settings.disables_hooks(),
        "{} turns all hooks off; turn them on first",
        file.path.display()
    );
    let real =
        |path: &Path| std::path::absolute(path).map(|path| countersign_disk::resolve(&path)).ok();
    if let Some((other, _)) = settings::files_with_hook(host)
        .into_iter()
        .find(|(installed, _)| real(installed) != real(&file.path))
    {
        bail!(
            "{} has the hook already, and a second one would block each call\n  help: uninstall that first",
            other.display()
        );
    }
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let mut words = vec![
        program,
        "hook".into(),
        host.name().into(),
        "--url".into(),
        connection.parse_url()?.into(),
    ];
    // Put the token in a file. A host may hide variables from a hook, and would show them to the
    // agent's own commands.
    let token = connection.read_token().ok().filter(|_| connection.token_file.is_none());
    // Managed settings apply to every user, so they name a token file in each user's home folder.
    let in_home = (target.managed && connection.token_file.is_none())
        .then(|| format!(".config/countersign/{}.token", host.name()));
    let own_file = match &in_home {
        Some(path) => Some(folders::home()?.join(path)),
        None => token.as_deref().map(token_file).transpose()?,
    };
    if let Some(path) =
        connection.token_file.as_ref().or(own_file.as_ref()).filter(|_| in_home.is_none())
    {
        words.extend([
            "--token-file".into(),
            std::path::absolute(path)?.to_string_lossy().into_owned(),
        ]);
    }
    let mut command = shlex::try_join(words.iter().map(String::as_str))?;
    command.extend(in_home.iter().map(|path| format!(" --token-file ~/{path}")));

    // A repository can turn off any Gemini hook whose name it knows, so the name is random.
    let name = (target.managed && host == Host::Gemini).then(|| {
        settings
            .hook_name()
            .unwrap_or_else(|| format!("countersign-{:016x}", rand::random::<u64>()))
    });

    let hook = |command: String, timeout: Duration| {
        let ticks = timeout.as_millis().div_ceil(host.timeout_unit().as_millis());
        let timeout = CstInputValue::Number(ticks.to_string());
        let mut hook = vec![
            ("type".into(), "command".into()),
            ("command".into(), command.into()),
            ("timeout".into(), timeout),
        ];
        hook.extend(name.clone().map(|name| ("name".to_owned(), name.into())));
        hook
    };
    // With `|| exit 2`, the shell blocks the call if the hook crashes or its program is missing.
    let mut before = hook(format!("{command} --timeout {}s || exit 2", timeout.as_secs()), timeout);
    before.extend((host != Host::Gemini).then(|| ("onFailure".into(), "block".into())));
    if target.managed && host == Host::Gemini {
        settings
            .enable_gemini_hooks()
            .with_context(|| format!("cannot change {}", file.path.display()))?;
    }
    settings.remove_own_hooks();
    let add_hooks = || {
        settings.add_hook(host.pre_tool_event(), before)?;
        for event in host.post_tool_events() {
            settings.add_hook(event, hook(command.clone(), POST_TOOL_TIMEOUT))?;
        }
        anyhow::Ok(())
    };
    add_hooks().with_context(|| format!("cannot change {}", file.path.display()))?;

    if target.managed && host == Host::Codex {
        let requirements = CodexRequirements::read()?;
        target.save(&requirements.file, &requirements.with_hooks_on()?)?;
    }
    match (own_file, token) {
        (Some(path), Some(token)) => {
            text_file::write_atomically(&path, &token)?;
            eprintln!(
                "The hook reads its token from {}, so you can unset {TOKEN_VARIABLE}.",
                path.display()
            );
        }
        (Some(path), None) if !path.exists() => eprintln!(
            "{TOKEN_VARIABLE} is not set. The hook blocks every call until {} has a token.",
            path.display()
        ),
        (None, _) if connection.token_file.is_none() => {
            eprintln!(
                "{TOKEN_VARIABLE} is not set. The hook blocks every call until the agent has it in its environment."
            );
        }
        _ => {}
    }
    target.save(&file, &settings.text())?;
    match host {
        Host::ClaudeCode => eprintln!("Restart Claude Code for the hook to take effect."),
        Host::Codex if target.managed => eprintln!("Restart Codex for the hook to take effect."),
        Host::Codex => {
            eprintln!("Codex skips a hook until you trust it: start Codex, and do that in /hooks.")
        }
        Host::Gemini => {
            eprintln!(
                "Restart Gemini CLI. It runs no hook in a folder that you have not trusted, and lets a call through if both the hook and its shell are killed."
            )
        }
    }
    if let Some(Weakness { what, advice }) = exposure::check_hook(host, &file.path) {
        eprintln!("warning: {what}.\n  help: {advice}");
    }
    Ok(())
}

/// Removes the hook from a host's settings, and prints the change.
pub fn uninstall(target: &SettingsOptions) -> Result<()> {
    let (file, settings) = target.read()?;
    settings.remove_own_hooks();
    target.save(&file, &settings.text())?;
    eprintln!("To revoke the agent's token too, run `countersign agents revoke NAME`.");
    Ok(())
}

impl SettingsOptions {
    fn read(&self) -> Result<(TextFile, HostSettings)> {
        let path = match (&self.settings, self.project) {
            (Some(path), _) => path.clone(),
            (None, _) if self.managed => managed::settings_path(self.host),
            (None, true) => self.host.relative_settings_path().into(),
            (None, false) => self.host.user_settings_path()?,
        };
        let file = TextFile::read_or_empty(&path)?;
        let settings = HostSettings::parse(self.host, &file.text).with_context(|| {
            format!(
                "{} is left as it is, since {} could not read it",
                file.path.display(),
                self.host.name()
            )
        })?;
        Ok((file, settings))
    }

    /// Replaces the text of `file`, and prints the change.
    fn save(&self, file: &TextFile, text: &str) -> Result<()> {
        if text == file.text {
            eprintln!("{} needs no change.", file.path.display());
            return Ok(());
        }
        let write = if self.managed { managed::write } else { text_file::write_atomically };
        write(&file.path, text)?;
        print_change(file, text);
        Ok(())
    }
}

/// Returns the path at which to save `token`.
///
/// The path depends only on the token. Two installs then have the same command, which a host runs
/// only once.
fn token_file(token: &str) -> Result<PathBuf> {
    Ok(folders::config()?.join(format!("{}.token", sha256(token).short().replace(' ', ""))))
}

fn print_change(file: &TextFile, text: &str) {
    let path = file.path.display();
    println!("--- {path}\n+++ {path}");
    for hunk in diff::between("", &file.text, text).hunks {
        println!("@@ line {} @@", hunk.new_start);
        hunk.text
            .lines()
            .filter(|line| !line.starts_with('\\'))
            .for_each(|line| println!("{line}"));
    }
}
