//! Generates the table of credential rules. The rules are those of Gitleaks, as the crate
//! `secrets_scanner` ships them, and those in `rules.toml`.
//!
//! The scanner in `secrets_scanner` is not used, because it compiles a thousand regular expressions
//! when it starts. The gate compiles a rule only when a text contains one of the rule's keywords.

use std::fmt::Write as _;
use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use secrets_scanner::rules::BUNDLED_RULES;
use secrets_scanner::rules::validation::{RegexTarget, escape_literal_braces};
use secrets_scanner::{RuleConfig, RulesetConfig};

/// The id of the rule that matches any value assigned to a name such as `key`.
const GENERIC_RULE_ID: &str = "generic-api-key";
/// The part of a pattern that matches the start of a name. It is removed from every rule, because
/// it is slow and does not change what is found.
const NAME_START: &str = r"[\w.-]{0,50}?";
/// The characters that Gitleaks expects after a credential in source code.
const END_IN_CODE: &str = r#"[\x60'"\s;]|"#;
/// The characters that may follow a credential in a call, where it may also be part of a URL or a
/// list.
const END_IN_CALL: &str = r#"[\x60'"\s;&,@)>\]}]|"#;
/// Matches a UUID, which the generic rule ignores. Agents pass ids under names such as `key` far
/// more often than they pass secrets of this shape.
const UUID: &str = "^[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=rules.toml");
    let bundled: RulesetConfig = toml::from_str(BUNDLED_RULES)?;
    let own: RulesetConfig = toml::from_str(include_str!("rules.toml"))?;
    // Kingfisher's rules expect each match to be tested against the service that issued it. Without
    // that test they match too much.
    let usable = bundled.rules.iter().chain(&own.rules).filter(|rule| {
        !rule.id.starts_with("kingfisher") && rule.path.is_none() && !rule.keywords.is_empty()
    });
    let mut table = String::new();
    for rule in usable {
        write_rule(&mut table, rule)?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("rules.rs"), format!("&[{table}]"))?)
}

/// Appends `rule` to `table`, as the source code of a `Rule`.
fn write_rule(table: &mut String, rule: &RuleConfig) -> Result<()> {
    let mut pattern = rule.regex.as_deref().unwrap_or_default().replace(NAME_START, "");
    let mut harmless_values = Vec::new();
    let mut harmless_matches = Vec::new();
    if rule.id == GENERIC_RULE_ID {
        harmless_values.push(UUID.to_owned());
    } else {
        pattern = pattern.replace(END_IN_CODE, END_IN_CALL);
    }
    for allowlist in rule.allowlists.iter().filter(|allowlist| allowlist.paths.is_empty()) {
        match allowlist.regex_target.unwrap_or_default() {
            RegexTarget::Secret => harmless_values.extend(allowlist.regexes.clone()),
            RegexTarget::Match => harmless_matches.extend(allowlist.regexes.clone()),
            RegexTarget::Line => {}
        }
        let stopwords = allowlist.stopwords.iter().map(|word| word.replace('.', r"\."));
        harmless_values.extend(stopwords.map(|word| format!("(?i){word}")));
    }
    let any_of = |patterns: Vec<String>| {
        (!patterns.is_empty())
            .then(|| escape_literal_braces(&format!("(?:{})", patterns.join(")|(?:"))))
    };
    Ok(writeln!(
        table,
        "Rule {{ keywords: &{:?}, pattern: {:?}, group: {:?}, min_entropy: {:?}, \
            harmless_value: {:?}, harmless_match: {:?} }},",
        rule.keywords,
        escape_literal_braces(&pattern),
        rule.secret_group,
        rule.entropy.unwrap_or_default(),
        any_of(harmless_values),
        any_of(harmless_matches),
    )?)
}
