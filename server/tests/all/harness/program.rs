//! The real binary.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

#[derive(Clone)]
pub struct Program {
    folder: PathBuf,
    env: Vec<(&'static str, OsString)>,
    /// A shell's commands, which run first.
    pub limits: &'static str,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Killed, with no chance to tidy up, when dropped.
pub struct Serving(pub Child);

impl Program {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), env: Vec::new(), limits: "" }.at_home(folder)
    }

    pub fn at_home(mut self, home: &Path) -> Self {
        // No test may read or write the managed settings of the machine that it runs on.
        self.env.extend([
            ("HOME", home.into()),
            ("COUNTERSIGN_MANAGED_ROOT", home.join("machine").into()),
        ]);
        self
    }

    pub fn for_agent(mut self, url: &str, token: &str) -> Self {
        self.env.extend([("COUNTERSIGN_URL", url.into()), ("COUNTERSIGN_TOKEN", token.into())]);
        self
    }

    fn spawn(&self, arguments: &str) -> Child {
        let program =
            std::env::var("COUNTERSIGN").unwrap_or(env!("CARGO_BIN_EXE_countersign").to_owned());
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{} exec \"$0\" \"$@\"", self.limits), &program]);
        // Nothing of the user's own agents or settings may be reached.
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs(self.env.clone());
        command.current_dir(&self.folder).args(arguments.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.feed(arguments, b"")
    }

    pub fn feed(&self, arguments: &str, input: &[u8]) -> Ran {
        let mut child = self.spawn(arguments);
        // It may end without reading.
        drop(child.stdin.take().unwrap().write_all(input));
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// Returns once the gate listens.
    pub fn serve(&self) -> Serving {
        self.start("serve")
    }

    pub fn start(&self, arguments: &str) -> Serving {
        let mut serving = Serving(self.spawn(arguments));
        let mut lines =
            BufReader::new(serving.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut said = Vec::new();
        let listens = lines.any(|line| {
            said.push(line.clone());
            line.contains("listening on")
        });
        assert!(listens, "{said:?}");
        // A full pipe would stop it.
        std::thread::spawn(move || lines.count());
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
    pub fn prints(self, words: &[&str]) -> Self {
        words.iter().for_each(|word| {
            assert!(self.stdout.contains(word), "no `{word}` in: {}{}", self.stdout, self.stderr)
        });
        self.ok()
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
