//! Takes results and progress out of an upstream's messages before the library reads them.
//!
//! The library would rebuild a result from the fields that it knows, and may deliver progress after
//! the result that followed it. Here a result stays the text that it was, and order is kept.

use std::collections::HashMap;

use parking_lot::Mutex;
use rmcp::model::{ProgressToken, RequestId};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};

use super::Progress;

/// For calls whose listener is not known yet.
const MAX_EARLY: usize = 256;

#[derive(Default)]
pub(super) struct Tap {
    inbox: Mutex<Inbox>,
    /// A message could not be read, so a call's answer may be lost.
    pub garbled: Notify,
}

#[derive(Default)]
struct Inbox {
    calls: usize,
    results: HashMap<RequestId, (Box<RawValue>, bool)>,
    listeners: HashMap<ProgressToken, mpsc::Sender<Progress>>,
    early: Vec<Progress>,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<RequestId>,
    // JSON may spell any string with escapes, which a borrowed one cannot hold.
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

/// A call that is under way.
pub(super) struct Expecting<'a>(&'a Tap, Option<ProgressToken>);

impl Tap {
    /// What the library should read in place of `text`.
    pub fn filter(&self, text: String) -> Option<String> {
        let Ok(message) = serde_json::from_str::<Message<'_>>(&text) else {
            if text.starts_with('{') && text.contains("\"jsonrpc\"") {
                self.garbled.notify_waiters();
            }
            return Some(text);
        };
        match message {
            Message { method: Some(method), params: Some(params), .. }
                if method == "notifications/progress" =>
            {
                self.inbox.lock().deliver(serde_json::from_str(params.get()).ok()?);
                None
            }
            Message { id: Some(id), method: None, result: Some(result), .. } => {
                let members: HashMap<String, &RawValue> =
                    serde_json::from_str(result.get()).unwrap_or_default();
                let says = |name: &str, value: Value| {
                    let member =
                        members.get(name).map(|member| serde_json::from_str::<Value>(member.get()));
                    member.is_some_and(|member| member.is_ok_and(|member| member == value))
                };
                let is_of_call = ["content", "structuredContent", "isError"]
                    .iter()
                    .any(|name| members.contains_key(*name));
                if !is_of_call
                    || (members.contains_key("resultType")
                        && !says("resultType", "complete".into()))
                {
                    return Some(text);
                }
                let stub = json!({ "jsonrpc": "2.0", "id": id, "result": {} }).to_string();
                self.inbox
                    .lock()
                    .results
                    .insert(id, (result.to_owned(), says("isError", true.into())));
                Some(stub)
            }
            _ => Some(text),
        }
    }

    pub fn expect(&self) -> Expecting<'_> {
        self.inbox.lock().calls += 1;
        Expecting(self, None)
    }
}

impl Inbox {
    fn deliver(&mut self, progress: Progress) {
        match self.listeners.get(&progress.progress_token) {
            // A caller that falls behind misses some.
            Some(listener) => drop(listener.try_send(progress)),
            None if self.calls > self.listeners.len() && self.early.len() < MAX_EARLY => {
                self.early.push(progress)
            }
            None => {}
        }
    }
}

impl Expecting<'_> {
    pub fn listen(&mut self, token: ProgressToken, listener: mpsc::Sender<Progress>) {
        let mut inbox = self.0.inbox.lock();
        inbox.listeners.insert(self.1.insert(token).clone(), listener);
        std::mem::take(&mut inbox.early).into_iter().for_each(|progress| inbox.deliver(progress));
    }

    /// The result, and whether it is an error.
    pub fn result(&self, id: &RequestId) -> Option<(Box<RawValue>, bool)> {
        self.0.inbox.lock().results.remove(id)
    }
}

impl Drop for Expecting<'_> {
    fn drop(&mut self) {
        let mut inbox = self.0.inbox.lock();
        inbox.calls -= 1;
        self.1.iter().for_each(|token| drop(inbox.listeners.remove(token)));
        // Whatever is left came too late for anyone.
        if inbox.calls == 0 {
            *inbox = Inbox::default();
        }
    }
}
