//! The one way that this program makes HTTP requests.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, redirect, retry};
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

/// Posts `body` with `secrets` and `headers`. The error has no part of the address.
pub(crate) async fn post(
    url: &SecretString,
    secrets: &BTreeMap<String, SecretString>,
    headers: &[(&str, &str)],
    body: String,
) -> Result<(), String> {
    let url = Url::parse(url.expose_secret()).map_err(|it| it.to_string())?;
    let request = client(&url)
        .map_err(|it| root_cause(&it))?
        .post(url)
        .headers(self::headers(secrets, headers)?);
    let response = request.timeout(SEND_WITHIN).body(body).send().await;
    let status = response.map_err(|it| root_cause(&it.without_url()))?.status();
    status.is_success().then_some(()).ok_or_else(|| format!("it answered {status}"))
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
