//! The real binary.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub struct Program(PathBuf);

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Killed, with no chance to tidy up, when dropped.
pub struct Serving(Child);

impl Program {
    pub fn at(folder: &Path) -> Self {
        Self(folder.to_owned())
    }

    fn spawn(&self, arguments: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_countersign"));
        command.current_dir(&self.0).args(arguments.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.feed(arguments, b"")
    }

    pub fn feed(&self, arguments: &str, input: &[u8]) -> Ran {
        let mut child = self.spawn(arguments);
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// Returns once the gate listens.
    pub fn serve(&self) -> Serving {
        let mut serving = Serving(self.spawn("serve"));
        let mut lines =
            BufReader::new(serving.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let mut said = Vec::new();
        let listens = lines.any(|line| {
            said.push(line.clone());
            line.contains("listening on")
        });
        assert!(listens, "{said:?}");
        serving
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails_saying(self, words: &[&str]) -> Self {
        assert_ne!(self.code, 0, "{}", self.stdout);
        words.iter().for_each(|word| {
            assert!(self.stderr.contains(word), "no `{word}` in: {}", self.stderr)
        });
        self
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
