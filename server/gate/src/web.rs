//! The one way that this program makes HTTP requests.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, redirect, retry};
use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

use crate::secrets::root_cause;

pub(crate) const SEND_WITHIN: Duration = Duration::from_secs(20);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);

/// A client for the origin of `url`. It follows no redirect, and sends nothing twice.
pub fn client(url: &Url) -> reqwest::Result<Client> {
    #[expect(
        deprecated,
        reason = "the database driver uses it too, and it builds with no more than a C compiler"
    )]
    // It fails only if it has been done already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder().redirect(redirect::Policy::none()).retry(retry::never());
    let builder = builder.connect_timeout(CONNECT_WITHIN).user_agent("countersign");
    // Reading the system's certificates takes longer than all else that a hook does.
    let builder = if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) };
    if is_loopback(url) { builder.no_proxy() } else { builder }.build()
}

/// Why a post was not taken.
pub(crate) struct NotTaken {
    pub cause: String,
    /// Absent if there was no answer.
    pub status: Option<StatusCode>,
    pub retry_after: Option<String>,
}

impl From<String> for NotTaken {
    fn from(cause: String) -> Self {
        Self { cause, status: None, retry_after: None }
    }
}

/// Posts `body` with `secrets` and `headers`. The error has no part of the address.
pub(crate) async fn post(
    url: &SecretString,
    secrets: &BTreeMap<String, SecretString>,
    headers: &[(&str, &str)],
    body: String,
) -> Result<(), NotTaken> {
    let url = Url::parse(url.expose_secret()).map_err(|it| it.to_string())?;
    let request = client(&url)
        .map_err(|it| root_cause(&it))?
        .post(url)
        .headers(self::headers(secrets, headers)?);
    let response = request.timeout(SEND_WITHIN).body(body).send().await;
    let response = response.map_err(|error| root_cause(&error.without_url()))?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    Err(NotTaken {
        cause: format!("it answered {status}"),
        status: Some(status),
        retry_after: retry_after.map(str::to_owned),
    })
}

pub(crate) fn headers(
    secrets: &BTreeMap<String, SecretString>,
    more: &[(&str, &str)],
) -> Result<HeaderMap, String> {
    let secrets = secrets.iter().map(|(name, value)| (name.as_str(), value.expose_secret()));
    secrets.chain(more.iter().copied()).map(|(name, it)| header(name, it)).collect()
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// The error does not repeat the value, which may be a secret.
pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed = name.parse().map_err(|_| format!("`{name}` cannot name a header"))?;
    let mut value = HeaderValue::from_str(value).map_err(|_| {
        format!(
            "the header `{name}` has a line break, or another character that is not printable ASCII"
        )
    })?;
    value.set_sensitive(true);
    Ok((parsed, value))
}
