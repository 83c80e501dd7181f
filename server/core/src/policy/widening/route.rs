//! How a change to a route widens the policy.

use std::collections::BTreeSet;
use std::time::Duration;

use toml::Value;

use super::toml_diff::{BeforeAfter, EMPTY_TABLE, array_at, duration_at, string_at, strings_at};
use super::{describe_new_scopes, validator_widenings};
use crate::policy::{ApprovalRequest, EXPECTED_VALIDATOR};

/// The keys that list what a route matches.
const MATCH_KEYS: [&str; 4] = ["tools", "roles", "classes", "touches"];
/// The keys with which even a route that allows requires something of a call. `when` is among them,
/// because a call is blocked if the condition fails to evaluate.
const REQUIREMENT_KEYS: [&str; 10] = [
    "validators",
    "approvers",
    "quorum",
    "four_eyes",
    "scopes",
    "answer_within",
    "commit_within",
    "grant_for",
    "confirm_above",
    "when",
];

/// Returns the widenings of one route. `policy` is the whole new policy.
pub(super) fn route_widenings(pair: BeforeAfter<'_>, policy: &Value) -> Vec<String> {
    // A route that does not exist has no control.
    let [before, after] = pair.map_both(|route| string_at(route, "control"));
    let is_new = before.is_empty();
    let only_allowed =
        before == "allow" && REQUIREMENT_KEYS.iter().all(|key| pair.before.get(key).is_none());
    let [was_exempt, is_exempt] = pair.map_both(exemptions);
    let may_match_more = is_new
        || !was_exempt.is_subset(&is_exempt)
        || may_match_fewer(BeforeAfter { before: pair.after, after: pair.before })
        || pair.removed("except").is_some();
    let mut found = match (before, after) {
        (_, "") if only_allowed => return Vec::new(),
        (_, "") => return vec!["is removed".to_owned()],
        ("deny", "approve") => vec!["asks where it denied".to_owned()],
        ("", "allow") => vec!["is new, and lets calls run unasked".to_owned()],
        ("approve" | "deny", "allow") => vec!["now lets calls run unasked".to_owned()],
        ("allow", "allow") if may_match_more => vec!["may let more calls run unasked".to_owned()],
        _ if !is_new && !only_allowed && may_match_fewer(pair) => {
            let removed: Vec<_> = MATCH_KEYS.iter().filter_map(|key| pair.removed(key)).collect();
            let detail = if removed.is_empty() {
                String::new()
            } else {
                format!(", having lost {}", removed.join(", "))
            };
            vec![format!("may no longer match some calls{detail}")]
        }
        _ => Vec::new(),
    };
    if !is_new {
        let newly_exempt = is_exempt.difference(&was_exempt).cloned();
        let exceptions = pair.added("except").into_iter().chain(newly_exempt);
        found.extend(exceptions.map(|exception| format!("no longer asks about {exception}")));
    }
    found.extend(extends_less(pair).map(str::to_owned));
    // A route that denies and has `touches` asks a person about a shell glob that only might match,
    // so its approval settings still matter.
    if after == "deny" && pair.after.get("touches").is_none() {
        return found;
    }

    found.extend(validator_widenings(pair));
    let reviewer = string_at(pair.after, "reviewer");
    if !reviewer.is_empty() && (may_match_more || pair.differs("reviewer")) {
        found.push(format!("lets the machine `{reviewer}` decide in place of a person"));
    }
    let [lifted, lifts] = pair.map_both(|route| lifts_credential(route, policy));
    if lifts && (may_match_more || !lifted || pair.differs("classes") || pair.differs("tools")) {
        found.push("lets the class `credential` be approved".to_owned());
    }
    found.extend(approver_widenings(pair));

    // A route's own scopes and times replace stricter defaults for every call that it newly
    // matches.
    let terms = if may_match_more { BeforeAfter { before: &EMPTY_TABLE, ..pair } } else { pair };
    let [old_scopes, new_scopes] =
        terms.map_both(|route| strings_at(route, "scopes").unwrap_or_default());
    found.extend(describe_new_scopes(&old_scopes, &new_scopes));
    if escalates_sooner(terms, policy) {
        found.push("escalates sooner".to_owned());
    }
    let is_unblocked = pair.before.get("when").is_some() && pair.differs("when") && after != "deny";
    if is_unblocked && found.is_empty() {
        found.push("no longer blocks the calls that its `when` failed on".to_owned());
    }
    found.extend(limit_widenings(pair, terms).map(str::to_owned));
    found
}

/// Returns whether a call that the route matched before may no longer match.
fn may_match_fewer(pair: BeforeAfter<'_>) -> bool {
    let shrinks = |key: &&str| {
        pair.after.get(key).is_some()
            && (pair.before.get(key).is_none() || pair.removed(key).is_some())
    };
    MATCH_KEYS.iter().any(shrinks)
        || (pair.differs("when") && pair.after.get("when").is_some())
        || pair.differs("swept")
}

/// Returns whether `route` lets people approve calls of the class `credential`.
fn lifts_credential(route: &Value, policy: &Value) -> bool {
    let is_credential = |tool: &String| {
        let table = policy.get("tools").and_then(|all| all.get(tool));
        table.is_some_and(|table| string_at(table, "class") == "credential")
    };
    let names_credential = strings_at(route, "classes")
        .is_some_and(|classes| classes.contains("credential"))
        || strings_at(route, "tools").iter().flatten().any(is_credential);
    let has_validator =
        strings_at(route, "validators").iter().flatten().any(|name| name != EXPECTED_VALIDATOR);
    names_credential
        && has_validator
        && string_at(route, "control") == "approve"
        && route.get("reviewer").is_none()
}

/// Returns the widenings in who must sign.
fn approver_widenings(pair: BeforeAfter<'_>) -> Vec<String> {
    let mut found = Vec::new();
    let quorum = |route: &Value| route.get("quorum").and_then(Value::as_integer).unwrap_or(1);
    let [old_quorum, new_quorum] = pair.map_both(quorum);
    if new_quorum < old_quorum {
        found.push(format!("needs {new_quorum} to sign, where it needed {old_quorum}"));
    }
    let [had_four_eyes, has_four_eyes] = pair.map_both(|route| {
        route.get("four_eyes").and_then(Value::as_bool).unwrap_or(quorum(route) > 1)
    });
    if had_four_eyes && !has_four_eyes {
        found.push("lets the agent's owner sign".to_owned());
    }
    if pair.before.get("approvers").is_some() {
        let added = match pair.after.get("approvers") {
            None => Some("any approver".to_owned()),
            Some(_) => pair.added("approvers"),
        };
        let signers = added.into_iter().chain(pair.added("escalate_to"));
        found.extend(signers.map(|who| format!("lets {who} sign")));
    }
    found
}

/// Returns whether the route brings in more people earlier than before. Its `escalate_after` also
/// brings in the people whom any other route escalates to.
fn escalates_sooner(terms: BeforeAfter<'_>, policy: &Value) -> bool {
    let [before, after] =
        terms.map_both(|route| duration_at(route, "escalate_after").unwrap_or(Duration::MAX));
    after < before
        && array_at(policy, "routes").iter().any(|route| route.get("escalate_to").is_some())
}

/// Returns the limits that are removed or raised, for calls that the route matched before (`pair`)
/// or matches newly (`terms`).
fn limit_widenings(
    pair: BeforeAfter<'_>,
    terms: BeforeAfter<'_>,
) -> impl Iterator<Item = &'static str> {
    let duration_rose = |key, default| {
        [pair, terms]
            .iter()
            .any(|change| change.limit_rose(|route| duration_at(route, key), Some(default)))
    };
    let confirm_above = |route: &Value| {
        route.get("confirm_above").and_then(Value::as_integer).map(i64::unsigned_abs)
    };
    let confirm_above_rose = [pair, terms].iter().any(|change| {
        change.limit_rose(confirm_above, Some(ApprovalRequest::DEFAULT_CONFIRM_ABOVE))
    });
    let lost_scopes = pair.before.get("scopes").is_some() && pair.after.get("scopes").is_none();
    [
        (lost_scopes, "no longer limits the scopes"),
        (duration_rose("grant_for", Duration::ZERO), "may let grants last longer"),
        (
            duration_rose("answer_within", ApprovalRequest::DEFAULT_ANSWER_WITHIN),
            "gives longer to answer",
        ),
        (
            duration_rose("commit_within", ApprovalRequest::DEFAULT_COMMIT_WITHIN),
            "gives longer to commit",
        ),
        (confirm_above_rose, "has fewer counts typed"),
    ]
    .into_iter()
    .filter_map(|(applies, widening)| applies.then_some(widening))
}

/// Describes each entry of a route's `exempt` list.
fn exemptions(route: &Value) -> BTreeSet<String> {
    let describe = |entry: &Value| {
        let [role, touches] = ["role", "touches"].map(|key| string_at(entry, key));
        let tool = entry.get("tool").and_then(Value::as_str);
        let tool = tool.map_or("any tool".to_owned(), |tool| format!("`{tool}`"));
        format!("`{touches}`, for role `{role}` with {tool}")
    };
    array_at(route, "exempt").into_iter().map(describe).collect()
}

/// For a route that restricts both before and after, describes how it may now extend to fewer of
/// the other ways to change its resources.
fn extends_less(pair: BeforeAfter<'_>) -> Option<&'static str> {
    let [before, after] = pair.map_both(|route| string_at(route, "control"));
    if [before, after].iter().any(|control| !["approve", "deny"].contains(control)) {
        return None;
    }
    let had = |key: &str| pair.before.get(key).is_some();
    let has = |key: &str| pair.after.get(key).is_some();
    let is_limited = has("tools") || has("classes") || has("when");
    let names_more = ["tools", "classes"].iter().any(|key| pair.differs(key));
    if is_limited && !has("touches") && (had("touches") || (before, after) == ("approve", "deny")) {
        Some("may no longer extend to other tools and classes")
    } else if has("when") && names_more {
        Some("tests its `when` on calls that it may have extended to regardless")
    } else {
        None
    }
}
