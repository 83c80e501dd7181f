use countersign_core::mistake::nearest;
use countersign_types::escape::{is_hidden, visible};

use crate::{Error, Result};

/// The names of agents, people and groups stand in policies, pages and terminals as they are.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_plain = !name.contains(|c| is_hidden(c) || c == ':') && name.trim() == name;
    if is_plain && (1..=100).contains(&name.chars().count()) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "`{}` is not a name: use 1 to 100 visible characters, without `:` or spaces at the ends",
        visible(name)
    )))
}

pub(super) fn named<'a, T>(
    kind: &str,
    name: &str,
    among: &'a [T],
    name_of: fn(&T) -> &String,
) -> Result<&'a T> {
    among.iter().find(|item| name_of(item) == name).ok_or_else(|| {
        let near = nearest(name, among.iter().map(|item| name_of(item).as_str()));
        let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        Error::NotFound(format!("there is no {kind} `{name}`{hint}"))
    })
}
