//! What the HTTP request says about an MCP message: who sent it, in which run, and how long they
//! will wait.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::extract::Query;
use axum::http::request::Parts;
use countersign_gate::{Caller, Gate, RequestMemory, RequestPermit};
use countersign_protocol::MAX_MCP_WAIT;
use countersign_types::AgentId;
use parking_lot::Mutex;
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::splice::Splice;
use crate::http::Problem;

/// The context of one MCP message, which the HTTP layer passes to the handler.
pub struct McpRequest {
    pub gate: Gate,
    pub caller: Caller,
    pub run: Option<String>,
    /// How long a call may wait for a person.
    pub hold: Duration,
    pub splice: Splice,
    /// The permit from the agent's rate limit. A call holds it until the call has been proposed.
    pub permit: Mutex<Option<RequestPermit>>,
    pub memory: RequestMemory,
    cancellation: Option<(Arc<CancellationToken>, Arc<Cancellations>, CallKey)>,
}

/// The calls in progress that a `notifications/cancelled` could name.
#[derive(Default)]
pub struct Cancellations(Mutex<HashMap<CallKey, Weak<CancellationToken>>>);

/// Identifies a call by its agent, its run and its JSON-RPC id.
type CallKey = (AgentId, Option<String>, String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct McpQuery {
    hold: Option<f64>,
    run: Option<String>,
}

impl McpRequest {
    pub fn new(
        gate: Gate,
        caller: Caller,
        parts: &Parts,
        memory: RequestMemory,
    ) -> Result<Self, Problem> {
        let invalid =
            || Problem::bad_request("the parameters are `hold`, from 0 to 45 seconds, and `run`");
        let Query(options) = Query::<McpQuery>::try_from_uri(&parts.uri).map_err(|_| invalid())?;
        let hold = options.hold.map_or(Ok(MAX_MCP_WAIT), Duration::try_from_secs_f64);
        let hold = hold.ok().filter(|hold| *hold <= MAX_MCP_WAIT).ok_or_else(invalid)?;
        let session = parts.headers.get(HEADER_SESSION_ID).and_then(|id| id.to_str().ok());
        let run = options.run.or(session.map(str::to_owned));
        Ok(Self {
            gate,
            caller,
            run,
            hold,
            splice: Splice::default(),
            permit: Mutex::default(),
            memory,
            cancellation: None,
        })
    }

    /// Waits until the client cancels this call.
    pub async fn cancelled(&self) {
        match &self.cancellation {
            Some((token, ..)) => token.cancelled().await,
            None => std::future::pending().await,
        }
    }

    fn key(&self, id: &Value) -> CallKey {
        (self.caller.id(), self.run.clone(), id.to_string())
    }
}

impl Cancellations {
    /// Makes a call cancellable by its `id`. Calls that share an id are cancelled together.
    pub fn register(self: &Arc<Self>, request: &mut McpRequest, id: &Value) {
        let key = request.key(id);
        let mut calls = self.0.lock();
        let token = calls
            .get(&key)
            .and_then(Weak::upgrade)
            .filter(|existing| !existing.is_cancelled())
            .unwrap_or_default();
        calls.insert(key.clone(), Arc::downgrade(&token));
        request.cancellation = Some((token, Arc::clone(self), key));
    }

    pub fn cancel(&self, request: &McpRequest, id: &Value) {
        if let Some(token) = self.0.lock().get(&request.key(id)).and_then(Weak::upgrade) {
            token.cancel();
        }
    }
}

impl Drop for McpRequest {
    fn drop(&mut self) {
        if let Some((token, cancellations, key)) = self.cancellation.take() {
            drop(token);
            let mut calls = cancellations.0.lock();
            if calls.get(&key).is_some_and(|token| token.strong_count() == 0) {
                calls.remove(&key);
            }
        }
    }
}
