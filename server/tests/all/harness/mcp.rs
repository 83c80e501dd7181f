//! An MCP client that sends single messages over HTTP, and a gate with a scripted upstream server.

use std::fs;
use std::path::Path;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Agent, Db, Reply, TestGate};

/// The version of the protocol that a client speaks.
#[derive(Clone, Copy, PartialEq)]
pub enum McpVersion {
    /// 2025-11-25.
    Older,
    /// 2026-07-28.
    Newer,
}

/// An agent's MCP client.
#[derive(Clone)]
pub struct Mcp {
    pub agent: Agent,
    pub version: McpVersion,
    /// How many seconds the gate may hold a call while it waits for approval.
    pub hold: u32,
}

const TOOLS: &str =
    "echo picture fail throw environment steps announce sample get cancel refund write";

/// Returns the definitions of the upstream server's tools.
pub fn definitions() -> Vec<Value> {
    let define = |name| json!({ "name": name, "description": "As first met.", "inputSchema": { "type": "object" } });
    TOOLS.split(' ').map(define).collect()
}

/// Puts `upstream.py` in `folder`, and returns the configuration of its connector, `up`.
pub fn install_upstream(folder: &Path) -> String {
    fs::write(folder.join("upstream.py"), include_str!("upstream.py")).unwrap();
    fs::write(folder.join("tools.json"), json!(definitions()).to_string()).unwrap();
    fs::write(folder.join("calls.jsonl"), "").unwrap();
    fs::write(folder.join("api-key"), "k-123456789\n").unwrap();
    "[connectors.up]\nkind = \"mcp\"\ncommand = [\"python3\", \"upstream.py\"]\n\
     timeout = \"2s\"\nenv.API_KEY = { file = \"api-key\" }\n"
        .to_owned()
}

impl TestGate {
    /// Starts a gate whose connector `up` runs `upstream.py`.
    pub async fn with_upstream(db: Db, policy: &str) -> Self {
        Self::with_connectors(db, policy, install_upstream).await
    }

    /// Replaces a JSON file in the gate's folder atomically, because the upstream server may be
    /// reading it.
    pub fn write_json(&self, name: &str, contents: Value) {
        let folder = self.folder.path();
        fs::write(folder.join("next.json"), contents.to_string()).unwrap();
        fs::rename(folder.join("next.json"), folder.join(name)).unwrap();
    }

    /// Returns how many calls of `tool` the upstream server has received.
    pub fn upstream_call_count(&self, tool: &str) -> usize {
        let calls = fs::read_to_string(self.folder.path().join("calls.jsonl")).unwrap();
        calls.lines().filter(|line| line.starts_with(&format!("[\"{tool}\""))).count()
    }

    /// Adds an agent with `role`, and returns its MCP client.
    pub async fn mcp(&self, role: &str, version: McpVersion) -> Mcp {
        let name = format!("bot-{}", rand::random::<u32>());
        Mcp { agent: self.agent(&name, role).await, version, hold: 0 }
    }
}

impl Mcp {
    /// Returns a copy of this client whose calls wait for approval.
    pub fn with_hold(&self) -> Self {
        Self { hold: 45, ..self.clone() }
    }

    /// Builds a JSON-RPC request, or a notification if `id` is null.
    pub fn request(&self, id: Value, method: &str, mut params: Value) -> RequestBuilder {
        let mut request = self.agent.request(Method::POST, &format!("/mcp?hold={}", self.hold));
        request = request.header("accept", "application/json, text/event-stream");
        if self.version == McpVersion::Newer {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
            request =
                request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", method);
            if let Some(name) = params["name"].as_str() {
                request = request.header("mcp-name", name);
            }
        } else {
            request = request.header("mcp-protocol-version", "2025-11-25");
        }
        let mut message = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        message.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        request.json(&message)
    }

    /// Sends a JSON-RPC request, and returns the whole response.
    pub async fn rpc(&self, method: &str, params: Value) -> Value {
        Reply::fetch(self.request(json!(rand::random::<u32>()), method, params)).await.json
    }

    /// Calls a tool, and returns the whole JSON-RPC response.
    pub async fn send(&self, tool: &str, arguments: Value) -> Value {
        self.rpc("tools/call", json!({ "name": tool, "arguments": arguments })).await
    }

    /// Calls a tool, and returns the `result` of the response.
    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let response = self.send(tool, arguments).await;
        response.get("result").unwrap_or_else(|| panic!("{response}")).clone()
    }

    /// Calls a tool, and asserts that the gate stopped the call with `status`. The reply holds the
    /// gate's answer as its JSON, and the message to the model as its text.
    pub async fn assert_stopped(&self, tool: &str, arguments: Value, status: &str) -> Reply {
        let result = self.call(tool, arguments).await;
        let json = result["_meta"]["countersign/answer"].clone();
        assert_eq!(
            (&result["isError"], &json["status"]),
            (&json!(true), &json!(status)),
            "{result}"
        );
        let text = result["content"][0]["text"].as_str().unwrap().to_owned();
        Reply::from_parts(json, text)
    }

    pub async fn tools(&self) -> Vec<Value> {
        self.rpc("tools/list", json!({})).await["result"]["tools"].as_array().unwrap().clone()
    }

    pub async fn has_tool(&self, tool: &str) -> bool {
        self.tools().await.iter().any(|listed| listed["name"] == tool)
    }
}

/// Returns the upstream server's output, which is JSON inside the result's text.
pub fn upstream_output(result: &Value) -> Value {
    serde_json::from_str(result["content"][0]["text"].as_str().unwrap())
        .unwrap_or_else(|_| panic!("{result}"))
}
