//! One request to the service, sent once, and what its answer means.

use countersign_core::trace::Trace;
use std::sync::{Arc, OnceLock};

use countersign_core::json;
use countersign_types::ActionId;
use reqwest::header::{ACCEPT, CONTENT_TYPE, ETAG, HeaderName};
use reqwest::{Client, Method, StatusCode};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use url::Url;

use super::HttpSettings;
use crate::connector::{Fault, Outcome};
use crate::secrets::{redact, root_cause};
use crate::web;

const MAX_BODY_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub(super) struct Service {
    pub settings: Arc<HttpSettings>,
    client: Arc<OnceLock<Client>>,
}

/// A request with its arguments in place.
pub(super) struct Filled {
    pub method: Method,
    pub path: String,
    pub body: Option<Value>,
    /// `If-Match` or `If-None-Match`.
    pub condition: Option<(HeaderName, String)>,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub etag: Option<String>,
    /// `None` if it is too large, or was cut off.
    pub body: Option<Value>,
}

pub(super) enum Silence {
    NotSent,
    NoAnswer,
}

impl Service {
    pub fn new(settings: HttpSettings) -> Self {
        Self { settings: Arc::new(settings), client: Arc::default() }
    }

    fn url(&self, path: &str) -> Option<Url> {
        let mut base = Url::parse(self.settings.url.expose_secret()).ok()?;
        let own_query = base.query().map(str::to_owned);
        base.set_query(None);
        let base =
            if path.is_empty() { base.as_str() } else { base.as_str().trim_end_matches('/') };
        let mut url = Url::parse(&[base, path].concat()).ok()?;
        let query: Vec<_> = own_query.into_iter().chain(url.query().map(str::to_owned)).collect();
        url.set_query(Some(query.join("&").as_str()).filter(|query| !query.is_empty()));
        Some(url)
    }

    /// Only connects, since no request is known to be harmless.
    pub async fn reach(&self) -> Result<(), Fault> {
        let url = self.url("").ok_or_else(|| Fault::failed("its `url` cannot be read"))?;
        let address = format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or_default()
        );
        let connected =
            tokio::time::timeout(self.settings.timeout, tokio::net::TcpStream::connect(address))
                .await;
        connected.map_err(Fault::failed)?.map(drop).map_err(Fault::failed)
    }

    /// The URL, less what may be secret in the connector's part of it.
    pub fn shown(&self, path: &str) -> String {
        let Ok(base) = Url::parse(self.settings.url.expose_secret()) else {
            return path.to_owned();
        };
        let own = if self.settings.is_url_secret && base.path() != "/" {
            "/…"
        } else {
            base.path().trim_end_matches('/')
        };
        format!("{}{own}{path}", base.origin().ascii_serialization())
    }

    pub async fn send(
        &self,
        request: &Filled,
        more: &[(&'static str, String)],
    ) -> Result<Reply, Silence> {
        let url = self.url(&request.path).ok_or(Silence::NotSent)?;
        let client = match self.client.get() {
            Some(client) => client,
            None => web::client(&url)
                .map(|new| self.client.get_or_init(|| new))
                .map_err(|_| Silence::NotSent)?,
        };
        let mut headers = reqwest::header::HeaderMap::new();
        let usual = [(ACCEPT, "application/json")]
            .into_iter()
            .chain(request.body.as_ref().map(|_| (CONTENT_TYPE, "application/json")));
        headers.extend(usual.filter_map(|(name, value)| Some((name, value.parse().ok()?))));
        let secrets = self
            .settings
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.expose_secret()));
        let own = request.condition.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in
            secrets.chain(own).chain(more.iter().map(|(name, value)| (*name, value.as_str())))
        {
            let (name, value) = web::header(name, value).map_err(|_| Silence::NotSent)?;
            headers.insert(name, value);
        }
        let builder = client
            .request(request.method.clone(), url)
            .headers(headers)
            .timeout(self.settings.timeout);
        let builder = request
            .body
            .iter()
            .fold(builder, |builder, body| builder.body(json::text(body).to_string()));
        let mut response = builder.send().await.map_err(|error| {
            let silence = if error.is_connect() || error.is_builder() {
                Silence::NotSent
            } else {
                Silence::NoAnswer
            };
            tracing::warn!("an `http` connector: {}", root_cause(&error.without_url()));
            silence
        })?;

        let etag =
            response.headers().get(ETAG).and_then(|etag| etag.to_str().ok()).map(str::to_owned);
        let (status, mut bytes) = (response.status(), Vec::new());
        let declared = response.content_length().map(|length| MAX_BODY_BYTES.min(length as usize));
        let is_whole = loop {
            if bytes.len() > crate::memory::SMALL_RESULT_BYTES {
                crate::memory::reserve_result(declared.unwrap_or(MAX_BODY_BYTES)).await;
            }
            match response.chunk().await {
                Ok(Some(chunk)) if bytes.len() + chunk.len() <= MAX_BODY_BYTES => {
                    bytes.extend_from_slice(&chunk)
                }
                ending => break matches!(ending, Ok(None)),
            }
        };
        // A service that echoes its request must not hand the agent its credentials.
        let secrets = self
            .settings
            .headers
            .iter()
            .filter(|(name, _)| !is_plain(name))
            .map(|(_, value)| value);
        // Written anew, JSON has no needless escapes to hide one behind.
        let text = json::parse(&bytes)
            .map_or_else(|_| String::from_utf8_lossy(&bytes).into_owned(), |it| it.to_string());
        let text = redact(secrets, &text);
        let body = is_whole.then(|| json::parse(text.as_bytes()).unwrap_or_else(|_| text.into()));
        Ok(Reply { status, etag, body })
    }

    pub async fn execute(
        &self,
        request: &Filled,
        action: Option<ActionId>,
        trace: Option<Trace>,
    ) -> Outcome {
        let is_read = request.method == Method::GET;
        let key = action.filter(|_| !is_read).map(|id| ("idempotency-key", id.to_string()));
        let more: Vec<_> =
            key.into_iter().chain(trace.into_iter().flat_map(Trace::headers)).collect();
        let unsure =
            |cause: String| if is_read { Outcome::Failed(cause) } else { Outcome::Unknown(cause) };
        let Reply { status, body, .. } = match self.send(request, &more).await {
            Ok(Reply { body: None, .. }) if is_read => {
                return unsure("its answer is over 8 MiB, or was cut off".to_owned());
            }
            Ok(reply) => reply,
            Err(Silence::NotSent) => {
                return Outcome::Failed("its service cannot be reached".to_owned());
            }
            Err(Silence::NoAnswer) => return unsure("its service did not answer".to_owned()),
        };
        let result = json::text(&json!({ "status": status.as_u16(), "body": body }));
        match status.as_u16() {
            200..=299 => Outcome::Succeeded(result),
            412 if request.condition.is_some() => Outcome::TargetChanged,
            301 | 307 | 308 | 400..500 => Outcome::Erred(result),
            _ if is_read => Outcome::Erred(result),
            // After a write, 302 and 303 often mean that it worked, and a 5xx may come after it did.
            _ => unsure(format!("its service answered {status}")),
        }
    }
}

/// Whether a header's value is never a secret.
pub(super) fn is_plain(header: &str) -> bool {
    let header = header.to_lowercase();
    ["accept", "content-type", "user-agent"].contains(&header.as_str())
        || header.ends_with("-version")
}
