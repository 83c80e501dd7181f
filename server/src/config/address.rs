//! Parses the address on which the gate listens, and the URL at which people open it.

use std::net::{SocketAddr, ToSocketAddrs};

use countersign_core::diagnostic::Diagnostic;
use countersign_protocol::DEFAULT_PORT;
use url::Url;

use super::file::SpannedString;

pub(super) fn parse_listen(text: &SpannedString) -> Result<SocketAddr, Diagnostic> {
    // Prefer IPv4, because every client that looks up `localhost` tries it.
    let addresses = text.get_ref().to_socket_addrs().into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| {
        Diagnostic::new(text.span(), format!("`{text}` is not an address and port"))
            .with_help(format!(r#"write it as "127.0.0.1:{DEFAULT_PORT}""#))
    })
}

/// Parses the public URL, and checks that passkeys can work there. A diagnostic has offset 0, for
/// the caller to adjust.
pub fn parse_public_url(text: &str) -> Result<Url, Diagnostic> {
    let invalid =
        |why: &str| Diagnostic::new(0..0, format!("passkeys cannot work at `{text}`: {why}"));
    let Some(url) = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    else {
        return Err(invalid("this is not a web address")
            .with_help("start it with `https://`, or `http://localhost`"));
    };
    let Some(domain) = url.domain() else {
        let port = url.port().unwrap_or(DEFAULT_PORT);
        return Err(invalid("browsers refuse them on an IP address")
            .with_help(format!("use `http://localhost:{port}`, or a host name with https")));
    };
    if url.scheme() == "http" && domain != "localhost" && !domain.ends_with(".localhost") {
        return Err(invalid("browsers allow plain http only on localhost").with_help(format!(
            "put an https proxy in front of the gate, and use `https://{domain}`"
        )));
    }
    let origin = url.origin().ascii_serialization();
    if url.as_str() != format!("{origin}/") {
        return Err(
            invalid("the gate needs an origin of its own").with_help(format!("use `{origin}`"))
        );
    }
    Ok(url)
}
