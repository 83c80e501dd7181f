//! The server functions that islands call. Each one only delegates to the [`Backend`].

use countersign_types::ActionId;
use countersign_types::team::OneTimeSecret;
#[cfg(feature = "ssr")]
use countersign_types::view::Reply;
use countersign_types::view::{Field, PromptPurpose};
use leptos::prelude::*;
use leptos::server_fn::codec::Json;

/// The operations that islands need from the server, on behalf of one request's session. Each error
/// is a message to show to the person.
#[cfg(feature = "ssr")]
#[async_trait::async_trait]
pub trait Backend: Send + Sync {
    /// Starts a passkey prompt. Returns the options for `navigator.credentials`, as JSON.
    async fn begin_prompt(&self, purpose: PromptPurpose) -> Result<String, String>;
    /// Verifies the authenticator's response, and does what the prompt was for. Returns a secret to
    /// show if that created one, such as an agent's token.
    async fn finish_prompt(&self, credential: String) -> Result<Option<OneTimeSecret>, String>;
    /// Rejects, sends back or escalates an action, with the text that the person typed.
    async fn reply(&self, action: ActionId, reply: Reply, message: String) -> Result<(), String>;
    /// Proposes the reverse of `action`, and returns the id of the new action.
    async fn undo(&self, action: ActionId) -> Result<ActionId, String>;
    /// Returns the action's marked secrets in clear. Revealing them is logged.
    async fn reveal(&self, action: ActionId) -> Result<Vec<Field>, String>;
    /// Revokes the grant that the approval of `action` created.
    async fn revoke_grant(&self, action: ActionId) -> Result<(), String>;
    /// Records whether an action whose outcome is unknown took effect.
    async fn settle(&self, action: ActionId, took_effect: bool) -> Result<(), String>;
    /// Returns the errors and warnings for the text of a policy.
    async fn check_policy(&self, source: String) -> Result<Vec<String>, String>;
    /// Returns how many calls the viewer's policy replay has finished, and how many there are in
    /// all. Returns `None` if no replay is running.
    fn replay_progress(&self) -> Result<Option<(u64, u64)>, String>;
}

#[cfg(feature = "ssr")]
fn backend() -> Result<std::sync::Arc<dyn Backend>, ServerFnError> {
    use_context().ok_or_else(|| ServerFnError::new("the web app has no backend"))
}

#[server(prefix = "/console", endpoint = "begin_prompt", input = Json)]
pub async fn begin_prompt(intent: PromptPurpose) -> Result<String, ServerFnError> {
    backend()?.begin_prompt(intent).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "finish_prompt", input = Json)]
pub async fn finish_prompt(credential: String) -> Result<Option<OneTimeSecret>, ServerFnError> {
    backend()?.finish_prompt(credential).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "reject", input = Json)]
pub async fn reject(action: ActionId, reason: String) -> Result<(), ServerFnError> {
    backend()?.reply(action, Reply::Reject, reason).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "send_back", input = Json)]
pub async fn send_back(action: ActionId, feedback: String) -> Result<(), ServerFnError> {
    backend()?.reply(action, Reply::SendBack, feedback).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "escalate", input = Json)]
pub async fn escalate(action: ActionId, note: String) -> Result<(), ServerFnError> {
    backend()?.reply(action, Reply::Escalate, note).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "undo", input = Json)]
pub async fn undo(action: ActionId) -> Result<ActionId, ServerFnError> {
    backend()?.undo(action).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "revoke_grant", input = Json)]
pub async fn revoke_grant(action: ActionId) -> Result<(), ServerFnError> {
    backend()?.revoke_grant(action).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "settle", input = Json)]
pub async fn settle(action: ActionId, took_effect: bool) -> Result<(), ServerFnError> {
    backend()?.settle(action, took_effect).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "reveal", input = Json)]
pub async fn reveal(action: ActionId) -> Result<Vec<Field>, ServerFnError> {
    backend()?.reveal(action).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "check_policy", input = Json)]
pub async fn check_policy(source: String) -> Result<Vec<String>, ServerFnError> {
    backend()?.check_policy(source).await.map_err(ServerFnError::new)
}

#[server(prefix = "/console", endpoint = "replay_progress", input = Json)]
pub async fn replay_progress() -> Result<Option<(u64, u64)>, ServerFnError> {
    backend()?.replay_progress().map_err(ServerFnError::new)
}

/// Returns the message to show for a server function that failed.
pub(crate) fn error_message(error: ServerFnError) -> String {
    match error {
        ServerFnError::ServerError(message) | ServerFnError::Deserialization(message) => message,
        _ => "the gate did not answer; check your connection and try again".to_owned(),
    }
}
