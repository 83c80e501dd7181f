//! A host's managed settings, which only the machine's administrator can write.
//!
//! A repository's settings can turn off a hook in the user's settings, but not a managed one.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use countersign_disk::text_file::TextFile;
use toml_edit::{DocumentMut, Item, table, value};

use super::Host;
use crate::folders;

/// Names a folder to use in place of `/`, as when an image is built.
const ROOT_VARIABLE: &str = "COUNTERSIGN_MANAGED_ROOT";

/// Returns the file that holds the host's managed hooks.
pub fn settings_path(host: Host) -> PathBuf {
    let file = match (host, cfg!(target_os = "macos")) {
        (Host::ClaudeCode, false) => "etc/claude-code/managed-settings.json",
        (Host::ClaudeCode, true) => "Library/Application Support/ClaudeCode/managed-settings.json",
        (Host::Codex, _) => "etc/codex/hooks.json",
        (Host::Gemini, false) => "etc/gemini-cli/settings.json",
        (Host::Gemini, true) => "Library/Application Support/GeminiCli/settings.json",
    };
    folders::from_env(ROOT_VARIABLE).unwrap_or("/".into()).join(file)
}

/// The file in which an administrator turns Codex's features, such as hooks, on or off for every
/// user.
pub struct CodexRequirements {
    pub file: TextFile,
    document: DocumentMut,
}

impl CodexRequirements {
    pub fn read() -> Result<Self> {
        let file = TextFile::read_or_empty(
            &settings_path(Host::Codex).with_file_name("requirements.toml"),
        )?;
        let document = file.text.parse().with_context(|| {
            format!("{} is left as it is, since codex could not read it", file.path.display())
        })?;
        Ok(Self { file, document })
    }

    /// Returns whether hooks are required to be on or off. `None` leaves that to other settings.
    pub fn hooks_enabled(&self) -> Option<bool> {
        self.document.get("features")?.get("hooks").and_then(Item::as_bool)
    }

    /// Returns the file's text with hooks required to be on.
    pub fn with_hooks_on(&self) -> Result<String> {
        let path = self.file.path.display();
        let mut document = self.document.clone();
        ensure!(
            self.hooks_enabled() != Some(false),
            "{path} turns all hooks off; turn them on first"
        );
        if self.hooks_enabled().is_none() {
            let features = document.entry("features").or_insert(table()).as_table_like_mut();
            features
                .with_context(|| format!("`features` in {path} is not a table"))?
                .insert("hooks", value(true));
        }
        Ok(document.to_string())
    }
}

/// Writes a file that every user can read. Falls back to `sudo` if this user may not write it.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let real = countersign_disk::resolve(path);
    let written = match write_directly(&real, text) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => write_with_sudo(&real, text),
        written => written.map_err(Into::into),
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn write_directly(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    if !folder.exists() {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        // The umask may have made the folder private, and a host skips settings that it cannot
        // open.
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(io::Error::from)
}

fn write_with_sudo(path: &Path, text: &str) -> Result<()> {
    const SCRIPT: &str = r#"umask 022 && mkdir -p "${2%/*}" && install -m 644 "$1" "$2""#;
    let mut staged = tempfile::NamedTempFile::new()?;
    staged.write_all(text.as_bytes())?;
    eprintln!("Only an administrator can write {}, so sudo does that.", path.display());
    let status = Command::new("sudo")
        .args(["sh", "-c", SCRIPT, "sh"])
        .args([staged.path(), path])
        .status()
        .context("sudo cannot be run; have an administrator run this command first")?;
    ensure!(
        status.success(),
        "sudo did not write the file; have an administrator run this command first"
    );
    Ok(())
}
