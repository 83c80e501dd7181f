//! The extractor for pages that need a signed-in, confirmed person.

use aide::OperationInput;
use axum::extract::{FromRequestParts, Query, Request};
use axum::http::header::COOKIE;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::TIME_ZONE_COOKIE;
use countersign_app::pages::{Page, PageContent};
use countersign_audit::is_time_zone;
use countersign_gate::Gate;
use countersign_protocol::MAX_BODY_BYTES;
use countersign_runtime::{Error, Result};
use countersign_types::view::Person;
use serde::de::DeserializeOwned;
use tower_sessions::cookie::Cookie;
use url::form_urlencoded::{self, Serializer};

use super::WebState;
use crate::auth::BrowserSession;
use crate::http::request;

/// A request for a page, from a person who is signed in and confirmed.
///
/// The extractor redirects to the sign-in page if there is no session, and tells an unconfirmed
/// person to wait.
pub struct PageRequest {
    pub viewer: Person,
    /// The browser's time zone, or empty if the browser has not sent one.
    pub zone: String,
    state: WebState,
    uri: Uri,
}

impl FromRequestParts<WebState> for PageRequest {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        state: &WebState,
    ) -> std::result::Result<Self, Response> {
        let session = BrowserSession::from_request_parts(parts, state)
            .await
            .map_err(IntoResponse::into_response)?;
        let state = state.clone();
        let uri = parts.uri.clone();
        Err(match session.viewer {
            Some(viewer) if viewer.is_active() => {
                return Ok(Self { viewer, zone: time_zone(parts), state, uri });
            }
            Some(viewer) => state.render(StatusCode::FORBIDDEN, Page::Unconfirmed { viewer }).await,
            None if uri == "/" => Redirect::to("/login").into_response(),
            None => {
                let then = uri.path_and_query().map_or("/", |path| path.as_str());
                let login = Serializer::for_suffix("/login?".to_owned(), 7)
                    .append_pair("then", then)
                    .finish();
                Redirect::to(&login).into_response()
            }
        })
    }
}

impl OperationInput for PageRequest {}

fn time_zone(parts: &Parts) -> String {
    let headers =
        parts.headers.get_all(COOKIE).into_iter().filter_map(|header| header.to_str().ok());
    let mut cookies = headers.flat_map(Cookie::split_parse).flatten();
    let found =
        cookies.find(|cookie| cookie.name() == TIME_ZONE_COOKIE && is_time_zone(cookie.value()));
    found.map(|cookie| cookie.value().to_owned()).unwrap_or_default()
}

impl PageRequest {
    pub fn gate(&self) -> &Gate {
        &self.state.gate
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        Query::try_from_uri(&self.uri)
            .map(|query| query.0)
            .map_err(|rejection| Error::Invalid(rejection.body_text()))
    }

    pub fn query_pairs(&self) -> Vec<(String, String)> {
        form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect()
    }

    /// Loads `content` and renders it in the page frame, or renders an error page.
    pub async fn show(&self, content: impl Future<Output = Result<PageContent>>) -> Response {
        self.show_with_status(StatusCode::OK, content.await).await
    }

    /// Returns the response of `attempt`, or an error page if it fails.
    pub async fn respond(&self, attempt: impl Future<Output = Result<Response>>) -> Response {
        match attempt.await {
            Ok(response) => response,
            Err(error) => self.state.render_or_error(Err(error)).await,
        }
    }

    pub async fn show_with_status(
        &self,
        status: StatusCode,
        content: Result<PageContent>,
    ) -> Response {
        match (content, self.gate().views.page_frame(self.viewer.clone()).await) {
            (Ok(content), Ok(frame)) => {
                self.state.render(status, Page::SignedIn(frame, Box::new(content))).await
            }
            (Err(error), _) | (_, Err(error)) => self.state.render_or_error(Err(error)).await,
        }
    }
}

/// Reads a posted form's fields, in order. Browsers send each line break as CRLF, which this turns
/// back into LF.
pub async fn read_form(request: Request) -> Result<Vec<(String, String)>> {
    let body = request::read_browser_body(request.into_body(), 3 * MAX_BODY_BYTES)
        .await
        .map_err(|problem| Error::Invalid(problem.detail))?;
    Ok(form_urlencoded::parse(&body)
        .map(|(name, value)| (name.into_owned(), value.replace("\r\n", "\n")))
        .collect())
}
