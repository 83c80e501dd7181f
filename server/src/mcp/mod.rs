//! The gate as an MCP server, in both eras of the protocol.
//!
//! It keeps no session, so a client outlives a restart and any replica can answer it. The session
//! id that an older client is given only names its run.

mod handler;
mod hold;
mod result;
mod splice;
pub mod stdio;
mod visit;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use countersign_core::json;
use countersign_gate::Gate;
use futures_util::StreamExt;
use rmcp::model::ErrorCode;
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::{Value, json};

use self::handler::Handler;
pub use self::visit::LONGEST_HOLD;
use self::visit::{Cancellations, Visit};
use crate::endpoint::Endpoint;
use crate::http::Problem;
use crate::http::intake::{FromAgent, MAX_BODY_BYTES};
use crate::http::outflow::send_counted;

struct Entrance {
    service: StreamableHttpService<Handler, NeverSessionManager>,
    cancellations: Arc<Cancellations>,
}

pub fn endpoints() -> Vec<Endpoint<Gate>> {
    // Every request needs a token, which a page that rebinds a host name does not have.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .enforce_origin_validation()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES);
    let service = StreamableHttpService::new(|| Ok(Handler), Arc::default(), config);
    let entrance = Arc::new(Entrance { service, cancellations: Arc::default() });
    let post = move |State(gate), request| async move { entrance.post(gate, request).await };
    vec![Endpoint::post("/mcp", post), Endpoint::get("/mcp", list_changes)]
}

impl Entrance {
    async fn post(&self, gate: Gate, request: Request) -> Result<Response, Problem> {
        let mut from = FromAgent::new(request, &gate).await?;
        let bytes = from.bytes().await?;
        // The library would take the last of two keys, and round a long number.
        let message = match json::parse(&bytes) {
            Ok(message) => message,
            Err(error) => return Ok(unreadable(&bytes, &error.to_string())),
        };
        let mut visit = Visit::new(gate, from.caller, &from.parts, from.memory.clone())?;
        let method = message.get("method").and_then(Value::as_str).unwrap_or_default();
        match (method, message.get("id"), message.pointer("/params/requestId")) {
            ("tools/call", Some(id), _) => self.cancellations.expect(&mut visit, id),
            ("notifications/cancelled", _, Some(id)) => self.cancellations.cancel(&visit, id),
            _ => {}
        }
        let (starts_session, splice) =
            (method == "initialize", (method == "tools/call").then(|| visit.splice.clone()));
        *visit.place.get_mut() = from.place.filter(|_| splice.is_some());
        drop(message);
        from.parts.extensions.insert(Arc::new(visit));
        let mut response =
            self.service.handle(Request::from_parts(from.parts, Body::from(bytes))).await;
        if starts_session && let Ok(id) = HeaderValue::from_str(&new_run()) {
            response.headers_mut().insert(HEADER_SESSION_ID, id);
        }
        let Some(splice) = splice else {
            from.memory.release_body();
            return Ok(response.into_response());
        };
        // A stream of events begins before its result is known.
        let is_stream = response.body().size_hint().exact().is_none();
        let response = splice.apply(response.into_response());
        if is_stream || from.memory.has_large_result() {
            return Ok(send_counted(response, from.memory));
        }
        Ok(response)
    }
}

fn new_run() -> String {
    format!("mcp-{:032x}", rand::random::<u128>())
}

fn unreadable(bytes: &[u8], cause: &str) -> Response {
    match id_of(bytes) {
        Some(id) => Json(error(&id, ErrorCode::INVALID_PARAMS, cause)).into_response(),
        None => (StatusCode::BAD_REQUEST, Json(error(&Value::Null, ErrorCode::PARSE_ERROR, cause)))
            .into_response(),
    }
}

fn id_of(message: &[u8]) -> Option<Value> {
    #[derive(Deserialize)]
    struct Head {
        id: Value,
    }
    serde_json::from_slice::<Head>(message).ok().map(|head| head.id)
}

fn error(id: &Value, code: ErrorCode, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}

/// The stream on which older clients hear that their tools have changed.
async fn list_changes(State(gate): State<Gate>, request: Request) -> Result<Response, Problem> {
    let caller = FromAgent::new(request, &gate).await?.caller;
    let notice =
        json!({ "jsonrpc": "2.0", "method": "notifications/tools/list_changed" }).to_string();
    let changes = handler::tool_changes(gate, caller).await?;
    let events = changes.map(move |()| Ok::<_, Infallible>(Event::default().data(&notice)));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}
