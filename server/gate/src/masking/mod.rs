//! Takes recognised credentials out of what the gate stores, in a way that it can reverse.
//!
//! Each credential is replaced by a placeholder with its keyed hash, so an envelope still binds it.
//! The values go to the vault, which gives them back to run the action and to show its signers.

mod fields;
mod placeholders;
mod rows;

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use countersign_core::secret::BLOT;
use countersign_types::{Change, Digest};
use serde_json::Value;

use self::fields::{Fields, Visitor};
pub(crate) use self::placeholders::Redactions;

/// A longer text is searched off the runtime's threads.
const MAX_INLINE_BYTES: usize = 256 << 10;
/// A longer value is not searched together with its name.
const MAX_NAMED_BYTES: usize = 256;
/// A credential that was cut short is masked if this much of it is left.
const MIN_PREFIX_BYTES: usize = 6;
const DIGEST_DIGITS: usize = 64;

/// Masks the texts of one action.
pub(crate) struct Masker {
    key: Digest,
    /// Credentials that are masked wherever they stand, and not only where a rule finds them.
    known: BTreeSet<String>,
    known_finder: Option<AhoCorasick>,
    /// Whether the action has a secret. Its plain hashes are then masked too, since a weak secret
    /// could be guessed from them.
    has_secrets: bool,
    redactions: Redactions,
}

impl Masker {
    pub fn new(key: Digest, has_secrets: bool) -> Self {
        let (known, redactions) = Default::default();
        Self { key, known, known_finder: None, has_secrets, redactions }
    }

    /// Has the masker hide these values wherever they are repeated.
    pub fn learn(&mut self, redactions: &Redactions) {
        self.has_secrets |= !redactions.is_empty();
        self.learn_values(redactions.values());
    }

    fn learn_values<'a>(&mut self, values: impl Iterator<Item = &'a str>) {
        // A password such as `postgres` is also an ordinary word.
        let is_distinct = |value: &&str| {
            value.len() >= 16 || (value.len() >= 6 && !value.chars().all(char::is_alphabetic))
        };
        let count = self.known.len();
        self.known.extend(values.filter(is_distinct).map(str::to_owned));
        if self.known.len() > count {
            let mut finder = AhoCorasick::builder();
            self.known_finder =
                finder.match_kind(MatchKind::LeftmostLongest).build(&self.known).ok();
        }
    }

    /// Returns a call's arguments with their credentials masked, if they have any.
    ///
    /// What looks like a placeholder is masked too, so that no two calls are stored alike.
    pub fn arguments(&mut self, json: &str) -> Option<String> {
        let mask = |masker: &mut Self| {
            rewrite_strings(json, |name, text| {
                masker.learn_from_insert(text);
                let mut spans = masker.spans(name, text);
                spans.extend(placeholders::find(text));
                masker.replace(text, spans)
            })
        };
        let masked = mask(self)?;
        // The first pass finds the credentials, and the second their other occurrences.
        self.learn(&self.redactions.clone());
        if self.known.is_empty() { Some(masked) } else { mask(self) }
    }

    pub fn mask(&mut self, fields: &mut impl Fields) {
        fields.visit(self);
    }

    pub fn resources(&mut self, names: &mut [String]) {
        names.iter_mut().for_each(|name| self.resource(name));
    }

    pub fn has_secrets(&self) -> bool {
        self.has_secrets
    }

    /// Notes that the action has a secret which is in none of its texts.
    pub fn note_secret(&mut self) {
        self.has_secrets = true;
    }

    pub fn redactions(&self) -> &Redactions {
        &self.redactions
    }

    /// Returns where `text` has credentials. `name` is what it is the value of, if anything.
    fn spans(&self, name: Option<&str>, text: &str) -> Vec<Range<usize>> {
        let mut spans = recognised(name, text);
        if let Some(finder) = &self.known_finder {
            spans.extend(finder.find_iter(text).map(|found| found.range()));
            spans.extend(text.match_indices('…').filter_map(|(end, _)| self.cut_short(text, end)));
        }
        spans
    }

    /// Returns the start of a known credential that ends at `end`, as an excerpt leaves it.
    fn cut_short(&self, text: &str, end: usize) -> Option<Range<usize>> {
        let starts = end.saturating_sub(MAX_NAMED_BYTES)..=end.checked_sub(MIN_PREFIX_BYTES)?;
        starts.map(|start| start..end).find(|span| {
            text.get(span.clone()).is_some_and(|prefix| {
                let next = self.known.range(prefix.to_owned()..).next();
                next.is_some_and(|value| value.starts_with(prefix))
            })
        })
    }

    /// Returns `text` with a placeholder for each span, or `None` if there are no spans.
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
        let (mut masked, mut end) = (String::with_capacity(text.len()), 0);
        for span in spans {
            masked += text.get(end..span.start).unwrap_or_default();
            end = span.end;
            masked += &self.redactions.add(self.key, text.get(span).unwrap_or_default());
        }
        Some(masked + text.get(end..).unwrap_or_default())
    }

    fn replace_in(&mut self, text: &mut String, spans: Vec<Range<usize>>) {
        if let Some(masked) = self.replace(text, spans) {
            *text = masked;
        }
    }
}

impl Visitor for Masker {
    fn text(&mut self, text: &mut String) {
        self.replace_in(text, self.spans(None, text));
    }

    /// An agent must not hide what it touched by also passing the name as a password.
    fn resource(&mut self, name: &mut String) {
        if name.starts_with("path:") || name.starts_with("table:") {
            self.replace_in(name, recognised(None, name));
        } else {
            self.text(name);
        }
    }

    fn json(&mut self, json: &str) -> Option<String> {
        self.learn_from_query_result(json);
        rewrite_strings(json, |name, text| self.replace(text, self.spans(name, text)))
    }

    fn digests(&mut self, text: &str) -> Option<String> {
        if !self.has_secrets {
            return None;
        }
        let (mut spans, mut start) = (Vec::new(), 0);
        for run in text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()) {
            // In JSON, a run that follows a backslash starts with the rest of an escape.
            let is_escaped = text.get(..start).is_some_and(|before| before.ends_with('\\'));
            if run.len() == DIGEST_DIGITS && run.iter().all(u8::is_ascii_hexdigit) && !is_escaped {
                spans.push(start..start + run.len());
            }
            start += run.len() + 1;
        }
        self.replace(text, spans)
    }

    fn diff(&mut self, change: &mut Change) {
        // Where a marked secret is the whole file, the lines that it replaces are secret too.
        let is_blot = |line: &str| line.get(1..) == Some(BLOT);
        let is_secret_file = change.hunks.iter().any(|hunk| hunk.text.lines().any(is_blot));
        for hunk in &mut change.hunks {
            let mut spans = self.spans(None, &hunk.text);
            spans.extend(countersign_credentials::find_key_lines(&hunk.text));
            if spans.is_empty() && !is_secret_file {
                continue;
            }
            // The mark that starts each line is no part of a credential.
            for span in &mut spans {
                let before = hunk.text.get(..span.start).unwrap_or_default();
                span.start += usize::from(before.is_empty() || before.ends_with('\n'));
            }
            let mut start = 0;
            for line in hunk.text.split_terminator('\n').filter(|_| is_secret_file) {
                spans.extend((!is_blot(line)).then(|| start + 1..start + line.len()));
                start += line.len() + 1;
            }
            spans.retain(|span| !span.is_empty());
            self.replace_in(&mut hunk.text, spans);
        }
    }
}

/// Whether a rule finds a credential in `bytes`.
pub(crate) fn has_credential(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| !recognised(None, text).is_empty())
}

/// Returns the spans that the rules find. Some rules need `name`, such as `password`.
fn recognised(name: Option<&str>, text: &str) -> Vec<Range<usize>> {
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
        text.get(span.clone()).is_some_and(|value| !value.is_empty() && !placeholders::is_in(value))
    });
    spans
}

/// Returns `json` with the strings that `rewrite` changes, or `None` if it changes none.
///
/// `rewrite` gets each string, with its member's name if it is the value of one. All other text
/// stays as it is, so that numbers and the order of members survive.
fn rewrite_strings(
    json: &str,
    mut rewrite: impl FnMut(Option<&str>, &str) -> Option<String>,
) -> Option<String> {
    let (mut output, mut copied, mut position) = (String::new(), 0, 0);
    let mut previous = String::new();
    while let Some(gap) = json.get(position..)?.find('"') {
        let (start, is_value) = (position + gap, json.get(position..position + gap)?.trim() == ":");
        let mut strings = serde_json::Deserializer::from_str(json.get(start..)?).into_iter();
        let literal: &serde_json::value::RawValue = strings.next()?.ok()?;
        position = start + literal.get().len();
        // Half of a surrogate pair is no text, so such a string is searched as it is written.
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
        let masked = masker.arguments(&args).unwrap();
        assert!(!masked.contains(TOKEN) && !masked.contains("12345") && masked.contains("1e30"));
        assert_eq!(masker.redactions().restore_json(&masked).unwrap(), args);

        let mut excerpt = format!("it said {}…", TOKEN.split_at(9).0);
        masker.text(&mut excerpt);
        assert!(!excerpt.contains("Zx81"), "{excerpt}");
    }

    #[test]
    fn a_placeholder_that_an_agent_sends_stays_what_it_was() {
        let first = masker().arguments(&json!([format!("Bearer {TOKEN}")]).to_string()).unwrap();
        let args = json!([format!("Bearer {TOKEN}"), first]).to_string();
        let mut masker = masker();
        let masked = masker.arguments(&args).unwrap();
        assert_eq!(masker.redactions().restore_json(&masked).unwrap(), args);
    }
}
