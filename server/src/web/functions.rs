//! Implements the server functions that the islands call.

use std::sync::Arc;

use async_trait::async_trait;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use countersign_app::backend::Backend;
use countersign_gate::{CeremonyOutcome, Gate};
use countersign_protocol::MAX_BODY_BYTES;
use countersign_runtime::Error;
use countersign_types::ActionId;
use countersign_types::team::OneTimeSecret;
use countersign_types::view::{Field, Person, PromptPurpose, Reply};
use leptos::prelude::{provide_context, use_context};
use leptos_axum::ResponseOptions;

use super::WebState;
use crate::auth::BrowserSession;
use crate::http::{Problem, request};

/// The body limit for someone who is not signed in. A signed-in person may send a whole policy.
const MAX_ANONYMOUS_BODY_BYTES: usize = 64 * 1024;

/// Dispatches a request to its server function.
pub async fn dispatch(
    State(state): State<WebState>,
    session: BrowserSession,
    request: Request,
) -> Response {
    let (parts, body) = request.into_parts();
    let limit = if session.viewer.is_some() { MAX_BODY_BYTES } else { MAX_ANONYMOUS_BODY_BYTES };
    let bytes = match request::read_browser_body(body, limit).await {
        Ok(bytes) => bytes,
        Err(problem) => return problem.into_response(),
    };
    let backend: Arc<dyn Backend> = Arc::new(SessionBackend { gate: state.gate, session });
    let provide = move || provide_context(Arc::clone(&backend));
    let request = Request::from_parts(parts, Body::from(bytes));
    leptos_axum::handle_server_fns_with_context(provide, request).await.into_response()
}

/// The backend of the server functions, acting for one browser session.
struct SessionBackend {
    gate: Gate,
    session: BrowserSession,
}

#[async_trait]
impl Backend for SessionBackend {
    async fn begin_prompt(&self, purpose: PromptPurpose) -> Result<String, String> {
        let prompt = self
            .gate
            .ceremonies
            .begin_ceremony(self.session.viewer.as_ref(), purpose)
            .await
            .map_err(refuse)?;
        self.session.save_ceremony(prompt.ceremony).await.map_err(refuse)?;
        Ok(prompt.options)
    }

    async fn finish_prompt(&self, credential: String) -> Result<Option<OneTimeSecret>, String> {
        let ceremony = self.session.take_ceremony().await.map_err(refuse)?;
        let no_prompt =
            || refuse(Error::Conflict("no passkey prompt is open; try again".to_owned()));
        let finished = self.gate.ceremonies.finish_ceremony(
            ceremony.ok_or_else(no_prompt)?,
            credential,
            &self.session.device,
        );
        match finished.await.map_err(refuse)? {
            CeremonyOutcome::SignedIn(passkey) => {
                self.session.sign_in(&self.gate, passkey).await.map(|()| None).map_err(refuse)
            }
            CeremonyOutcome::Done(secret) => Ok(secret),
        }
    }

    async fn reveal(&self, action: ActionId) -> Result<Vec<Field>, String> {
        self.gate.approvals.reveal_secrets(self.viewer()?, action).await.map_err(refuse)
    }

    async fn reply(&self, action: ActionId, reply: Reply, words: String) -> Result<(), String> {
        self.gate.approvals.reply(self.viewer()?, action, reply, &words).await.map_err(refuse)
    }

    async fn settle(&self, action: ActionId, took_effect: bool) -> Result<(), String> {
        self.gate.approvals.settle(self.viewer()?, action, took_effect).await.map_err(refuse)
    }

    async fn undo(&self, action: ActionId) -> Result<ActionId, String> {
        self.gate.approvals.undo_for_person(self.viewer()?, action).await.map_err(refuse)
    }

    async fn check_policy(&self, source: String) -> Result<Vec<String>, String> {
        self.gate.governance.check_policy(self.viewer()?, &source).await.map_err(refuse)
    }

    fn replay_progress(&self) -> Result<Option<(u64, u64)>, String> {
        self.gate.governance.replay_progress(self.viewer()?).map_err(refuse)
    }

    async fn revoke_grant(&self, action: ActionId) -> Result<(), String> {
        self.gate.approvals.revoke_grant(self.viewer()?, action).await.map_err(refuse)
    }
}

impl SessionBackend {
    fn viewer(&self) -> Result<&Person, String> {
        self.session.viewer.as_ref().ok_or_else(|| refuse(Error::SIGN_IN_FIRST))
    }
}

/// Returns the problem's message, and sets the response's status, which Leptos would otherwise make
/// 500.
fn refuse(problem: impl Into<Problem>) -> String {
    let Problem { status, detail } = problem.into();
    if let Some(response) = use_context::<ResponseOptions>() {
        response.set_status(status);
    }
    detail
}
