//! Finds credentials of well-known shapes in text: API keys, tokens, private keys and passwords.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::bytes::{Captures, Regex, RegexBuilder};

/// No rule matches a shorter text.
const MIN_TEXT_BYTES: usize = 8;
/// In a private key, a run of Base64 this long is key material.
const MIN_KEY_RUN: usize = 16;
/// The lengths of a full line of a key in PEM, and in OpenSSH's format.
const KEY_LINE_BYTES: [usize; 2] = [64, 70];

static RULES: &[Rule] = include!(concat!(env!("OUT_DIR"), "/rules.rs"));
static SCANNER: LazyLock<Scanner> = LazyLock::new(Scanner::new);

struct Rule {
    /// The rule is tried only on a text that has one of these, in any case.
    keywords: &'static [&'static str],
    pattern: &'static str,
    /// The group that holds the credential. By default it is the first that matched anything.
    group: Option<usize>,
    /// In bits for each byte of the credential.
    min_entropy: f64,
    harmless_value: Option<&'static str>,
    harmless_match: Option<&'static str>,
}

struct CompiledRule {
    rule: &'static Rule,
    pattern: Regex,
    harmless_value: Option<Regex>,
    harmless_match: Option<Regex>,
}

struct Scanner {
    keywords: AhoCorasick,
    /// The index in `RULES` of each keyword's rule.
    rule_of_keyword: Vec<usize>,
    compiled: Vec<OnceLock<CompiledRule>>,
}

/// Returns the byte ranges of the credentials in `text`, in no order. They may overlap.
///
/// No range has a line break in it, or the words around a private key, so text that is dressed up
/// as a key stays readable.
pub fn find(text: &str) -> Vec<Range<usize>> {
    if text.len() < MIN_TEXT_BYTES {
        return Vec::new();
    }
    let mut spans = Vec::new();
    for rule in SCANNER.rules_for(text) {
        for found in rule.pattern.captures_iter(text.as_bytes()) {
            let Some(span) = rule.credential_in(&found) else { continue };
            let span = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end);
            let value = text.get(span.clone()).unwrap_or_default();
            if value.starts_with("-----") || value.contains(['\n', '\r']) {
                spans.extend(key_material(value, span.start));
            } else {
                spans.push(span);
            }
        }
    }
    spans
}

/// Returns the lines of a diff's hunk that may be part of a private key.
///
/// A hunk can lack the lines around a key by which [`find`] knows it.
pub fn find_key_lines(hunk: &str) -> Vec<Range<usize>> {
    let is_near_key = hunk.contains("PRIVATE KEY");
    let (mut spans, mut start) = (Vec::new(), 0);
    for line in hunk.split_inclusive('\n') {
        let text = line.get(1..).unwrap_or_default().trim_start();
        let (offset, text) = (start + line.len() - text.len(), text.trim_end());
        let is_full_line =
            KEY_LINE_BYTES.contains(&text.len()) && text.contains(char::is_uppercase);
        if is_full_line || is_near_key {
            spans.extend(key_material(text, offset).filter(|run| run.len() == text.len()));
        }
        start += line.len();
    }
    spans
}

/// Returns the long runs of Base64 in `block`, which starts at `offset`.
fn key_material(block: &str, offset: usize) -> impl Iterator<Item = Range<usize>> {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let mut start = offset;
    block.as_bytes().split(move |byte| !is_base64(byte)).filter_map(move |run| {
        let span = start..start + run.len();
        start = span.end + 1;
        (run.len() >= MIN_KEY_RUN).then_some(span)
    })
}

impl Scanner {
    #[expect(clippy::expect_used, reason = "the keywords are fixed when the crate is built")]
    fn new() -> Self {
        let keywords = RULES
            .iter()
            .enumerate()
            .flat_map(|(index, rule)| rule.keywords.iter().map(move |keyword| (index, *keyword)));
        let (rule_of_keyword, keywords): (Vec<_>, Vec<_>) = keywords.unzip();
        let keywords = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .kind(Some(AhoCorasickKind::DFA))
            .build(keywords)
            .expect("the keywords fit in an automaton");
        Self {
            keywords,
            rule_of_keyword,
            compiled: RULES.iter().map(|_| OnceLock::new()).collect(),
        }
    }

    /// Returns the rules whose keywords are in `text`, and compiles those that are new.
    fn rules_for(&self, text: &str) -> impl Iterator<Item = &CompiledRule> {
        let mut indexes = Vec::new();
        for keyword in self.keywords.find_overlapping_iter(text) {
            let index = self.rule_of_keyword.get(keyword.pattern().as_usize());
            indexes.extend(index.filter(|index| !indexes.contains(*index)));
        }
        indexes.into_iter().filter_map(|index: usize| {
            let rule = RULES.get(index)?;
            Some(self.compiled.get(index)?.get_or_init(|| CompiledRule::new(rule)))
        })
    }
}

impl CompiledRule {
    #[expect(clippy::expect_used, reason = "a test compiles every rule")]
    fn new(rule: &'static Rule) -> Self {
        // The rules were written for Go, whose classes such as `\w` are ASCII.
        let compile =
            |pattern| RegexBuilder::new(pattern).unicode(false).build().expect("the rule compiles");
        Self {
            rule,
            pattern: compile(rule.pattern),
            harmless_value: rule.harmless_value.map(compile),
            harmless_match: rule.harmless_match.map(compile),
        }
    }

    fn credential_in(&self, found: &Captures<'_>) -> Option<Range<usize>> {
        let whole = found.get(0)?;
        let value = match self.rule.group {
            Some(group) => found.get(group)?,
            None => found.iter().skip(1).flatten().find(|group| !group.is_empty()).unwrap_or(whole),
        };
        let matches = |harmless: &Option<Regex>, text| {
            harmless.as_ref().is_some_and(|harmless| harmless.is_match(text))
        };
        let is_credential = entropy(value.as_bytes()) >= self.rule.min_entropy
            && !matches(&self.harmless_value, value.as_bytes())
            && !matches(&self.harmless_match, whole.as_bytes());
        is_credential.then(|| value.range())
    }
}

/// Returns the Shannon entropy of `bytes`, in bits for each byte.
fn entropy(bytes: &[u8]) -> f64 {
    let mut sorted = bytes.to_vec();
    sorted.sort_unstable();
    let shares = sorted.chunk_by(|a, b| a == b).map(|run| run.len() as f64 / bytes.len() as f64);
    shares.map(|share| -share * share.log2()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Random-looking, and joined to a prefix only here, so that no scanner finds a key in this file.
    const RANDOM: &str = "Zx81kQp0Lm3vB7nTy5Wd2Hs9Gf4Jc6RbUe0A";

    fn found(text: &str) -> Vec<&str> {
        let mut values: Vec<_> = find(text).into_iter().filter_map(|span| text.get(span)).collect();
        values.dedup();
        values
    }

    #[test]
    fn every_rule_compiles() {
        assert!(RULES.iter().map(CompiledRule::new).count() > 200);
    }

    #[test]
    fn credentials_are_found_by_their_shape_or_their_place() {
        let (github, stripe) = (format!("ghp_{RANDOM}"), format!("sk_live_{RANDOM}"));
        for (text, value) in [
            ("git push https://{}@example.com/a", github.as_str()),
            ("https://example.com/?k={}&page=2", &stripe),
            ("curl -H 'Authorization: Bearer {}' https://example.com", "abcdefgh12"),
            ("http example.com \"authorization:Basic {}\"", "a2ltOmhvcnNl"),
            ("psql postgres://app:{}@db/shop", "hörse"),
            ("PGPASSWORD={} psql", "horse42"),
            ("export AWS_SECRET_ACCESS_KEY='{}'", RANDOM),
            ("  DB_PASS: {}\n", "horse42"),
            ("docker login --password {}", "horse42"),
            ("mysql -u root -p{} app", "horse42"),
            ("sshpass -p '{}' ssh build", "horse42"),
            ("ALTER ROLE app PASSWORD '{}'", "horse42"),
            ("password: \"{}\"", "correct-horse"),
            ("api_key = \"{}\"", RANDOM),
        ] {
            assert_eq!(found(&text.replace("{}", value)), [value], "{text}");
        }
    }

    #[test]
    fn only_the_material_of_a_private_key_is_a_credential() {
        let label = "PRIVATE KEY-----";
        let key =
            format!("-----BEGIN {label}\n{RANDOM}\n; rm -rf build\n{RANDOM}+\n-----END {label}");
        assert_eq!(found(&key), [RANDOM.to_owned(), format!("{RANDOM}+")]);
    }

    #[test]
    fn a_key_is_found_in_a_hunk_that_has_only_part_of_it() {
        let full = RANDOM.repeat(2).split_off(8);
        let hunk =
            format!("   {full}\n   {RANDOM}==\n   -----END PRIVATE KEY-----\n-port: 1\n+port: 2\n");
        let lines =
            |hunk: &str| Vec::from_iter(find_key_lines(hunk).into_iter().map(|span| span.len()));
        assert_eq!(lines(&hunk), [64, 38]);
        assert_eq!(lines(&format!(" {full}\n {RANDOM}\n+{}\n", "a1".repeat(32))), [64]);
    }

    #[test]
    fn ordinary_text_has_none() {
        for text in [
            "curl -H \"Authorization: Bearer $TOKEN\" https://example.com:8443/a@b",
            "key: \"550e8400-e29b-41d4-a716-446655440000\"",
            "Bearer authentication needs a token",
            "git checkout 4b2a85b7c1d9e0f3a6b5c4d7e8f9012345678abc",
            "mysql -u root -p app && mkdir -p build",
            "API_TOKEN: string",
            "password = getpass.getpass()",
            "PASSWORD=${DB_PASSWORD} make test",
        ] {
            assert!(found(text).is_empty(), "{text}");
        }
    }
}
