use axum::Json;
use axum::extract::State;
use countersign_core::manifest::SignedManifest;
use countersign_gate::{Gate, Started};

use super::Problem;
use super::intake::FromAgent;

pub async fn start(
    State(gate): State<Gate>,
    mut from: FromAgent,
) -> Result<Json<Started>, Problem> {
    let request = from.json().await?;
    Ok(Json(gate.start_run(&from.caller, &request).await?))
}

pub async fn manifest(
    State(gate): State<Gate>,
    from: FromAgent,
) -> Result<Json<SignedManifest>, Problem> {
    Ok(Json(gate.manifest(&from.caller).await?))
}
