//! The endpoints that start a child run, and list an agent's tools.

use aide::axum::ApiRouter;
use aide::axum::routing::{get_with, post_with};
use axum::extract::State;
use countersign_core::manifest::SignedManifest;
use countersign_gate::Gate;
use countersign_protocol::{StartRunRequest, StartRunResponse};

use super::Problem;
use super::reply::Reply;
use super::request::{AgentRequest, JsonRequest};

pub fn endpoints() -> ApiRouter<Gate> {
    ApiRouter::new()
        .api_route(
            "/v1/runs",
            post_with(start_run, |docs| docs.id("startRun").summary("Start a child run")),
        )
        .api_route(
            "/v1/manifest",
            get_with(manifest, |docs| docs.id("manifest").summary("List the caller's tools")),
        )
}

async fn start_run(
    State(gate): State<Gate>,
    request: JsonRequest<StartRunRequest>,
) -> Result<Reply<StartRunResponse>, Problem> {
    request.resources.run(gate.runs.start_run(&request.caller, &request.body)).await
}

async fn manifest(
    State(gate): State<Gate>,
    request: AgentRequest,
) -> Result<Reply<SignedManifest>, Problem> {
    request.resources.run(gate.runs.signed_manifest(&request.caller)).await
}
