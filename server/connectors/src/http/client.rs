//! Sends one request to the service, once, and interprets the response.

use countersign_core::trace::TraceContext;
use std::sync::{Arc, OnceLock};

use countersign_core::json;
use countersign_types::ActionId;
use reqwest::header::{ACCEPT, CONTENT_TYPE, ETAG, HeaderName};
use reqwest::{Client, Method, StatusCode};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use url::Url;

use super::HttpSettings;
use crate::{ConnectorError, MemoryBudget, Outcome};
use countersign_http_client::redaction::{redact, root_cause};

const MAX_BODY_BYTES: usize = 8 << 20;

/// The client for one connector's service.
#[derive(Clone)]
pub(super) struct ServiceClient {
    pub settings: Arc<HttpSettings>,
    client: Arc<OnceLock<Client>>,
    memory: &'static dyn MemoryBudget,
}

/// A request whose path and body have been filled in from a call's arguments.
pub(super) struct PreparedRequest {
    pub method: Method,
    pub path: String,
    pub body: Option<Value>,
    /// The `If-Match` or `If-None-Match` header, if the request is conditional.
    pub condition: Option<(HeaderName, String)>,
}

/// A response from the service, with the connector's secrets redacted.
pub(super) struct ServiceResponse {
    pub status: StatusCode,
    pub etag: Option<String>,
    /// `None` if the body is too large or was cut off.
    pub body: Option<Value>,
}

/// Why a request got no response.
pub(super) enum SendError {
    /// The request certainly did not reach the service.
    NotSent,
    /// The request may have reached the service.
    NoAnswer,
}

impl ServiceClient {
    pub fn new(settings: HttpSettings, memory: &'static dyn MemoryBudget) -> Self {
        Self { settings: Arc::new(settings), client: Arc::default(), memory }
    }

    /// Returns the configured URL followed by `path`, with the query strings of both.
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

    /// Opens a TCP connection to the service. Sends no request, because none is known to be
    /// harmless.
    pub async fn check_connection(&self) -> Result<(), ConnectorError> {
        let url = self
            .url("")
            .ok_or_else(|| ConnectorError::failed("the connector's `url` is not valid"))?;
        let address = format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or_default()
        );
        let connected =
            tokio::time::timeout(self.settings.timeout, tokio::net::TcpStream::connect(address))
                .await;
        connected.map_err(ConnectorError::failed)?.map(drop).map_err(ConnectorError::failed)
    }

    /// Returns the URL of `path` for a card, without any part of the configured URL that may be
    /// secret.
    pub fn display_url(&self, path: &str) -> String {
        let Ok(base) = Url::parse(self.settings.url.expose_secret()) else {
            return path.to_owned();
        };
        let base_path = if self.settings.is_url_secret && base.path() != "/" {
            "/…"
        } else {
            base.path().trim_end_matches('/')
        };
        format!("{}{base_path}{path}", base.origin().ascii_serialization())
    }

    /// Sends `request` once, with the configured headers and `extra_headers`.
    pub async fn send(
        &self,
        request: &PreparedRequest,
        extra_headers: &[(&'static str, String)],
    ) -> Result<ServiceResponse, SendError> {
        let url = self.url(&request.path).ok_or(SendError::NotSent)?;
        let client = match self.client.get() {
            Some(client) => client,
            None => countersign_http_client::client(&url)
                .map(|new| self.client.get_or_init(|| new))
                .map_err(|_| SendError::NotSent)?,
        };
        let mut headers = reqwest::header::HeaderMap::new();
        let defaults = [(ACCEPT, "application/json")]
            .into_iter()
            .chain(request.body.as_ref().map(|_| (CONTENT_TYPE, "application/json")));
        headers.extend(defaults.filter_map(|(name, value)| Some((name, value.parse().ok()?))));
        let secrets = self
            .settings
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.expose_secret()));
        let condition =
            request.condition.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in secrets
            .chain(condition)
            .chain(extra_headers.iter().map(|(name, value)| (*name, value.as_str())))
        {
            let (name, value) = countersign_http_client::parse_header(name, value)
                .map_err(|_| SendError::NotSent)?;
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
            let send_error = if error.is_connect() || error.is_builder() {
                SendError::NotSent
            } else {
                SendError::NoAnswer
            };
            tracing::warn!(
                "an `http` connector's request failed: {}",
                root_cause(&error.without_url())
            );
            send_error
        })?;

        let etag =
            response.headers().get(ETAG).and_then(|etag| etag.to_str().ok()).map(str::to_owned);
        let status = response.status();
        let mut bytes = Vec::new();
        let declared = response.content_length().map(|length| MAX_BODY_BYTES.min(length as usize));
        let is_whole = loop {
            if self.memory.needs_reservation(bytes.len()) {
                self.memory.reserve_result(declared.unwrap_or(MAX_BODY_BYTES)).await;
            }
            match response.chunk().await {
                Ok(Some(chunk)) if bytes.len() + chunk.len() <= MAX_BODY_BYTES => {
                    bytes.extend_from_slice(&chunk)
                }
                ending => break matches!(ending, Ok(None)),
            }
        };
        // Redact the credentials, so that a service that echoes its request does not give them to
        // the agent.
        let secrets = self
            .settings
            .headers
            .iter()
            .filter(|(name, _)| !is_public_header(name))
            .map(|(_, value)| value);
        // Serialise JSON again first, so that a credential cannot hide behind needless escapes.
        let text = json::parse(&bytes).map_or_else(
            |_| String::from_utf8_lossy(&bytes).into_owned(),
            |value| value.to_string(),
        );
        let text = redact(secrets, &text);
        let body = is_whole.then(|| json::parse(text.as_bytes()).unwrap_or_else(|_| text.into()));
        Ok(ServiceResponse { status, etag, body })
    }

    /// Sends an action's request, and turns the response into the action's outcome.
    pub async fn execute(
        &self,
        request: &PreparedRequest,
        action: Option<ActionId>,
        trace: Option<TraceContext>,
    ) -> Outcome {
        let is_read = request.method == Method::GET;
        let key = action.filter(|_| !is_read).map(|id| ("idempotency-key", id.to_string()));
        let extra_headers: Vec<_> =
            key.into_iter().chain(trace.into_iter().flat_map(TraceContext::headers)).collect();
        let inconclusive =
            |cause: String| if is_read { Outcome::Failed(cause) } else { Outcome::Unknown(cause) };
        let ServiceResponse { status, body, .. } = match self.send(request, &extra_headers).await {
            Ok(ServiceResponse { body: None, .. }) if is_read => {
                return inconclusive(
                    "the service's answer is over 8 MiB, or was cut off".to_owned(),
                );
            }
            Ok(reply) => reply,
            Err(SendError::NotSent) => {
                return Outcome::Failed("the service cannot be reached".to_owned());
            }
            Err(SendError::NoAnswer) => {
                return inconclusive("the service did not answer".to_owned());
            }
        };
        let result = json::text(&json!({ "status": status.as_u16(), "body": body }));
        match status.as_u16() {
            200..=299 => Outcome::Succeeded(result),
            412 if request.condition.is_some() => Outcome::TargetChanged,
            301 | 307 | 308 | 400..500 => Outcome::TargetError(result),
            _ if is_read => Outcome::TargetError(result),
            // After a write, 302 and 303 often mean success, and a 5xx may follow a write that took
            // effect.
            _ => inconclusive(format!("the service answered {status}")),
        }
    }
}

/// Returns whether the value of `header` is never a secret.
pub(super) fn is_public_header(header: &str) -> bool {
    let header = header.to_lowercase();
    ["accept", "content-type", "user-agent"].contains(&header.as_str())
        || header.ends_with("-version")
}
