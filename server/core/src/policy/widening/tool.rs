//! How a change to a tool widens the policy.

use countersign_types::Class;
use toml::Value;

use super::toml_diff::{BeforeAfter, array_at, string_at, strings_at};
use crate::resource::GlobCache;

/// The keys of a route that set the terms of an approval.
const TERM_KEYS: [&str; 7] = [
    "scopes",
    "grant_for",
    "answer_within",
    "commit_within",
    "confirm_above",
    "escalate_after",
    "reviewer",
];

/// Returns the widenings of the tool `name`. `built_in` is its default class, and `policy` is the
/// whole new policy.
pub(super) fn tool_widenings(
    name: &str,
    pair: BeforeAfter<'_>,
    built_in: Option<Class>,
    policy: &Value,
) -> Vec<String> {
    let mut found = match pair.map_both(|tool| string_at(tool, "class").parse().ok().or(built_in)) {
        [None, Some(class)] => return vec![format!("gets the class `{class}`")],
        [Some(_), None] => {
            vec!["loses its class, so a role with `otherwise` may ask for it".to_owned()]
        }
        [Some(before), Some(after)] if after < before => {
            vec![format!("falls from `{before}` to `{after}`")]
        }
        [Some(before), Some(after)] if after > before => {
            rise_widenings(name, before, after, policy)
        }
        _ => Vec::new(),
    };
    let changed = ["resources", "schema", "preview", "lookup", "facts", "title"]
        .into_iter()
        .filter(|key| pair.differs(key));
    found.extend(
        changed.map(|key| format!("has another `{key}`, which changes what is judged or shown")),
    );
    found.extend(
        pair.added("secret").map(|more| format!("hides {more} from its cards and the log")),
    );
    found.extend(pair.removed("secret").map(|lost| format!("no longer masks {lost}")));
    found
}

/// Returns the widenings that follow when the class of `tool` rises from `before` to `after`.
///
/// A higher class is usually stricter, but routes and class settings may treat it more leniently.
fn rise_widenings(tool: &str, before: Class, after: Class, policy: &Value) -> Vec<String> {
    let routes = array_at(policy, "routes");
    // A call with a command or SQL may have had any class from the old one up to the new one.
    let old_classes = || Class::ALL.iter().filter(|class| (before..after).contains(class));
    let is_more_lenient = |route: &Value| {
        let Some(classes) = strings_at(route, "classes") else { return false };
        let matched_before = old_classes().any(|class| classes.contains(class.as_str()));
        match (string_at(route, "control"), classes.contains(after.as_str())) {
            ("allow", true) => old_classes().any(|class| {
                *class >= Class::IrreversibleWrite && !classes.contains(class.as_str())
            }),
            ("allow", false) => {
                matched_before && ["validators", "when"].iter().any(|key| route.get(key).is_some())
            }
            (_, true) => false,
            (_, false) => {
                matched_before
                    && (after != Class::Credential
                        || routes.iter().any(|other| other.get("validators").is_some()))
            }
        }
    };
    let sets_new_terms = |route: &Value| {
        let matches_newly = strings_at(route, "classes").is_some_and(|classes| {
            classes.contains(after.as_str())
                && old_classes().any(|class| !classes.contains(class.as_str()))
        });
        matches_newly && TERM_KEYS.iter().any(|key| route.get(key).is_some())
    };
    let has_settings =
        |class: &Class| policy.get("classes").is_some_and(|all| all.get(class.as_str()).is_some());

    let mut found = Vec::new();
    if routes.iter().any(|route| sets_new_terms(route))
        || old_classes().chain([&after]).any(has_settings)
    {
        found.push(format!("rises to `{after}`, whose scopes and times may be wider"));
    }
    if let Some(route) = routes.iter().find(|route| is_more_lenient(route)) {
        let route = string_at(route, "name");
        found.push(format!("rises to `{after}`, which route `{route}` treats more leniently"));
    }
    for route in routes.iter().filter(|route| extends_less_after_rise(route, tool, after)) {
        let route = string_at(route, "name");
        found.push(format!("rises to `{after}`, so route `{route}` may extend to fewer calls"));
    }
    found
}

/// Returns whether `route` may extend to fewer calls once the class of `tool` has risen to `class`.
fn extends_less_after_rise(route: &Value, tool: &str, class: Class) -> bool {
    let has = |key: &str| route.get(key).is_some();
    if string_at(route, "control") == "allow"
        || (string_at(route, "control") == "deny" && !has("touches"))
    {
        return false;
    }
    // The route extends to other tools only from the class of the tools that it names, and that
    // class has risen.
    let names_tool = strings_at(route, "tools")
        .iter()
        .flatten()
        .any(|glob| GlobCache::default().compile(glob).ok().is_none_or(|glob| glob.matches(tool)));
    let classes = strings_at(route, "classes").unwrap_or_default();
    let is_lower =
        |word: &String| word.parse::<Class>().is_ok_and(|named_class| named_class < class);
    let is_above_protection = !has("touches") && class > Class::IrreversibleWrite;
    names_tool || (classes.iter().any(is_lower) && (is_above_protection || has("when")))
}
