//! `hook install` and `hook uninstall`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use countersign_core::policy::Weakness;
use countersign_disk::diff;
use countersign_disk::text_file::{self, TextFile};
use jsonc_parser::cst::CstInputValue;

use super::managed::{self, CodexRequirements};
use super::settings::{self, HostSettings};
use super::token::TokenSource;
use super::{Host, exposure};
use crate::client::ConnectionOptions;

/// How long a call may wait for a person, by default, before the agent is told to send it again.
const PRE_TOOL_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the hook has to report a call's outcome.
const POST_TOOL_TIMEOUT: Duration = Duration::from_secs(60);

/// The options that choose which settings file to change.
#[derive(Args)]
pub struct SettingsOptions {
    #[arg(value_name = "HOST")]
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
    options: &SettingsOptions,
    connection: &ConnectionOptions,
    timeout: Option<Duration>,
) -> Result<()> {
    let SettingsOptions { host, managed, .. } = *options;
    let (file, settings) = options.read()?;
    ensure!(
        !settings.disables_hooks(),
        "{} turns all hooks off; turn them on first",
        file.path.display()
    );
    ensure_no_other_copy(host, &file.path)?;

    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let url = connection.parse_url()?;
    let token = TokenSource::choose(host, managed, connection)?;
    let command = shlex::try_join([program.as_str(), "hook", host.name(), "--url", url.as_str()])?
        + &token.shell_option()?;
    replace_hooks(&settings, options, &command, timeout.unwrap_or(PRE_TOOL_TIMEOUT))
        .with_context(|| format!("cannot change {}", file.path.display()))?;

    if managed && host == Host::Codex {
        let requirements = CodexRequirements::read()?;
        options.save(&requirements.file, &requirements.with_hooks_on()?)?;
    }
    token.save()?;
    options.save(&file, &settings.text())?;

    eprintln!("{}", next_step(host, managed));
    if let Some(Weakness { what, advice }) = exposure::check_hook(host, &file.path) {
        eprintln!("warning: {what}.\n  help: {advice}");
    }
    Ok(())
}

/// Fails if the hook is in a settings file other than `path` that the host also reads.
fn ensure_no_other_copy(host: Host, path: &Path) -> Result<()> {
    let real =
        |path: &Path| std::path::absolute(path).map(|path| countersign_disk::resolve(&path)).ok();
    for (other, _) in settings::files_with_hook(host) {
        ensure!(
            real(&other) == real(path),
            "{} has the hook already, and a second one would block each call\n  help: uninstall that first",
            other.display()
        );
    }
    Ok(())
}

/// Replaces Countersign's hooks in `settings` with ones that run `command` before and after a tool.
fn replace_hooks(
    settings: &HostSettings,
    options: &SettingsOptions,
    command: &str,
    timeout: Duration,
) -> Result<()> {
    let host = options.host;
    let mut name = None;
    if options.managed && host == Host::Gemini {
        // A repository can turn off any Gemini hook whose name it knows, so the name is random.
        let random = || format!("countersign-{:016x}", rand::random::<u64>());
        name = Some(settings.hook_name().unwrap_or_else(random));
        settings.enable_gemini_hooks()?;
    }
    let hook = |command: String, timeout: Duration| {
        let units = timeout.as_millis().div_ceil(host.timeout_unit().as_millis());
        let mut hook = vec![
            ("type".into(), "command".into()),
            ("command".into(), command.into()),
            ("timeout".into(), CstInputValue::Number(units.to_string())),
        ];
        hook.extend(name.clone().map(|name| ("name".to_owned(), name.into())));
        hook
    };
    // With `|| exit 2`, the shell blocks the call if the hook crashes or its program is missing.
    let mut before = hook(format!("{command} --timeout {}s || exit 2", timeout.as_secs()), timeout);
    if host != Host::Gemini {
        before.push(("onFailure".into(), "block".into()));
    }
    settings.remove_own_hooks();
    settings.add_hook(host.pre_tool_event(), before)?;
    for event in host.post_tool_events() {
        settings.add_hook(event, hook(command.to_owned(), POST_TOOL_TIMEOUT))?;
    }
    Ok(())
}

/// Returns what the user must do for a new hook to take effect.
fn next_step(host: Host, is_managed: bool) -> &'static str {
    match host {
        Host::ClaudeCode => "Restart Claude Code for the hook to take effect.",
        Host::Codex if is_managed => "Restart Codex for the hook to take effect.",
        Host::Codex => "Codex skips a hook until you trust it: start Codex, and do that in /hooks.",
        Host::Gemini => {
            "Restart Gemini CLI. It runs no hook in a folder that you have not trusted, and lets a \
             call through if both the hook and its shell are killed."
        }
    }
}

/// Removes the hook from a host's settings, and prints the change.
pub fn uninstall(options: &SettingsOptions) -> Result<()> {
    let (file, settings) = options.read()?;
    settings.remove_own_hooks();
    options.save(&file, &settings.text())?;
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
