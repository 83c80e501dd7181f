//! The gate's own bare repository, and the only place where it runs git.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Output, Stdio};
use std::sync::Arc;

use countersign_core::mistake::excerpt;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::{Mutex, MutexGuard};

use super::{GitSettings, Update};
use crate::connector::{Fault, Outcome};
use crate::secrets::redact;

const MAX_OUTPUT_BYTES: u64 = 64 << 20;
/// Where the remote's refs are copied to.
pub(super) const THEIRS: &str = "refs/theirs";
/// Where the agent's ref is copied to.
const OURS: &str = "refs/ours";
/// Where the objects that actions still need are named, so that pruning keeps them.
const NEEDED: &str = "refs/needed";

#[derive(Clone)]
pub(super) struct Mirror {
    pub settings: Arc<GitSettings>,
    /// Lets one task at a time wait for the lock on the folder, since each takes a thread.
    turn: Arc<Mutex<()>>,
}

struct MirrorLock<'a> {
    _folder: File,
    _turn: MutexGuard<'a, ()>,
}

/// Locks `folder`, and removes the lock files that a killed git left in it.
///
/// The system releases this lock when its process dies, which git's own lock files lack.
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

/// No ref's name can end in `.lock`. One can end in `.keep`, which marks a pack being fetched.
fn is_left_by_git(folder: &Path, file: &Path) -> bool {
    file.extension().is_some_and(|extension| {
        extension == "lock" || (extension == "keep" && file.starts_with(folder.join("objects")))
    })
}

impl Mirror {
    pub fn new(settings: GitSettings) -> Self {
        Self { settings: Arc::new(settings), turn: Arc::default() }
    }

    /// The remote's address is in the environment, where other users cannot read it.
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
        // With no collection, what a forced push replaced is still here for its undo.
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

    pub async fn output(&self, mut command: Command, input: &[u8]) -> Result<Output, Fault> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command
            .spawn()
            .map_err(|error| Fault::Failed(format!("git cannot be run: {error}")))?;
        let (stdin, stdout) = (child.stdin.take(), child.stdout.take());
        let feeding = async move {
            if let Some(mut stdin) = stdin {
                drop(stdin.write_all(input).await)
            }
        };
        let reading = async move {
            let mut bytes = Vec::new();
            stdout?.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await.ok()?;
            ((bytes.len() as u64) < MAX_OUTPUT_BYTES).then_some(bytes)
        };
        let all = async { tokio::join!(feeding, reading, child.wait_with_output()) };
        let (_, stdout, output) = tokio::time::timeout(self.settings.timeout, all)
            .await
            .map_err(|_| Fault::failed("git ran past its time-out"))?;
        let stdout = stdout
            .ok_or_else(|| Fault::failed("it is too large to measure; publish it in parts"))?;
        Ok(Output { stdout, ..output.map_err(Fault::failed)? })
    }

    pub async fn succeed(&self, command: Command, input: &[u8]) -> Result<Vec<u8>, Fault> {
        let output = self.output(command, input).await?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(Fault::Failed(self.said(&output)))
        }
    }

    pub async fn text(&self, arguments: &[&str]) -> Result<String, Fault> {
        Ok(String::from_utf8_lossy(&self.succeed(self.command(arguments), b"").await?).into_owned())
    }

    fn said(&self, output: &Output) -> String {
        let secrets = self.settings.env.values().chain([&self.settings.remote]);
        format!(
            "git says: {}",
            excerpt(redact(secrets, &String::from_utf8_lossy(&output.stderr)).trim())
        )
    }

    /// A name that git would read as a pattern, a range or an option is no name.
    pub async fn check_name(&self, name: &str) -> Result<(), Fault> {
        let is_sound = !name.contains('\0')
            && self.output(self.command(&["check-ref-format", name]), b"").await?.status.success();
        is_sound.then_some(()).ok_or_else(|| {
            Fault::invalid(format!("`{}` is not a name that git allows", excerpt(name)))
        })
    }

    /// Locks the mirror against every other change to it, by any process, and creates it if need be.
    async fn lock(&self) -> Result<MirrorLock<'_>, Fault> {
        let turn = self.turn.lock().await;
        let folder = self.settings.mirror.clone();
        let locked = tokio::task::spawn_blocking(move || lock_folder(&folder)).await;
        let folder = locked.map_err(Fault::failed)?.map_err(Fault::failed)?;
        if !["HEAD", "objects", "refs"].iter().all(|name| self.settings.mirror.join(name).exists())
        {
            self.text(&["init", "--bare", "--quiet", "--template="]).await?;
        }
        Ok(MirrorLock { _folder: folder, _turn: turn })
    }

    /// Copies all of the remote's branches and tags, and returns the object that `name` has there.
    pub async fn fetch_remote(&self, name: &str) -> Result<Option<String>, Fault> {
        let _lock = self.lock().await?;
        let [heads, tags] =
            ["heads", "tags"].map(|kind| format!("+refs/{kind}/*:{THEIRS}/{kind}/*"));
        // Without `--update-shallow`, git skips the refs of a shallow remote and still exits 0.
        let fetch = ["fetch", "--quiet", "--prune", "--no-tags", "--update-shallow"];
        self.text(&[&fetch[..], &["target", &heads, &tags]].concat()).await?;
        self.object_of(&name.replacen("refs", THEIRS, 1)).await
    }

    async fn object_of(&self, name: &str) -> Result<Option<String>, Fault> {
        let listed =
            self.text(&["for-each-ref", "--format=%(refname) %(objectname)", name]).await?;
        let object = listed.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(object.map(str::to_owned))
    }

    async fn has(&self, object: &str) -> bool {
        self.text(&["cat-file", "-e", object]).await.is_ok()
    }

    /// Copies a ref, or an object, from the agent's repository. Returns the object.
    pub async fn fetch_local(&self, what: &str) -> Result<String, Fault> {
        let _lock = self.lock().await?;
        if !what.starts_with("refs/") && self.has(what).await {
            return Ok(what.to_owned());
        }
        // Git can decline to update the ref and still exit 0, so it must not hold an earlier commit.
        self.text(&["update-ref", "-d", OURS]).await?;
        // Serving a fetch is the one thing that git does safely in another user's repository.
        let serve = "--upload-pack=git -c 'safe.directory=*' upload-pack";
        let (from, refspec) =
            (format!("{}/", self.settings.repository.as_str()), format!("+{what}:{OURS}"));
        self.text(&["fetch", "--quiet", "--no-tags", serve, &from, &refspec]).await?;
        self.object_of(OURS).await?.ok_or_else(|| {
            Fault::failed(
                "the repository is a shallow clone, and the remote lacks the history that it \
                 leaves out; run `git fetch --unshallow` first",
            )
        })
    }

    /// Deletes every object that neither the remote nor one of the objects in `needed` leads to.
    pub async fn prune(&self, needed: &BTreeSet<String>) -> Result<(), Fault> {
        let _lock = self.lock().await?;
        let old = self.text(&["for-each-ref", "--format=delete %(refname)", OURS, NEEDED]).await?;
        self.succeed(self.command(&["update-ref", "--stdin"]), old.as_bytes()).await?;
        let wanted: String = needed.iter().map(|object| format!("{object}\n")).collect();
        let list = self.command(&["cat-file", "--batch-check=%(objectname)"]);
        let listed = self.succeed(list, wanted.as_bytes()).await?;
        let new: String = String::from_utf8_lossy(&listed)
            .lines()
            .filter(|line| needed.contains(*line))
            .map(|object| format!("create {NEEDED}/{object} {object}\n"))
            .collect();
        self.succeed(self.command(&["update-ref", "--stdin"]), new.as_bytes()).await?;
        self.text(&["repack", "-a", "-d", "--quiet"]).await?;
        self.text(&["prune", "--expire=now"]).await.map(drop)
    }

    /// The remote takes it only if its ref is still `old`.
    pub async fn push(&self, Update { name, old, new }: &Update) -> Outcome {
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
        let output = match self.output(push, b"").await {
            Ok(output) => output,
            Err(_) => return Outcome::Unknown("git did not finish".to_owned()),
        };
        let report = String::from_utf8_lossy(&output.stdout);
        match report.lines().find(|line| line.starts_with('!')) {
            None if output.status.success() => {
                Outcome::success(&json!({ "ref": name, "old": old, "new": new }))
            }
            Some(line) if line.contains("stale info") => Outcome::TargetChanged,
            Some(line) if line.contains("rejected]") => {
                Outcome::Failed(format!("the remote refused it, and {}", self.said(&output)))
            }
            _ => Outcome::Unknown(self.said(&output)),
        }
    }
}
