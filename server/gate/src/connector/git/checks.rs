//! Runs the connector's checks, each in a fresh checkout of exactly the commit.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use super::mirror::Mirror;
use crate::connector::Fault;
use crate::process::{self, Group};

const SHOWN_BYTES: u64 = 4000;

pub(super) struct Checked {
    pub name: String,
    pub has_passed: bool,
    /// This is what an approval binds. The output may have times in it.
    pub verdict: String,
    pub output: String,
}

pub(super) async fn run(mirror: &Mirror, object: &str) -> Result<Vec<Checked>, Fault> {
    let mut results = Vec::new();
    for (name, words) in &mirror.settings.checks {
        let scratch = tempfile::tempdir().map_err(Fault::failed)?;
        let work = scratch.path().join("work");
        std::fs::create_dir(&work).map_err(Fault::failed)?;
        let mut checkout =
            mirror.command(&["read-tree", "--reset", "-u", &format!("{object}^{{tree}}")]);
        checkout
            .env("GIT_INDEX_FILE", scratch.path().join("index"))
            .env("GIT_WORK_TREE", &work)
            .current_dir(&work);
        mirror.succeed(checkout, b"").await?;
        let checked = check(name, words, object, scratch.path(), mirror.settings.timeout).await;
        results.push(checked.map_err(|error| {
            Fault::Failed(format!("the check `{name}` gave no result: {error}"))
        })?);
    }
    Ok(results)
}

async fn check(
    name: &str,
    words: &[String],
    object: &str,
    scratch: &Path,
    timeout: Duration,
) -> std::io::Result<Checked> {
    let mut log =
        File::options().read(true).append(true).create_new(true).open(scratch.join("log"))?;
    let mut command = process::command(words.first().map_or("", String::as_str));
    command.args(words.iter().skip(1)).current_dir(scratch.join("work"));
    command.env("HOME", scratch).env("COUNTERSIGN_COMMIT", object);
    let mut group = Group::spawn(
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?),
    )?;
    let status = tokio::time::timeout(timeout, group.leader.wait()).await??;
    drop(group);

    let (length, mut tail) = (log.metadata()?.len(), Vec::new());
    log.seek(SeekFrom::Start(length.saturating_sub(SHOWN_BYTES)))?;
    log.take(SHOWN_BYTES).read_to_end(&mut tail)?;
    let lead = if length > SHOWN_BYTES { "The end of its output:\n" } else { "" };
    Ok(Checked {
        name: name.to_owned(),
        has_passed: status.success(),
        verdict: if status.success() { "Passed".to_owned() } else { format!("Failed ({status})") },
        output: format!("{lead}{}", String::from_utf8_lossy(&tail).trim_end()),
    })
}
