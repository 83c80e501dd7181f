//! Forwards messages between stdio and the gate's `/mcp`, byte for byte.

use std::collections::HashMap;
use std::io::{BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use countersign_protocol::MAX_BODY_BYTES;
use futures_util::StreamExt;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Response};
use rmcp::model::ErrorCode;
use rmcp::transport::common::http_header::{
    BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX, HEADER_MCP_METHOD, HEADER_MCP_NAME,
    HEADER_MCP_PROTOCOL_VERSION,
};
use serde::Deserialize;
use serde_json::Value;
use sse_stream::SseStream;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::json_rpc;
use crate::client::{Client, describe_failure};

/// How long calls may continue after input ends. Quick calls can finish, but one that waits for a
/// person must not run after its client has gone.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
const RECONNECT_DELAY: Duration = Duration::from_secs(2);

/// The fields of a message that are needed to forward it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct MessageHead {
    id: Option<Value>,
    method: String,
    params: Option<Params>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    name: Option<String>,
    uri: Option<String>,
    request_id: Option<Value>,
    #[serde(rename = "_meta")]
    meta: HashMap<String, Value>,
}

/// Forwards one client's messages to the gate.
struct Bridge {
    client: Client,
    query: [(&'static str, String); 2],
    /// The protocol version that `initialize` agreed on. Only older clients send that request.
    version: Mutex<Option<String>>,
}

/// Forwards messages until standard input ends. `hold` is how long a call may wait for a person.
pub async fn run(client: Client, hold: Duration) -> Result<()> {
    let query = [("run", super::new_run_name()), ("hold", hold.as_secs_f64().to_string())];
    let bridge = Arc::new(Bridge { client, query, version: Mutex::default() });
    let mut lines = read_stdin_lines();
    let mut calls = JoinSet::new();
    let mut open: HashMap<String, AbortHandle> = HashMap::new();
    let mut listening = None;
    while let Some(line) = lines.recv().await {
        let head: MessageHead = serde_json::from_slice(&line).unwrap_or_default();
        while calls.try_join_next().is_some() {}
        open.retain(|_, call| !call.is_finished());
        match (
            head.method.as_str(),
            head.params.as_ref().and_then(|params| params.request_id.as_ref()),
        ) {
            // Cancel by closing the connection, which reaches whichever replica has the call.
            ("notifications/cancelled", Some(id)) => {
                open.remove(&id.to_string()).iter().for_each(AbortHandle::abort)
            }
            ("notifications/initialized", _) => {
                listening
                    .get_or_insert_with(|| tokio::spawn(Arc::clone(&bridge).relay_notifications()));
            }
            // Wait for this answer, because later messages need the version in it.
            ("initialize", _) => Arc::clone(&bridge).forward(head, line).await,
            _ => {
                let id = head.id.as_ref().map(Value::to_string);
                let call = calls.spawn(Arc::clone(&bridge).forward(head, line));
                open.extend(id.map(|id| (id, call)));
            }
        }
    }
    drop(tokio::time::timeout(SHUTDOWN_GRACE, calls.join_all()).await);
    Ok(())
}

/// Reads lines from standard input on a separate thread, which does not keep the program from
/// exiting.
fn read_stdin_lines() -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(16);
    std::thread::spawn(move || {
        for mut line in std::io::stdin().lock().split(b'\n').map_while(Result::ok) {
            if line.len() > MAX_BODY_BYTES {
                let id = json_rpc::message_id(&line).unwrap_or_default();
                let cause = "the message is over the limit of 8 MiB";
                write_error(&id, ErrorCode::INVALID_REQUEST, cause);
                line.clear();
            }
            if !line.trim_ascii().is_empty() && sender.blocking_send(line).is_err() {
                return;
            }
        }
    });
    receiver
}

fn write_error(id: &Value, code: ErrorCode, message: &str) {
    write_message(json_rpc::error_response(id, code, message).to_string().as_bytes());
}

fn write_message(message: &[u8]) {
    let mut out = std::io::stdout().lock();
    // Ignore errors: a client that has gone also closes standard input, which ends this program.
    drop(out.write_all(message).and_then(|()| out.write_all(b"\n")).and_then(|()| out.flush()));
}

impl Bridge {
    fn request(&self, method: Method) -> RequestBuilder {
        let request = self.client.request(method, "mcp").query(&self.query);
        request.header(ACCEPT, "application/json, text/event-stream")
    }

    /// Posts one message to the gate. If a request gets no answer, this writes an error for it.
    async fn forward(self: Arc<Self>, head: MessageHead, line: Vec<u8>) {
        let params = head.params.unwrap_or_default();
        let stated_version =
            params.meta.get("io.modelcontextprotocol/protocolVersion").and_then(Value::as_str);
        let agreed_version = self.version.lock().clone().filter(|_| head.method != "initialize");
        let name = params.name.or(params.uri).map(|name| {
            format!("{BASE64_HEADER_PREFIX}{}{BASE64_HEADER_SUFFIX}", BASE64_STANDARD.encode(name))
        });
        let headers = [
            (HEADER_MCP_PROTOCOL_VERSION, stated_version.map(str::to_owned).or(agreed_version)),
            (HEADER_MCP_METHOD, Some(head.method.clone()).filter(|method| !method.is_empty())),
            (HEADER_MCP_NAME, name),
        ];
        let mut request = self.request(Method::POST).header(CONTENT_TYPE, "application/json");
        for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            request = request.header(name, value);
        }
        let mut is_answered = false;
        let relayed = self.relay_response(request.body(line), |message| {
            is_answered |= json_rpc::message_id(message).is_some();
            if head.method == "initialize" {
                let reply: Value = serde_json::from_slice(message).unwrap_or_default();
                let version = reply.pointer("/result/protocolVersion").and_then(Value::as_str);
                *self.version.lock() = version.map(str::to_owned);
            }
        });
        let cause =
            relayed.await.err().unwrap_or_else(|| anyhow!("the gate hung up before it answered"));
        if let Some(id) = head.id.filter(|_| !is_answered) {
            write_error(&id, ErrorCode::INTERNAL_ERROR, &format!("{cause:#}"));
        }
    }

    /// Relays the gate's notifications, and reconnects whenever their stream ends.
    async fn relay_notifications(self: Arc<Self>) {
        loop {
            drop(self.relay_response(self.request(Method::GET), |_| ()).await);
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    /// Sends `request`, and gives each message of the response to standard output and to
    /// `on_message`.
    async fn relay_response(
        &self,
        request: RequestBuilder,
        mut on_message: impl FnMut(&[u8]),
    ) -> Result<()> {
        let response: Response = self.client.send(request).await?;
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        match kind.and_then(|kind| kind.split(';').next()) {
            Some("text/event-stream") => {
                let mut events = SseStream::from_bytes_stream(response.bytes_stream());
                while let Some(event) = events.next().await {
                    if let Some(message) = event?.data.filter(|data| !data.is_empty()) {
                        write_message(message.as_bytes());
                        on_message(message.as_bytes());
                    }
                }
            }
            Some("application/json") => {
                let message = response.bytes().await?;
                write_message(&message);
                on_message(&message);
            }
            _ if response.status() == reqwest::StatusCode::ACCEPTED => {}
            _ => bail!(describe_failure(response).await),
        }
        Ok(())
    }
}
