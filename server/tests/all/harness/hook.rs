//! Stand-ins for coding agents, which send events to `countersign hook` as the real hosts do.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Browser, CommandOutput, Db, Program, TestGate};

pub const HOSTS: [&str; 3] = ["claude-code", "codex", "gemini"];

/// One coding agent, with a project folder of its own.
#[derive(Clone)]
pub struct Host {
    pub name: &'static str,
    pub project: PathBuf,
    pub program: Program,
}

/// A gate with the `coding` preset, an admin, and a home folder for the hosts.
pub struct HookFixture {
    pub gate: TestGate,
    pub admin: Browser,
    pub token: String,
    pub home: TempDir,
}

impl HookFixture {
    pub async fn new() -> Self {
        let gate =
            TestGate::with_policy(Db::Sqlite, include_str!("../../../presets/coding.toml")).await;
        let (agent, admin) = gate.coder_and_admin().await;
        Self { gate, admin, token: agent.token, home: tempfile::tempdir().unwrap() }
    }

    pub fn host(&self, name: &'static str) -> Host {
        self.host_at(name, &self.gate.url)
    }

    /// Returns a host whose hook calls the gate at `url`.
    pub fn host_at(&self, name: &'static str, url: &str) -> Host {
        let project = self.home.path().join(name);
        fs::create_dir_all(project.join(".git")).unwrap();
        let program = Program::at(&project).for_agent(url, &self.token).at_home(self.home.path());
        Host { name, project, program }
    }
}

impl Host {
    /// Returns the event that the host sends before it runs `tool`.
    pub fn event(&self, tool: &str, input: Value) -> Value {
        let mut event = json!({
            "session_id": self.name, "transcript_path": "/dev/null", "cwd": self.project,
            "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input,
        });
        match self.name {
            "gemini" => event["hook_event_name"] = json!("BeforeTool"),
            _ => event["tool_use_id"] = json!(format!("call_{}", rand::random::<u32>())),
        }
        event
    }

    /// Returns the event for a shell command.
    pub fn shell(&self, command: &str) -> Value {
        self.event(
            if self.name == "gemini" { "run_shell_command" } else { "Bash" },
            json!({ "command": command }),
        )
    }

    /// Returns the event for an edit that replaces the line `one` with `two`.
    pub fn edit(&self, path: &str) -> Value {
        let replace = json!({ "file_path": self.project.join(path), "old_string": "one", "new_string": "two" });
        let patch =
            format!("*** Begin Patch\n*** Update File: {path}\n@@\n-one\n+two\n*** End Patch\n");
        match self.name {
            "claude-code" => self.event("Edit", replace),
            "codex" => self.event("apply_patch", json!({ "command": patch })),
            _ => self.event("replace", replace),
        }
    }

    /// Returns the event that follows `before` once the tool has run, with the keys of `more`
    /// added.
    pub fn after_event(&self, before: &Value, more: Value) -> Value {
        let mut event = before.clone();
        event["hook_event_name"] =
            json!(if self.name == "gemini" { "AfterTool" } else { "PostToolUse" });
        event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        event
    }

    /// Runs the hook on `event`. `options` is empty or starts with a space.
    pub async fn hook(&self, options: &str, event: impl ToString) -> CommandOutput {
        let (program, event) = (self.program.clone(), event.to_string());
        let arguments = format!("hook {}{options}", self.name);
        tokio::task::spawn_blocking(move || program.run_with_input(&arguments, event.as_bytes()))
            .await
            .unwrap()
    }

    /// Asserts that the hook lets the call run, and prints nothing.
    pub async fn assert_allows(&self, event: &Value) {
        let output = self.hook("", event).await.assert_ok();
        assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("", ""));
    }

    /// Asserts that the hook blocks the call as denied, and names `resource`.
    pub async fn assert_denies(&self, event: Value, resource: &str) {
        assert_blocked(self.hook(" --timeout 5", event).await, &["status: denied", resource]);
    }

    pub fn write(&self, path: &str, contents: &str) {
        fs::create_dir_all(self.project.join(path).parent().unwrap()).unwrap();
        fs::write(self.project.join(path), contents).unwrap();
    }
}

/// Asserts that the hook blocked the call in the way that all three hosts understand: exit code 2,
/// nothing on stdout, and a message with each of `fragments` on stderr.
#[track_caller]
pub fn assert_blocked(output: CommandOutput, fragments: &[&str]) {
    assert_eq!((output.code, output.stdout.as_str()), (2, ""), "{}", output.stderr);
    output.assert_fails_with(fragments);
}
