//! Someone who is signed in and confirmed, and the address that they asked for.

use axum::extract::{FromRequestParts, Query, Request};
use axum::http::header::COOKIE;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use countersign_app::ZONE_COOKIE;
use countersign_app::pages::{Content, Page};
use countersign_gate::{Error, Gate, Result, is_time_zone};
use countersign_types::ActionId;
use countersign_types::view::Person;
use serde::de::DeserializeOwned;
use tower_sessions::cookie::Cookie;
use url::form_urlencoded::{self, Serializer};

use super::Site;
use crate::auth::Visit;
use crate::http::intake::{self, MAX_BODY_BYTES};

/// As an extractor, it sends anyone else to sign in.
pub struct Visitor {
    pub viewer: Person,
    /// The browser's time zone. Empty if it has not told it.
    pub zone: String,
    site: Site,
    uri: Uri,
}

impl FromRequestParts<Site> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        site: &Site,
    ) -> std::result::Result<Self, Response> {
        let visit =
            Visit::from_request_parts(parts, site).await.map_err(IntoResponse::into_response)?;
        let (site, uri) = (site.clone(), parts.uri.clone());
        Err(match visit.viewer {
            Some(viewer) if viewer.is_active() => {
                return Ok(Self { viewer, zone: zone(parts), site, uri });
            }
            Some(viewer) => site.render(StatusCode::FORBIDDEN, Page::Unconfirmed { viewer }).await,
            None if uri == "/" => Redirect::to("/login").into_response(),
            None => {
                let then = uri.path_and_query().map_or("/", |it| it.as_str());
                let login = Serializer::for_suffix("/login?".to_owned(), 7)
                    .append_pair("then", then)
                    .finish();
                Redirect::to(&login).into_response()
            }
        })
    }
}

fn zone(parts: &Parts) -> String {
    let headers = parts.headers.get_all(COOKIE).into_iter().filter_map(|it| it.to_str().ok());
    let mut cookies = headers.flat_map(Cookie::split_parse).flatten();
    let told = cookies.find(|it| it.name() == ZONE_COOKIE && is_time_zone(it.value()));
    told.map(|it| it.value().to_owned()).unwrap_or_default()
}

impl Visitor {
    pub fn gate(&self) -> &Gate {
        &self.site.gate
    }

    /// The one that the path names.
    pub fn action(&self) -> Result<ActionId> {
        self.uri
            .path()
            .split('/')
            .nth(2)
            .and_then(|id| id.parse().ok())
            .ok_or_else(Error::no_such_action)
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        Query::try_from_uri(&self.uri)
            .map(|query| query.0)
            .map_err(|wrong| Error::Invalid(wrong.body_text()))
    }

    pub fn pairs(&self) -> Vec<(String, String)> {
        form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect()
    }

    pub async fn show(&self, content: impl Future<Output = Result<Content>>) -> Response {
        self.show_as(StatusCode::OK, content.await).await
    }

    /// A page that says why, if `attempt` fails.
    pub async fn respond(&self, attempt: impl Future<Output = Result<Response>>) -> Response {
        match attempt.await {
            Ok(response) => response,
            Err(error) => self.site.show(Err(error)).await,
        }
    }

    pub async fn show_as(&self, status: StatusCode, content: Result<Content>) -> Response {
        match (content, self.gate().frame(self.viewer.clone()).await) {
            (Ok(content), Ok(frame)) => {
                self.site.render(status, Page::Inside(frame, Box::new(content))).await
            }
            (Err(error), _) | (_, Err(error)) => self.site.show(Err(error)).await,
        }
    }
}

/// A posted form's fields, in order. A browser sends each line feed as CRLF.
pub async fn form(request: Request) -> Result<Vec<(String, String)>> {
    let body = intake::whole(request.into_body(), 3 * MAX_BODY_BYTES)
        .await
        .map_err(|problem| Error::Invalid(problem.detail))?;
    Ok(form_urlencoded::parse(&body)
        .map(|(name, value)| (name.into_owned(), value.replace("\r\n", "\n")))
        .collect())
}
