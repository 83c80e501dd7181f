//! Writes the table of rules: those of Gitleaks, as `secrets_scanner` ships them, and `rules.toml`.
//!
//! That crate's own scanner compiles a thousand expressions when it starts. The gate compiles each
//! one only when a text has its keyword.

use std::fmt::Write as _;
use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use secrets_scanner::rules::BUNDLED_RULES;
use secrets_scanner::rules::validation::{RegexTarget, escape_literal_braces};
use secrets_scanner::{RuleConfig, RulesetConfig};

/// The rule for any value that is assigned to a name such as `key`.
const GENERIC: &str = "generic-api-key";
/// Takes in the start of a name, which is slow and changes nothing in what is found.
const NAME_START: &str = r"[\w.-]{0,50}?";
/// What Gitleaks expects after a credential in source code.
const END_IN_CODE: &str = r#"[\x60'"\s;]|"#;
/// In a call, a credential may also be part of a URL or a list.
const END_IN_CALL: &str = r#"[\x60'"\s;&,@)>\]}]|"#;
/// Agents pass ids under names such as `key` far more often than secrets of this shape.
const UUID: &str = "^[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=rules.toml");
    let bundled: RulesetConfig = toml::from_str(BUNDLED_RULES)?;
    let own: RulesetConfig = toml::from_str(include_str!("rules.toml"))?;
    // Kingfisher's rules expect each match to be tried against its service, so they match too much.
    let usable = bundled.rules.iter().chain(&own.rules).filter(|rule| {
        !rule.id.starts_with("kingfisher") && rule.path.is_none() && !rule.keywords.is_empty()
    });
    let mut table = String::new();
    for rule in usable {
        write_rule(&mut table, rule)?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("rules.rs"), format!("&[{table}]"))?)
}

fn write_rule(table: &mut String, rule: &RuleConfig) -> Result<()> {
    let mut pattern = rule.regex.as_deref().unwrap_or_default().replace(NAME_START, "");
    let (mut harmless_values, mut harmless_matches) = (Vec::new(), Vec::new());
    if rule.id == GENERIC {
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
