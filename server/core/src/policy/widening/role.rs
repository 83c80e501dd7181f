//! How a change to a role widens the policy.

use super::toml_diff::{BeforeAfter, array_at, duration_at, string_at};
use super::{LONGER_GRANTS, validator_widenings};

/// Returns the widenings of one role that exists in the new policy.
pub(super) fn role_widenings(pair: BeforeAfter<'_>) -> Vec<String> {
    let gains = [
        ("tools", "may use"),
        ("read", "may read"),
        ("write", "may write"),
        ("run", "may run"),
        ("starts", "may start"),
    ];
    let mut found: Vec<_> =
        gains.iter().filter_map(|(key, may)| Some(format!("{may} {}", pair.added(key)?))).collect();
    found.extend(pair.removed("never").map(|removed| format!("is no longer kept from {removed}")));
    for (kind, handoff) in
        pair.members("accepts").filter(|(_, rule)| rule.after.get("from").is_some())
    {
        let new_schema = (handoff.before.get("schema").is_some() && handoff.differs("schema"))
            .then(|| "has another schema".to_owned());
        found.extend(handoff.added("from").map(|more| format!("takes a `{kind}` from {more}")));
        found.extend(
            validator_widenings(handoff)
                .chain(new_schema)
                .map(|what| format!("{what}, for a `{kind}`")),
        );
    }
    let [asked, asks] = pair.map_both(|role| string_at(role, "otherwise") == "ask");
    let [was_read_only, is_read_only] =
        pair.map_both(|role| role.get("read_only") == Some(&true.into()));
    let [limited_children, limits_children] = pair.map_both(|role| {
        !array_at(role, "tools").is_empty() || string_at(role, "otherwise") == "ask"
    });
    let rules = [
        (asks && !asked, "asks about what it does not list, where that was denied"),
        (was_read_only && !is_read_only, "is no longer read-only"),
        (pair.differs("root"), "has another root"),
        (
            limited_children && !limits_children && !array_at(pair.after, "starts").is_empty(),
            "becomes an orchestrator, whose children are not held to its limits",
        ),
        (
            pair.before.get("scopes").is_some()
                && (pair.after.get("scopes").is_none() || pair.added("scopes").is_some()),
            "is offered more scopes",
        ),
        (pair.limit_rose(|role| duration_at(role, "grant_for"), None), LONGER_GRANTS),
    ];
    found.extend(rules.iter().filter(|(applies, _)| *applies).map(|(_, what)| (*what).to_owned()));
    found
}
