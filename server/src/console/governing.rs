//! The policy's page, and the freeze.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::pages::Content;
use countersign_gate::{Error, Submitted};

use super::visitor::{self, Visitor};

pub async fn policy(visitor: Visitor, request: Request) -> Response {
    let attempt = async {
        let fields =
            if request.method().is_safe() { Vec::new() } else { visitor::form(request).await? };
        Ok(match Box::pin(visitor.gate().workbench(&visitor.viewer, fields)).await? {
            Submitted::Proposed(id) => Redirect::to(&format!("/actions/{id}")).into_response(),
            Submitted::Shown(bench) => {
                let status =
                    if bench.refusal.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
                visitor.show_as(status, Ok(Content::Policy(bench))).await
            }
        })
    };
    visitor.respond(attempt).await
}

pub async fn freeze(visitor: Visitor, request: Request) -> Response {
    let attempt = async {
        let target =
            visitor::form(request).await?.into_iter().find_map(|(_, value)| value.parse().ok());
        let target = target.ok_or_else(|| Error::Invalid("choose what to freeze".to_owned()))?;
        Box::pin(visitor.gate().freeze_for(&visitor.viewer, &target)).await?;
        Ok(Redirect::to("/agents").into_response())
    };
    visitor.respond(attempt).await
}
