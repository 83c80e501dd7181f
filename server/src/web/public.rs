//! The handlers that need no session: sign-in, sign-out, enrolment and "not found".

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::pages::Page;
use countersign_identity::Invitation;
use countersign_runtime::Error;
use schemars::JsonSchema;
use serde::Deserialize;

use super::WebState;
use crate::auth::BrowserSession;
use crate::http::Problem;

#[derive(Deserialize, JsonSchema)]
pub struct SignInQuery {
    /// The path to open after signing in.
    then: Option<String>,
}

/// Shows the sign-in page. `then` is ignored unless it is a plain path on this site, so that the
/// page cannot redirect to another.
pub async fn sign_in(State(state): State<WebState>, Query(query): Query<SignInQuery>) -> Response {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.*+%?=&".contains(c);
    let is_local_path = |path: &String| {
        let mut start = path.chars();
        start.next() == Some('/')
            && start.next().is_some_and(|c| c.is_ascii_lowercase() || c == '?')
            && path.chars().all(is_plain)
    };
    state
        .render_or_error(Ok(Page::SignIn {
            then: query.then.filter(is_local_path).unwrap_or("/".to_owned()),
        }))
        .await
}

pub async fn sign_out(session: BrowserSession) -> Result<Redirect, Problem> {
    session.sign_out().await?;
    Ok(Redirect::to("/login"))
}

pub async fn enrol(State(state): State<WebState>, Path(secret): Path<String>) -> Response {
    let invitation = state.gate.identity.invitation(&secret).await;
    let page =
        |Invitation { person, is_recovery }| Page::Enrol { invitee: person, is_recovery, secret };
    state.render_or_error(invitation.map(page)).await
}

pub async fn not_found(State(state): State<WebState>, uri: Uri) -> Response {
    if uri.path() == "/v1" || uri.path().starts_with("/v1/") {
        return Problem::new(StatusCode::NOT_FOUND, "there is no such endpoint").into_response();
    }
    state.render_or_error(Err(Error::NotFound("there is no such page".to_owned()))).await
}
