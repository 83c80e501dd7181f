//! Each thing in a policy has one spelling. Serde would also take a word as a table, and a table as a
//! list, and what compares two policies would then read them otherwise than the gate does.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::mistake::{self, Mistake};

const TABLES: [&str; 10] = [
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
const WORDS: [&str; 8] = [
    "tools.*.class",
    "classes.*.scopes.*",
    "roles.*.otherwise",
    "roles.*.scopes.*",
    "routes.*.control",
    "routes.*.classes.*",
    "routes.*.scopes.*",
    "budgets.*.over",
];

pub(super) fn check(source: &str) -> Result<(), Mistake> {
    let document = DeTable::parse(source).map_err(|error| mistake::of_toml(&error, source))?;
    let document = Spanned::new(document.span(), DeValue::Table(document.into_inner()));
    let wrong = |paths: &[&str], fits: fn(&DeValue<'_>) -> bool| {
        paths.iter().flat_map(|path| found(&document, path)).find(|it| !fits(it.get_ref()))
    };
    match (wrong(&TABLES, |it| it.is_table()), wrong(&WORDS, |it| it.is_str())) {
        (Some(value), _) => Err(Mistake::new(value.span(), "expected a table, with its keys")),
        (_, Some(value)) => Err(Mistake::new(value.span(), "expected a word in quotes")),
        (None, None) => Ok(()),
    }
}

fn found<'a, 'b>(document: &'a Spanned<DeValue<'b>>, path: &str) -> Vec<&'a Spanned<DeValue<'b>>> {
    path.split('.').fold(vec![document], |values, step| {
        let inside = |value: &'a Spanned<DeValue<'b>>| match (value.get_ref(), step) {
            (DeValue::Table(table), "*") => table.values().collect(),
            (DeValue::Array(items), "*") => items.iter().collect(),
            (value, key) => Vec::from_iter(value.get(key)),
        };
        values.into_iter().flat_map(inside).collect()
    })
}
