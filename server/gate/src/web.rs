//! The one way that this program makes HTTP requests.

use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, redirect, retry};
use url::{Host, Url};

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
