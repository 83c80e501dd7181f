//! The HTTP API for agents.

mod action_path;
mod actions;
pub mod large_response;
mod openapi;
mod problem;
mod reply;
pub mod request;
mod runs;

use aide::axum::ApiRouter;
use aide::axum::routing::get;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use countersign_gate::Gate;

pub use self::action_path::ActionPath;
pub use self::problem::Problem;
pub use self::reply::RequestResources;

/// Returns the API's endpoints, and the three that need no token.
pub fn endpoints() -> ApiRouter<Gate> {
    documented_endpoints()
        .api_route("/healthz", get(health))
        .api_route("/livez", get(async || "ok\n"))
        .api_route("/v1/openapi.json", get(openapi_document))
}

/// Returns the endpoints that the OpenAPI document describes.
fn documented_endpoints() -> ApiRouter<Gate> {
    actions::endpoints().merge(runs::endpoints())
}

async fn health(State(gate): State<Gate>) -> Result<&'static str, Problem> {
    gate.check_health().await?;
    Ok("ok\n")
}

async fn openapi_document() -> Response {
    Json(openapi::document(documented_endpoints)).into_response()
}

/// Returns the router for `/metrics`. This router gets a separate listener, because the metrics
/// cover every tenant.
pub fn metrics_router(gate: Gate) -> Router {
    const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let scrape = async move || {
        let text = gate.render_metrics().await?;
        Ok::<_, Problem>(([(CONTENT_TYPE, MEDIA_TYPE)], text))
    };
    Router::new().route("/metrics", axum::routing::get(scrape))
}
