//! The handlers of the policy page and the freeze form.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::pages::PageContent;
use countersign_gate::PolicyEditorOutcome;
use countersign_runtime::Error;

use super::page_request::{self, PageRequest};

pub async fn policy(page: PageRequest, request: Request) -> Response {
    let attempt = async {
        let fields = if request.method().is_safe() {
            Vec::new()
        } else {
            page_request::read_form(request).await?
        };
        Ok(
            match Box::pin(page.gate().governance.submit_policy_editor(&page.viewer, fields))
                .await?
            {
                PolicyEditorOutcome::Proposed(id) => {
                    Redirect::to(&format!("/actions/{id}")).into_response()
                }
                PolicyEditorOutcome::Shown(editor) => {
                    let status = if editor.refusal.is_some() {
                        StatusCode::BAD_REQUEST
                    } else {
                        StatusCode::OK
                    };
                    page.show_with_status(status, Ok(PageContent::Policy(editor))).await
                }
            },
        )
    };
    page.respond(attempt).await
}

pub async fn freeze(page: PageRequest, request: Request) -> Response {
    let attempt = async {
        let target = page_request::read_form(request)
            .await?
            .into_iter()
            .find_map(|(_, value)| value.parse().ok());
        let target = target.ok_or_else(|| Error::Invalid("choose what to freeze".to_owned()))?;
        Box::pin(page.gate().freezes.freeze_as_viewer(&page.viewer, &target)).await?;
        Ok(Redirect::to("/agents").into_response())
    };
    page.respond(attempt).await
}
