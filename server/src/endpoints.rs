//! Joins the endpoints of the HTTP API, MCP and the web app into one router.
//!
//! Every endpoint is added with `ApiRouter::api_route`, which records its method and path. A test
//! takes that [`list`], and fails if an endpoint has no row in the table of who may use it.

use aide::axum::ApiRouter;
use aide::openapi::OpenApi;
use axum::Router;
use axum::http::StatusCode;
use countersign_gate::Gate;
use countersign_store::Store;
use url::Url;

use crate::http::Problem;
use crate::{http, mcp, web};

/// Returns the router for everything that the gate serves at its public address.
pub(crate) fn router(gate: &Gate, store: &Store, public_url: &Url) -> Router {
    let wrong_method =
        async || Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this endpoint takes another method");
    Router::from(for_agents())
        .method_not_allowed_fallback(wrong_method)
        .with_state(gate.clone())
        .merge(web::router(gate.clone(), store.clone(), public_url))
}

fn for_agents() -> ApiRouter<Gate> {
    http::endpoints().merge(mcp::endpoints())
}

/// Returns the method and path of every endpoint.
pub fn list() -> Vec<(String, String)> {
    let mut all = OpenApi::default();
    let _ = for_agents().finish_api(&mut all);
    let _ = web::endpoints().finish_api(&mut all);
    all.operations().map(|(path, method, _)| (method.to_uppercase(), path.to_owned())).collect()
}
