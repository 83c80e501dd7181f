use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use countersign_app::pages::{Page, document};
use leptos::nonce::use_nonce;
use leptos::prelude::use_context;
use leptos_axum::ResponseOptions;

use super::Site;
use crate::http::Problem;

/// Leptos needs it before the first render. A second gate in one process finds it started.
pub fn start_executor() {
    let _ = any_spawner::Executor::init_tokio();
}

impl Site {
    pub(super) async fn show(&self, page: countersign_gate::Result<Page>) -> Response {
        match page.map_err(Problem::from) {
            Ok(page) => self.render(StatusCode::OK, page).await,
            Err(Problem { status, detail }) => {
                let title =
                    if status == StatusCode::NOT_FOUND { "Not found" } else { "That did not work" };
                let message = format!("{}.", detail.trim_end_matches('.'));
                self.render(status, Page::Problem { title: title.to_owned(), message }).await
            }
        }
    }

    pub(super) async fn render(&self, status: StatusCode, page: Page) -> Response {
        let (page, options) = (Arc::new(page), self.leptos.clone());
        let draw = move || {
            if let (Some(nonce), Some(response)) = (use_nonce(), use_context::<ResponseOptions>())
                && let Ok(policy) = HeaderValue::try_from(content_policy(&nonce))
            {
                response.insert_header(CONTENT_SECURITY_POLICY, policy);
            }
            document(&page, &options)
        };
        // A page holds all that it shows, so Leptos needs nothing from the real request.
        let mut response = leptos_axum::render_app_async(draw)(Request::default()).await;
        *response.status_mut() = status;
        response
    }
}

fn content_policy(nonce: &str) -> String {
    format!(
        "default-src 'none'; script-src 'self' 'nonce-{nonce}' 'wasm-unsafe-eval'; style-src 'self'; \
         img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
}
