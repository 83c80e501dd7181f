//! Runs the real `countersign` binary.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// The binary, with the folder and the environment in which it runs.
#[derive(Clone)]
pub struct Program {
    folder: PathBuf,
    env: Vec<(&'static str, OsString)>,
    /// Shell commands that run before the binary, such as `ulimit`.
    pub shell_setup: &'static str,
}

/// The exit code and the output of a finished command.
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A running server. Dropping this value kills the process without a clean shutdown.
pub struct ServerProcess(pub Child);

impl Program {
    /// Returns a program that has `folder` as its working directory and its home.
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), env: Vec::new(), shell_setup: "" }.at_home(folder)
    }

    pub fn at_home(mut self, home: &Path) -> Self {
        // No test may read or write the managed settings of the machine that it runs on.
        self.env.extend([
            ("HOME", home.into()),
            ("COUNTERSIGN_MANAGED_ROOT", home.join("machine").into()),
        ]);
        self
    }

    /// Sets the gate's address and the agent's token.
    pub fn for_agent(mut self, url: &str, token: &str) -> Self {
        self.env.extend([("COUNTERSIGN_URL", url.into()), ("COUNTERSIGN_TOKEN", token.into())]);
        self
    }

    /// Starts a command, with pipes for its input and output.
    pub fn spawn(&self, arguments: &str) -> Child {
        let program =
            std::env::var("COUNTERSIGN").unwrap_or(env!("CARGO_BIN_EXE_countersign").to_owned());
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{} exec \"$0\" \"$@\"", self.shell_setup), &program]);
        // Clear the environment, so that no test reaches the user's own agents or settings.
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs(self.env.clone());
        command.current_dir(&self.folder).args(arguments.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs a command to its end. `arguments` is split at spaces.
    pub fn run(&self, arguments: &str) -> CommandOutput {
        self.run_with_input(arguments, b"")
    }

    pub fn run_with_input(&self, arguments: &str, input: &[u8]) -> CommandOutput {
        let mut child = self.spawn(arguments);
        // The command may exit without reading its input.
        drop(child.stdin.take().unwrap().write_all(input));
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        CommandOutput { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// Runs `serve`, and returns once the gate is listening.
    pub fn serve(&self) -> ServerProcess {
        self.start("serve")
    }

    /// Runs a command that starts a gate, and returns once the gate is listening.
    pub fn start(&self, arguments: &str) -> ServerProcess {
        let mut server = ServerProcess(self.spawn(arguments));
        let mut lines =
            BufReader::new(server.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut printed = Vec::new();
        let is_listening = lines.any(|line| {
            printed.push(line.clone());
            line.contains("listening on")
        });
        assert!(is_listening, "{printed:?}");
        // Keep reading, because a full pipe would block the server.
        std::thread::spawn(move || lines.count());
        server
    }
}

impl CommandOutput {
    /// Asserts exit code 0.
    #[track_caller]
    pub fn assert_ok(self) -> Self {
        self.assert_code(0)
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn assert_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        self
    }

    /// Asserts exit code 0, and that stdout contains each of `fragments`.
    #[track_caller]
    pub fn assert_prints(self, fragments: &[&str]) -> Self {
        for fragment in fragments {
            assert!(
                self.stdout.contains(fragment),
                "no `{fragment}` in: {}{}",
                self.stdout,
                self.stderr
            );
        }
        self.assert_ok()
    }

    /// Asserts that the command failed, and that stderr contains each of `fragments`.
    #[track_caller]
    pub fn assert_fails_with(self, fragments: &[&str]) -> Self {
        assert_ne!(self.code, 0, "{}", self.stdout);
        for fragment in fragments {
            assert!(self.stderr.contains(fragment), "no `{fragment}` in: {}", self.stderr);
        }
        self
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
