//! The gate as an MCP server, for the 2026-07-28 protocol and the earlier ones.
//!
//! The server keeps no session state, so a client survives a restart and any replica can answer it.
//! The session id given to an older client only names its run.

mod handler;
mod request;
mod result;
mod splice;
mod tool_call;

use std::convert::Infallible;
use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::get;
use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use countersign_agent::mcp::{json_rpc, new_run_name};
use countersign_core::json;
use countersign_gate::Gate;
use countersign_protocol::MAX_BODY_BYTES;
use futures_util::StreamExt;
use rmcp::model::ErrorCode;
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Value, json};

use self::handler::McpHandler;
use self::request::{Cancellations, McpRequest};
use crate::http::large_response::with_memory_reserved;
use crate::http::request::AgentRequest;
use crate::http::{Problem, RequestResources};

/// The state behind `POST /mcp`.
struct McpEndpoint {
    service: StreamableHttpService<McpHandler, NeverSessionManager>,
    cancellations: Arc<Cancellations>,
}

pub fn endpoints() -> ApiRouter<Gate> {
    // The check of the `Host` header is not needed: every request must carry a token, which a page
    // that uses DNS rebinding does not have.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .enforce_origin_validation()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES);
    let service = StreamableHttpService::new(|| Ok(McpHandler), Arc::default(), config);
    let endpoint = Arc::new(McpEndpoint { service, cancellations: Arc::default() });
    let post = move |State(gate): State<Gate>, agent: AgentRequest| async move {
        endpoint.post(gate, agent).await
    };
    ApiRouter::new().api_route("/mcp", get(list_changes).post(post))
}

impl McpEndpoint {
    async fn post(&self, gate: Gate, mut agent: AgentRequest) -> Result<Response, Problem> {
        let bytes = agent.read_body().await?;
        // Parse strictly first. The MCP library would accept a duplicate key, and round a long
        // number.
        let message = match json::parse(&bytes) {
            Ok(message) => message,
            Err(error) => return Ok(parse_error_response(&bytes, &error.to_string())),
        };
        let RequestResources { permit, memory } = agent.resources;
        let mut mcp = McpRequest::new(gate, agent.caller, &agent.parts, memory.clone())?;
        let method = message.get("method").and_then(Value::as_str).unwrap_or_default();
        match (method, message.get("id"), message.pointer("/params/requestId")) {
            ("tools/call", Some(id), _) => self.cancellations.register(&mut mcp, id),
            ("notifications/cancelled", _, Some(id)) => self.cancellations.cancel(&mcp, id),
            _ => {}
        }
        let starts_session = method == "initialize";
        let splice = (method == "tools/call").then(|| mcp.splice.clone());
        *mcp.permit.get_mut() = permit.filter(|_| splice.is_some());
        drop(message);
        agent.parts.extensions.insert(Arc::new(mcp));
        let mut response =
            self.service.handle(Request::from_parts(agent.parts, Body::from(bytes))).await;
        if starts_session && let Ok(id) = HeaderValue::from_str(&new_run_name()) {
            response.headers_mut().insert(HEADER_SESSION_ID, id);
        }
        let Some(splice) = splice else {
            memory.release_body();
            return Ok(response.into_response());
        };
        // An event stream starts before the size of its result is known.
        let is_stream = response.body().size_hint().exact().is_none();
        let response = splice.apply(response.into_response());
        if is_stream || memory.has_large_result() {
            return Ok(with_memory_reserved(response, memory));
        }
        Ok(response)
    }
}

fn parse_error_response(bytes: &[u8], cause: &str) -> Response {
    match json_rpc::message_id(bytes) {
        Some(id) => {
            Json(json_rpc::error_response(&id, ErrorCode::INVALID_PARAMS, cause)).into_response()
        }
        None => (
            StatusCode::BAD_REQUEST,
            Json(json_rpc::error_response(&Value::Null, ErrorCode::PARSE_ERROR, cause)),
        )
            .into_response(),
    }
}

/// Serves `GET /mcp`, the stream that notifies older clients when their tools change.
async fn list_changes(State(gate): State<Gate>, agent: AgentRequest) -> Result<Response, Problem> {
    let notice =
        json!({ "jsonrpc": "2.0", "method": "notifications/tools/list_changed" }).to_string();
    let changes = handler::tool_changes(gate, agent.caller).await?;
    let events = changes.map(move |()| Ok::<_, Infallible>(Event::default().data(&notice)));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}
