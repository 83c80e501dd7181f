//! URLs as a browser reads them, and as the programs that disagree with browsers do.

use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use super::{Access, Invalid, Kind, Location, Reach, Touch};
use crate::mistake::excerpt;

const MAX_URL_BYTES: usize = 64 * 1024;

/// Every place that `text` may lead to. All of them must pass.
pub(super) fn touches(text: &str, access: Access) -> Result<Vec<Touch>, Invalid> {
    if text.len() > MAX_URL_BYTES {
        return Err(Invalid::new("a URL has at most 64 KiB"));
    }
    let url = Url::parse(text)
        .map_err(|error| Invalid::new(format!("`{}` is not a URL: {error}", excerpt(text))))?;
    // Browsers end the host at a backslash; curl and others do not.
    let literal =
        text.contains('\\').then(|| Url::parse(&text.replace('\\', "%5C")).ok()).flatten();
    let other_host = literal.filter(|other| other.host() != url.host());

    let mut as_ipv4 = url.clone();
    let mapped =
        if let Some(Host::Ipv6(address)) = url.host() { address.to_ipv4_mapped() } else { None };
    let as_ipv4 =
        mapped.and_then(|address| as_ipv4.set_ip_host(address.into()).ok().map(|()| as_ipv4));

    let mut touches = Vec::new();
    for url in [url].into_iter().chain(other_host).chain(as_ipv4) {
        let decoded = percent_decode_str(url.path()).decode_utf8_lossy().into_owned();
        if url.scheme() == "file" {
            touches.extend(Location::unnamed().touches(&decoded, access, Reach::IfFolder)?);
        }
        for reading in [normal(&url), normal(&as_a_server_may_read(url, &decoded))] {
            if touches.iter().all(|touch: &Touch| touch.text != reading) {
                touches.push(Touch::new(Kind::Url, reading, access));
            }
        }
    }
    Ok(touches)
}

/// Servers may decode `%2F`, or drop `;parameters`, before they resolve `..`.
fn as_a_server_may_read(mut url: Url, decoded: &str) -> Url {
    let steps = decoded.split(['/', '\\']).map(|step| step.split(';').next().unwrap_or_default());
    url.set_path(&steps.collect::<Vec<_>>().join("/"));
    url
}

/// Scheme, host, port and path. User info, query and fragment name no other resource.
fn normal(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    let slash = if url.cannot_be_a_base() { "/" } else { "" };
    let rest = &url[Position::AfterHost..Position::AfterPath];
    format!("{}://{host}{slash}{rest}", url.scheme())
}

/// The scheme, host and path of a pattern such as `https://*.docs.test/guide/**`, as globs.
pub(super) fn pattern_steps(text: &str, any_port: bool) -> Result<Vec<String>, String> {
    let Some((scheme, rest)) = text.split_once("://") else {
        return Err(format!("write the scheme too: `url:https://{text}`"));
    };
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    if authority.contains('@') || path.contains(['?', '#']) {
        return Err("a URL pattern has no user info, query or fragment".to_owned());
    }
    let mut host = authority.to_lowercase();
    if !authority.contains(['*', '{']) {
        let scheme = if scheme.contains(['*', '{']) { "https" } else { scheme };
        let url = Url::parse(&format!("{scheme}://{authority}")).map_err(|e| e.to_string())?;
        host = globset::escape(normal(&url).split('/').nth(2).unwrap_or_default());
    } else if !authority.is_ascii() {
        return Err("beside a wildcard, write the host in its `xn--` form".to_owned());
    }
    let mut steps = match any_port {
        true => vec!["*".to_owned(), format!("{host}{{,:*}}")],
        false => vec![format!("{}:", scheme.to_lowercase()), host],
    };
    steps.extend(path.split('/').filter(|step| !step.is_empty()).map(decoded));
    Ok(steps)
}

/// Steps are compared decoded, so that `é` and `%C3%A9` are one.
pub(super) fn decoded(step: &str) -> String {
    percent_decode_str(step).decode_utf8_lossy().into_owned()
}
