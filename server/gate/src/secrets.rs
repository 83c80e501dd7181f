//! Keeps connectors' secrets out of logs and answers.

use secrecy::{ExposeSecret, SecretString};

/// Shorter values, such as `1` or `true`, are no secrets and would blot out the text.
const MIN_SECRET_BYTES: usize = 8;

/// `text` without any of `secrets`, or any long piece of one, such as the password in a URL.
pub(crate) fn redact<'a>(
    secrets: impl IntoIterator<Item = &'a SecretString>,
    text: &str,
) -> String {
    let mut hidden = Vec::new();
    for secret in secrets.into_iter().map(ExposeSecret::expose_secret) {
        hidden.extend(secret.split_whitespace().map(str::to_owned));
        if let Some(url) = url::Url::parse(secret).ok().filter(url::Url::has_host) {
            let parts = [
                Some(url.as_str()),
                url.password(),
                Some(url.username()),
                url.query(),
                Some(url.path()),
            ];
            hidden.extend(parts.into_iter().flatten().map(str::to_owned));
        }
    }
    let spelt = |piece: &String| {
        let encoded: String = url::form_urlencoded::byte_serialize(piece.as_bytes()).collect();
        [encoded.replace("%2F", "/"), encoded, piece.replace('\\', "\\\\").replace('"', "\\\"")]
    };
    hidden.extend(hidden.iter().flat_map(spelt).collect::<Vec<_>>());
    hidden.retain(|piece| piece.len() >= MIN_SECRET_BYTES);
    hidden.iter().fold(text.to_owned(), |text, piece| text.replace(piece, "[hidden]"))
}

/// The last of an error's causes, which says the most.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
