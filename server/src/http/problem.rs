//! Errors as RFC 9457 problem details.

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self as spec, Operation};
use axum::Json;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use countersign_protocol::ProblemDetails;
use countersign_runtime::Error;

use super::openapi;

const MEDIA_TYPE: &str = "application/problem+json";

/// An error response: an HTTP status, and a message that is safe to show to the caller.
#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into() }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail.to_string())
    }

    /// Logs `cause` for the operator, and returns a generic problem that does not reveal it.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!("{cause}");
        let detail = "the gate could not read or write its records, so it permits nothing; \
            its operator's log has the cause";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Error::TooManyRequests(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Contended => StatusCode::SERVICE_UNAVAILABLE,
            Error::Store(_) | Error::Internal(_) => return Self::internal(error),
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, detail } = self;
        let title = status.canonical_reason().unwrap_or_default();
        let body = ProblemDetails { r#type: "about:blank", title, status: status.as_u16(), detail };
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(body)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl OperationOutput for Problem {
    type Inner = Self;

    fn inferred_responses(
        context: &mut GenContext,
        _: &mut Operation,
    ) -> Vec<(Option<spec::StatusCode>, spec::Response)> {
        let mut describe = |text| openapi::response::<ProblemDetails>(context, MEDIA_TYPE, text);
        let refused = describe("A malformed request or a wrong token. Nothing changed.");
        let failed =
            describe("The gate could not read or write its records. Nothing is permitted.");
        vec![
            (Some(spec::StatusCode::Range(4)), refused),
            (Some(spec::StatusCode::Code(503)), failed),
        ]
    }
}
