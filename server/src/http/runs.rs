use countersign_core::manifest::SignedManifest;
use countersign_gate::{Gate, StartRun, Started};

use super::Problem;
use super::operation::{Asked, Operation};

pub fn operations() -> Vec<Operation> {
    vec![
        Operation::new(("POST", "/v1/runs"), start, ("startRun", "Start a child run")),
        Operation::new(("GET", "/v1/manifest"), manifest, ("manifest", "List the caller's tools")),
    ]
}

async fn start(gate: Gate, asked: Asked<StartRun>) -> Result<Started, Problem> {
    Ok(gate.start_run(&asked.caller, &asked.body).await?)
}

async fn manifest(gate: Gate, asked: Asked<()>) -> Result<SignedManifest, Problem> {
    Ok(gate.manifest(&asked.caller).await?)
}
