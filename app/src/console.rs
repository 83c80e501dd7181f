//! What the islands ask of the server. Each function only delegates.

use countersign_types::ActionId;
use countersign_types::team::Handout;
#[cfg(feature = "ssr")]
use countersign_types::view::Reply;
use countersign_types::view::{Field, Intent};
use leptos::prelude::*;
use leptos::server_fn::codec::Json;

/// Implemented by the server, for the session of one request. An error is a sentence to show.
#[cfg(feature = "ssr")]
#[async_trait::async_trait]
pub trait Console: Send + Sync {
    /// Returns the options for `navigator.credentials`, as JSON.
    async fn begin_prompt(&self, intent: Intent) -> Result<String, String>;
    async fn finish_prompt(&self, credential: String) -> Result<Option<Handout>, String>;
    async fn reply(&self, action: ActionId, reply: Reply, words: String) -> Result<(), String>;
    /// Returns the new action.
    async fn undo(&self, action: ActionId) -> Result<ActionId, String>;
    async fn reveal(&self, action: ActionId) -> Result<Vec<Field>, String>;
    async fn revoke_grant(&self, action: ActionId) -> Result<(), String>;
    async fn settle(&self, action: ActionId, took_effect: bool) -> Result<(), String>;
    async fn check_policy(&self, source: String) -> Result<Vec<String>, String>;
    /// How many calls are done, and of how many.
    fn replay_progress(&self) -> Result<Option<(u64, u64)>, String>;
}

#[cfg(feature = "ssr")]
fn console() -> Result<std::sync::Arc<dyn Console>, ServerFnError> {
    use_context().ok_or_else(|| ServerFnError::new("the console is not connected"))
}

#[server(prefix = "/console", endpoint = "begin_prompt", input = Json)]
pub async fn begin_prompt(intent: Intent) -> Result<String, ServerFnError> {
    console()?.begin_prompt(intent).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "finish_prompt", input = Json)]
pub async fn finish_prompt(credential: String) -> Result<Option<Handout>, ServerFnError> {
    console()?.finish_prompt(credential).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "reject", input = Json)]
pub async fn reject(action: ActionId, reason: String) -> Result<(), ServerFnError> {
    console()?.reply(action, Reply::Reject, reason).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "send_back", input = Json)]
pub async fn send_back(action: ActionId, feedback: String) -> Result<(), ServerFnError> {
    console()?.reply(action, Reply::SendBack, feedback).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "escalate", input = Json)]
pub async fn escalate(action: ActionId, note: String) -> Result<(), ServerFnError> {
    console()?.reply(action, Reply::Escalate, note).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "undo", input = Json)]
pub async fn undo(action: ActionId) -> Result<ActionId, ServerFnError> {
    console()?.undo(action).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "revoke_grant", input = Json)]
pub async fn revoke_grant(action: ActionId) -> Result<(), ServerFnError> {
    console()?.revoke_grant(action).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "settle", input = Json)]
pub async fn settle(action: ActionId, took_effect: bool) -> Result<(), ServerFnError> {
    console()?.settle(action, took_effect).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "reveal", input = Json)]
pub async fn reveal(action: ActionId) -> Result<Vec<Field>, ServerFnError> {
    console()?.reveal(action).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "check_policy", input = Json)]
pub async fn check_policy(source: String) -> Result<Vec<String>, ServerFnError> {
    console()?.check_policy(source).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "replay_progress", input = Json)]
pub async fn replay_progress() -> Result<Option<(u64, u64)>, ServerFnError> {
    console()?.replay_progress().map_err(ServerFnError::new)
}

/// What to tell a person about a call that failed.
pub(crate) fn explain(error: ServerFnError) -> String {
    match error {
        ServerFnError::ServerError(message) | ServerFnError::Deserialization(message) => message,
        _ => "the gate did not answer; check your connection and try again".to_owned(),
    }
}
