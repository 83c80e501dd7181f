//! MCP over HTTP, message by message, and a gate with a scripted upstream.

use std::fs;
use std::path::Path;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Agent, Db, Reply, TestGate};

#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Older,
    Newer,
}

#[derive(Clone)]
pub struct Mcp {
    pub agent: Agent,
    pub era: Era,
    pub hold: u32,
}

const TOOLS: &str =
    "echo picture fail throw environment steps announce sample get cancel refund write";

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
    /// Its connector `up` is `upstream.py`.
    pub async fn with_upstream(db: Db, policy: &str) -> Self {
        Self::with_connectors(db, policy, install_upstream).await
    }

    pub fn put(&self, name: &str, contents: Value) {
        let folder = self.folder.path();
        fs::write(folder.join("next.json"), contents.to_string()).unwrap();
        fs::rename(folder.join("next.json"), folder.join(name)).unwrap();
    }

    /// How often the upstream has been sent a call of `tool`.
    pub fn calls_of(&self, tool: &str) -> usize {
        let calls = fs::read_to_string(self.folder.path().join("calls.jsonl")).unwrap();
        calls.lines().filter(|line| line.starts_with(&format!("[\"{tool}\""))).count()
    }

    pub async fn mcp(&self, role: &str, era: Era) -> Mcp {
        let name = format!("bot-{}", rand::random::<u32>());
        Mcp { agent: self.agent(&name, role).await, era, hold: 0 }
    }
}

impl Mcp {
    pub fn holding(&self) -> Self {
        Self { hold: 45, ..self.clone() }
    }

    /// A notification if `id` is null.
    pub fn request(&self, id: Value, method: &str, mut params: Value) -> RequestBuilder {
        let mut request = self.agent.request(Method::POST, &format!("/mcp?hold={}", self.hold));
        request = request.header("accept", "application/json, text/event-stream");
        if self.era == Era::Newer {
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

    pub async fn ask(&self, method: &str, params: Value) -> Value {
        Reply::to(self.request(json!(rand::random::<u32>()), method, params)).await.json
    }

    /// The whole JSON-RPC response.
    pub async fn send(&self, tool: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({ "name": tool, "arguments": arguments })).await
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let response = self.send(tool, arguments).await;
        response.get("result").unwrap_or_else(|| panic!("{response}")).clone()
    }

    /// The gate's own answer, from a call that gives no result.
    pub async fn stopped(&self, tool: &str, arguments: Value, status: &str) -> Reply {
        let result = self.call(tool, arguments).await;
        let json = result["_meta"]["countersign/answer"].clone();
        assert_eq!(
            (&result["isError"], &json["status"]),
            (&json!(true), &json!(status)),
            "{result}"
        );
        let text = result["content"][0]["text"].as_str().unwrap().to_owned();
        Reply::of(json, text)
    }

    pub async fn tools(&self) -> Vec<Value> {
        self.ask("tools/list", json!({})).await["result"]["tools"].as_array().unwrap().clone()
    }

    pub async fn has(&self, tool: &str) -> bool {
        self.tools().await.iter().any(|listed| listed["name"] == tool)
    }
}

/// What the upstream said, which it writes as JSON text.
pub fn said(result: &Value) -> Value {
    serde_json::from_str(result["content"][0]["text"].as_str().unwrap())
        .unwrap_or_else(|_| panic!("{result}"))
}
