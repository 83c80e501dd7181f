//! Programs that the gate starts.

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// A process with all that it starts. They are killed when this is dropped.
pub(crate) struct Group {
    pub leader: Child,
    id: Option<Pid>,
}

/// It has the gate's `PATH`, and no other variable.
pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

impl Group {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        let leader = command.process_group(0).spawn()?;
        Ok(Self { id: leader.id().and_then(|id| Pid::from_raw(id.cast_signed())), leader })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.id.map(|id| kill_process_group(id, Signal::KILL));
    }
}
