//! Parses a host's hook event into a call. Tools are renamed to Claude Code's names, so that one
//! policy serves every host.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use countersign_core::diagnostic::excerpt;
use countersign_core::hash::sha256_of_parts;
use countersign_core::json;
use countersign_protocol::{Label, ProposeRequest, ReportRequest, ReportedStatus};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{Host, settings, transcript};

/// A host's name for a tool, Claude Code's name for it, and the same pair of names for each renamed
/// argument.
type ToolAlias = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const FOLDER_ALIAS: (&str, &str) = ("dir_path", "path");
const GEMINI_TOOLS: [ToolAlias; 15] = [
    ("run_shell_command", "Bash", &[]),
    ("read_file", "Read", &[]),
    ("write_file", "Write", &[]),
    ("replace", "Edit", &[("allow_multiple", "replace_all")]),
    ("list_directory", "LS", &[FOLDER_ALIAS]),
    ("glob", "Glob", &[FOLDER_ALIAS]),
    ("grep_search", "Grep", &[FOLDER_ALIAS, ("include_pattern", "glob")]),
    ("google_web_search", "WebSearch", &[]),
    ("invoke_agent", "Agent", &[]),
    ("ask_user", "AskUserQuestion", &[]),
    ("write_todos", "TodoWrite", &[]),
    ("enter_plan_mode", "EnterPlanMode", &[]),
    ("exit_plan_mode", "ExitPlanMode", &[]),
    ("list_background_processes", "BashOutput", &[]),
    ("read_background_output", "BashOutput", &[]),
];
const CODEX_TOOLS: [ToolAlias; 3] = [
    ("view_image", "Read", &[("path", "file_path")]),
    ("update_plan", "TodoWrite", &[]),
    ("spawn_agent", "Agent", &[]),
];

/// An event as the host sends it.
#[derive(Deserialize)]
struct RawEvent<'a> {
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

/// The state of a call once its host says that the tool has run.
pub enum ToolOutcome {
    Ended(ReportRequest),
    /// The call has only started, and goes on in the background.
    Launched,
}

/// A host's event for one tool call, from either before or after the tool runs.
pub struct HookEvent {
    pub host: Host,
    pub session: String,
    pub call_id: Option<String>,
    pub tool: String,
    pub input: Value,
    pub cwd: String,
    /// Present once the tool has run.
    pub outcome: Option<ToolOutcome>,
    root: String,
    turn: Option<String>,
}

impl HookEvent {
    pub fn parse(host: Host, bytes: &[u8]) -> Result<Self> {
        let raw: RawEvent<'_> = serde_json::from_slice(bytes)?;
        let outcome = match raw.hook_event_name.as_str() {
            name if name == host.pre_tool_event() => None,
            name if host.post_tool_events().contains(&name) => Some(parse_outcome(host, &raw)),
            name => bail!("`{}` is not a tool event of {}", excerpt(name), host.name()),
        };
        ensure!(
            !raw.tool_target_is_remote,
            "the call's target is on a disk that the hook cannot see"
        );
        let Value::Object(mut input) = json::parse(raw.tool_input.get().as_bytes())? else {
            bail!("`tool_input` is not an object");
        };
        let tool = translate_names(host, &raw.tool_name, &mut input)?;
        let started_in = || {
            raw.transcript_path
                .as_deref()
                .filter(|_| host == Host::Codex)
                .and_then(transcript::session_folder)
        };
        let root = host.project_folder().or_else(started_in).unwrap_or(raw.cwd.clone());
        let cwd = match (host, tool.as_str(), input.get("dir_path").and_then(Value::as_str)) {
            (Host::Gemini, "Bash", Some(folder)) if !folder.is_empty() => {
                Path::new(&raw.cwd).join(folder).to_string_lossy().into_owned()
            }
            _ => raw.cwd,
        };
        Ok(Self {
            host,
            session: raw.session_id,
            call_id: raw.tool_use_id,
            tool,
            input: input.into(),
            cwd,
            outcome,
            root,
            turn: raw.turn_id,
        })
    }

    /// Returns the call's argument of this name, if it is a string.
    pub fn string_argument(&self, argument: &str) -> Option<&str> {
        self.input.get(argument)?.as_str()
    }

    /// Returns whether the call is a search that also reads the files that `.gitignore` excludes.
    pub fn searches_ignored_files(&self) -> bool {
        let is_asked = self.input.get("no_ignore").is_some_and(|flag| *flag != false);
        (self.host, self.tool.as_str()) == (Host::Gemini, "Grep")
            && (is_asked || settings::gemini_searches_ignored_files(Path::new(&self.root)))
    }

    /// Returns the key that identifies this call, if the host gave the call an id.
    pub fn idempotency_key(&self) -> Option<String> {
        // Some models restart their call ids in every turn, so the key includes the turn.
        let id = self.call_id.as_deref()?;
        let parts = [self.session.as_str(), self.turn.as_deref().unwrap_or_default(), id];
        Some(sha256_of_parts(&[json::text(&parts).get().as_bytes()]).to_string())
    }

    /// Builds the proposal for the gate. Fails if the host might open a different file than the
    /// call names.
    pub fn to_proposal(&self) -> Result<ProposeRequest> {
        // Hosts normalize a path after the hook has seen it, and may then open a different file.
        for path in ["file_path", "notebook_path", "path", "dir_path"]
            .iter()
            .filter_map(|name| self.string_argument(name))
        {
            let is_escaped = path
                .split('%')
                .skip(1)
                .any(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2);
            let gemini_rewrites =
                is_escaped || path.starts_with(['@', '"', '\'']) || path.starts_with("file:");
            let is_plain =
                path.trim_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}') == path;
            ensure!(
                is_plain && !(self.host == Host::Gemini && gemini_rewrites),
                "{} would take `{}` for another path; give the plain, whole path",
                self.host.name(),
                excerpt(path)
            );
        }
        if self.host == Host::Gemini
            && self.tool == "Edit"
            && self.string_argument("old_string") != Some("")
        {
            // If the file is missing, Gemini looks for another file of that name, and edits that
            // one.
            let path = self.string_argument("file_path").context("the edit names no file")?;
            ensure!(
                Path::new(&self.cwd).join(path).exists(),
                "`{}` does not exist; give its whole path",
                excerpt(path)
            );
        }
        Ok(ProposeRequest {
            tool: self.tool.clone(),
            args: self.input.clone(),
            run: Some(Label(self.session.clone())),
            turn: self.turn.clone().map(Label),
            cwd: Some(self.cwd.clone()),
            root: Some(self.root.clone()),
            resume: true,
            ..ProposeRequest::default()
        })
    }
}

/// Returns Claude Code's name for `tool`, and renames its arguments in `input`.
fn translate_names(host: Host, tool: &str, input: &mut Map<String, Value>) -> Result<String> {
    let aliases: &[ToolAlias] = match host {
        Host::ClaudeCode => &[],
        Host::Codex => &CODEX_TOOLS,
        Host::Gemini => &GEMINI_TOOLS,
    };
    let Some((_, name, renamed)) = aliases.iter().find(|(host_name, ..)| *host_name == tool) else {
        return Ok(tool.to_owned());
    };
    for (from, to) in *renamed {
        // Otherwise the gate would evaluate an argument that the tool ignores.
        ensure!(!input.contains_key(*to), "`{tool}` takes `{from}`, and not `{to}`");
        if let Some(value) = input.remove(*from) {
            input.insert((*to).to_owned(), value);
        }
    }
    Ok((*name).to_owned())
}

/// Returns whether the tool only started work that continues in the background.
fn is_background_launch(host: Host, raw: &RawEvent<'_>, response: &Value) -> bool {
    let text = |name: &str| response.get(name).and_then(Value::as_str).unwrap_or_default();
    match (host, raw.tool_name.as_str()) {
        (Host::ClaudeCode, _) if raw.hook_event_name != "PostToolUse" => false,
        (Host::ClaudeCode, "Monitor") => true,
        // A command also moves to the background when it takes too long, or when the user says so.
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

/// Works out whether the tool succeeded. Its output may contain secrets, so only the exit status
/// goes to the gate.
fn parse_outcome(host: Host, event: &RawEvent<'_>) -> ToolOutcome {
    let parse = |raw: Option<&RawValue>| {
        raw.and_then(|json| serde_json::from_str::<Value>(json.get()).ok())
    };
    let response = parse(event.tool_response).unwrap_or_default();
    let error = parse(event.error);
    if is_background_launch(host, event, &response) {
        return ToolOutcome::Launched;
    }
    let (text, label) = match host {
        Host::ClaudeCode => (error.as_ref(), "Exit code "),
        Host::Codex => {
            (Some(&response).filter(|_| event.tool_name == "apply_patch"), "Exit code: ")
        }
        Host::Gemini => (
            response.get("llmContent").filter(|_| event.tool_name == "run_shell_command"),
            "Exit Code: ",
        ),
    };
    let lines = text.and_then(Value::as_str).unwrap_or_default().lines();
    let mut statuses = lines.filter_map(|line| line.strip_prefix(label)?.parse::<i64>().ok());
    let status = if host == Host::Gemini { statuses.next_back() } else { statuses.next() };
    let status = status.or_else(|| {
        let is_codex_command = host == Host::Codex && event.tool_name == "Bash";
        let path = event.transcript_path.as_deref().filter(|_| is_codex_command)?;
        transcript::exit_status(path, event.tool_use_id.as_deref()?)
    });
    let has_failed = event.hook_event_name == "PostToolUseFailure"
        || status.is_some_and(|status| status != 0)
        || response.get("error").is_some_and(|error| !error.is_null())
        || ["isError", "interrupted"].iter().any(|flag| response.get(flag) == Some(&true.into()));
    ToolOutcome::Ended(ReportRequest {
        status: if has_failed { ReportedStatus::Failed } else { ReportedStatus::Succeeded },
        result: status.map(|status| json!({ "exit_status": status })),
    })
}
