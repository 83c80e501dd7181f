//! Takes tool results and progress out of an upstream server's messages, before `rmcp` reads them.
//!
//! `rmcp` would rebuild a result from the fields that it knows, and may deliver progress after the
//! result that followed it. Here a result keeps its original text, and messages keep their order.

use std::collections::HashMap;

use parking_lot::Mutex;
use rmcp::model::{ProgressToken, RequestId};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};

use super::Progress;

/// How many progress notifications are buffered for calls that have not registered a listener yet.
const MAX_EARLY_PROGRESS: usize = 256;

/// Collects the results and the progress of one session's tool calls.
#[derive(Default)]
pub(super) struct Interceptor {
    inbox: Mutex<Inbox>,
    /// Notified when a message cannot be parsed, which means that a call's result may be lost.
    pub malformed_message: Notify,
}

/// What has been intercepted for the calls in progress.
#[derive(Default)]
struct Inbox {
    pending_calls: usize,
    /// Each result's original text, and whether it is an error.
    results: HashMap<RequestId, (Box<RawValue>, bool)>,
    listeners: HashMap<ProgressToken, mpsc::Sender<Progress>>,
    /// Progress that arrived before its listener was registered.
    early: Vec<Progress>,
}

/// The parts of a JSON-RPC message that the interceptor reads.
#[derive(Deserialize)]
struct RpcMessage<'a> {
    id: Option<RequestId>,
    // A `String`, because a borrowed `&str` cannot hold JSON text that has escapes.
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

/// A call in progress, and the token of its progress listener. Dropping this unregisters both.
pub(super) struct PendingCall<'a>(&'a Interceptor, Option<ProgressToken>);

impl Interceptor {
    /// Intercepts one message, and returns what `rmcp` should read in its place.
    ///
    /// A tool's result is replaced by an empty one, and progress by nothing. Other messages pass
    /// unchanged.
    pub fn intercept(&self, text: String) -> Option<String> {
        let Ok(message) = serde_json::from_str::<RpcMessage<'_>>(&text) else {
            if text.starts_with('{') && text.contains("\"jsonrpc\"") {
                self.malformed_message.notify_waiters();
            }
            return Some(text);
        };
        match message {
            RpcMessage { method: Some(method), params: Some(params), .. }
                if method == "notifications/progress" =>
            {
                self.inbox.lock().deliver(serde_json::from_str(params.get()).ok()?);
                None
            }
            RpcMessage { id: Some(id), method: None, result: Some(result), .. } => {
                let members: HashMap<String, &RawValue> =
                    serde_json::from_str(result.get()).unwrap_or_default();
                let has_value = |name: &str, value: Value| {
                    let member =
                        members.get(name).map(|member| serde_json::from_str::<Value>(member.get()));
                    member.is_some_and(|member| member.is_ok_and(|member| member == value))
                };
                let is_tool_result = ["content", "structuredContent", "isError"]
                    .iter()
                    .any(|name| members.contains_key(*name));
                if !is_tool_result
                    || (members.contains_key("resultType")
                        && !has_value("resultType", "complete".into()))
                {
                    return Some(text);
                }
                let stub = json!({ "jsonrpc": "2.0", "id": id, "result": {} }).to_string();
                self.inbox
                    .lock()
                    .results
                    .insert(id, (result.to_owned(), has_value("isError", true.into())));
                Some(stub)
            }
            _ => Some(text),
        }
    }

    /// Registers a call. Use this before sending the request.
    pub fn begin_call(&self) -> PendingCall<'_> {
        self.inbox.lock().pending_calls += 1;
        PendingCall(self, None)
    }
}

impl Inbox {
    fn deliver(&mut self, progress: Progress) {
        match self.listeners.get(&progress.progress_token) {
            // A listener that falls behind misses some notifications.
            Some(listener) => drop(listener.try_send(progress)),
            None if self.pending_calls > self.listeners.len()
                && self.early.len() < MAX_EARLY_PROGRESS =>
            {
                self.early.push(progress)
            }
            None => {}
        }
    }
}

impl PendingCall<'_> {
    /// Sends the call's progress to `listener`, including any that has arrived already.
    pub fn listen(&mut self, token: ProgressToken, listener: mpsc::Sender<Progress>) {
        let mut inbox = self.0.inbox.lock();
        inbox.listeners.insert(self.1.insert(token).clone(), listener);
        std::mem::take(&mut inbox.early).into_iter().for_each(|progress| inbox.deliver(progress));
    }

    /// Removes and returns the result of request `id`, and whether it is an error.
    pub fn take_result(&self, id: &RequestId) -> Option<(Box<RawValue>, bool)> {
        self.0.inbox.lock().results.remove(id)
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        let mut inbox = self.0.inbox.lock();
        inbox.pending_calls -= 1;
        self.1.iter().for_each(|token| drop(inbox.listeners.remove(token)));
        // With no call in progress, anything left in the inbox arrived too late.
        if inbox.pending_calls == 0 {
            *inbox = Inbox::default();
        }
    }
}
