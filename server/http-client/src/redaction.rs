//! Redacts the secrets in a service's configuration from logs, errors and answers.

use secrecy::{ExposeSecret, SecretString};

/// The shortest value that is redacted. Shorter values, such as `1` or `true`, are not secrets, and
/// redacting them would make the text unreadable.
const MIN_SECRET_BYTES: usize = 8;

/// Returns `text` with each of `secrets` replaced by `[hidden]`. Long parts of a secret, such as
/// the password in a URL, are replaced too.
pub fn redact<'a>(secrets: impl IntoIterator<Item = &'a SecretString>, text: &str) -> String {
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
    let escaped_forms = |piece: &String| {
        let encoded: String = url::form_urlencoded::byte_serialize(piece.as_bytes()).collect();
        [encoded.replace("%2F", "/"), encoded, piece.replace('\\', "\\\\").replace('"', "\\\"")]
    };
    hidden.extend(hidden.iter().flat_map(escaped_forms).collect::<Vec<_>>());
    hidden.retain(|piece| piece.len() >= MIN_SECRET_BYTES);
    hidden.iter().fold(text.to_owned(), |text, piece| text.replace(piece, "[hidden]"))
}

/// Returns the innermost cause of `error`, which is usually the most specific.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
