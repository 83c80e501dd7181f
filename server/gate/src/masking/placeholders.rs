//! The placeholders that replace credentials, and how to restore the values from them.

use std::collections::BTreeMap;
use std::ops::Range;

use countersign_core::hash;
use countersign_types::{Digest, FileChange, ResourceName};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::{Maskable, TextVisitor};

const PLACEHOLDER_PREFIX: &str = "[redacted ";
const HASH_BYTES: usize = 16;
const PLACEHOLDER_BYTES: usize = PLACEHOLDER_PREFIX.len() + 2 * HASH_BYTES + "]".len();

/// The values that were masked, keyed by their placeholders.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct MaskedValues(BTreeMap<String, String>);

/// Returns the byte ranges of the placeholders in `text`.
pub(super) fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    let spans =
        text.match_indices(PLACEHOLDER_PREFIX).map(|(start, _)| start..start + PLACEHOLDER_BYTES);
    spans.filter(|span| text.get(span.clone()).is_some_and(|found| found.ends_with(']')))
}

/// Returns true if `value` contains the start of a placeholder, for either a credential or a marked
/// secret.
pub(super) fn has_placeholder(value: &str) -> bool {
    value.contains(PLACEHOLDER_PREFIX.trim_end()) || value.contains("[secret")
}

impl MaskedValues {
    /// Stores `value`, and returns its placeholder.
    pub(super) fn add(&mut self, key: Digest, value: &str) -> String {
        let hash = hex::encode(hash::hmac_sha256(key, value).0.split_at(HASH_BYTES).0);
        let placeholder = format!("{PLACEHOLDER_PREFIX}{hash}]");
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

    /// Replaces the placeholders in `fields` with their values. An unknown placeholder is left as
    /// it is.
    pub fn restore(&self, fields: &mut impl Maskable) {
        if !self.is_empty() {
            fields.visit(&mut &*self);
        }
    }

    /// Returns `json` with the values restored, or `None` if it contains none of their
    /// placeholders.
    pub fn restore_json(&self, json: &str) -> Option<String> {
        self.replace_placeholders(json, |value| {
            let quoted = Value::from(value).to_string();
            quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned()
        })
    }

    /// Replaces each known placeholder in `text` with its value, as `escape` writes it. Returns
    /// `None` if there is no such placeholder.
    fn replace_placeholders(&self, text: &str, escape: impl Fn(&str) -> String) -> Option<String> {
        let mut restored = String::new();
        let mut end = 0;
        for span in find(text) {
            if let Some(value) = self.0.get(text.get(span.clone())?) {
                restored += text.get(end..span.start)?;
                restored += &escape(value);
                end = span.end;
            }
        }
        (end > 0).then(|| restored + text.get(end..).unwrap_or_default())
    }
}

impl TextVisitor for &MaskedValues {
    fn text(&mut self, text: &mut String) {
        if let Some(restored) = self.replace_placeholders(text, str::to_owned) {
            *text = restored;
        }
    }

    fn resource(&mut self, name: &mut ResourceName) {
        self.text(name.as_mut_string());
    }

    fn json(&mut self, json: &str) -> Option<String> {
        self.restore_json(json)
    }

    /// Does nothing, because `text` or `json` has already restored the hashes like any other value.
    fn digests(&mut self, _: &str) -> Option<String> {
        None
    }

    fn diff(&mut self, change: &mut FileChange) {
        change.hunks.iter_mut().for_each(|hunk| self.text(&mut hunk.text));
    }
}
