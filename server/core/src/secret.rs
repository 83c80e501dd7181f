//! Masks a tool's secret arguments, and redacts their values from other text.
//!
//! The log holds a keyed hash in place of each secret, so the envelope is still bound to the value.

use std::collections::HashSet;

use countersign_types::{Digest, Hunk, Preview, PreviewList, PreviewSource};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hash;

/// The text that replaces a redacted secret.
pub const REDACTED: &str = "[secret]";
/// The shortest secret that is redacted wherever it occurs. A shorter one is redacted only where it
/// stands alone, not inside a word or an id.
const MIN_DISTINCTIVE_BYTES: usize = 8;
/// The most spellings that a redactor searches for. With more, it redacts every text whole.
const MAX_SPELLINGS: usize = 256;

/// The secret values in a call's arguments, each with its JSON pointer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Secrets(pub Vec<(String, Value)>);

/// Returns the JSON pointer for an argument's name. A name that is a pointer already is returned
/// unchanged.
pub fn to_pointer(name: &str) -> String {
    if name.starts_with('/') { name.to_owned() } else { member_pointer(name) }
}

/// Returns whether two JSON pointers are equal, or one points inside the other.
pub fn pointers_overlap(a: &str, b: &str) -> bool {
    [(a, b), (b, a)].iter().any(|(a, b)| format!("{a}/").starts_with(&format!("{b}/")))
}

/// Returns the JSON pointer to the top-level member `name`.
pub fn member_pointer(name: &str) -> String {
    format!("/{}", name.replace('~', "~0").replace('/', "~1"))
}

impl Secrets {
    /// Collects the values at `pointers` in `args`.
    pub fn extract(pointers: &[String], args: &Value) -> Self {
        let mut secrets: Vec<(String, Value)> = Vec::new();
        for pointer in pointers {
            // Models often send an object as a string of JSON. If a value above the pointer is a
            // string, that whole string is the secret.
            let ancestors =
                pointer.match_indices('/').skip(1).filter_map(|(end, _)| pointer.get(..end));
            let mut candidates = ancestors
                .filter(|ancestor| args.pointer(ancestor).is_some_and(Value::is_string))
                .chain([pointer.as_str()]);
            let found = candidates.find_map(|candidate| {
                Some((candidate.to_owned(), args.pointer(candidate)?.clone()))
            });
            secrets.extend(found.filter(|(candidate, _)| {
                secrets.iter().all(|(other, _)| !pointers_overlap(candidate, other))
            }));
        }
        Self(secrets)
    }

    /// Treats every argument as a secret, for when there is no policy to say which ones are.
    pub fn all_arguments(args: &Value) -> Self {
        let members = args.as_object().into_iter().flatten();
        Self(members.map(|(name, value)| (member_pointer(name), value.clone())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn pointers(&self) -> Vec<String> {
        self.0.iter().map(|(pointer, _)| pointer.clone()).collect()
    }

    /// Returns `args` with each secret replaced by a placeholder that holds its keyed hash.
    pub fn mask(&self, args: &Value, key: Digest) -> Value {
        self.replace_each(args.clone(), |value| {
            format!(
                "[secret {}]",
                hex::encode(hash::hmac_sha256(key, value.to_string()).0.split_at(16).0)
            )
            .into()
        })
    }

    /// Puts the secret values back into `masked`.
    pub fn unmask(&self, masked: Value) -> Value {
        self.replace_each(masked, Value::clone)
    }

    fn replace_each(&self, mut args: Value, replacement: impl Fn(&Value) -> Value) -> Value {
        for (pointer, value) in &self.0 {
            if let Some(slot) = args.pointer_mut(pointer) {
                *slot = replacement(value);
            }
        }
        args
    }

    /// Returns a redactor that finds these secrets in other text.
    pub fn redactor(&self) -> Redactor {
        let mut spellings = Vec::new();
        let mut texts = Vec::new();
        self.0.iter().for_each(|(_, value)| collect_spellings(value, &mut spellings, &mut texts));
        spellings.retain(|spelling| !spelling.trim().is_empty());
        spellings.sort_unstable();
        spellings.dedup();
        let lines = texts
            .iter()
            .flat_map(|text| text.lines())
            .map(str::trim)
            .filter(|line| !line.is_empty());
        // Searching for more spellings would take too long.
        let redacts_everything = spellings.len() > MAX_SPELLINGS;
        Redactor { spellings, lines: lines.map(str::to_owned).collect(), redacts_everything }
    }

    /// Returns `args` with the fixed text `placeholder` in place of each secret.
    pub fn replace_with(&self, args: Value, placeholder: &str) -> Value {
        self.replace_each(args, |_| placeholder.into())
    }
}

/// Adds to `spellings` each way that the strings and numbers in `value` might appear in text:
/// plain, JSON-escaped and percent-encoded. The strings themselves are added to `texts`.
fn collect_spellings<'a>(value: &'a Value, spellings: &mut Vec<String>, texts: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => {
            let quoted = value.to_string();
            spellings.extend(quoted.get(1..quoted.len() - 1).map(str::to_owned));
            spellings.push(utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
            let unreserved =
                const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~') };
            spellings.push(utf8_percent_encode(text, unreserved).to_string());
            spellings.push(text.trim().to_owned());
            texts.push(text);
        }
        Value::Number(number) => spellings.push(number.to_string()),
        Value::Array(items) => {
            items.iter().for_each(|item| collect_spellings(item, spellings, texts))
        }
        Value::Object(members) => {
            members.values().for_each(|item| collect_spellings(item, spellings, texts))
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// Removes secrets from what is derived from a call: its preview, its errors and its result.
pub struct Redactor {
    /// Every spelling of each whole secret.
    spellings: Vec<String>,
    /// The separate lines of the secrets, because a diff shows a secret of several lines one line
    /// at a time.
    lines: HashSet<String>,
    /// Whether every text is redacted whole.
    redacts_everything: bool,
}

impl Redactor {
    /// Returns a redactor that redacts every text whole, for when the secrets themselves are no
    /// longer known.
    pub fn for_unknown_secrets() -> Self {
        Self { spellings: Vec::new(), lines: HashSet::new(), redacts_everything: true }
    }

    /// Replaces each secret in `text` with `[secret]`.
    pub fn redact(&self, text: &mut String) {
        if self.redacts_everything && !text.is_empty() {
            return REDACTED.clone_into(text);
        }
        let mut is_secret = Vec::new();
        for spelling in &self.spellings {
            for (start, _) in text.match_indices(spelling.as_str()) {
                let end = start + spelling.len();
                let is_word_character = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
                let is_in_word = text.split_at(start).0.ends_with(is_word_character)
                    || text.split_at(end).1.starts_with(is_word_character);
                if spelling.len() >= MIN_DISTINCTIVE_BYTES || !is_in_word {
                    is_secret.resize(text.len(), false);
                    is_secret.get_mut(start..end).unwrap_or_default().fill(true);
                }
            }
        }
        if !is_secret.is_empty() {
            let mut start = 0;
            let render = |run: &[bool]| {
                start += run.len();
                let public =
                    text.get(start - run.len()..start).filter(|_| run.first() == Some(&false));
                public.unwrap_or(REDACTED)
            };
            *text = is_secret.chunk_by(|a, b| a == b).map(render).collect();
        }
    }

    /// Parses the JSON `text` and redacts its keys and values, so that the result is still JSON.
    /// Text that is not JSON becomes `null`.
    pub fn redact_json(&self, text: &str) -> Value {
        self.redact_value(serde_json::from_str(text).unwrap_or_default())
    }

    fn redact_value(&self, value: Value) -> Value {
        let redacted = |mut text| {
            self.redact(&mut text);
            text
        };
        match value {
            Value::String(text) => redacted(text).into(),
            Value::Number(number)
                if self.redacts_everything || self.spellings.contains(&number.to_string()) =>
            {
                REDACTED.into()
            }
            Value::Array(items) => items.into_iter().map(|item| self.redact_value(item)).collect(),
            Value::Object(members) => members
                .into_iter()
                .map(|(name, item)| (redacted(name), self.redact_value(item)))
                .collect(),
            other => other,
        }
    }

    /// Redacts JSON text in place, as `redact_json` does.
    pub fn redact_json_text(&self, text: &mut String) {
        *text = self.redact_json(text).to_string();
    }

    pub fn redact_preview(&self, preview: &mut Preview) {
        let Preview { source, title, changes, lists, .. } = preview;
        if let PreviewSource::Supplied(json) = source {
            self.redact_json_text(json);
        }
        title.iter_mut().for_each(|text| self.redact(text));
        for PreviewList { items, .. } in lists {
            items.iter_mut().for_each(|(_, value)| self.redact(value));
        }
        for change in changes {
            [&mut change.path]
                .into_iter()
                .chain(&mut change.notes)
                .for_each(|text| self.redact(text));
            change.hunks.iter_mut().for_each(|hunk| self.redact_hunk(hunk));
        }
    }

    fn redact_hunk(&self, hunk: &mut Hunk) {
        let line = |line: &str| {
            let (mark, rest) = line.split_at_checked(1).unwrap_or((" ", line));
            let mut rest =
                if self.lines.contains(rest.trim()) { REDACTED } else { rest }.to_owned();
            self.redact(&mut rest);
            format!("{mark}{rest}\n")
        };
        hunk.text = hunk.text.split_terminator('\n').map(line).collect();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_redacted_however_it_is_spelt() {
        let args = json!({ "card": { "pin": 123, "key": "p@ss \"wörd\"\nline two of it" } });
        let redactor = Secrets::extract(&[to_pointer("card")], &args).redactor();
        let mut text =
            format!("1234 123 {args} /p%40ss%20%22w%C3%B6rd%22%0Aline%20two%20of%20it pay-123-x");
        redactor.redact(&mut text);
        assert_eq!(
            text,
            r#"1234 [secret] {"card":{"key":"[secret]","pin":[secret]}} /[secret] pay-123-x"#
        );
    }
}
