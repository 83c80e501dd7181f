//! The server's side of the islands' functions.

use std::sync::Arc;

use async_trait::async_trait;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use countersign_app::console::Console;
use countersign_gate::{Error, Finished, Gate};
use countersign_types::ActionId;
use countersign_types::team::Handout;
use countersign_types::view::{Field, Intent, Person, Reply};
use leptos::prelude::{provide_context, use_context};
use leptos_axum::ResponseOptions;

use super::Site;
use crate::auth::Visit;
use crate::http::Problem;
use crate::http::intake::{self, MAX_BODY_BYTES};

/// For someone who is not signed in. Others may send a whole policy.
const STRANGERS_BODY_BYTES: usize = 64 * 1024;

pub async fn call(State(site): State<Site>, visit: Visit, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let limit = if visit.viewer.is_some() { MAX_BODY_BYTES } else { STRANGERS_BODY_BYTES };
    let bytes = match intake::whole(body, limit).await {
        Ok(bytes) => bytes,
        Err(problem) => return problem.into_response(),
    };
    let console: Arc<dyn Console> = Arc::new(Desk { gate: site.gate, visit });
    let provide = move || provide_context(Arc::clone(&console));
    let request = Request::from_parts(parts, Body::from(bytes));
    leptos_axum::handle_server_fns_with_context(provide, request).await.into_response()
}

struct Desk {
    gate: Gate,
    visit: Visit,
}

#[async_trait]
impl Console for Desk {
    async fn begin_prompt(&self, intent: Intent) -> Result<String, String> {
        let prompt =
            self.gate.begin_ceremony(self.visit.viewer.as_ref(), intent).await.map_err(refuse)?;
        self.visit.remember(prompt.ceremony).await.map_err(refuse)?;
        Ok(prompt.options)
    }

    async fn finish_prompt(&self, credential: String) -> Result<Option<Handout>, String> {
        let ceremony = self.visit.take_ceremony().await.map_err(refuse)?;
        let none = || refuse(Error::Conflict("no passkey prompt is open; try again".to_owned()));
        let finished =
            self.gate.finish_ceremony(ceremony.ok_or_else(none)?, credential, &self.visit.device);
        match finished.await.map_err(refuse)? {
            Finished::SignedIn(passkey) => {
                self.visit.sign_in(&self.gate, passkey).await.map(|()| None).map_err(refuse)
            }
            Finished::Done(handout) => Ok(handout),
        }
    }

    async fn reveal(&self, action: ActionId) -> Result<Vec<Field>, String> {
        self.gate.reveal(self.viewer()?, action).await.map_err(refuse)
    }

    async fn reply(&self, action: ActionId, reply: Reply, words: String) -> Result<(), String> {
        self.gate.reply(self.viewer()?, action, reply, &words).await.map_err(refuse)
    }

    async fn settle(&self, action: ActionId, took_effect: bool) -> Result<(), String> {
        self.gate.settle(self.viewer()?, action, took_effect).await.map_err(refuse)
    }

    async fn undo(&self, action: ActionId) -> Result<ActionId, String> {
        self.gate.undo_for(self.viewer()?, action).await.map_err(refuse)
    }

    async fn check_policy(&self, source: String) -> Result<Vec<String>, String> {
        self.gate.check_policy(self.viewer()?, &source).await.map_err(refuse)
    }

    fn replay_progress(&self) -> Result<Option<(u64, u64)>, String> {
        self.gate.replay_progress(self.viewer()?).map_err(refuse)
    }

    async fn revoke_grant(&self, action: ActionId) -> Result<(), String> {
        self.gate.revoke_grant(self.viewer()?, action).await.map_err(refuse)
    }
}

impl Desk {
    fn viewer(&self) -> Result<&Person, String> {
        self.visit.viewer.as_ref().ok_or_else(|| refuse(Error::SIGN_IN_FIRST))
    }
}

/// Sets the response's status, which Leptos would otherwise make 500.
fn refuse(problem: impl Into<Problem>) -> String {
    let Problem { status, detail } = problem.into();
    use_context::<ResponseOptions>().inspect(|response| response.set_status(status));
    detail
}
