//! Masks recognised credentials in what the gate stores, in a way that the gate can reverse.
//!
//! Each credential is replaced by a placeholder that contains its keyed hash, so an envelope still
//! binds the value. The values go to the vault, which restores them to execute the action and to
//! show it to its signers.

mod fields;
mod placeholders;
mod rows;

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use countersign_core::secret::REDACTED;
use countersign_types::{Digest, FileChange, ResourceKind, ResourceName};
use serde_json::Value;

use self::fields::{Maskable, TextVisitor};
pub(crate) use self::placeholders::MaskedValues;

/// The longest text that is searched directly on an async worker thread. A longer text is searched
/// with `block_in_place`.
const MAX_INLINE_BYTES: usize = 256 << 10;
/// The most bytes that a value and its name may have to be searched together.
const MAX_NAMED_BYTES: usize = 256;
/// A truncated credential is masked if at least this many of its bytes remain.
const MIN_PREFIX_BYTES: usize = 6;
const DIGEST_HEX_DIGITS: usize = 64;

/// Masks the texts of one action.
pub(crate) struct Masker {
    key: Digest,
    /// The credentials that are masked wherever they appear, and not only where a rule finds them.
    known: BTreeSet<String>,
    known_finder: Option<AhoCorasick>,
    /// Whether the action has a secret. If so, its unkeyed hashes are masked too, because a weak
    /// secret could be guessed from them.
    has_secrets: bool,
    redactions: MaskedValues,
}

impl Masker {
    pub fn new(key: Digest, has_secrets: bool) -> Self {
        Self {
            key,
            known: BTreeSet::new(),
            known_finder: None,
            has_secrets,
            redactions: MaskedValues::default(),
        }
    }

    /// Adds these values to the credentials that are masked wherever they appear.
    pub fn learn(&mut self, redactions: &MaskedValues) {
        self.has_secrets |= !redactions.is_empty();
        self.learn_values(redactions.values());
    }

    fn learn_values<'a>(&mut self, values: impl Iterator<Item = &'a str>) {
        // Skip values that could be ordinary words, such as the password `postgres`.
        let is_distinctive = |value: &&str| {
            value.len() >= 16 || (value.len() >= 6 && !value.chars().all(char::is_alphabetic))
        };
        let count = self.known.len();
        self.known.extend(values.filter(is_distinctive).map(str::to_owned));
        if self.known.len() > count {
            let mut finder = AhoCorasick::builder();
            self.known_finder =
                finder.match_kind(MatchKind::LeftmostLongest).build(&self.known).ok();
        }
    }

    /// Returns a call's arguments with their credentials masked, or `None` if they have none.
    ///
    /// Text that looks like a placeholder is masked too, so that two different calls are never
    /// stored as the same text.
    pub fn mask_arguments(&mut self, json: &str) -> Option<String> {
        let mask = |masker: &mut Self| {
            rewrite_strings(json, |name, text| {
                masker.learn_from_insert(text);
                let mut spans = masker.find_spans(name, text);
                spans.extend(placeholders::find(text));
                masker.replace(text, spans)
            })
        };
        let masked = mask(self)?;
        // The first pass finds the credentials. The second masks their other occurrences.
        self.learn(&self.redactions.clone());
        if self.known.is_empty() { Some(masked) } else { mask(self) }
    }

    pub fn mask(&mut self, fields: &mut impl Maskable) {
        fields.visit(self);
    }

    pub fn mask_resources(&mut self, names: &mut [ResourceName]) {
        names.iter_mut().for_each(|name| self.resource(name));
    }

    pub fn has_secrets(&self) -> bool {
        self.has_secrets
    }

    /// Records that the action has a secret, even though none of its texts contains one.
    pub fn note_secret(&mut self) {
        self.has_secrets = true;
    }

    pub fn redactions(&self) -> &MaskedValues {
        &self.redactions
    }

    /// Returns the byte ranges of the credentials in `text`. `name` is the key or column that
    /// `text` is the value of, if any.
    fn find_spans(&self, name: Option<&str>, text: &str) -> Vec<Range<usize>> {
        let mut spans = find_by_rules(name, text);
        if let Some(finder) = &self.known_finder {
            spans.extend(finder.find_iter(text).map(|found| found.range()));
            spans.extend(
                text.match_indices('…').filter_map(|(end, _)| self.find_truncated(text, end)),
            );
        }
        spans
    }

    /// Returns the range of a known credential that was truncated at `end`, as happens in an
    /// excerpt.
    fn find_truncated(&self, text: &str, end: usize) -> Option<Range<usize>> {
        let starts = end.saturating_sub(MAX_NAMED_BYTES)..=end.checked_sub(MIN_PREFIX_BYTES)?;
        starts.map(|start| start..end).find(|span| {
            text.get(span.clone()).is_some_and(|prefix| {
                let next = self.known.range(prefix.to_owned()..).next();
                next.is_some_and(|value| value.starts_with(prefix))
            })
        })
    }

    /// Returns `text` with a placeholder in place of each span, or `None` if there are no spans.
    fn replace(&mut self, text: &str, mut spans: Vec<Range<usize>>) -> Option<String> {
        if spans.is_empty() {
            return None;
        }
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|next, merged| {
            let overlaps = next.start < merged.end;
            if overlaps {
                merged.end = merged.end.max(next.end);
            }
            overlaps
        });
        self.has_secrets = true;
        let mut masked = String::with_capacity(text.len());
        let mut end = 0;
        for span in spans {
            masked += text.get(end..span.start).unwrap_or_default();
            end = span.end;
            masked += &self.redactions.add(self.key, text.get(span).unwrap_or_default());
        }
        Some(masked + text.get(end..).unwrap_or_default())
    }

    fn replace_in_place(&mut self, text: &mut String, spans: Vec<Range<usize>>) {
        if let Some(masked) = self.replace(text, spans) {
            *text = masked;
        }
    }
}

impl TextVisitor for Masker {
    fn text(&mut self, text: &mut String) {
        self.replace_in_place(text, self.find_spans(None, text));
    }

    /// Masks a path or a table only where a rule finds a credential in it. Otherwise an agent could
    /// hide what it touched, by also passing that name as a password.
    fn resource(&mut self, name: &mut ResourceName) {
        let is_path_or_table = name.is(ResourceKind::Path) || name.is(ResourceKind::Table);
        let name = name.as_mut_string();
        if is_path_or_table {
            self.replace_in_place(name, find_by_rules(None, name));
        } else {
            self.text(name);
        }
    }

    fn json(&mut self, json: &str) -> Option<String> {
        self.learn_from_query_result(json);
        rewrite_strings(json, |name, text| self.replace(text, self.find_spans(name, text)))
    }

    fn digests(&mut self, text: &str) -> Option<String> {
        if !self.has_secrets {
            return None;
        }
        let mut spans = Vec::new();
        let mut start = 0;
        for word in text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()) {
            // In JSON, a word that follows a backslash starts with the rest of an escape sequence.
            let is_escaped = text.get(..start).is_some_and(|before| before.ends_with('\\'));
            if word.len() == DIGEST_HEX_DIGITS
                && word.iter().all(u8::is_ascii_hexdigit)
                && !is_escaped
            {
                spans.push(start..start + word.len());
            }
            start += word.len() + 1;
        }
        self.replace(text, spans)
    }

    fn diff(&mut self, change: &mut FileChange) {
        // If a marked secret is the whole new file, then the lines that it replaces are secret too.
        let is_redacted = |line: &str| line.get(1..) == Some(REDACTED);
        let is_secret_file = change.hunks.iter().any(|hunk| hunk.text.lines().any(is_redacted));
        for hunk in &mut change.hunks {
            let mut spans = self.find_spans(None, &hunk.text);
            spans.extend(countersign_credentials::find_key_lines(&hunk.text));
            if spans.is_empty() && !is_secret_file {
                continue;
            }
            // The `+`, `-` or space that starts each line of a diff is not part of a credential.
            for span in &mut spans {
                let before = hunk.text.get(..span.start).unwrap_or_default();
                span.start += usize::from(before.is_empty() || before.ends_with('\n'));
            }
            let mut start = 0;
            for line in hunk.text.split_terminator('\n').filter(|_| is_secret_file) {
                spans.extend((!is_redacted(line)).then(|| start + 1..start + line.len()));
                start += line.len() + 1;
            }
            spans.retain(|span| !span.is_empty());
            self.replace_in_place(&mut hunk.text, spans);
        }
    }
}

/// Returns true if a rule finds a credential in `bytes`.
pub(crate) fn has_credential(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| !find_by_rules(None, text).is_empty())
}

/// Returns the byte ranges of the credentials that the rules find in `text`. Some rules match only
/// under a `name`, such as `password`.
fn find_by_rules(name: Option<&str>, text: &str) -> Vec<Range<usize>> {
    let mut spans = match name.filter(|name| name.len() + text.len() <= MAX_NAMED_BYTES) {
        Some(name) => {
            let offset = name.len() + ": \"".len();
            let spans = countersign_credentials::find(&[name, ": \"", text, "\""].concat());
            let within = |position: usize| position.saturating_sub(offset).min(text.len());
            spans.into_iter().map(|span| within(span.start)..within(span.end)).collect()
        }
        None if text.len() > MAX_INLINE_BYTES => {
            tokio::task::block_in_place(|| countersign_credentials::find(text))
        }
        None => countersign_credentials::find(text),
    };
    spans.retain(|span| {
        text.get(span.clone())
            .is_some_and(|value| !value.is_empty() && !placeholders::has_placeholder(value))
    });
    spans
}

/// Applies `rewrite` to every string in `json`. Returns the new text, or `None` if no string
/// changed.
///
/// `rewrite` gets each string, and the member's name if the string is the value of a member. All
/// other text is copied as it is, so that numbers and the order of members are preserved.
fn rewrite_strings(
    json: &str,
    mut rewrite: impl FnMut(Option<&str>, &str) -> Option<String>,
) -> Option<String> {
    let mut output = String::new();
    let mut copied = 0;
    let mut position = 0;
    let mut previous = String::new();
    while let Some(gap) = json.get(position..)?.find('"') {
        let start = position + gap;
        let is_value = json.get(position..position + gap)?.trim() == ":";
        let mut strings = serde_json::Deserializer::from_str(json.get(start..)?).into_iter();
        let literal: &serde_json::value::RawValue = strings.next()?.ok()?;
        position = start + literal.get().len();
        // A string with half of a surrogate pair cannot be decoded, so search it as it is written.
        let text = serde_json::from_str(literal.get()).unwrap_or_else(|_| literal.get().to_owned());
        if let Some(new) = rewrite(is_value.then_some(&previous), &text) {
            output += json.get(copied..start)?;
            output += &Value::from(new).to_string();
            copied = position;
        }
        previous = text;
    }
    (copied > 0).then(|| output + json.get(copied..).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TOKEN: &str = "Zx81kQp0Lm3vB7nTy5Wd2Hs9";

    fn masker() -> Masker {
        Masker::new(Digest([7; 32]), false)
    }

    #[test]
    fn arguments_lose_their_credentials_and_get_them_back() {
        let args = format!(
            r#"{{"again":"{TOKEN}","big":1e30,"header":"Bearer {TOKEN}","login":{{"password": "a\\ü12345"}}}}"#
        );
        let mut masker = masker();
        let masked = masker.mask_arguments(&args).unwrap();
        assert!(!masked.contains(TOKEN) && !masked.contains("12345") && masked.contains("1e30"));
        assert_eq!(masker.redactions().restore_json(&masked).unwrap(), args);

        let mut excerpt = format!("it said {}…", TOKEN.split_at(9).0);
        masker.text(&mut excerpt);
        assert!(!excerpt.contains("Zx81"), "{excerpt}");
    }

    #[test]
    fn a_placeholder_that_an_agent_sends_stays_what_it_was() {
        let first =
            masker().mask_arguments(&json!([format!("Bearer {TOKEN}")]).to_string()).unwrap();
        let args = json!([format!("Bearer {TOKEN}"), first]).to_string();
        let mut masker = masker();
        let masked = masker.mask_arguments(&args).unwrap();
        assert_eq!(masker.redactions().restore_json(&masked).unwrap(), args);
    }
}
