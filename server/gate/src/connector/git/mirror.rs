//! The gate's own bare repository, and the only place where it runs git.

use std::process::{Output, Stdio};
use std::sync::Arc;

use countersign_core::mistake::excerpt;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Mutex;

use super::{GitSettings, Update};
use crate::connector::{Fault, Outcome};
use crate::secrets::redact;

const MAX_OUTPUT_BYTES: u64 = 64 << 20;
/// Where the remote's refs are copied to.
pub(super) const THEIRS: &str = "refs/theirs";

#[derive(Clone)]
pub(super) struct Mirror {
    pub settings: Arc<GitSettings>,
    fetching: Arc<Mutex<()>>,
}

impl Mirror {
    pub fn new(settings: GitSettings) -> Self {
        Self { settings: Arc::new(settings), fetching: Arc::default() }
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

    /// Copies all of the remote's branches and tags, and returns the object that `name` has there.
    pub async fn fetch_remote(&self, name: &str) -> Result<Option<String>, Fault> {
        let _fetching = self.fetching.lock().await;
        if !self.settings.mirror.join("HEAD").exists() {
            std::fs::create_dir_all(&self.settings.mirror).map_err(Fault::failed)?;
            self.text(&["init", "--bare", "--quiet", "--template="]).await?;
        }
        let [heads, tags] =
            ["heads", "tags"].map(|kind| format!("+refs/{kind}/*:{THEIRS}/{kind}/*"));
        self.text(&["fetch", "--quiet", "--prune", "--no-tags", "target", &heads, &tags]).await?;
        let copy = name.replacen("refs", THEIRS, 1);
        let listed =
            self.text(&["for-each-ref", "--format=%(refname) %(objectname)", &copy]).await?;
        Ok(listed
            .lines()
            .find_map(|line| line.strip_prefix(&copy)?.strip_prefix(' '))
            .map(str::to_owned))
    }

    /// Copies a ref, or an object, from the agent's repository. Returns the object.
    pub async fn fetch_local(&self, what: &str) -> Result<String, Fault> {
        let _fetching = self.fetching.lock().await;
        if !what.starts_with("refs/") && self.text(&["cat-file", "-e", what]).await.is_ok() {
            return Ok(what.to_owned());
        }
        // Serving a fetch is the one thing that git does safely in another user's repository.
        let serve = "--upload-pack=git -c 'safe.directory=*' upload-pack";
        let (from, refspec) =
            (format!("{}/", self.settings.repository.as_str()), format!("+{what}:refs/ours"));
        self.text(&["fetch", "--quiet", "--no-tags", serve, &from, &refspec]).await?;
        Ok(self.text(&["rev-parse", "--verify", "refs/ours"]).await?.trim().to_owned())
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
