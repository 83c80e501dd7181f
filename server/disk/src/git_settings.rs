//! Finds credentials in git's settings, such as a token in a remote's URL.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use countersign_core::resource::PrintedGitSettings;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The shortest user name in a URL that is assumed to be a token, even with no password.
const MIN_TOKEN_BYTES: usize = 20;
const SECRET_KEY_ENDINGS: [&str; 6] =
    ["extraheader", "token", "password", "pass", "secret", "apikey"];

/// Returns the settings files that hold a credential which git would print. Git runs in `folder`,
/// and `printed` says which settings it prints.
pub(crate) fn files_with_credentials(
    folder: &Path,
    printed: &BTreeSet<PrintedGitSettings>,
) -> BTreeSet<PathBuf> {
    let listing = run_git(folder, &["config", "--list", "--show-origin", "-z"]).unwrap_or_default();
    let mut fields = listing.split('\0');
    let mut files = BTreeSet::new();
    while let (Some(origin), Some(setting)) = (fields.next(), fields.next()) {
        let (key, value) = setting.split_once('\n').unwrap_or((setting, ""));
        if printed.iter().any(|settings| settings.includes(key)) && is_credential(key, value) {
            // Git gives the path of the repository's file relative to the top of the work tree. A
            // setting that comes from the environment is attributed to that file.
            let top = run_git(folder, &["rev-parse", "--show-cdup"]).unwrap_or_default();
            let file = origin.strip_prefix("file:").unwrap_or(".git/config");
            files.insert(folder.join(top.trim_end()).join(file));
        }
    }
    files
}

/// Returns whether `path` is the settings file of a repository or a submodule, and holds a
/// credential.
pub(crate) fn holds_credential(path: &Path) -> bool {
    let is_settings =
        path.file_name().is_some_and(|name| name == "config" || name == "config.worktree")
            && path.iter().any(|component| component == ".git")
            && path.is_file();
    let mut bytes = Vec::new();
    is_settings
        && File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
            .is_ok()
        && String::from_utf8_lossy(&bytes).lines().any(|line| {
            let (key, value) = line.split_once('=').unwrap_or((line, ""));
            is_credential(key.trim(), value.trim())
        })
}

/// Runs git in `folder` and returns its standard output, whatever its exit status.
fn run_git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let output =
        Command::new("git").args(arguments).current_dir(folder).stdin(Stdio::null()).output();
    Some(String::from_utf8_lossy(&output.ok()?.stdout).into_owned())
}

fn is_credential(key: &str, value: &str) -> bool {
    let key = key.to_lowercase();
    let is_flag = ["", "true", "false"].contains(&value);
    let is_secret_key = SECRET_KEY_ENDINGS.iter().any(|ending| key.ends_with(ending));
    (is_secret_key && !is_flag)
        || value.contains("password=")
        || [key.as_str(), value].into_iter().any(has_url_with_credential)
}

fn has_url_with_credential(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| {
        let authority = rest.split('/').next().unwrap_or_default();
        let user = authority.rsplit_once('@').map_or("", |(user, _)| user);
        user.contains(':') || user.len() >= MIN_TOKEN_BYTES
    })
}
