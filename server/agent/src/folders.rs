//! The folders in which tokens, undo snapshots and records of released calls are stored.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;

const APPLICATION: &str = "countersign";
const NO_HOME: &str = "there is no home folder; set HOME";
const CLEANUP_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
const RETENTION: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Returns the folder that an environment variable names, unless the variable is unset or empty.
pub fn from_env(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

pub fn home() -> Result<PathBuf> {
    etcetera::home_dir().context(NO_HOME)
}

/// Returns the folder for tokens, which is `~/.config/countersign` by default.
pub fn config() -> Result<PathBuf> {
    Ok(base_folders()?.config_dir().join(APPLICATION))
}

/// Returns the folder for one `kind` of state, which is `~/.local/state/countersign/KIND` by
/// default.
pub fn state(kind: &str) -> Result<PathBuf> {
    let base = base_folders()?;
    Ok(base.state_dir().unwrap_or_else(|| base.data_dir()).join(APPLICATION).join(kind))
}

fn base_folders() -> Result<impl BaseStrategy> {
    etcetera::choose_base_strategy().context(NO_HOME)
}

/// Creates `folder` and any missing parents, for their owner only.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Deletes the entries of `folder` that were last modified more than 30 days ago.
///
/// A marker file beside the folder limits this to once a day, so that hooks stay fast.
pub fn delete_old_entries(folder: &Path) {
    let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    let marker = folder.with_extension("tidied");
    if age(&marker).is_some_and(|age| age < CLEANUP_INTERVAL) || fs::write(&marker, "\n").is_err() {
        return;
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in entries.filter(|path| age(path).is_some_and(|age| age > RETENTION)) {
        drop(fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)));
    }
}
