//! Checks that each value in a policy is written with the one TOML type that is meant for it.
//!
//! Serde would also accept a table in place of a word, and a list in place of a table. The code
//! that compares two policies reads the TOML directly, so it would then understand a policy
//! differently from the gate.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::diagnostic::{self, Diagnostic};

/// The paths whose values must be tables. `*` stands for every key or item.
const TABLE_PATHS: [&str; 10] = [
    "tools.*",
    "tools.*.lookup",
    "tools.*.preview",
    "classes.*",
    "roles.*",
    "roles.*.accepts.*",
    "validators.*",
    "routes.*",
    "routes.*.exempt.*",
    "budgets.*",
];
/// The paths whose values must be strings.
const STRING_PATHS: [&str; 8] = [
    "tools.*.class",
    "classes.*.scopes.*",
    "roles.*.otherwise",
    "roles.*.scopes.*",
    "routes.*.control",
    "routes.*.classes.*",
    "routes.*.scopes.*",
    "budgets.*.over",
];

pub(super) fn check(source: &str) -> Result<(), Diagnostic> {
    let document =
        DeTable::parse(source).map_err(|error| diagnostic::from_toml_error(&error, source))?;
    let document = Spanned::new(document.span(), DeValue::Table(document.into_inner()));
    let find_mismatch = |paths: &[&str], fits: fn(&DeValue<'_>) -> bool| {
        paths
            .iter()
            .flat_map(|path| values_at(&document, path))
            .find(|value| !fits(value.get_ref()))
    };
    match (
        find_mismatch(&TABLE_PATHS, |value| value.is_table()),
        find_mismatch(&STRING_PATHS, |value| value.is_str()),
    ) {
        (Some(value), _) => Err(Diagnostic::new(value.span(), "expected a table, with its keys")),
        (_, Some(value)) => Err(Diagnostic::new(value.span(), "expected a word in quotes")),
        (None, None) => Ok(()),
    }
}

/// Returns the values at the dotted `path`.
fn values_at<'a, 'b>(
    document: &'a Spanned<DeValue<'b>>,
    path: &str,
) -> Vec<&'a Spanned<DeValue<'b>>> {
    path.split('.').fold(vec![document], |values, step| {
        let inside = |value: &'a Spanned<DeValue<'b>>| match (value.get_ref(), step) {
            (DeValue::Table(table), "*") => table.values().collect(),
            (DeValue::Array(items), "*") => items.iter().collect(),
            (value, key) => Vec::from_iter(value.get(key)),
        };
        values.into_iter().flat_map(inside).collect()
    })
}
