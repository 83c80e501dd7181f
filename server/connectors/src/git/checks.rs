//! Runs the configured checks, each in a fresh checkout of the commit.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use super::mirror::Mirror;
use crate::ConnectorError;
use crate::process::{self, ProcessGroup};

/// How much of the end of a check's output the card shows.
const MAX_OUTPUT_BYTES: u64 = 4000;

/// The result of one check.
pub(super) struct CheckResult {
    pub name: String,
    pub has_passed: bool,
    /// "Passed", or "Failed" with the exit status. An approval covers this and not the output,
    /// which may contain timings.
    pub summary: String,
    pub output: String,
}

/// Runs every check on the commit or tag `object`.
pub(super) async fn run_all(
    mirror: &Mirror,
    object: &str,
) -> Result<Vec<CheckResult>, ConnectorError> {
    let mut results = Vec::new();
    for (name, argv) in &mirror.settings.checks {
        let scratch = tempfile::tempdir().map_err(ConnectorError::failed)?;
        let work = scratch.path().join("work");
        std::fs::create_dir(&work).map_err(ConnectorError::failed)?;
        let mut checkout =
            mirror.command(&["read-tree", "--reset", "-u", &format!("{object}^{{tree}}")]);
        checkout
            .env("GIT_INDEX_FILE", scratch.path().join("index"))
            .env("GIT_WORK_TREE", &work)
            .current_dir(&work);
        mirror.run(checkout, b"").await?;
        let checked = run_check(name, argv, object, scratch.path(), mirror.settings.timeout).await;
        results.push(checked.map_err(|error| {
            ConnectorError::Failed(format!("the check `{name}` gave no result: {error}"))
        })?);
    }
    Ok(results)
}

async fn run_check(
    name: &str,
    argv: &[String],
    object: &str,
    scratch: &Path,
    timeout: Duration,
) -> std::io::Result<CheckResult> {
    let mut log =
        File::options().read(true).append(true).create_new(true).open(scratch.join("log"))?;
    let mut command = process::command(argv.first().map_or("", String::as_str));
    command.args(argv.iter().skip(1)).current_dir(scratch.join("work"));
    command.env("HOME", scratch).env("COUNTERSIGN_COMMIT", object);
    let mut group = ProcessGroup::spawn(
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?),
    )?;
    let status = tokio::time::timeout(timeout, group.leader.wait()).await??;
    drop(group);

    let length = log.metadata()?.len();
    let mut tail = Vec::new();
    log.seek(SeekFrom::Start(length.saturating_sub(MAX_OUTPUT_BYTES)))?;
    log.take(MAX_OUTPUT_BYTES).read_to_end(&mut tail)?;
    let lead = if length > MAX_OUTPUT_BYTES { "The end of its output:\n" } else { "" };
    Ok(CheckResult {
        name: name.to_owned(),
        has_passed: status.success(),
        summary: if status.success() { "Passed".to_owned() } else { format!("Failed ({status})") },
        output: format!("{lead}{}", String::from_utf8_lossy(&tail).trim_end()),
    })
}
