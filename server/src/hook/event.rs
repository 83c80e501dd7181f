//! A host's event, and the call that it stands for. Tools are named as Claude Code names them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use countersign_core::hash::sha256_of_parts;
use countersign_core::json;
use countersign_core::mistake::excerpt;
use countersign_gate::{Label, Propose, Report, Reported};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{Host, settings, transcript};

/// Each with its other name, and the arguments that are renamed with it.
type Alias = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const FOLDER: (&str, &str) = ("dir_path", "path");
const GEMINI_TOOLS: [Alias; 15] = [
    ("run_shell_command", "Bash", &[]),
    ("read_file", "Read", &[]),
    ("write_file", "Write", &[]),
    ("replace", "Edit", &[("allow_multiple", "replace_all")]),
    ("list_directory", "LS", &[FOLDER]),
    ("glob", "Glob", &[FOLDER]),
    ("grep_search", "Grep", &[FOLDER, ("include_pattern", "glob")]),
    ("google_web_search", "WebSearch", &[]),
    ("invoke_agent", "Agent", &[]),
    ("ask_user", "AskUserQuestion", &[]),
    ("write_todos", "TodoWrite", &[]),
    ("enter_plan_mode", "EnterPlanMode", &[]),
    ("exit_plan_mode", "ExitPlanMode", &[]),
    ("list_background_processes", "BashOutput", &[]),
    ("read_background_output", "BashOutput", &[]),
];
const CODEX_TOOLS: [Alias; 3] = [
    ("view_image", "Read", &[("path", "file_path")]),
    ("update_plan", "TodoWrite", &[]),
    ("spawn_agent", "Agent", &[]),
];

#[derive(Deserialize)]
struct Sent<'a> {
    hook_event_name: String,
    session_id: String,
    cwd: String,
    transcript_path: Option<String>,
    #[serde(alias = "prompt_id")]
    turn_id: Option<String>,
    tool_name: String,
    tool_use_id: Option<String>,
    #[serde(borrow)]
    tool_input: &'a RawValue,
    #[serde(default)]
    tool_target_is_remote: bool,
    #[serde(borrow)]
    tool_response: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// How a call stands once its host says that the tool has run.
pub enum Outcome {
    Ended(Report),
    /// The call has only started, and goes on in the background.
    Launched,
}

pub struct Event {
    pub host: Host,
    pub session: String,
    pub call_id: Option<String>,
    pub tool: String,
    pub input: Value,
    pub cwd: String,
    /// Present once the tool has run.
    pub outcome: Option<Outcome>,
    root: String,
    turn: Option<String>,
}

impl Event {
    pub fn read(host: Host, bytes: &[u8]) -> Result<Self> {
        let sent: Sent<'_> = serde_json::from_slice(bytes)?;
        let outcome = match sent.hook_event_name.as_str() {
            name if name == host.before() => None,
            name if host.after().contains(&name) => Some(outcome(host, &sent)),
            name => bail!("`{}` is no tool event of {}", excerpt(name), host.name()),
        };
        ensure!(!sent.tool_target_is_remote, "its target is on a disk that the hook cannot see");
        let Value::Object(mut input) = json::parse(sent.tool_input.get().as_bytes())? else {
            bail!("`tool_input` is not an object");
        };
        let tool = translate(host, &sent.tool_name, &mut input)?;
        let started_in = || {
            sent.transcript_path
                .as_deref()
                .filter(|_| host == Host::Codex)
                .and_then(transcript::session_folder)
        };
        let root = host.project().or_else(started_in).unwrap_or(sent.cwd.clone());
        let cwd = match (host, tool.as_str(), input.get("dir_path").and_then(Value::as_str)) {
            (Host::Gemini, "Bash", Some(folder)) if !folder.is_empty() => {
                Path::new(&sent.cwd).join(folder).to_string_lossy().into_owned()
            }
            _ => sent.cwd,
        };
        let (session, call_id, turn) = (sent.session_id, sent.tool_use_id, sent.turn_id);
        Ok(Self { host, session, call_id, tool, input: input.into(), cwd, outcome, root, turn })
    }

    pub fn text(&self, argument: &str) -> Option<&str> {
        self.input.get(argument)?.as_str()
    }

    /// Whether the call is a search that also reads what `.gitignore` names.
    pub fn searches_ignored_files(&self) -> bool {
        let is_asked = self.input.get("no_ignore").is_some_and(|flag| *flag != false);
        (self.host, self.tool.as_str()) == (Host::Gemini, "Grep")
            && (is_asked || settings::gemini_searches_ignored_files(Path::new(&self.root)))
    }

    pub fn call(&self) -> Result<Propose> {
        // Hosts tidy a path after the hook has seen it, and may then open another file.
        for path in ["file_path", "notebook_path", "path", "dir_path"]
            .iter()
            .filter_map(|name| self.text(name))
        {
            let is_escaped = path
                .split('%')
                .skip(1)
                .any(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2);
            let gemini_tidies =
                is_escaped || path.starts_with(['@', '"', '\'']) || path.starts_with("file:");
            let is_plain =
                path.trim_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}') == path;
            ensure!(
                is_plain && !(self.host == Host::Gemini && gemini_tidies),
                "{} would take `{}` for another path; give the plain, whole path",
                self.host.name(),
                excerpt(path)
            );
        }
        if self.host == Host::Gemini && self.tool == "Edit" && self.text("old_string") != Some("") {
            // Gemini would look for another file of that name, and edit that.
            let path = self.text("file_path").context("the edit names no file")?;
            ensure!(
                Path::new(&self.cwd).join(path).exists(),
                "`{}` does not exist; give its whole path",
                excerpt(path)
            );
        }
        // Some models number their calls afresh in every turn.
        let key = |id: &String| {
            let parts = [&self.session, self.turn.as_deref().unwrap_or_default(), id];
            sha256_of_parts(&[json::text(&parts).get().as_bytes()]).to_string()
        };
        Ok(Propose {
            tool: self.tool.clone(),
            args: self.input.clone(),
            run: Some(Label(self.session.clone())),
            turn: self.turn.clone().map(Label),
            cwd: Some(self.cwd.clone()),
            root: Some(self.root.clone()),
            resume: true,
            idempotency_key: self.call_id.as_ref().map(key),
            ..Propose::default()
        })
    }
}

fn translate(host: Host, tool: &str, input: &mut Map<String, Value>) -> Result<String> {
    let aliases: &[Alias] = match host {
        Host::ClaudeCode => &[],
        Host::Codex => &CODEX_TOOLS,
        Host::Gemini => &GEMINI_TOOLS,
    };
    let Some((_, name, renamed)) = aliases.iter().find(|(own, ..)| *own == tool) else {
        return Ok(tool.to_owned());
    };
    for (own, other) in *renamed {
        // The gate would judge an argument that the tool ignores.
        ensure!(!input.contains_key(*other), "`{tool}` takes `{own}`, and not `{other}`");
        if let Some(value) = input.remove(*own) {
            input.insert((*other).to_owned(), value);
        }
    }
    Ok((*name).to_owned())
}

fn is_launch(host: Host, sent: &Sent<'_>, response: &Value) -> bool {
    let text = |name: &str| response.get(name).and_then(Value::as_str).unwrap_or_default();
    match (host, sent.tool_name.as_str()) {
        (Host::ClaudeCode, _) if sent.hook_event_name != "PostToolUse" => false,
        (Host::ClaudeCode, "Monitor") => true,
        // A command also moves there when it takes too long, or when the user says so.
        (Host::ClaudeCode, _) => {
            !text("backgroundTaskId").is_empty()
                || ["async_launched", "remote_launched"].contains(&text("status"))
        }
        (Host::Gemini, "run_shell_command") => {
            let first = text("llmContent").lines().find(|line| !line.starts_with('<'));
            let openings = ["Command is running in background", "Command moved to background"];
            first.is_some_and(|line| openings.iter().any(|opening| line.starts_with(opening)))
        }
        _ => false,
    }
}

/// A tool's output may hold anything, so none of it goes to the gate.
fn outcome(host: Host, sent: &Sent<'_>) -> Outcome {
    let parse =
        |raw: Option<&RawValue>| raw.and_then(|it| serde_json::from_str::<Value>(it.get()).ok());
    let (response, error) = (parse(sent.tool_response).unwrap_or_default(), parse(sent.error));
    if is_launch(host, sent, &response) {
        return Outcome::Launched;
    }
    let (text, label) = match host {
        Host::ClaudeCode => (error.as_ref(), "Exit code "),
        Host::Codex => (Some(&response).filter(|_| sent.tool_name == "apply_patch"), "Exit code: "),
        Host::Gemini => (
            response.get("llmContent").filter(|_| sent.tool_name == "run_shell_command"),
            "Exit Code: ",
        ),
    };
    let lines = text.and_then(Value::as_str).unwrap_or_default().lines();
    let mut statuses = lines.filter_map(|line| line.strip_prefix(label)?.parse::<i64>().ok());
    let status = if host == Host::Gemini { statuses.next_back() } else { statuses.next() };
    let status = status.or_else(|| {
        let is_codex_command = host == Host::Codex && sent.tool_name == "Bash";
        let path = sent.transcript_path.as_deref().filter(|_| is_codex_command)?;
        transcript::exit_status(path, sent.tool_use_id.as_deref()?)
    });
    let has_failed = sent.hook_event_name == "PostToolUseFailure"
        || status.is_some_and(|status| status != 0)
        || response.get("error").is_some_and(|error| !error.is_null())
        || ["isError", "interrupted"].iter().any(|flag| response.get(flag) == Some(&true.into()));
    Outcome::Ended(Report {
        status: if has_failed { Reported::Failed } else { Reported::Succeeded },
        result: status.map(|status| json!({ "exit_status": status })),
    })
}
