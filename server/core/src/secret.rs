//! A tool's secret arguments. Each stands in the log as a keyed hash, so the envelope still binds it.

use countersign_types::{Digest, Hunk, List, Preview, Source};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hash;

const BLOT: &str = "[secret]";
/// Anything shorter is blotted out only where it stands as a word.
const DISTINCT_BYTES: usize = 8;
const MAX_PIECES: usize = 256;

/// Each value with its JSON pointer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Secrets(pub Vec<(String, Value)>);

/// The pointer for an argument's name, or for a pointer.
pub fn pointer(name: &str) -> String {
    if name.starts_with('/') { name.to_owned() } else { member(name) }
}

fn member(name: &str) -> String {
    format!("/{}", name.replace('~', "~0").replace('/', "~1"))
}

impl Secrets {
    pub fn at(pointers: &[String], args: &Value) -> Self {
        let found = |pointer: &String| Some((pointer.clone(), args.pointer(pointer)?.clone()));
        Self(pointers.iter().filter_map(found).collect())
    }

    /// For when nothing can say which arguments are secret.
    pub fn all_of(args: &Value) -> Self {
        let members = args.as_object().into_iter().flatten();
        Self(members.map(|(name, value)| (member(name), value.clone())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn pointers(&self) -> Vec<String> {
        self.0.iter().map(|(pointer, _)| pointer.clone()).collect()
    }

    pub fn mask(&self, args: &Value, key: Digest) -> Value {
        self.put(args.clone(), |value| {
            format!(
                "[secret {}]",
                hex::encode(hash::keyed(key, value.to_string()).0.split_at(16).0)
            )
            .into()
        })
    }

    pub fn unmask(&self, masked: Value) -> Value {
        self.put(masked, Value::clone)
    }

    fn put(&self, mut args: Value, new: impl Fn(&Value) -> Value) -> Value {
        for (pointer, value) in &self.0 {
            if let Some(place) = args.pointer_mut(pointer) {
                *place = new(value);
            }
        }
        args
    }

    pub fn blotter(&self) -> Blotter {
        let mut pieces = Vec::new();
        self.0.iter().for_each(|(_, value)| spellings(value, &mut pieces));
        pieces.retain(|piece| !piece.trim().is_empty());
        pieces.sort_unstable_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        pieces.dedup();
        Blotter(pieces)
    }
}

fn spellings(value: &Value, pieces: &mut Vec<String>) {
    match value {
        Value::String(text) => {
            let quoted = value.to_string();
            pieces.extend(quoted.get(1..quoted.len() - 1).map(str::to_owned));
            pieces.push(utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
            let unreserved =
                const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~') };
            pieces.push(utf8_percent_encode(text, unreserved).to_string());
            pieces.extend(text.lines().map(|line| line.trim().to_owned()));
        }
        Value::Number(number) => pieces.push(number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| spellings(item, pieces)),
        Value::Object(members) => members.values().for_each(|item| spellings(item, pieces)),
        Value::Null | Value::Bool(_) => {}
    }
}

/// Takes secrets out of what is made from a call: its preview, its errors and its result.
pub struct Blotter(Vec<String>);

impl Blotter {
    pub fn text(&self, text: &mut String) {
        // Looking for more would take too long, so none of the text is kept.
        if self.0.len() > MAX_PIECES && !text.is_empty() {
            return BLOT.clone_into(text);
        }
        let mut is_secret = Vec::new();
        for piece in &self.0 {
            for (start, _) in text.match_indices(piece.as_str()) {
                let end = start + piece.len();
                let is_in_word = text.split_at(start).0.ends_with(char::is_alphanumeric)
                    || text.split_at(end).1.starts_with(char::is_alphanumeric);
                if piece.len() >= DISTINCT_BYTES || !is_in_word {
                    is_secret.resize(text.len(), false);
                    is_secret.get_mut(start..end).unwrap_or_default().fill(true);
                }
            }
        }
        if !is_secret.is_empty() {
            let mut start = 0;
            let keep = |run: &[bool]| {
                start += run.len();
                let own =
                    text.get(start - run.len()..start).filter(|_| run.first() == Some(&false));
                own.unwrap_or(BLOT)
            };
            *text = is_secret.chunk_by(|a, b| a == b).map(keep).collect();
        }
    }

    /// JSON text, which stays JSON.
    pub fn json(&self, text: &str) -> Value {
        self.value(serde_json::from_str(text).unwrap_or_default())
    }

    fn value(&self, value: Value) -> Value {
        let blotted = |mut text| {
            self.text(&mut text);
            text
        };
        match value {
            Value::String(text) => blotted(text).into(),
            Value::Number(number) if self.0.contains(&number.to_string()) => BLOT.into(),
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(members) => {
                members.into_iter().map(|(name, item)| (blotted(name), self.value(item))).collect()
            }
            other => other,
        }
    }

    pub fn json_text(&self, text: &mut String) {
        *text = self.json(text).to_string();
    }

    pub fn preview(&self, preview: &mut Preview) {
        let Preview { source, title, changes, cautions, lists, .. } = preview;
        if let Source::Supplied(json) = source {
            self.json_text(json);
        }
        title.iter_mut().chain(cautions).for_each(|text| self.text(text));
        for List { items, .. } in lists {
            items.iter_mut().for_each(|(_, value)| self.text(value));
        }
        for change in changes {
            [&mut change.path]
                .into_iter()
                .chain(&mut change.notes)
                .for_each(|text| self.text(text));
            change.hunks.iter_mut().for_each(|hunk| self.hunk(hunk));
        }
    }

    fn hunk(&self, hunk: &mut Hunk) {
        let line = |line: &str| {
            let (mark, rest) = line.split_at_checked(1).unwrap_or((" ", line));
            let mut rest = rest.to_owned();
            self.text(&mut rest);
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
    fn a_secret_is_blotted_out_however_it_is_spelt() {
        let args = json!({ "card": { "pin": 123, "key": "p@ss \"wörd\"\nline two of it" } });
        let blotter = Secrets::at(&[pointer("card")], &args).blotter();
        let mut text = format!(
            "1234 123 {args} /p%40ss%20%22w%C3%B6rd%22%0Aline%20two%20of%20it +line two of it"
        );
        blotter.text(&mut text);
        assert_eq!(
            text,
            r#"1234 [secret] {"card":{"key":"[secret]","pin":[secret]}} /[secret] +[secret]"#
        );
    }
}
