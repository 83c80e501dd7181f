//! Reads the list of servers from the configuration file of any supported MCP client.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use countersign_core::diagnostic::parse_toml;
use countersign_disk::text_file::TextFile;
use jsonc_parser::ParseOptions;
use serde::Deserialize;
use serde_json::Value;

/// JSON pointers to the places where clients list their servers. Claude Code also has the first
/// under each project.
const SERVER_LIST_POINTERS: [&str; 6] =
    ["/mcpServers", "/servers", "/mcp/servers", "/mcp_servers", "/context_servers", "/mcp"];

/// Folders of client settings. Each sits directly inside the project that it configures.
const CLIENT_FOLDERS: [&str; 6] = [".codex", ".cursor", ".gemini", ".roo", ".vscode", ".zed"];

/// One server in a client's configuration, with the keys of every supported client.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ServerEntry {
    #[serde(skip)]
    pub name: String,
    /// The project folder, against which relative paths are resolved.
    #[serde(skip)]
    pub folder: PathBuf,
    #[serde(skip)]
    parse_error: Option<String>,
    command: Option<Value>,
    args: Vec<Value>,
    #[serde(alias = "environment")]
    env: Option<BTreeMap<String, Value>>,
    env_vars: Vec<String>,
    #[serde(rename = "envFile")]
    env_file: Option<String>,
    pub cwd: Option<String>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    pub url: Option<String>,
    #[serde(alias = "http_headers")]
    headers: BTreeMap<String, Value>,
    env_http_headers: BTreeMap<String, String>,
    bearer_token_env_var: Option<String>,
    #[serde(rename = "type")]
    transport: Option<String>,
    disabled: bool,
    enabled: Option<bool>,
    #[serde(alias = "includeTools")]
    enabled_tools: Option<Vec<String>>,
    #[serde(alias = "excludeTools", alias = "disabledTools")]
    disabled_tools: Vec<String>,
}

/// Returns the servers that the file at `path` lists, without duplicates.
pub fn read_servers(path: &Path) -> Result<Vec<ServerEntry>> {
    let file = TextFile::read(path)?;
    let document: Value = match path.extension().is_some_and(|extension| extension == "toml") {
        true => parse_toml(&file.text).map_err(|diagnostic| file.error(diagnostic))?,
        false => jsonc_parser::parse_to_serde_value(&file.text, &ParseOptions::default())
            .map_err(|error| anyhow!("{} is not JSON: {error}", path.display()))?,
    };
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    if CLIENT_FOLDERS.iter().any(|name| folder.ends_with(name)) {
        folder.pop();
    }
    let projects = document.get("projects").and_then(Value::as_object).into_iter().flatten();
    let sections = [(folder, &document)]
        .into_iter()
        .chain(projects.map(|(path, project)| (path.into(), project)));

    let mut servers: Vec<ServerEntry> = Vec::new();
    for (folder, section) in sections {
        let list =
            SERVER_LIST_POINTERS.iter().find_map(|pointer| section.pointer(pointer)?.as_object());
        for (name, entry) in list.into_iter().flatten().filter(|(_, entry)| entry.is_object()) {
            let mut members = entry.as_object().cloned().unwrap_or_default();
            members.retain(|key, value| {
                !value.is_null() && (key != "url" || entry.get("httpUrl").is_none())
            });
            let server = serde_path_to_error::deserialize(Value::from(members));
            let server = server.unwrap_or_else(|error| ServerEntry {
                parse_error: Some(format!("the entry cannot be read: {error}")),
                ..ServerEntry::default()
            });
            let server = ServerEntry { name: name.clone(), folder: folder.clone(), ..server };
            if !servers
                .iter()
                .any(|other| ServerEntry { folder: folder.clone(), ..other.clone() } == server)
            {
                servers.push(server);
            }
        }
    }
    let help = "give the file in which your client has `mcpServers`, `servers` or `mcp_servers`";
    ensure!(!servers.is_empty(), "{} names no MCP server\n  help: {help}", path.display());
    Ok(servers)
}

fn to_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl ServerEntry {
    /// Returns the program and its arguments, or nothing for a server at a URL.
    pub fn command_line(&self) -> Vec<String> {
        let start = match &self.command {
            Some(Value::Array(words)) => words.iter().map(to_text).collect(),
            Some(Value::Object(inner)) => {
                let arguments = inner.get("args").and_then(Value::as_array).into_iter().flatten();
                inner.get("path").into_iter().chain(arguments).map(to_text).collect()
            }
            // Some clients take a whole command line here.
            Some(Value::String(line)) if self.args.is_empty() && !Path::new(line).exists() => {
                shlex::split(line).unwrap_or_else(|| vec![line.clone()])
            }
            program => Vec::from_iter(program.iter().filter(|value| !value.is_null()).map(to_text)),
        };
        start.into_iter().chain(self.args.iter().map(to_text)).collect()
    }

    /// Returns the server's environment. A variable that the client passes through becomes
    /// `${NAME}`.
    pub fn env(&self) -> BTreeMap<String, String> {
        let inner = self
            .command
            .as_ref()
            .and_then(|command| command.get("env")?.as_object())
            .into_iter()
            .flatten();
        let named = self.env.iter().flatten().chain(inner).filter(|(_, value)| !value.is_null());
        let passed = self.env_vars.iter().map(|name| (name.clone(), format!("${{{name}}}")));
        named.map(|(name, value)| (name.clone(), to_text(value))).chain(passed).collect()
    }

    /// Returns the server's HTTP headers. A value that comes from a variable becomes `${NAME}`.
    pub fn headers(&self) -> BTreeMap<String, String> {
        let named = self.headers.iter().map(|(name, value)| (name.clone(), to_text(value)));
        let passed = self
            .env_http_headers
            .iter()
            .map(|(name, variable)| (name.clone(), format!("${{{variable}}}")));
        let bearer = self
            .bearer_token_env_var
            .iter()
            .map(|variable| ("Authorization".into(), format!("Bearer ${{{variable}}}")));
        named.chain(passed).chain(bearer).collect()
    }

    /// Returns whether the client lets its agent use `tool`.
    pub fn allows(&self, tool: &str) -> bool {
        let has = |list: &Vec<String>| list.iter().any(|name| name == tool);
        self.enabled_tools.as_ref().is_none_or(has) && !has(&self.disabled_tools)
    }

    /// Returns the reason why this server cannot be put behind the gate, if there is one.
    pub fn why_left_out(&self) -> Option<&str> {
        let words = self.command_line();
        let is_gate = |pair: &[String]| matches!(pair, [program, mcp] if program.ends_with("countersign") && mcp == "mcp");
        if self.parse_error.is_some() {
            self.parse_error.as_deref()
        } else if self.headers().values().any(|value| value.contains("Bearer csa_")) {
            Some("the server is this gate")
        } else if self.url.as_ref().is_some_and(|url| url.starts_with("ws")) {
            Some("the server uses a WebSocket")
        } else if self.disabled || self.enabled == Some(false) {
            Some("the server is switched off")
        } else if words.windows(2).any(is_gate) {
            Some("the server is this gate")
        } else if self.transport.as_deref() == Some("sse") {
            Some("the server uses the SSE transport; give it a streamable HTTP address")
        } else if words.is_empty() && self.url.is_none() {
            Some("the server has neither a command nor a URL")
        } else if self.env_file.is_some() {
            Some("the server has an `envFile`; put those variables in its `env`")
        } else {
            None
        }
    }
}
