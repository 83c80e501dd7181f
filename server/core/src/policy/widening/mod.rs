//! Describes, in sentences, how a change of policy widens what agents may do.
//!
//! The comparison errs on the side of caution: it lists every change that it cannot prove to be no
//! wider. The sentences become part of the preview that admins sign.

mod role;
mod route;
mod toml_diff;
mod tool;

use std::collections::BTreeSet;

use toml::{Table, Value};

use self::role::role_widenings;
use self::route::route_widenings;
use self::toml_diff::{BeforeAfter, describe_difference, duration_at, string_at, strings_at};
use self::tool::tool_widenings;
use super::scopes::default_scopes;
use super::{ApprovalRequest, Platform};

const LONGER_GRANTS: &str = "lets grants last longer";

/// Returns one sentence for each way in which the policy text `after` may allow more than `before`.
/// Both must be valid TOML, and `after` must be a valid policy.
pub fn widenings(before: &str, after: &str, platform: &Platform) -> Vec<String> {
    let (Ok(before), Ok(after)) = (before.parse::<Table>(), after.parse::<Table>()) else {
        return vec!["The policies cannot be compared".to_owned()];
    };
    let (before, after) = (Value::from(before), Value::from(after));
    let policies = BeforeAfter { before: &before, after: &after };
    let mut sentences = Vec::new();
    let mut add = |subject: String, predicates: Vec<String>| {
        sentences.extend(predicates.into_iter().map(|predicate| format!("{subject} {predicate}")))
    };
    for (name, pair) in policies.members("roles") {
        let [existed, exists] = policies
            .map_both(|policy| policy.get("roles").is_some_and(|roles| roles.get(name).is_some()));
        if !existed {
            add(format!("Role `{name}`"), vec!["is new".to_owned()]);
        }
        if exists {
            add(format!("Role `{name}`"), role_widenings(pair));
        }
    }
    for (name, pair) in policies.members("tools") {
        let built_in = platform.built_in_class(name);
        add(format!("Tool `{name}`"), tool_widenings(name, pair, built_in, &after));
    }
    for (name, pair) in policies.members("commands").filter(|(_, pair)| pair.before != pair.after) {
        let change = match pair.after.as_str() {
            Some(class) => format!("has the class `{class}`"),
            None => "is read in another way".to_owned(),
        };
        add(format!("The command `{name}`"), vec![change]);
    }
    for (name, pair) in policies.members("classes") {
        add(format!("The class `{name}`"), class_widenings(name, pair));
    }
    for (name, pair) in policies.changed_items("routes") {
        add(format!("Route `{name}`"), route_widenings(pair, &after));
    }
    for (name, pair) in policies.members("validators") {
        let change = match pair.map_both(|validator| validator.get("require")) {
            [Some(_), None] => "is removed",
            [Some(old), Some(new)] if old != new => "has another `require`",
            _ => continue,
        };
        add(format!("The validator `{name}`"), vec![change.to_owned()]);
    }
    for (name, pair) in policies.changed_items("budgets") {
        add(format!("The budget `{name}`"), budget_widenings(pair));
    }
    sentences
}

fn class_widenings(name: &str, pair: BeforeAfter<'_>) -> Vec<String> {
    let defaults = name.parse().map_or(&[][..], default_scopes);
    let defaults = || defaults.iter().map(|scope| scope.as_str().to_owned()).collect();
    let [old_scopes, new_scopes] =
        pair.map_both(|class| strings_at(class, "scopes").unwrap_or_else(defaults));
    let [old_duration, new_duration] = pair.map_both(|class| {
        duration_at(class, "grant_for").unwrap_or(ApprovalRequest::DEFAULT_GRANT_FOR)
    });
    let longer = (new_duration > old_duration).then(|| LONGER_GRANTS.to_owned());
    describe_new_scopes(&old_scopes, &new_scopes).into_iter().chain(longer).collect()
}

fn budget_widenings(pair: BeforeAfter<'_>) -> Vec<String> {
    let [before, after] = pair.map_both(|budget| {
        budget.get("max").and_then(|max| max.as_float().or(Some(max.as_integer()? as f64)))
    });
    let is_softer =
        string_at(pair.before, "over") == "deny" && string_at(pair.after, "over") != "deny";
    Vec::from_iter(match (before, after) {
        (None, _) => None,
        (_, None) => Some("is removed".to_owned()),
        (Some(before), Some(after)) if after > before => {
            Some(format!("rises from {before} to {after}"))
        }
        _ if is_softer => Some("asks where it denied".to_owned()),
        _ => ["name", "tools", "roles", "sum", "per", "window"]
            .iter()
            .find(|key| pair.differs(key))
            .map(|key| format!("has another `{key}`")),
    })
}

/// Returns the widenings in the validators of a route, or of a role's `accepts` entry.
fn validator_widenings(pair: BeforeAfter<'_>) -> impl Iterator<Item = String> {
    let [before, after] = pair.map_both(|table| table.get("overrule") == Some(&true.into()));
    let lost = pair.removed("validators").map(|lost| format!("no longer has the validator {lost}"));
    lost.into_iter()
        .chain((after && !before).then(|| "lets people overrule its validators".to_owned()))
}

fn describe_new_scopes(before: &BTreeSet<String>, after: &BTreeSet<String>) -> Option<String> {
    let before = before.iter().cloned().chain(["once".to_owned()]).collect();
    describe_difference(after, &before).map(|more| format!("offers the scope {more}"))
}
