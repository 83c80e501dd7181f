//! Where the gate listens, and where people find it.

use std::net::{SocketAddr, ToSocketAddrs};

use countersign_core::mistake::Mistake;
use url::Url;

use super::file::Text;

pub const DEFAULT_PORT: u16 = 8700;

pub(super) fn listen(text: &Text) -> Result<SocketAddr, Mistake> {
    // IPv4 first: every client that looks up `localhost` tries it.
    let addresses = text.get_ref().to_socket_addrs().into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| {
        Mistake::new(text.span(), format!("`{text}` is not an address and port"))
            .help(format!(r#"write it as "127.0.0.1:{DEFAULT_PORT}""#))
    })
}

/// Checks that passkeys can work at `text`. The mistake is placed at the start of a file.
pub fn public_url(text: &str) -> Result<Url, Mistake> {
    let wrong = |why: &str| Mistake::new(0..0, format!("passkeys cannot work at `{text}`: {why}"));
    let Some(url) = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    else {
        return Err(wrong("it is not a web address")
            .help("start it with `https://`, or `http://localhost`"));
    };
    let Some(domain) = url.domain() else {
        let port = url.port().unwrap_or(DEFAULT_PORT);
        return Err(wrong("browsers refuse them on an IP address")
            .help(format!("use `http://localhost:{port}`, or a host name with https")));
    };
    if url.scheme() == "http" && domain != "localhost" && !domain.ends_with(".localhost") {
        return Err(wrong("browsers allow plain http only on localhost")
            .help(format!("put an https proxy in front of the gate, and use `https://{domain}`")));
    }
    let origin = url.origin().ascii_serialization();
    if url.as_str() != format!("{origin}/") {
        return Err(wrong("the gate needs an origin of its own").help(format!("use `{origin}`")));
    }
    Ok(url)
}
