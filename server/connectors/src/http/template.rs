//! Path templates, such as `/orders/{id}/refunds?notify={notify}`.

use std::fmt;

use countersign_core::diagnostic::excerpt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

/// The characters that are percent-encoded in a value.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_PATH_BYTES: usize = 8192;

/// A path with `{name}` placeholders. A value cannot escape from its placeholder into another part
/// of the URL.
#[derive(Clone, Debug)]
pub struct PathTemplate {
    /// The text before the first placeholder.
    start: String,
    /// Each placeholder's name, and the text that follows it.
    placeholders: Vec<(String, String)>,
}

impl PathTemplate {
    /// Parses a template. The error says how to fix it.
    pub fn new(text: &str) -> Result<Self, &'static str> {
        if !(text.is_empty() || text.starts_with('/'))
            || text.contains(['#', '\\'])
            || text.contains(char::is_whitespace)
        {
            return Err("start it with `/`, and leave out spaces, `#` and `\\`");
        }
        let mut pieces = text.split('{');
        let start = pieces.next().unwrap_or_default().to_owned();
        let piece = |piece: &str| {
            piece
                .split_once('}')
                .filter(|(name, _)| !name.is_empty())
                .map(|(name, after)| (name.to_owned(), after.to_owned()))
        };
        Ok(Self {
            start,
            placeholders: pieces
                .map(piece)
                .collect::<Option<_>>()
                .ok_or("write each argument as in `/orders/{id}`")?,
        })
    }

    /// Returns the names of the placeholders.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.placeholders.iter().map(|(name, _)| name.as_str())
    }

    /// Returns the path with `values` in its placeholders, and `query` appended. A name with dots
    /// selects a nested field.
    pub(super) fn fill(
        &self,
        values: &Value,
        query: &Map<String, Value>,
    ) -> Result<String, String> {
        let mut path = self.start.clone();
        for (name, after) in &self.placeholders {
            let value = values
                .get(name)
                .or_else(|| name.split('.').try_fold(values, |value, key| value.get(key)));
            let text = scalar_text(name, value.unwrap_or_default())?;
            // Servers and proxies decode these characters, or drop what follows `;`. Either could
            // lead to another path.
            let may_escape = text.contains(['/', '\\', '%', ';'])
                || text.trim_matches(['.', ' ']).is_empty()
                || text.contains(char::is_control);
            if may_escape && !path.contains('?') {
                return Err(format!(
                    "`{name}` is one segment of the path, so it cannot be `{}`",
                    excerpt(&text)
                ));
            }
            path.extend(utf8_percent_encode(&text, RESERVED).chain([after.as_str()]));
        }
        let fixed = path.split_once('?').map(|(_, query)| query.to_lowercase()).unwrap_or_default();
        for (name, value) in query.iter().filter(|(_, value)| !value.is_null()) {
            let key = utf8_percent_encode(name, RESERVED).to_string();
            if fixed.split('&').any(|pair| pair.split('=').next() == Some(&key.to_lowercase())) {
                return Err(format!("`{}` is set by the tool itself", excerpt(name)));
            }
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                let separator = if path.contains('?') { '&' } else { '?' };
                path += &format!(
                    "{separator}{key}={}",
                    utf8_percent_encode(&scalar_text(name, item)?, RESERVED)
                );
                check_length(&path)?;
            }
        }
        check_length(&path).map(|()| path)
    }
}

fn check_length(path: &str) -> Result<(), String> {
    (path.len() <= MAX_PATH_BYTES)
        .then_some(())
        .ok_or_else(|| "the URL would be over 8,192 bytes".to_owned())
}

/// Returns a string, a number or a boolean as text for a URL.
fn scalar_text(name: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!(
            "`{}` goes into the URL, so it must be a string, a number or a boolean",
            excerpt(name)
        )),
    }
}

impl fmt::Display for PathTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.start)?;
        self.placeholders.iter().try_for_each(|(name, after)| write!(f, "{{{name}}}{after}"))
    }
}
