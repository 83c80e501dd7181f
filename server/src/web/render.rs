//! Renders a page as HTML, with its content security policy.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use countersign_app::pages::{Page, document};
use leptos::nonce::use_nonce;
use leptos::prelude::use_context;
use leptos_axum::ResponseOptions;

use super::WebState;
use crate::http::Problem;

/// Starts the executor that Leptos needs before the first render. A second call in one process does
/// nothing.
pub fn start_executor() {
    let _ = any_spawner::Executor::init_tokio();
}

impl WebState {
    /// Renders `page`, or an error page.
    pub(super) async fn render_or_error(
        &self,
        page: countersign_runtime::Result<Page>,
    ) -> Response {
        match page.map_err(Problem::from) {
            Ok(page) => self.render(StatusCode::OK, page).await,
            Err(Problem { status, detail }) => {
                let title =
                    if status == StatusCode::NOT_FOUND { "Not found" } else { "That did not work" };
                let message = format!("{}.", detail.trim_end_matches('.'));
                self.render(status, Page::Error { title: title.to_owned(), message }).await
            }
        }
    }

    pub(super) async fn render(&self, status: StatusCode, page: Page) -> Response {
        let page = Arc::new(page);
        let options = self.leptos.clone();
        let draw = move || {
            if let (Some(nonce), Some(response)) = (use_nonce(), use_context::<ResponseOptions>())
                && let Ok(policy) = HeaderValue::try_from(content_security_policy(&nonce))
            {
                response.insert_header(CONTENT_SECURITY_POLICY, policy);
            }
            document(&page, &options)
        };
        // A `Page` holds all the data that it shows, so Leptos needs nothing from the real request.
        let mut response = leptos_axum::render_app_async(draw)(Request::default()).await;
        *response.status_mut() = status;
        response
    }
}

fn content_security_policy(nonce: &str) -> String {
    format!(
        "default-src 'none'; script-src 'self' 'nonce-{nonce}' 'wasm-unsafe-eval'; style-src 'self'; \
         img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
}
