//! Where the agent's side keeps what it must remember.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const KEEP_DAYS: u32 = 30;

pub fn named_by(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

pub fn home() -> Result<PathBuf> {
    std::env::home_dir().context("there is no home folder; set HOME")
}

pub fn config() -> Result<PathBuf> {
    own("XDG_CONFIG_HOME", ".config")
}

pub fn state(kind: &str) -> Result<PathBuf> {
    Ok(own("XDG_STATE_HOME", ".local/state")?.join(kind))
}

fn own(variable: &str, usual: &str) -> Result<PathBuf> {
    Ok(named_by(variable)
        .map_or_else(|| home().map(|home| home.join(usual)), Ok)?
        .join("countersign"))
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Once a day, deletes what has lain in `folder` for a month.
pub fn forget_old(folder: &Path) {
    let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    let mark = folder.with_extension("tidied");
    if age(&mark).is_some_and(|age| age < DAY) || fs::write(&mark, "\n").is_err() {
        return;
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in entries.filter(|path| age(path).is_some_and(|age| age > DAY * KEEP_DAYS)) {
        drop(fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)));
    }
}
