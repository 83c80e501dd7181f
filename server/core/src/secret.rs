//! A tool's secret arguments. Each stands in the log as a keyed hash, so the envelope still binds it.

use std::collections::HashSet;

use countersign_types::{Digest, Hunk, List, Preview, Source};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hash;

pub const BLOT: &str = "[secret]";
/// Anything shorter is blotted out only where it stands by itself, and not as a part of a word or an id.
const DISTINCT_BYTES: usize = 8;
const MAX_PIECES: usize = 256;

/// Each value with its JSON pointer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Secrets(pub Vec<(String, Value)>);

/// The pointer for an argument's name, or for a pointer.
pub fn pointer(name: &str) -> String {
    if name.starts_with('/') { name.to_owned() } else { member(name) }
}

/// Whether one pointer is the other, or leads to it.
pub fn overlap(a: &str, b: &str) -> bool {
    [(a, b), (b, a)].iter().any(|(a, b)| format!("{a}/").starts_with(&format!("{b}/")))
}

fn member(name: &str) -> String {
    format!("/{}", name.replace('~', "~0").replace('/', "~1"))
}

impl Secrets {
    pub fn at(pointers: &[String], args: &Value) -> Self {
        let mut secrets: Vec<(String, Value)> = Vec::new();
        for pointer in pointers {
            // Models often send an object as a string of JSON.
            let above =
                pointer.match_indices('/').skip(1).filter_map(|(end, _)| pointer.get(..end));
            let mut places = above
                .filter(|it| args.pointer(it).is_some_and(Value::is_string))
                .chain([pointer.as_str()]);
            let found =
                places.find_map(|place| Some((place.to_owned(), args.pointer(place)?.clone())));
            secrets.extend(
                found.filter(|(place, _)| secrets.iter().all(|(other, _)| !overlap(place, other))),
            );
        }
        Self(secrets)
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
        let (mut pieces, mut texts) = (Vec::new(), Vec::new());
        self.0.iter().for_each(|(_, value)| spellings(value, &mut pieces, &mut texts));
        pieces.retain(|piece| !piece.trim().is_empty());
        pieces.sort_unstable();
        pieces.dedup();
        let lines = texts
            .iter()
            .flat_map(|text| text.lines())
            .map(str::trim)
            .filter(|line| !line.is_empty());
        // Looking for more would take too long.
        let blots_all = pieces.len() > MAX_PIECES;
        Blotter { pieces, lines: lines.map(str::to_owned).collect(), blots_all }
    }

    /// `args` with `stand_in` in the place of each.
    pub fn hide(&self, args: Value, stand_in: &str) -> Value {
        self.put(args, |_| stand_in.into())
    }
}

fn spellings<'a>(value: &'a Value, pieces: &mut Vec<String>, texts: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => {
            let quoted = value.to_string();
            pieces.extend(quoted.get(1..quoted.len() - 1).map(str::to_owned));
            pieces.push(utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
            let unreserved =
                const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~') };
            pieces.push(utf8_percent_encode(text, unreserved).to_string());
            pieces.push(text.trim().to_owned());
            texts.push(text);
        }
        Value::Number(number) => pieces.push(number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| spellings(item, pieces, texts)),
        Value::Object(members) => members.values().for_each(|item| spellings(item, pieces, texts)),
        Value::Null | Value::Bool(_) => {}
    }
}

/// Takes secrets out of what is made from a call: its preview, its errors and its result.
pub struct Blotter {
    /// Each secret whole, in each spelling.
    pieces: Vec<String>,
    /// A diff has a secret of several lines line by line.
    lines: HashSet<String>,
    /// Whether none of any text is kept.
    blots_all: bool,
}

impl Blotter {
    /// Returns a blotter for when the secrets themselves are no longer known.
    pub fn of_everything() -> Self {
        Self { pieces: Vec::new(), lines: HashSet::new(), blots_all: true }
    }

    pub fn text(&self, text: &mut String) {
        if self.blots_all && !text.is_empty() {
            return BLOT.clone_into(text);
        }
        let mut is_secret = Vec::new();
        for piece in &self.pieces {
            for (start, _) in text.match_indices(piece.as_str()) {
                let end = start + piece.len();
                let joins = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
                let is_in_word = text.split_at(start).0.ends_with(joins)
                    || text.split_at(end).1.starts_with(joins);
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
            Value::Number(number)
                if self.blots_all || self.pieces.contains(&number.to_string()) =>
            {
                BLOT.into()
            }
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
        let Preview { source, title, changes, lists, .. } = preview;
        if let Source::Supplied(json) = source {
            self.json_text(json);
        }
        title.iter_mut().for_each(|text| self.text(text));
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
            let mut rest = if self.lines.contains(rest.trim()) { BLOT } else { rest }.to_owned();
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
        let mut text =
            format!("1234 123 {args} /p%40ss%20%22w%C3%B6rd%22%0Aline%20two%20of%20it pay-123-x");
        blotter.text(&mut text);
        assert_eq!(
            text,
            r#"1234 [secret] {"card":{"key":"[secret]","pin":[secret]}} /[secret] pay-123-x"#
        );
    }
}
