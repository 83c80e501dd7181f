//! Normalizes URLs as a browser does, and also in the ways in which other programs differ from
//! browsers.

use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use super::{Access, InvalidArguments, NormalizedPath, PathReach, ResourceKind, TouchedResource};
use crate::diagnostic::excerpt;

const MAX_URL_BYTES: usize = 64 * 1024;

/// Returns every resource that the URL `text` may lead to. The policy must allow all of them.
pub(super) fn touches(
    text: &str,
    access: Access,
) -> Result<Vec<TouchedResource>, InvalidArguments> {
    if text.len() > MAX_URL_BYTES {
        return Err(InvalidArguments::new("a URL can have at most 64 KiB"));
    }
    let url = Url::parse(text).map_err(|error| {
        InvalidArguments::new(format!("`{}` is not a URL: {error}", excerpt(text)))
    })?;
    // Browsers end the host at a backslash, but curl and other clients do not.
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
            touches.extend(NormalizedPath::unknown_root().touches(
                &decoded,
                access,
                PathReach::TreeIfFolder,
            )?);
        }
        for normalized in [normalize(&url), normalize(&as_server_may_interpret(url, &decoded))] {
            if touches.iter().all(|touch: &TouchedResource| touch.text != normalized) {
                touches.push(TouchedResource::new(ResourceKind::Url, normalized, access));
            }
        }
    }
    Ok(touches)
}

/// Returns `url` as some servers interpret it. They decode `%2F`, or drop `;parameters`, before
/// they resolve `..`.
fn as_server_may_interpret(mut url: Url, decoded: &str) -> Url {
    let segments =
        decoded.split(['/', '\\']).map(|segment| segment.split(';').next().unwrap_or_default());
    url.set_path(&segments.collect::<Vec<_>>().join("/"));
    url
}

/// Returns the scheme, host, port and path of `url`. User info, query and fragment are dropped,
/// because they do not name a different resource.
fn normalize(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    let slash = if url.cannot_be_a_base() { "/" } else { "" };
    let rest = &url[Position::AfterHost..Position::AfterPath];
    format!("{}://{host}{slash}{rest}", url.scheme())
}

/// Splits a pattern such as `https://*.docs.test/guide/**` into globs for the scheme, the host and
/// each path segment.
///
/// If `is_restriction` is set, the globs match any scheme and any port.
pub(super) fn pattern_segments(text: &str, is_restriction: bool) -> Result<Vec<String>, String> {
    let Some((scheme, rest)) = text.split_once("://") else {
        return Err(format!("a URL pattern needs a scheme, as in `url:https://{text}`"));
    };
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    if authority.contains('@') || path.contains(['?', '#']) {
        return Err("a URL pattern cannot have user info, a query or a fragment".to_owned());
    }
    let mut host = authority.to_lowercase();
    if !authority.contains(['*', '{']) {
        let scheme = if scheme.contains(['*', '{']) { "https" } else { scheme };
        let url =
            Url::parse(&format!("{scheme}://{authority}")).map_err(|error| error.to_string())?;
        host = globset::escape(normalize(&url).split('/').nth(2).unwrap_or_default());
    } else if !authority.is_ascii() {
        return Err("a host with a wildcard must be ASCII; write it in its `xn--` form".to_owned());
    }
    let mut segments = if is_restriction {
        vec!["*".to_owned(), format!("{host}{{,:*}}")]
    } else {
        vec![format!("{}:", scheme.to_lowercase()), host]
    };
    segments.extend(path.split('/').filter(|segment| !segment.is_empty()).map(decode_segment));
    Ok(segments)
}

/// Decodes the percent escapes in a segment. Segments are compared in this form, so that `é` equals
/// `%C3%A9`.
pub(super) fn decode_segment(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().into_owned()
}
