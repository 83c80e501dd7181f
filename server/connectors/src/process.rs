//! Starts child processes, such as upstream servers and git.

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// A child process and every process that it starts. Dropping this value kills them all.
pub(crate) struct ProcessGroup {
    pub leader: Child,
    id: Option<Pid>,
}

/// Returns a command whose environment contains only the gate's `PATH`.
pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

impl ProcessGroup {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        let leader = command.process_group(0).spawn()?;
        Ok(Self { id: leader.id().and_then(|id| Pid::from_raw(id.cast_signed())), leader })
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.id.map(|id| kill_process_group(id, Signal::KILL));
    }
}
