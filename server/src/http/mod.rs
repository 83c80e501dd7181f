//! The HTTP API for agents.

mod actions;
mod intake;
mod problem;
mod runs;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use countersign_gate::Gate;

pub use self::problem::Problem;
use crate::endpoint::Endpoint;

pub fn endpoints() -> Vec<Endpoint<Gate>> {
    vec![
        Endpoint::get("/healthz", health),
        Endpoint::post("/v1/actions", actions::propose),
        Endpoint::get("/v1/actions/{id}", actions::wait),
        Endpoint::post("/v1/actions/{id}/commit", actions::commit),
        Endpoint::post("/v1/actions/{id}/outcome", actions::report),
        Endpoint::post("/v1/actions/{id}/cancel", actions::cancel),
        Endpoint::post("/v1/runs", runs::start),
        Endpoint::get("/v1/manifest", runs::manifest),
    ]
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
