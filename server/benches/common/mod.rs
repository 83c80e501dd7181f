//! Runs the real binary in a temporary folder.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct Site {
    pub folder: TempDir,
    pub address: SocketAddr,
}

/// A running process, which is killed when this value is dropped.
pub struct Running(pub Child);

impl Site {
    pub fn new(connectors: &str, policy: &str) -> Result<Self> {
        // Use the build folder, because the system's temporary folder may be in memory.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        std::fs::write(
            folder.path().join("countersign.toml"),
            format!("listen = '{address}'\n{connectors}"),
        )?;
        std::fs::write(folder.path().join("policy.toml"), policy)?;
        Ok(Self { folder, address })
    }

    pub fn program(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_countersign"));
        command.current_dir(self.folder.path());
        command
    }

    pub fn token(&self, name: &str, role: &str) -> Result<String> {
        let added = self.program().args(["agents", "add", name, "--role", role]).output()?;
        ensure!(added.status.success(), "{}", String::from_utf8_lossy(&added.stderr));
        Ok(String::from_utf8(added.stdout)?.trim().to_owned())
    }

    /// Starts the gate, and returns once it is listening.
    pub fn serve(&self) -> Result<Running> {
        let mut gate = Running(self.program().arg("serve").stderr(Stdio::piped()).spawn()?);
        let mut lines =
            BufReader::new(gate.0.stderr.as_mut().context("the gate has no stderr")?).lines();
        ensure!(
            lines.any(|line| line.is_ok_and(|line| line.contains("listening on"))),
            "the gate did not start"
        );
        Ok(gate)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

/// Returns a percentile of `times`, in milliseconds.
pub fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.sort_unstable();
    times.get(times.len() * percent / 100).map_or(0.0, |time| time.as_secs_f64() * 1e3)
}
