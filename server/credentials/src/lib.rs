//! Finds credentials of well-known shapes in text: API keys, tokens, private keys and passwords.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::bytes::{Captures, Regex, RegexBuilder};

/// The length of the shortest text that any rule can match.
const MIN_TEXT_BYTES: usize = 8;
/// The shortest run of Base64 inside a private key that counts as key material.
const MIN_KEY_MATERIAL_BYTES: usize = 16;
/// The length of a full line of a key, in PEM and in OpenSSH's format.
const KEY_LINE_BYTES: [usize; 2] = [64, 70];

static RULES: &[Rule] = include!(concat!(env!("OUT_DIR"), "/rules.rs"));
static SCANNER: LazyLock<Scanner> = LazyLock::new(Scanner::new);

/// Describes one kind of credential. The build script generates these, and spells out the field
/// names.
struct Rule {
    /// The rule is tried only on a text that contains one of these, in upper or lower case.
    keywords: &'static [&'static str],
    pattern: &'static str,
    /// The capture group that holds the credential. The default is the first group that is not
    /// empty.
    group: Option<usize>,
    /// The lowest entropy that a credential can have, in bits per byte.
    min_entropy: f64,
    /// A match is ignored if the credential itself matches this pattern.
    harmless_value: Option<&'static str>,
    /// A match is ignored if the whole matched text matches this pattern.
    harmless_match: Option<&'static str>,
}

/// A rule with its regular expressions compiled.
struct CompiledRule {
    rule: &'static Rule,
    pattern: Regex,
    harmless_value: Option<Regex>,
    harmless_match: Option<Regex>,
}

/// Selects the rules to try on a text, by searching for all their keywords at once.
struct Scanner {
    keywords: AhoCorasick,
    /// The index in `RULES` of each keyword's rule.
    rule_of_keyword: Vec<usize>,
    /// Each rule of `RULES`, compiled when it is first needed.
    compiled: Vec<OnceLock<CompiledRule>>,
}

/// Returns the byte ranges of the credentials in `text`. The ranges are not sorted, and may
/// overlap.
///
/// No range includes a line break or the `BEGIN` and `END` lines of a private key. Text that is
/// disguised as a key therefore stays readable.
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

/// Returns the byte ranges of the lines in a diff's hunk that may be part of a private key.
///
/// [`find`] recognises a key by its `BEGIN` and `END` lines, and a hunk may not include those.
pub fn find_key_lines(hunk: &str) -> Vec<Range<usize>> {
    let is_near_key = hunk.contains("PRIVATE KEY");
    let mut spans = Vec::new();
    let mut start = 0;
    for line in hunk.split_inclusive('\n') {
        let text = line.get(1..).unwrap_or_default().trim_start();
        let offset = start + line.len() - text.len();
        let text = text.trim_end();
        let is_full_line =
            KEY_LINE_BYTES.contains(&text.len()) && text.contains(char::is_uppercase);
        if is_full_line || is_near_key {
            spans.extend(key_material(text, offset).filter(|run| run.len() == text.len()));
        }
        start += line.len();
    }
    spans
}

/// Returns the byte ranges of the long runs of Base64 in `block`. `offset` is where `block` starts
/// in the whole text.
fn key_material(block: &str, offset: usize) -> impl Iterator<Item = Range<usize>> {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let mut start = offset;
    block.as_bytes().split(move |byte| !is_base64(byte)).filter_map(move |run| {
        let span = start..start + run.len();
        start = span.end + 1;
        (run.len() >= MIN_KEY_MATERIAL_BYTES).then_some(span)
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

    /// Returns the rules that have a keyword in `text`. Compiles those that have not been used
    /// before.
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
        // The rules were written for Go, where character classes such as `\w` match only ASCII.
        let compile =
            |pattern| RegexBuilder::new(pattern).unicode(false).build().expect("the rule compiles");
        Self {
            rule,
            pattern: compile(rule.pattern),
            harmless_value: rule.harmless_value.map(compile),
            harmless_match: rule.harmless_match.map(compile),
        }
    }

    /// Returns the byte range of the credential in a match, or `None` if the match is harmless or
    /// not random enough.
    fn credential_in(&self, captures: &Captures<'_>) -> Option<Range<usize>> {
        let whole = captures.get(0)?;
        let value = match self.rule.group {
            Some(group) => captures.get(group)?,
            None => {
                captures.iter().skip(1).flatten().find(|group| !group.is_empty()).unwrap_or(whole)
            }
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

/// Returns the Shannon entropy of `bytes`, in bits per byte.
fn entropy(bytes: &[u8]) -> f64 {
    let mut sorted = bytes.to_vec();
    sorted.sort_unstable();
    let shares = sorted.chunk_by(|a, b| a == b).map(|run| run.len() as f64 / bytes.len() as f64);
    shares.map(|share| -share * share.log2()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Random-looking text. The tests add a prefix to it at run time, so that no secret scanner
    /// finds a key in this file.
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
    fn credentials_are_found_by_their_shape_or_their_context() {
        let github = format!("ghp_{RANDOM}");
        let stripe = format!("sk_live_{RANDOM}");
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
    fn ordinary_text_has_no_credentials() {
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
