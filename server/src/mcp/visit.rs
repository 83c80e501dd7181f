//! What the HTTP request tells of an MCP message: who sends it, in which run, and whether they wait.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::extract::Query;
use axum::http::request::Parts;
use countersign_gate::{Admitted, Caller, Gate, RequestMemory};
use countersign_types::AgentId;
use parking_lot::Mutex;
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::splice::Splice;
use crate::http::Problem;

pub const LONGEST_HOLD: Duration = Duration::from_secs(45);

pub struct Visit {
    pub gate: Gate,
    pub caller: Caller,
    pub run: Option<String>,
    pub hold: Duration,
    pub splice: Splice,
    /// A call keeps it until it has been proposed.
    pub place: Mutex<Option<Admitted>>,
    pub memory: RequestMemory,
    cancelled: Option<(Arc<CancellationToken>, Arc<Cancellations>, Key)>,
}

/// The calls under way that a `notifications/cancelled` could name.
#[derive(Default)]
pub struct Cancellations(Mutex<HashMap<Key, Weak<CancellationToken>>>);

type Key = (AgentId, Option<String>, String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    hold: Option<f64>,
    run: Option<String>,
}

impl Visit {
    pub fn new(
        gate: Gate,
        caller: Caller,
        parts: &Parts,
        memory: RequestMemory,
    ) -> Result<Self, Problem> {
        let wrong =
            || Problem::bad_request("the parameters are `hold`, from 0 to 45 seconds, and `run`");
        let Query(options) = Query::<Options>::try_from_uri(&parts.uri).map_err(|_| wrong())?;
        let hold = options.hold.map_or(Ok(LONGEST_HOLD), Duration::try_from_secs_f64);
        let hold = hold.ok().filter(|hold| *hold <= LONGEST_HOLD).ok_or_else(wrong)?;
        let session = parts.headers.get(HEADER_SESSION_ID).and_then(|id| id.to_str().ok());
        let run = options.run.or(session.map(str::to_owned));
        Ok(Self {
            gate,
            caller,
            run,
            hold,
            splice: Splice::default(),
            place: Mutex::default(),
            memory,
            cancelled: None,
        })
    }

    pub async fn cancelled(&self) {
        match &self.cancelled {
            Some((token, ..)) => token.cancelled().await,
            None => std::future::pending().await,
        }
    }

    fn key(&self, id: &Value) -> Key {
        (self.caller.id(), self.run.clone(), id.to_string())
    }
}

impl Cancellations {
    /// Calls that share an id share their fate.
    pub fn expect(self: &Arc<Self>, visit: &mut Visit, id: &Value) {
        let (key, mut calls) = (visit.key(id), self.0.lock());
        let token = calls
            .get(&key)
            .and_then(Weak::upgrade)
            .filter(|it| !it.is_cancelled())
            .unwrap_or_default();
        calls.insert(key.clone(), Arc::downgrade(&token));
        visit.cancelled = Some((token, Arc::clone(self), key));
    }

    pub fn cancel(&self, visit: &Visit, id: &Value) {
        if let Some(token) = self.0.lock().get(&visit.key(id)).and_then(Weak::upgrade) {
            token.cancel();
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some((token, cancellations, key)) = self.cancelled.take() {
            drop(token);
            let mut calls = cancellations.0.lock();
            if calls.get(&key).is_some_and(|token| token.strong_count() == 0) {
                calls.remove(&key);
            }
        }
    }
}
