//! Coding agents' hosts, as far as a hook sees them.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Browser, Db, Program, Ran, TestGate};

pub const HOSTS: [&str; 3] = ["claude-code", "codex", "gemini"];

#[derive(Clone)]
pub struct Host {
    pub name: &'static str,
    pub project: PathBuf,
    pub program: Program,
}

pub struct Desk {
    pub gate: TestGate,
    pub admin: Browser,
    pub token: String,
    pub home: TempDir,
}

impl Desk {
    pub async fn new() -> Self {
        let gate =
            TestGate::with_policy(Db::Sqlite, include_str!("../../../presets/coding.toml")).await;
        let (agent, admin) = gate.coder_and_admin().await;
        Self { gate, admin, token: agent.token, home: tempfile::tempdir().unwrap() }
    }

    pub fn host(&self, name: &'static str) -> Host {
        self.host_at(name, &self.gate.url)
    }

    pub fn host_at(&self, name: &'static str, url: &str) -> Host {
        let project = self.home.path().join(name);
        fs::create_dir_all(project.join(".git")).unwrap();
        let program = Program::at(&project).for_agent(url, &self.token).at_home(self.home.path());
        Host { name, project, program }
    }
}

impl Host {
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

    pub fn shell(&self, command: &str) -> Value {
        self.event(
            if self.name == "gemini" { "run_shell_command" } else { "Bash" },
            json!({ "command": command }),
        )
    }

    /// Replaces the line `one` with `two`.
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

    pub fn after(&self, before: &Value, more: Value) -> Value {
        let mut event = before.clone();
        event["hook_event_name"] =
            json!(if self.name == "gemini" { "AfterTool" } else { "PostToolUse" });
        event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        event
    }

    pub async fn hook(&self, options: &str, event: impl ToString) -> Ran {
        let (program, event) = (self.program.clone(), event.to_string());
        let arguments = format!("hook {}{options}", self.name);
        tokio::task::spawn_blocking(move || program.feed(&arguments, event.as_bytes()))
            .await
            .unwrap()
    }

    pub async fn allows(&self, event: &Value) {
        let ran = self.hook("", event).await.ok();
        assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("", ""));
    }

    pub async fn denies(&self, event: Value, resource: &str) {
        blocked(self.hook(" --timeout 5", event).await, &["status: denied", resource]);
    }

    pub fn write(&self, path: &str, contents: &str) {
        fs::create_dir_all(self.project.join(path).parent().unwrap()).unwrap();
        fs::write(self.project.join(path), contents).unwrap();
    }
}

/// The one form that all three hosts take for a block.
#[track_caller]
pub fn blocked(ran: Ran, words: &[&str]) {
    assert_eq!((ran.code, ran.stdout.as_str()), (2, ""), "{}", ran.stderr);
    ran.fails_saying(words);
}
