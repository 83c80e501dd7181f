//! The placeholders that stand for credentials, and the way back from them.

use std::collections::BTreeMap;
use std::ops::Range;

use countersign_core::hash;
use countersign_types::{Change, Digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::{Fields, Visitor};

const START: &str = "[redacted ";
const HASH_BYTES: usize = 16;
const LENGTH: usize = START.len() + 2 * HASH_BYTES + "]".len();

/// The values that were masked, by their placeholders.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Redactions(BTreeMap<String, String>);

/// Returns where `text` has placeholders.
pub(super) fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    let spans = text.match_indices(START).map(|(start, _)| start..start + LENGTH);
    spans.filter(|span| text.get(span.clone()).is_some_and(|found| found.ends_with(']')))
}

/// Whether `value` has the start of a placeholder, for a credential or for a marked secret.
pub(super) fn is_in(value: &str) -> bool {
    value.contains(START.trim_end()) || value.contains("[secret")
}

impl Redactions {
    /// Keeps `value`, and returns its placeholder.
    pub(super) fn add(&mut self, key: Digest, value: &str) -> String {
        let hash = hex::encode(hash::keyed(key, value).0.split_at(HASH_BYTES).0);
        let placeholder = format!("{START}{hash}]");
        self.0.insert(placeholder.clone(), value.to_owned());
        placeholder
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(String::as_str)
    }

    /// Puts the values back. A placeholder whose value is not here stays.
    pub fn restore(&self, fields: &mut impl Fields) {
        if !self.is_empty() {
            fields.visit(&mut &*self);
        }
    }

    /// Returns JSON text with the values put back, or `None` if it has none of their placeholders.
    pub fn restore_json(&self, json: &str) -> Option<String> {
        self.fill(json, |value| {
            let quoted = Value::from(value).to_string();
            quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned()
        })
    }

    fn fill(&self, text: &str, spell: impl Fn(&str) -> String) -> Option<String> {
        let (mut restored, mut end) = (String::new(), 0);
        for span in find(text) {
            if let Some(value) = self.0.get(text.get(span.clone())?) {
                restored += text.get(end..span.start)?;
                restored += &spell(value);
                end = span.end;
            }
        }
        (end > 0).then(|| restored + text.get(end..).unwrap_or_default())
    }
}

impl Visitor for &Redactions {
    fn text(&mut self, text: &mut String) {
        if let Some(restored) = self.fill(text, str::to_owned) {
            *text = restored;
        }
    }

    fn resource(&mut self, name: &mut String) {
        self.text(name);
    }

    fn json(&mut self, json: &str) -> Option<String> {
        self.restore_json(json)
    }

    /// The text has been through `text` or `json` already, which restore hashes like any value.
    fn digests(&mut self, _: &str) -> Option<String> {
        None
    }

    fn diff(&mut self, change: &mut Change) {
        change.hunks.iter_mut().for_each(|hunk| self.text(&mut hunk.text));
    }
}
