//! The HTTP API for agents.

mod actions;
pub mod large_response;
mod openapi;
mod operation;
mod problem;
pub mod request;
mod runs;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::{Json, Router};
use countersign_gate::Gate;

use self::operation::Operation;
pub use self::problem::Problem;
use crate::endpoint::Endpoint;
use crate::mcp;

fn operations() -> Vec<Operation> {
    actions::operations().into_iter().chain(runs::operations()).collect()
}

pub fn endpoints() -> Vec<Endpoint<Gate>> {
    let open = [
        Endpoint::get("/healthz", health),
        Endpoint::get("/livez", async || "ok\n"),
        Endpoint::get("/v1/openapi.json", async || Json(openapi::document(&operations()))),
    ];
    let api = operations().into_iter().map(|operation| operation.endpoint);
    open.into_iter().chain(api).chain(mcp::endpoints()).collect()
}

pub fn router(gate: Gate) -> Router {
    Endpoint::router(endpoints())
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this endpoint takes another method")
        })
        .with_state(gate)
}

async fn health(State(gate): State<Gate>) -> Result<&'static str, Problem> {
    gate.check_health().await?;
    Ok("ok\n")
}

/// Returns the router for `/metrics`. It gets a separate listener, because the metrics cover every
/// tenant.
pub fn metrics_router(gate: Gate) -> Router {
    const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let scrape = async move || {
        gate.render_metrics()
            .await
            .map(|text| ([(CONTENT_TYPE, MEDIA_TYPE)], text))
            .map_err(Problem::from)
    };
    Router::new().route("/metrics", axum::routing::get(scrape))
}
