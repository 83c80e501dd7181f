//! Describes, in sentences, how a change of policy widens what agents may do.
//!
//! The comparison errs on the side of caution: it lists every change that it cannot prove to be no
//! wider. The sentences become part of the preview that admins sign.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use countersign_types::Class;
use toml::{Table, Value};

use super::scopes::default_scopes;
use super::{ApprovalRequest, EXPECTED_VALIDATOR, Platform};
use crate::diagnostic::excerpt;
use crate::resource::GlobCache;

/// Stands for an item that one of the two policies does not have.
static EMPTY_TABLE: LazyLock<Value> = LazyLock::new(|| Table::new().into());

/// One TOML value, such as a role or a route, before and after the change.
#[derive(Clone, Copy)]
struct BeforeAfter<'a> {
    before: &'a Value,
    after: &'a Value,
}

/// Returns one sentence for each way in which the policy text `after` may allow more than `before`.
/// Both must be valid TOML, and `after` must be a valid policy.
pub fn widenings(before: &str, after: &str, platform: &Platform) -> Vec<String> {
    let (Ok(before), Ok(after)) = (before.parse::<Table>(), after.parse::<Table>()) else {
        return vec!["The policies cannot be compared".to_owned()];
    };
    let (before, after) = (Value::from(before), Value::from(after));
    let whole = BeforeAfter { before: &before, after: &after };
    let mut found = Vec::new();
    let mut note = |subject: String, what: Vec<String>| {
        found.extend(what.into_iter().map(|what| format!("{subject} {what}")))
    };
    for (name, pair) in whole
        .members("roles")
        .filter(|(name, _)| after.get("roles").is_some_and(|roles| roles.get(name).is_some()))
    {
        let is_new = before.get("roles").is_none_or(|roles| roles.get(name).is_none());
        note(
            format!("Role `{name}`"),
            is_new.then(|| "is new".to_owned()).into_iter().chain(role_widenings(pair)).collect(),
        );
    }
    for (name, pair) in whole.members("tools") {
        note(
            format!("Tool `{name}`"),
            tool_widenings(name, pair, platform.built_in_class(name), &after),
        );
    }
    for (name, pair) in
        whole.members("commands").filter(|(_, command)| command.before != command.after)
    {
        let now = pair.after.as_str().map_or("is read in another way".to_owned(), |class| {
            format!("has the class `{class}`")
        });
        note(format!("The command `{name}`"), vec![now]);
    }
    for (name, pair) in whole.members("classes") {
        let defaults = name
            .parse()
            .map_or(&[][..], default_scopes)
            .iter()
            .map(|scope| scope.as_str().to_owned())
            .collect();
        let [before, after] = pair
            .map_both(|class| strings_at(class, "scopes").unwrap_or(BTreeSet::clone(&defaults)));
        let times = pair.map_both(|class| {
            duration_at(class, "grant_for").unwrap_or(ApprovalRequest::DEFAULT_GRANT_FOR)
        });
        let longer = (times[1] > times[0]).then(|| LONGER_GRANTS.to_owned());
        note(
            format!("The class `{name}`"),
            describe_new_scopes(&before, &after).into_iter().chain(longer).collect(),
        );
    }
    for (name, pair) in whole.changed_items("routes") {
        note(format!("Route `{name}`"), route_widenings(pair, &after));
    }
    for (name, pair) in whole.members("validators").filter(|(_, validator)| {
        validator.before.get("require").is_some() && validator.differs("require")
    }) {
        note(
            format!("The validator `{name}`"),
            vec![
                if pair.after.get("require").is_some() {
                    "has another `require`"
                } else {
                    "is removed"
                }
                .to_owned(),
            ],
        );
    }
    for (name, pair) in whole.changed_items("budgets") {
        note(format!("The budget `{name}`"), budget_widenings(pair));
    }
    found
}

const LONGER_GRANTS: &str = "lets grants last longer";

fn array_at<'a>(table: &'a Value, key: &str) -> Vec<&'a Value> {
    table.get(key).and_then(Value::as_array).into_iter().flatten().collect()
}

fn strings_at(table: &Value, key: &str) -> Option<BTreeSet<String>> {
    Some(table.get(key)?.as_array()?.iter().filter_map(Value::as_str).map(str::to_owned).collect())
}

fn duration_at(table: &Value, key: &str) -> Option<Duration> {
    humantime::parse_duration(table.get(key)?.as_str()?).ok()
}

/// Returns the string at `key`, or an empty string if there is none.
fn string_at<'a>(table: &'a Value, key: &str) -> &'a str {
    table.get(key).and_then(Value::as_str).unwrap_or_default()
}

/// Returns the items that are in `items` and not in `other`, quoted and joined with commas. Returns
/// `None` if there are none.
fn describe_difference(items: &BTreeSet<String>, other: &BTreeSet<String>) -> Option<String> {
    let more: Vec<_> = items.difference(other).map(|item| format!("`{}`", excerpt(item))).collect();
    (!more.is_empty()).then(|| more.join(", "))
}

fn describe_new_scopes(before: &BTreeSet<String>, after: &BTreeSet<String>) -> Option<String> {
    let before = before.iter().cloned().chain(["once".to_owned()]).collect();
    describe_difference(after, &before).map(|more| format!("offers the scope {more}"))
}

impl<'a> BeforeAfter<'a> {
    /// Applies `read` to both values, and returns `[before, after]`.
    fn map_both<T>(self, read: impl Fn(&'a Value) -> T) -> [T; 2] {
        [read(self.before), read(self.after)]
    }

    fn differs(self, key: &str) -> bool {
        self.before.get(key) != self.after.get(key)
    }

    /// Describes the items that were added to the list `key`.
    fn added(self, key: &str) -> Option<String> {
        let [before, after] = self.map_both(|table| strings_at(table, key).unwrap_or_default());
        describe_difference(&after, &before)
    }

    /// Describes the items that were removed from the list `key`.
    fn removed(self, key: &str) -> Option<String> {
        Self { before: self.after, after: self.before }.added(key)
    }

    /// Returns whether a limit may have risen.
    ///
    /// A limit that was not set before is compared with `default`. A limit that is removed always
    /// counts, because a higher one from elsewhere may then apply.
    fn limit_rose<T: PartialOrd>(
        self,
        read: impl Fn(&Value) -> Option<T>,
        default: Option<T>,
    ) -> bool {
        match self.map_both(read) {
            [Some(_), None] => true,
            [before, Some(after)] => before.or(default).is_some_and(|before| after > before),
            [None, None] => false,
        }
    }

    /// Pairs up, by name, the members of the table `key`.
    fn members(self, key: &str) -> impl Iterator<Item = (&'a str, Self)> {
        let [before, after] = self.map_both(|table| table.get(key).unwrap_or(&EMPTY_TABLE));
        let names: BTreeSet<_> =
            [before, after].into_iter().filter_map(Value::as_table).flat_map(Table::keys).collect();
        names.into_iter().map(move |name| {
            let [before, after] =
                [before, after].map(|table| table.get(name).unwrap_or(&EMPTY_TABLE));
            (name.as_str(), Self { before, after })
        })
    }

    /// Pairs up, by name, the items of the array `key` that have changed. A budget with no name is
    /// named by its tools.
    fn changed_items(self, key: &str) -> Vec<(String, Self)> {
        let [mut before, mut after] = self.map_both(|table| array_at(table, key));
        before.retain(|old| {
            after.iter().position(|new| new == old).map(|same| after.remove(same)).is_none()
        });
        let name = |item: &Value| match item.get("name") {
            Some(_) => string_at(item, "name").to_owned(),
            None => Vec::from_iter(strings_at(item, "tools").unwrap_or_default()).join(", "),
        };
        let mut pairs = Vec::new();
        for old in before {
            let new =
                after.iter().position(|new| name(new) == name(old)).map(|same| after.remove(same));
            pairs.push((name(old), Self { before: old, after: new.unwrap_or(&EMPTY_TABLE) }));
        }
        pairs.extend(
            after.into_iter().map(|new| (name(new), Self { before: &EMPTY_TABLE, after: new })),
        );
        pairs
    }
}

fn role_widenings(pair: BeforeAfter<'_>) -> Vec<String> {
    let gains = [
        ("tools", "may use"),
        ("read", "may read"),
        ("write", "may write"),
        ("run", "may run"),
        ("starts", "may start"),
    ];
    let mut found: Vec<_> =
        gains.iter().filter_map(|(key, may)| Some(format!("{may} {}", pair.added(key)?))).collect();
    found.extend(pair.removed("never").map(|lost| format!("is no longer kept from {lost}")));
    for (kind, taken) in
        pair.members("accepts").filter(|(_, rule)| rule.after.get("from").is_some())
    {
        let reshaped = (taken.before.get("schema").is_some() && taken.differs("schema"))
            .then(|| "has another schema".to_owned());
        found.extend(taken.added("from").map(|more| format!("takes a `{kind}` from {more}")));
        found.extend(
            validator_widenings(taken)
                .chain(reshaped)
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
    found.extend(rules.iter().filter(|(holds, _)| *holds).map(|(_, what)| (*what).to_owned()));
    found
}

/// Returns the widenings of the tool `name`. `built_in` is its default class, and `policy` is the
/// whole new policy.
fn tool_widenings(
    name: &str,
    pair: BeforeAfter<'_>,
    built_in: Option<Class>,
    policy: &Value,
) -> Vec<String> {
    let routes = array_at(policy, "routes");
    let mut found = Vec::new();
    match pair.map_both(|tool| string_at(tool, "class").parse().ok().or(built_in)) {
        [None, Some(class)] => return vec![format!("gets the class `{class}`")],
        [Some(_), None] => {
            found.push("loses its class, so a role with `otherwise` may ask for it".to_owned())
        }
        [Some(before), Some(after)] if after < before => {
            found.push(format!("falls from `{before}` to `{after}`"))
        }
        [Some(before), Some(after)] if after > before => {
            // A call with a command or SQL may have had any class from the old one up to the new
            // one.
            let skipped_classes =
                || Class::ALL.iter().filter(|class| (before..after).contains(class));
            let is_more_lenient = |route: &&&Value| {
                strings_at(route, "classes").is_some_and(|classes| {
                    match (string_at(route, "control"), classes.contains(after.as_str())) {
                        ("allow", true) => skipped_classes().any(|class| {
                            *class >= Class::IrreversibleWrite && !classes.contains(class.as_str())
                        }),
                        ("allow", false) => {
                            ["validators", "when"].iter().any(|key| route.get(key).is_some())
                                && skipped_classes().any(|class| classes.contains(class.as_str()))
                        }
                        (_, true) => false,
                        (_, false) => {
                            (after != Class::Credential
                                || routes.iter().any(|other| other.get("validators").is_some()))
                                && skipped_classes().any(|class| classes.contains(class.as_str()))
                        }
                    }
                })
            };
            const TERM_KEYS: [&str; 7] = [
                "scopes",
                "grant_for",
                "answer_within",
                "commit_within",
                "confirm_above",
                "escalate_after",
                "reviewer",
            ];
            let sets_terms = |route: &&Value| {
                let is_joined = |classes: BTreeSet<String>| {
                    classes.contains(after.as_str())
                        && skipped_classes().any(|class| !classes.contains(class.as_str()))
                };
                strings_at(route, "classes").is_some_and(is_joined)
                    && TERM_KEYS.iter().any(|key| route.get(key).is_some())
            };
            let has_own_terms = |class: &Class| {
                policy.get("classes").is_some_and(|all| all.get(class.as_str()).is_some())
            };
            let may_gain = routes.iter().any(sets_terms)
                || skipped_classes().chain([&after]).any(has_own_terms);
            found.extend(
                may_gain
                    .then(|| format!("rises to `{after}`, whose scopes and times may be wider")),
            );
            found.extend(routes.iter().find(is_more_lenient).map(|route| {
                format!(
                    "rises to `{after}`, which route `{}` treats more leniently",
                    string_at(route, "name")
                )
            }));
            let loosened =
                routes.iter().filter(|route| extends_less_after_rise(route, name, after));
            found.extend(loosened.map(|route| {
                let route = string_at(route, "name");
                format!("rises to `{after}`, so route `{route}` may extend to fewer calls")
            }));
        }
        _ => {}
    }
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
    let is_left = !has("touches") && class > Class::IrreversibleWrite;
    names_tool || (classes.iter().any(is_lower) && (is_left || has("when")))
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

/// Returns the widenings in the validators of a route, or of a role's `accepts` entry.
fn validator_widenings(pair: BeforeAfter<'_>) -> impl Iterator<Item = String> {
    let [before, after] = pair.map_both(|table| table.get("overrule") == Some(&true.into()));
    let lost = pair.removed("validators").map(|lost| format!("no longer has the validator {lost}"));
    lost.into_iter()
        .chain((after && !before).then(|| "lets people overrule its validators".to_owned()))
}

/// Returns the widenings of one route. `policy` is the whole new policy.
fn route_widenings(pair: BeforeAfter<'_>, policy: &Value) -> Vec<String> {
    const MATCH_KEYS: [&str; 4] = ["tools", "roles", "classes", "touches"];
    const REQUIREMENT_KEYS: [&str; 9] = [
        "validators",
        "approvers",
        "quorum",
        "four_eyes",
        "scopes",
        "answer_within",
        "commit_within",
        "grant_for",
        "confirm_above",
    ];
    let [before, after] = pair.map_both(|route| string_at(route, "control"));
    let is_new = before.is_empty();
    // `when` counts as a requirement, because a call is blocked if the condition fails to evaluate.
    let has_requirements = |route: &Value| {
        REQUIREMENT_KEYS.iter().chain(&["when"]).any(|key| route.get(key).is_some())
    };
    // Tests whether a call that the route matched before may no longer match. With the two sides
    // swapped, it tests whether the route may match more calls.
    let may_match_fewer = |BeforeAfter { before, after }| {
        let pair = BeforeAfter { before, after };
        let shrinks = |key: &&str| {
            after.get(key).is_some() && (before.get(key).is_none() || pair.removed(key).is_some())
        };
        MATCH_KEYS.iter().any(shrinks)
            || (pair.differs("when") && after.get("when").is_some())
            || pair.differs("swept")
    };
    let [was_exempt, is_exempt] = pair.map_both(exemptions);
    let may_match_more = is_new
        || !was_exempt.is_subset(&is_exempt)
        || may_match_fewer(BeforeAfter { before: pair.after, after: pair.before })
        || pair.removed("except").is_some();
    let may_match_fewer = may_match_fewer(pair);
    let mut found = match (before, after) {
        ("allow", "") if !has_requirements(pair.before) => return Vec::new(),
        (_, "") => return vec!["is removed".to_owned()],
        ("deny", "approve") => vec!["asks where it denied".to_owned()],
        ("", "allow") => vec!["is new, and lets calls run unasked".to_owned()],
        ("approve" | "deny", "allow") => vec!["now lets calls run unasked".to_owned()],
        ("allow", "allow") if may_match_more => vec!["may let more calls run unasked".to_owned()],
        _ if !is_new && may_match_fewer && (before != "allow" || has_requirements(pair.before)) => {
            let lost: Vec<_> = MATCH_KEYS.iter().filter_map(|key| pair.removed(key)).collect();
            let which = if lost.is_empty() {
                String::new()
            } else {
                format!(", having lost {}", lost.join(", "))
            };
            vec![format!("may no longer match some calls{which}")]
        }
        _ => Vec::new(),
    };
    found.extend(
        pair.added("except").filter(|_| !is_new).map(|more| format!("no longer asks about {more}")),
    );
    let newly_exempt = is_exempt.difference(&was_exempt).filter(|_| !is_new);
    found.extend(newly_exempt.map(|entry| format!("no longer asks about {entry}")));
    found.extend(extends_less(pair).map(str::to_owned));
    // A route that denies and has `touches` asks a person about a shell glob that only might match,
    // so its approval settings still matter.
    if after == "deny" && pair.after.get("touches").is_none() {
        return found;
    }
    found.extend(validator_widenings(pair));
    let reviewer = Some(string_at(pair.after, "reviewer"))
        .filter(|name| !name.is_empty() && (may_match_more || pair.differs("reviewer")));
    found.extend(
        reviewer.map(|name| format!("lets the machine `{name}` decide in place of a person")),
    );
    let is_credential = |tool: &String| {
        policy
            .get("tools")
            .and_then(|all| all.get(tool))
            .is_some_and(|table| string_at(table, "class") == "credential")
    };
    let lifts = |route: &Value| {
        let names = strings_at(route, "classes")
            .is_some_and(|classes| classes.contains("credential"))
            || strings_at(route, "tools").iter().flatten().any(is_credential);
        let has_validator =
            strings_at(route, "validators").iter().flatten().any(|name| name != EXPECTED_VALIDATOR);
        names
            && has_validator
            && string_at(route, "control") == "approve"
            && route.get("reviewer").is_none()
    };
    let is_wider =
        may_match_more || !lifts(pair.before) || pair.differs("classes") || pair.differs("tools");
    found.extend(
        (lifts(pair.after) && is_wider)
            .then(|| "lets the class `credential` be approved".to_owned()),
    );
    let [was, is] =
        pair.map_both(|route| route.get("quorum").and_then(Value::as_integer).unwrap_or(1));
    found.extend((is < was).then(|| format!("needs {is} to sign, where it needed {was}")));
    let [had_four_eyes, has_four_eyes] = pair.map_both(|route| {
        route
            .get("four_eyes")
            .and_then(Value::as_bool)
            .unwrap_or(route.get("quorum").and_then(Value::as_integer) > Some(1))
    });
    found.extend(
        (had_four_eyes && !has_four_eyes).then(|| "lets the agent's owner sign".to_owned()),
    );
    if pair.before.get("approvers").is_some() {
        let more = if pair.after.get("approvers").is_none() {
            Some("any approver".to_owned())
        } else {
            pair.added("approvers")
        };
        found.extend(
            more.into_iter().chain(pair.added("escalate_to")).map(|who| format!("lets {who} sign")),
        );
    }
    // A route's own scopes and times replace stricter defaults for every call that it newly
    // matches.
    let terms = if may_match_more { BeforeAfter { before: &EMPTY_TABLE, ..pair } } else { pair };
    let [before, after] = terms.map_both(|route| strings_at(route, "scopes").unwrap_or_default());
    found.extend(describe_new_scopes(&before, &after));
    // Escalating sooner also brings in the people whom any other route escalates to.
    let [before, after] =
        terms.map_both(|route| duration_at(route, "escalate_after").unwrap_or(Duration::MAX));
    let has_escalation_targets =
        array_at(policy, "routes").iter().any(|route| route.get("escalate_to").is_some());
    found.extend((after < before && has_escalation_targets).then(|| "escalates sooner".to_owned()));
    let is_unblocked = pair.before.get("when").is_some()
        && pair.differs("when")
        && string_at(pair.after, "control") != "deny";
    found.extend(
        (is_unblocked && found.is_empty())
            .then(|| "no longer blocks the calls that its `when` failed on".to_owned()),
    );
    let number = |route: &Value| {
        route.get("confirm_above").and_then(Value::as_integer).map(i64::unsigned_abs)
    };
    let rose = |key, usual| {
        [pair, terms]
            .iter()
            .any(|change| change.limit_rose(|route| duration_at(route, key), Some(usual)))
    };
    let rules = [
        (
            pair.before.get("scopes").is_some() && pair.after.get("scopes").is_none(),
            "no longer limits the scopes",
        ),
        (rose("grant_for", Duration::ZERO), "may let grants last longer"),
        (rose("answer_within", ApprovalRequest::DEFAULT_ANSWER_WITHIN), "gives longer to answer"),
        (rose("commit_within", ApprovalRequest::DEFAULT_COMMIT_WITHIN), "gives longer to commit"),
        (
            [pair, terms].iter().any(|change| {
                change.limit_rose(number, Some(ApprovalRequest::DEFAULT_CONFIRM_ABOVE))
            }),
            "has fewer counts typed",
        ),
    ];
    found.extend(rules.iter().filter(|(holds, _)| *holds).map(|(_, what)| (*what).to_owned()));
    found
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
