//! The HTTP client that all of this program's outgoing requests use.

pub mod redaction;

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, redirect, retry};
use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

use crate::redaction::root_cause;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a client for the origin of `url`. The client follows no redirects, and never retries a
/// request.
pub fn client(url: &Url) -> reqwest::Result<Client> {
    #[expect(
        deprecated,
        reason = "the database driver uses `ring` too, and `ring` needs only a C compiler to build"
    )]
    // This fails only if a provider is already installed.
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder().redirect(redirect::Policy::none()).retry(retry::never());
    let builder = builder.connect_timeout(CONNECT_TIMEOUT).user_agent("countersign");
    // Skip the system's certificates for plain HTTP. Loading them takes longer than everything else
    // that a hook does.
    let builder = if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) };
    if is_loopback(url) { builder.no_proxy() } else { builder }.build()
}

/// Why a POST request was not accepted.
pub struct PostError {
    pub cause: String,
    /// The status of the response, or `None` if there was no response.
    pub status: Option<StatusCode>,
    pub retry_after: Option<String>,
}

impl From<String> for PostError {
    fn from(cause: String) -> Self {
        Self { cause, status: None, retry_after: None }
    }
}

/// Posts `body` with the headers in `secrets` and `headers`. The error contains no part of the URL,
/// which may be a secret.
pub async fn post(
    url: &SecretString,
    secrets: &BTreeMap<String, SecretString>,
    headers: &[(&str, &str)],
    body: String,
) -> Result<(), PostError> {
    let url = Url::parse(url.expose_secret()).map_err(|error| error.to_string())?;
    let request = client(&url)
        .map_err(|error| root_cause(&error))?
        .post(url)
        .headers(build_headers(secrets, headers)?);
    let response = request.timeout(REQUEST_TIMEOUT).body(body).send().await;
    let response = response.map_err(|error| root_cause(&error.without_url()))?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    Err(PostError {
        cause: format!("the server answered {status}"),
        status: Some(status),
        retry_after: retry_after.map(str::to_owned),
    })
}

pub fn build_headers(
    secrets: &BTreeMap<String, SecretString>,
    more: &[(&str, &str)],
) -> Result<HeaderMap, String> {
    let secrets = secrets.iter().map(|(name, value)| (name.as_str(), value.expose_secret()));
    secrets.chain(more.iter().copied()).map(|(name, value)| parse_header(name, value)).collect()
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Parses a header, and marks its value as sensitive. The error does not repeat the value, which
/// may be a secret.
pub fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed = name.parse().map_err(|_| format!("`{name}` is not a valid header name"))?;
    let mut value = HeaderValue::from_str(value).map_err(|_| {
        format!(
            "the header `{name}` has a line break, or another character that is not printable ASCII"
        )
    })?;
    value.set_sensitive(true);
    Ok((parsed, value))
}
