//! A path such as `/orders/{id}/refunds?notify={notify}`. A value stays in the place that it is given.

use std::fmt;

use countersign_core::mistake::excerpt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_BYTES: usize = 8192;

#[derive(Clone, Debug)]
pub struct Template {
    start: String,
    /// Each name, and the text after it.
    rest: Vec<(String, String)>,
}

impl Template {
    /// The error is the likely fix.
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
            rest: pieces
                .map(piece)
                .collect::<Option<_>>()
                .ok_or("write each argument as in `/orders/{id}`")?,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rest.iter().map(|(name, _)| name.as_str())
    }

    /// A name with dots reaches into objects. `query` is added at the end.
    pub(super) fn fill(
        &self,
        values: &Value,
        query: &Map<String, Value>,
    ) -> Result<String, String> {
        let mut path = self.start.clone();
        for (name, after) in &self.rest {
            let value = values
                .get(name)
                .or_else(|| name.split('.').try_fold(values, |value, key| value.get(key)));
            let text = plain(name, value.unwrap_or_default())?;
            // Servers and proxies decode these, or drop what follows `;`, and then climb.
            let climbs = text.contains(['/', '\\', '%', ';'])
                || text.trim_matches(['.', ' ']).is_empty()
                || text.contains(char::is_control);
            if climbs && !path.contains('?') {
                return Err(format!(
                    "`{name}` is one step of a path, so it cannot be `{}`",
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
                let sign = if path.contains('?') { '&' } else { '?' };
                path +=
                    &format!("{sign}{key}={}", utf8_percent_encode(&plain(name, item)?, RESERVED));
                within_limit(&path)?;
            }
        }
        within_limit(&path).map(|()| path)
    }
}

fn within_limit(path: &str) -> Result<(), String> {
    (path.len() <= MAX_BYTES)
        .then_some(())
        .ok_or_else(|| "its URL would be over 8,192 bytes".to_owned())
}

fn plain(name: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!(
            "`{}` goes into the URL, so it must be a string, a number or a boolean",
            excerpt(name)
        )),
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.start)?;
        self.rest.iter().try_for_each(|(name, after)| write!(f, "{{{name}}}{after}"))
    }
}
