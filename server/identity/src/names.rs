//! Checks and looks up the names of people, agents and groups.

use countersign_core::diagnostic::closest_match;
use countersign_runtime::{Error, Result};
use countersign_types::escape::{escape_hidden, is_hidden};

/// Checks that `name` is valid for an agent, a person or a group. These names appear unescaped in
/// policies, pages and terminals.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = !name.contains(|c| is_hidden(c) || c == ':') && name.trim() == name;
    if is_plain && (1..=100).contains(&name.chars().count()) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "`{}` is not a name: use 1 to 100 visible characters, without `:` or spaces at the ends",
        escape_hidden(name)
    )))
}

/// Returns the item called `name`. If there is none, the error suggests the most similar name.
pub(crate) fn find_by_name<'a, T>(
    kind: &str,
    name: &str,
    items: &'a [T],
    name_of: fn(&T) -> &String,
) -> Result<&'a T> {
    items.iter().find(|item| name_of(item) == name).ok_or_else(|| {
        let near = closest_match(name, items.iter().map(|item| name_of(item).as_str()));
        let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        Error::NotFound(format!("there is no {kind} `{name}`{hint}"))
    })
}
