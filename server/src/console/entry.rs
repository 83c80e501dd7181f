//! The pages that need no session.

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::pages::Page;
use countersign_gate::{Error, Invitation};
use serde::Deserialize;

use super::Site;
use crate::auth::Visit;
use crate::http::Problem;

#[derive(Deserialize)]
pub struct Onward {
    then: Option<String>,
}

pub async fn sign_in(State(site): State<Site>, Query(onward): Query<Onward>) -> Response {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.*+%?=&".contains(c);
    let is_ours = |path: &String| {
        let mut start = path.chars();
        start.next() == Some('/')
            && start.next().is_some_and(|c| c.is_ascii_lowercase() || c == '?')
            && path.chars().all(is_plain)
    };
    site.show(Ok(Page::SignIn { then: onward.then.filter(is_ours).unwrap_or("/".to_owned()) }))
        .await
}

pub async fn sign_out(visit: Visit) -> Result<Redirect, Problem> {
    visit.sign_out().await?;
    Ok(Redirect::to("/login"))
}

pub async fn enrol(State(site): State<Site>, Path(secret): Path<String>) -> Response {
    let invitation = site.gate.invitation(&secret).await;
    let page =
        |Invitation { person, is_recovery }| Page::Enrol { invitee: person, is_recovery, secret };
    site.show(invitation.map(page)).await
}

pub async fn not_found(State(site): State<Site>, uri: Uri) -> Response {
    match uri.path().split('/').nth(1) {
        Some("v1") => {
            Problem::new(StatusCode::NOT_FOUND, "there is no such endpoint").into_response()
        }
        _ => site.show(Err(Error::NotFound("there is no such page".to_owned()))).await,
    }
}
