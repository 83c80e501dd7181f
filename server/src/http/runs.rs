//! The endpoints that start a child run, and list an agent's tools.

use countersign_core::manifest::SignedManifest;
use countersign_gate::{Gate, StartRunRequest, StartRunResponse};

use super::Problem;
use super::operation::{Asked, Operation};

pub fn operations() -> Vec<Operation> {
    vec![
        Operation::new(("POST", "/v1/runs"), start, ("startRun", "Start a child run")),
        Operation::new(("GET", "/v1/manifest"), manifest, ("manifest", "List the caller's tools")),
    ]
}

async fn start(gate: Gate, asked: Asked<StartRunRequest>) -> Result<StartRunResponse, Problem> {
    Ok(gate.start_run(&asked.caller, &asked.body).await?)
}

async fn manifest(gate: Gate, asked: Asked<()>) -> Result<SignedManifest, Problem> {
    Ok(gate.signed_manifest(&asked.caller).await?)
}
