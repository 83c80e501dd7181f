//! The request that starts a child run, and its response.

use countersign_core::manifest::SignedManifest;
use countersign_types::{AgentId, Next, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Asks the gate to start a child run.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `role`")]
#[schemars(rename = "StartRun")]
pub struct StartRunRequest {
    #[schemars(length(min = 1, max = 100))]
    pub role: String,
    #[schemars(length(min = 1, max = 100))]
    pub on_behalf_of: Option<String>,
    #[schemars(length(min = 1, max = 100))]
    pub user_role: Option<String>,
}

/// The new child run with its token, or why it was denied.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
#[schemars(rename = "Started")]
pub enum StartRunResponse {
    Started {
        run: AgentId,
        role: String,
        token: String,
        expires_at: String,
        manifest: Box<SignedManifest>,
    },
    Denied {
        next: Next,
        reason: Reason,
        message: &'static str,
    },
}
