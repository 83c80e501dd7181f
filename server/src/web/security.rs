//! Middleware that applies to every request from a browser.

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::WebState;

/// Refuses a request that could change state, unless it comes from the gate's own origin. This
/// prevents cross-site request forgery.
pub async fn check_origin(State(state): State<WebState>, request: Request, next: Next) -> Response {
    let origin = request.headers().get(header::ORIGIN);
    if request.method().is_safe() || origin.is_some_and(|origin| origin == &*state.origin) {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, format!("these pages work only at {}", state.origin)).into_response()
}

/// Adds each security header that the handler has not set itself.
pub async fn add_security_headers(
    State(state): State<WebState>,
    mut response: Response,
) -> Response {
    let defaults = [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    ];
    let https_only = state
        .origin
        .starts_with("https:")
        .then_some((header::STRICT_TRANSPORT_SECURITY, "max-age=31536000"));
    for (name, value) in defaults.into_iter().chain(https_only) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
