//! The gate's own bare repository. The gate runs git nowhere else.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Output, Stdio};
use std::sync::Arc;

use countersign_core::diagnostic::excerpt;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::{Mutex, MutexGuard};

use super::{GitSettings, RefUpdate};
use crate::{ConnectorError, Outcome};
use countersign_http_client::redaction::redact;

const MAX_OUTPUT_BYTES: u64 = 64 << 20;
/// The prefix under which the mirror has the remote's refs.
pub(super) const REMOTE_REFS: &str = "refs/theirs";
/// The mirror's copy of the ref that was last fetched from the agent's repository.
const AGENT_REF: &str = "refs/ours";
/// The prefix of the refs that protect from pruning the objects that actions still need.
const NEEDED_REFS: &str = "refs/needed";

/// A bare repository into which the gate fetches from both the agent's repository and the remote.
#[derive(Clone)]
pub(super) struct Mirror {
    pub settings: Arc<GitSettings>,
    /// Lets only one task at a time wait for the lock on the folder, because waiting blocks a
    /// thread.
    lock_queue: Arc<Mutex<()>>,
}

/// Exclusive access to the mirror, until this is dropped.
struct MirrorLock<'a> {
    _folder: File,
    _queue: MutexGuard<'a, ()>,
}

/// Locks `folder`, and removes any lock files that a killed git process left in it.
///
/// Unlike git's lock files, this lock is released by the operating system when its process dies.
fn lock_folder(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let handle = File::open(folder)?;
    handle.lock()?;
    let mut folders = vec![folder.to_owned(), folder.join("objects/pack")];
    while let Some(next) = folders.pop() {
        for entry in fs::read_dir(next).into_iter().flatten() {
            let entry = entry?;
            let path = entry.path();
            if entry.file_type()?.is_dir() && path != folder.join("objects") {
                folders.push(path);
            } else if is_left_by_git(folder, &path) {
                fs::remove_file(path)?;
            }
        }
    }
    Ok(handle)
}

/// Returns whether `file` is one of git's lock files, or a `.keep` file that marks a pack being
/// fetched.
///
/// A ref's name cannot end in `.lock`. It can end in `.keep`, so that extension counts only under
/// `objects`.
fn is_left_by_git(folder: &Path, file: &Path) -> bool {
    file.extension().is_some_and(|extension| {
        extension == "lock" || (extension == "keep" && file.starts_with(folder.join("objects")))
    })
}

impl Mirror {
    pub fn new(settings: GitSettings) -> Self {
        Self { settings: Arc::new(settings), lock_queue: Arc::default() }
    }

    /// Builds a git command that works on the mirror.
    ///
    /// The remote's address is passed in the environment, where other users cannot read it.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let GitSettings { remote, env, mirror, .. } = &*self.settings;
        let mut command = crate::process::command("git");
        command.envs([
            ("LC_ALL", "C"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
        ]);
        command
            .envs(env.iter().map(|(name, value)| (name, value.expose_secret())))
            .env("GIT_DIR", mirror);
        // Garbage collection is off, so that commits replaced by a forced push remain for its undo.
        let config = [
            ("remote.target.url", remote.expose_secret()),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            ("core.hooksPath", "/dev/null"),
        ];
        for (number, (key, value)) in config.into_iter().enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{number}"), key)
                .env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        command.env("GIT_CONFIG_COUNT", config.len().to_string()).args(arguments).current_dir("/");
        command
    }

    /// Runs `command` with `input` on stdin, and returns its output whatever its exit status.
    pub async fn run_unchecked(
        &self,
        mut command: Command,
        input: &[u8],
    ) -> Result<Output, ConnectorError> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command
            .spawn()
            .map_err(|error| ConnectorError::Failed(format!("git cannot be run: {error}")))?;
        let (stdin, stdout) = (child.stdin.take(), child.stdout.take());
        let write_stdin = async move {
            if let Some(mut stdin) = stdin {
                drop(stdin.write_all(input).await)
            }
        };
        let read_stdout = async move {
            let mut bytes = Vec::new();
            stdout?.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await.ok()?;
            ((bytes.len() as u64) < MAX_OUTPUT_BYTES).then_some(bytes)
        };
        let all = async { tokio::join!(write_stdin, read_stdout, child.wait_with_output()) };
        let (_, stdout, output) = tokio::time::timeout(self.settings.timeout, all)
            .await
            .map_err(|_| ConnectorError::failed("git ran past its time-out"))?;
        let stdout = stdout.ok_or_else(|| {
            ConnectorError::failed("the push is too large to measure; publish it in parts")
        })?;
        Ok(Output { stdout, ..output.map_err(ConnectorError::failed)? })
    }

    /// Runs `command` with `input` on stdin, and returns its stdout. Fails if git does.
    pub async fn run(&self, command: Command, input: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let output = self.run_unchecked(command, input).await?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(ConnectorError::Failed(self.error_message(&output)))
        }
    }

    /// Runs git with `arguments`, and returns its stdout as text. Fails if git does.
    pub async fn git(&self, arguments: &[&str]) -> Result<String, ConnectorError> {
        Ok(String::from_utf8_lossy(&self.run(self.command(arguments), b"").await?).into_owned())
    }

    /// Returns an excerpt of git's stderr, with secrets redacted.
    fn error_message(&self, output: &Output) -> String {
        let secrets = self.settings.env.values().chain([&self.settings.remote]);
        format!(
            "git says: {}",
            excerpt(redact(secrets, &String::from_utf8_lossy(&output.stderr)).trim())
        )
    }

    /// Fails unless `name` is a valid ref name, so that git cannot read it as a pattern, a range or
    /// an option.
    pub async fn check_ref_name(&self, name: &str) -> Result<(), ConnectorError> {
        let is_valid = !name.contains('\0')
            && self
                .run_unchecked(self.command(&["check-ref-format", name]), b"")
                .await?
                .status
                .success();
        is_valid.then_some(()).ok_or_else(|| {
            ConnectorError::invalid_arguments(format!(
                "`{}` is not a name that git allows",
                excerpt(name)
            ))
        })
    }

    /// Locks the mirror against changes by any other task or process. Creates the mirror if it does
    /// not exist.
    async fn lock(&self) -> Result<MirrorLock<'_>, ConnectorError> {
        let queue = self.lock_queue.lock().await;
        let folder = self.settings.mirror.clone();
        let locked = tokio::task::spawn_blocking(move || lock_folder(&folder)).await;
        let folder = locked.map_err(ConnectorError::failed)?.map_err(ConnectorError::failed)?;
        if !["HEAD", "objects", "refs"].iter().all(|name| self.settings.mirror.join(name).exists())
        {
            self.git(&["init", "--bare", "--quiet", "--template="]).await?;
        }
        Ok(MirrorLock { _folder: folder, _queue: queue })
    }

    /// Fetches all of the remote's branches and tags. Returns the object that the ref `name` points
    /// to there, if it exists.
    pub async fn fetch_remote(&self, name: &str) -> Result<Option<String>, ConnectorError> {
        let _lock = self.lock().await?;
        let [heads, tags] =
            ["heads", "tags"].map(|kind| format!("+refs/{kind}/*:{REMOTE_REFS}/{kind}/*"));
        // Without `--update-shallow`, git skips the refs of a shallow remote and still exits 0.
        let fetch = ["fetch", "--quiet", "--prune", "--no-tags", "--update-shallow"];
        self.git(&[&fetch[..], &["target", &heads, &tags]].concat()).await?;
        self.resolve_ref(&name.replacen("refs", REMOTE_REFS, 1)).await
    }

    /// Returns the object that the mirror's ref `name` points to, if it exists.
    async fn resolve_ref(&self, name: &str) -> Result<Option<String>, ConnectorError> {
        let listed = self.git(&["for-each-ref", "--format=%(refname) %(objectname)", name]).await?;
        let object = listed.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(object.map(str::to_owned))
    }

    async fn has_object(&self, object: &str) -> bool {
        self.git(&["cat-file", "-e", object]).await.is_ok()
    }

    /// Fetches a ref or an object from the agent's repository, and returns the object's id.
    pub async fn fetch_local(&self, ref_or_object: &str) -> Result<String, ConnectorError> {
        let _lock = self.lock().await?;
        if !ref_or_object.starts_with("refs/") && self.has_object(ref_or_object).await {
            return Ok(ref_or_object.to_owned());
        }
        // Git can skip updating the ref and still exit 0. Delete the ref first, so that an earlier
        // commit is not taken for the result.
        self.git(&["update-ref", "-d", AGENT_REF]).await?;
        // Serving a fetch is the one thing that git does safely in another user's repository.
        let serve = "--upload-pack=git -c 'safe.directory=*' upload-pack";
        let from = format!("{}/", self.settings.repository.as_str());
        let refspec = format!("+{ref_or_object}:{AGENT_REF}");
        self.git(&["fetch", "--quiet", "--no-tags", serve, &from, &refspec]).await?;
        self.resolve_ref(AGENT_REF).await?.ok_or_else(|| {
            ConnectorError::failed(
                "the repository is a shallow clone, and the remote lacks the history that it \
                 leaves out; run `git fetch --unshallow` first",
            )
        })
    }

    /// Deletes every object that is reachable neither from the remote's refs nor from `needed`.
    pub async fn prune(&self, needed: &BTreeSet<String>) -> Result<(), ConnectorError> {
        let _lock = self.lock().await?;
        let old = self
            .git(&["for-each-ref", "--format=delete %(refname)", AGENT_REF, NEEDED_REFS])
            .await?;
        self.run(self.command(&["update-ref", "--stdin"]), old.as_bytes()).await?;
        let wanted: String = needed.iter().map(|object| format!("{object}\n")).collect();
        let list = self.command(&["cat-file", "--batch-check=%(objectname)"]);
        let listed = self.run(list, wanted.as_bytes()).await?;
        let new: String = String::from_utf8_lossy(&listed)
            .lines()
            .filter(|line| needed.contains(*line))
            .map(|object| format!("create {NEEDED_REFS}/{object} {object}\n"))
            .collect();
        self.run(self.command(&["update-ref", "--stdin"]), new.as_bytes()).await?;
        self.git(&["repack", "-a", "-d", "--quiet"]).await?;
        self.git(&["prune", "--expire=now"]).await.map(drop)
    }

    /// Pushes the update. The remote accepts it only if its ref still points to `old`.
    pub async fn push(&self, RefUpdate { name, old, new }: &RefUpdate) -> Outcome {
        let lease = format!("--force-with-lease={name}:{}", old.as_deref().unwrap_or_default());
        let refspec = format!("{}:{name}", new.as_deref().unwrap_or_default());
        let push = self.command(&[
            "push",
            "--porcelain",
            "--no-verify",
            "--no-follow-tags",
            &lease,
            "target",
            &refspec,
        ]);
        let output = match self.run_unchecked(push, b"").await {
            Ok(output) => output,
            Err(_) => return Outcome::Unknown("git did not finish".to_owned()),
        };
        let report = String::from_utf8_lossy(&output.stdout);
        match report.lines().find(|line| line.starts_with('!')) {
            None if output.status.success() => {
                Outcome::success(&json!({ "ref": name, "old": old, "new": new }))
            }
            Some(line) if line.contains("stale info") => Outcome::TargetChanged,
            Some(line) if line.contains("rejected]") => Outcome::Failed(format!(
                "the remote refused the push; {}",
                self.error_message(&output)
            )),
            _ => Outcome::Unknown(self.error_message(&output)),
        }
    }
}
