//! The servers in an MCP client's configuration, whichever client saved it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use countersign_core::mistake::from_toml;
use jsonc_parser::ParseOptions;
use serde::Deserialize;
use serde_json::Value;

use crate::text_file::TextFile;

/// Where clients keep their servers. Claude Code has the first under each project too.
const LISTS: [&str; 6] =
    ["/mcpServers", "/servers", "/mcp/servers", "/mcp_servers", "/context_servers", "/mcp"];

/// These stand inside the project that their files are for.
const CLIENT_FOLDERS: [&str; 6] = [".codex", ".cursor", ".gemini", ".roo", ".vscode", ".zed"];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Server {
    #[serde(skip)]
    pub name: String,
    /// The project that relative paths start from.
    #[serde(skip)]
    pub folder: PathBuf,
    #[serde(skip)]
    fault: Option<String>,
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

pub fn read(path: &Path) -> Result<Vec<Server>> {
    let file = TextFile::read(path)?;
    let document: Value = match path.extension().is_some_and(|it| it == "toml") {
        true => from_toml(&file.text).map_err(|mistake| file.error(mistake))?,
        false => jsonc_parser::parse_to_serde_value(&file.text, &ParseOptions::default())
            .map_err(|error| anyhow!("{} is not JSON: {error}", path.display()))?,
    };
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    if CLIENT_FOLDERS.iter().any(|name| folder.ends_with(name)) {
        folder.pop();
    }
    let projects = document.get("projects").and_then(Value::as_object).into_iter().flatten();
    let places =
        [(folder, &document)].into_iter().chain(projects.map(|(path, it)| (path.into(), it)));

    let mut servers: Vec<Server> = Vec::new();
    for (folder, place) in places {
        let list = LISTS.iter().find_map(|pointer| place.pointer(pointer)?.as_object());
        for (name, entry) in list.into_iter().flatten().filter(|(_, entry)| entry.is_object()) {
            let mut members = entry.as_object().cloned().unwrap_or_default();
            members.retain(|key, value| {
                !value.is_null() && (key != "url" || entry.get("httpUrl").is_none())
            });
            let server = serde_path_to_error::deserialize(Value::from(members));
            let server = server.unwrap_or_else(|error| Server {
                fault: Some(format!("it cannot be read: {error}")),
                ..Server::default()
            });
            let server = Server { name: name.clone(), folder: folder.clone(), ..server };
            if !servers
                .iter()
                .any(|other| Server { folder: folder.clone(), ..other.clone() } == server)
            {
                servers.push(server);
            }
        }
    }
    let help = "give the file in which your client has `mcpServers`, `servers` or `mcp_servers`";
    ensure!(!servers.is_empty(), "{} names no MCP server\n  help: {help}", path.display());
    Ok(servers)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Server {
    /// The program and its arguments. Empty for a server at a URL.
    pub fn words(&self) -> Vec<String> {
        let start = match &self.command {
            Some(Value::Array(words)) => words.iter().map(text).collect(),
            Some(Value::Object(inner)) => {
                let arguments = inner.get("args").and_then(Value::as_array).into_iter().flatten();
                inner.get("path").into_iter().chain(arguments).map(text).collect()
            }
            // Some clients take a whole command line here.
            Some(Value::String(line)) if self.args.is_empty() && !Path::new(line).exists() => {
                shlex::split(line).unwrap_or_else(|| vec![line.clone()])
            }
            program => Vec::from_iter(program.iter().filter(|it| !it.is_null()).map(text)),
        };
        start.into_iter().chain(self.args.iter().map(text)).collect()
    }

    pub fn env(&self) -> BTreeMap<String, String> {
        let inner =
            self.command.as_ref().and_then(|it| it.get("env")?.as_object()).into_iter().flatten();
        let named = self.env.iter().flatten().chain(inner).filter(|(_, value)| !value.is_null());
        let passed = self.env_vars.iter().map(|name| (name.clone(), format!("${{{name}}}")));
        named.map(|(name, value)| (name.clone(), text(value))).chain(passed).collect()
    }

    pub fn headers(&self) -> BTreeMap<String, String> {
        let named = self.headers.iter().map(|(name, value)| (name.clone(), text(value)));
        let passed =
            self.env_http_headers.iter().map(|(name, it)| (name.clone(), format!("${{{it}}}")));
        let bearer = self
            .bearer_token_env_var
            .iter()
            .map(|it| ("Authorization".into(), format!("Bearer ${{{it}}}")));
        named.chain(passed).chain(bearer).collect()
    }

    /// Whether the client lets its agent have this tool.
    pub fn allows(&self, tool: &str) -> bool {
        let has = |list: &Vec<String>| list.iter().any(|name| name == tool);
        self.enabled_tools.as_ref().is_none_or(has) && !has(&self.disabled_tools)
    }

    pub fn why_left_out(&self) -> Option<&str> {
        let words = self.words();
        let is_gate = |pair: &[String]| matches!(pair, [it, mcp] if it.ends_with("countersign") && mcp == "mcp");
        match () {
            () if self.fault.is_some() => self.fault.as_deref(),
            () if self.headers().values().any(|value| value.contains("Bearer csa_")) => {
                Some("it is this gate")
            }
            () if self.url.as_ref().is_some_and(|url| url.starts_with("ws")) => {
                Some("it uses a WebSocket")
            }
            () if self.disabled || self.enabled == Some(false) => Some("it is switched off"),
            () if words.windows(2).any(is_gate) => Some("it is this gate"),
            () if self.transport.as_deref() == Some("sse") => {
                Some("it uses the SSE transport; give it a streamable HTTP address")
            }
            () if words.is_empty() && self.url.is_none() => {
                Some("it has neither a command nor a URL")
            }
            () if self.env_file.is_some() => {
                Some("it has an `envFile`; put those variables in its `env`")
            }
            () => None,
        }
    }
}
