//! Says in words what a change of policy widens. Whatever it cannot show to be no wider, it lists.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use countersign_types::Class;
use toml::{Table, Value};

use super::offering::default_scopes;
use super::{Ask, EXPECTED, Platform};
use crate::mistake::excerpt;
use crate::resource::Globs;

static NOTHING: LazyLock<Value> = LazyLock::new(|| Table::new().into());

/// One role, tool, class, route or budget, before and after.
#[derive(Clone, Copy)]
struct Pair<'a> {
    before: &'a Value,
    after: &'a Value,
}

/// Both must be TOML, and `after` must load.
pub fn widenings(before: &str, after: &str, platform: &Platform) -> Vec<String> {
    let (Ok(before), Ok(after)) = (before.parse::<Table>(), after.parse::<Table>()) else {
        return vec!["The policies cannot be compared".to_owned()];
    };
    let (before, after) = (Value::from(before), Value::from(after));
    let (whole, mut found) = (Pair { before: &before, after: &after }, Vec::new());
    let mut note = |subject: String, what: Vec<String>| {
        found.extend(what.into_iter().map(|what| format!("{subject} {what}")))
    };
    for (name, pair) in whole
        .members("roles")
        .filter(|(name, _)| after.get("roles").is_some_and(|it| it.get(name).is_some()))
    {
        let is_new = before.get("roles").is_none_or(|it| it.get(name).is_none());
        note(
            format!("Role `{name}`"),
            is_new.then(|| "is new".to_owned()).into_iter().chain(role(pair)).collect(),
        );
    }
    for (name, pair) in whole.members("tools") {
        note(format!("Tool `{name}`"), tool(name, pair, platform.class_of(name), &after));
    }
    for (name, pair) in whole.members("commands").filter(|(_, it)| it.before != it.after) {
        let now = pair.after.as_str().map_or("is read in another way".to_owned(), |class| {
            format!("has the class `{class}`")
        });
        note(format!("The command `{name}`"), vec![now]);
    }
    for (name, pair) in whole.members("classes") {
        let usual = name
            .parse()
            .map_or(&[][..], default_scopes)
            .iter()
            .map(|it| it.as_str().to_owned())
            .collect();
        let [before, after] =
            pair.sides(|it| list(it, "scopes").unwrap_or(BTreeSet::clone(&usual)));
        let times = pair.sides(|it| time(it, "grant_for").unwrap_or(Ask::GRANT_FOR));
        let longer = (times[1] > times[0]).then(|| LONGER_GRANTS.to_owned());
        note(
            format!("The class `{name}`"),
            offers_more(&before, &after).into_iter().chain(longer).collect(),
        );
    }
    for (name, pair) in whole.named("routes") {
        note(format!("Route `{name}`"), route(pair, &after));
    }
    for (name, pair) in whole
        .members("validators")
        .filter(|(_, it)| it.before.get("require").is_some() && it.differs("require"))
    {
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
    for (name, pair) in whole.named("budgets") {
        note(format!("The budget `{name}`"), budget(pair));
    }
    found
}

const LONGER_GRANTS: &str = "lets grants last longer";

fn items<'a>(of: &'a Value, key: &str) -> Vec<&'a Value> {
    of.get(key).and_then(Value::as_array).into_iter().flatten().collect()
}

fn list(of: &Value, key: &str) -> Option<BTreeSet<String>> {
    Some(of.get(key)?.as_array()?.iter().filter_map(Value::as_str).map(str::to_owned).collect())
}

fn time(of: &Value, key: &str) -> Option<Duration> {
    humantime::parse_duration(of.get(key)?.as_str()?).ok()
}

fn word<'a>(of: &'a Value, key: &str) -> &'a str {
    of.get(key).and_then(Value::as_str).unwrap_or_default()
}

/// What `of` has and `other` lacks, in words.
fn beyond(of: &BTreeSet<String>, other: &BTreeSet<String>) -> Option<String> {
    let more: Vec<_> = of.difference(other).map(|it| format!("`{}`", excerpt(it))).collect();
    (!more.is_empty()).then(|| more.join(", "))
}

fn offers_more(before: &BTreeSet<String>, after: &BTreeSet<String>) -> Option<String> {
    let before = before.iter().cloned().chain(["once".to_owned()]).collect();
    beyond(after, &before).map(|more| format!("offers the scope {more}"))
}

impl<'a> Pair<'a> {
    fn sides<T>(self, read: impl Fn(&'a Value) -> T) -> [T; 2] {
        [read(self.before), read(self.after)]
    }

    fn differs(self, key: &str) -> bool {
        self.before.get(key) != self.after.get(key)
    }

    fn gained(self, key: &str) -> Option<String> {
        let [before, after] = self.sides(|it| list(it, key).unwrap_or_default());
        beyond(&after, &before)
    }

    fn lost(self, key: &str) -> Option<String> {
        Self { before: self.after, after: self.before }.gained(key)
    }

    /// Whether a limit has risen, given that with none there is `usual`, or something else's may hold.
    fn rose<T: PartialOrd>(self, read: impl Fn(&Value) -> Option<T>, usual: Option<T>) -> bool {
        match self.sides(read) {
            [Some(_), None] => true,
            [before, Some(after)] => before.or(usual).is_some_and(|before| after > before),
            [None, None] => false,
        }
    }

    fn members(self, key: &str) -> impl Iterator<Item = (&'a str, Self)> {
        let [before, after] = self.sides(|it| it.get(key).unwrap_or(&NOTHING));
        let names: BTreeSet<_> =
            [before, after].into_iter().filter_map(Value::as_table).flat_map(Table::keys).collect();
        names.into_iter().map(move |name| {
            let [before, after] = [before, after].map(|it| it.get(name).unwrap_or(&NOTHING));
            (name.as_str(), Self { before, after })
        })
    }

    /// The items of an array that differ, paired by name.
    fn named(self, key: &str) -> Vec<(String, Self)> {
        let [mut before, mut after] = self.sides(|it| items(it, key));
        before.retain(|old| {
            after.iter().position(|new| new == old).map(|same| after.remove(same)).is_none()
        });
        let name = |it: &Value| match it.get("name") {
            Some(_) => word(it, "name").to_owned(),
            None => Vec::from_iter(list(it, "tools").unwrap_or_default()).join(", "),
        };
        let mut pairs = Vec::new();
        for old in before {
            let new =
                after.iter().position(|new| name(new) == name(old)).map(|same| after.remove(same));
            pairs.push((name(old), Self { before: old, after: new.unwrap_or(&NOTHING) }));
        }
        pairs.extend(
            after.into_iter().map(|new| (name(new), Self { before: &NOTHING, after: new })),
        );
        pairs
    }
}

fn role(pair: Pair<'_>) -> Vec<String> {
    let gains = [
        ("tools", "may use"),
        ("read", "may read"),
        ("write", "may write"),
        ("run", "may run"),
        ("starts", "may start"),
    ];
    let mut found: Vec<_> = gains
        .iter()
        .filter_map(|(key, may)| Some(format!("{may} {}", pair.gained(key)?)))
        .collect();
    found.extend(pair.lost("never").map(|lost| format!("is no longer kept from {lost}")));
    for (kind, taken) in pair.members("accepts").filter(|(_, it)| it.after.get("from").is_some()) {
        let reshaped = (taken.before.get("schema").is_some() && taken.differs("schema"))
            .then(|| "has another schema".to_owned());
        found.extend(taken.gained("from").map(|more| format!("takes a `{kind}` from {more}")));
        found.extend(
            validators(taken).chain(reshaped).map(|what| format!("{what}, for a `{kind}`")),
        );
    }
    let [asked, asks] = pair.sides(|it| word(it, "otherwise") == "ask");
    let [was_read_only, is_read_only] = pair.sides(|it| it.get("read_only") == Some(&true.into()));
    let [held, holds] =
        pair.sides(|it| !items(it, "tools").is_empty() || word(it, "otherwise") == "ask");
    let rules = [
        (asks && !asked, "asks about what it does not list, where that was denied"),
        (was_read_only && !is_read_only, "is no longer read-only"),
        (pair.differs("root"), "has another root"),
        (
            held && !holds && !items(pair.after, "starts").is_empty(),
            "becomes an orchestrator, whose children are not held to its limits",
        ),
        (
            pair.before.get("scopes").is_some()
                && (pair.after.get("scopes").is_none() || pair.gained("scopes").is_some()),
            "is offered more scopes",
        ),
        (pair.rose(|it| time(it, "grant_for"), None), LONGER_GRANTS),
    ];
    found.extend(rules.iter().filter(|(holds, _)| *holds).map(|(_, what)| (*what).to_owned()));
    found
}

fn tool(name: &str, pair: Pair<'_>, built_in: Option<Class>, policy: &Value) -> Vec<String> {
    let (routes, mut found) = (items(policy, "routes"), Vec::new());
    match pair.sides(|it| word(it, "class").parse().ok().or(built_in)) {
        [None, Some(class)] => return vec![format!("gets the class `{class}`")],
        [Some(_), None] => {
            found.push("loses its class, so a role with `otherwise` may ask for it".to_owned())
        }
        [Some(before), Some(after)] if after < before => {
            found.push(format!("falls from `{before}` to `{after}`"))
        }
        [Some(before), Some(after)] if after > before => {
            // A command or SQL may have had any class in between.
            let passed = || Class::ALL.iter().filter(|class| (before..after).contains(class));
            let slips = |route: &&&Value| {
                list(route, "classes").is_some_and(|classes| {
                    match (word(route, "control"), classes.contains(after.as_str())) {
                        ("allow", true) => passed().any(|it| {
                            *it >= Class::IrreversibleWrite && !classes.contains(it.as_str())
                        }),
                        ("allow", false) => {
                            ["validators", "when"].iter().any(|key| route.get(key).is_some())
                                && passed().any(|it| classes.contains(it.as_str()))
                        }
                        (_, true) => false,
                        (_, false) => {
                            (after != Class::Credential
                                || routes.iter().any(|it| it.get("validators").is_some()))
                                && passed().any(|it| classes.contains(it.as_str()))
                        }
                    }
                })
            };
            const TERMS: [&str; 7] = [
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
                        && passed().any(|it| !classes.contains(it.as_str()))
                };
                list(route, "classes").is_some_and(is_joined)
                    && TERMS.iter().any(|key| route.get(key).is_some())
            };
            let has_own_terms = |class: &Class| {
                policy.get("classes").is_some_and(|all| all.get(class.as_str()).is_some())
            };
            let may_gain =
                routes.iter().any(sets_terms) || passed().chain([&after]).any(has_own_terms);
            found.extend(
                may_gain
                    .then(|| format!("rises to `{after}`, whose scopes and times may be wider")),
            );
            found.extend(routes.iter().find(slips).map(|it| {
                format!(
                    "rises to `{after}`, which route `{}` treats more leniently",
                    word(it, "name")
                )
            }));
            let loosened =
                routes.iter().filter(|route| extends_less_after_rise(route, name, after));
            found.extend(loosened.map(|route| {
                let route = word(route, "name");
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
        pair.gained("secret").map(|more| format!("hides {more} from its cards and the log")),
    );
    found.extend(pair.lost("secret").map(|lost| format!("no longer masks {lost}")));
    found
}

/// Whether `route` may extend to fewer calls once the class of `tool` has risen to `class`.
fn extends_less_after_rise(route: &Value, tool: &str, class: Class) -> bool {
    let has = |key: &str| route.get(key).is_some();
    if word(route, "control") == "allow" || (word(route, "control") == "deny" && !has("touches")) {
        return false;
    }
    // Other tools are held to the route from the class of the tools that it names.
    let names_tool = list(route, "tools")
        .iter()
        .flatten()
        .any(|glob| Globs::default().compile(glob).ok().is_none_or(|glob| glob.matches(tool)));
    let classes = list(route, "classes").unwrap_or_default();
    let is_lower = |word: &String| word.parse::<Class>().is_ok_and(|own| own < class);
    let is_left = !has("touches") && class > Class::IrreversibleWrite;
    names_tool || (classes.iter().any(is_lower) && (is_left || has("when")))
}

/// The entries of a route's `exempt`, in words.
fn exemptions(route: &Value) -> BTreeSet<String> {
    let describe = |entry: &Value| {
        let [role, touches] = ["role", "touches"].map(|key| word(entry, key));
        let tool = entry.get("tool").and_then(Value::as_str);
        let tool = tool.map_or("any tool".to_owned(), |tool| format!("`{tool}`"));
        format!("`{touches}`, for role `{role}` with {tool}")
    };
    items(route, "exempt").into_iter().map(describe).collect()
}

/// Says how a route that restricts, before and after, may extend to fewer other ways to change its resources.
fn extends_less(pair: Pair<'_>) -> Option<&'static str> {
    let [before, after] = pair.sides(|route| word(route, "control"));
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

/// Of a route, or of what a role accepts.
fn validators(pair: Pair<'_>) -> impl Iterator<Item = String> {
    let [before, after] = pair.sides(|it| it.get("overrule") == Some(&true.into()));
    let lost = pair.lost("validators").map(|lost| format!("no longer has the validator {lost}"));
    lost.into_iter()
        .chain((after && !before).then(|| "lets people overrule its validators".to_owned()))
}

fn route(pair: Pair<'_>, policy: &Value) -> Vec<String> {
    const TESTS: [&str; 4] = ["tools", "roles", "classes", "touches"];
    const DEMANDS: [&str; 9] = [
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
    let [before, after] = pair.sides(|it| word(it, "control"));
    let is_new = before.is_empty();
    // A condition blocks the calls that it fails on.
    let demands = |it: &Value| DEMANDS.iter().chain(&["when"]).any(|key| it.get(key).is_some());
    // Whether some call that it matched no longer matches it, and the reverse.
    let lets_go = |Pair { before, after }| {
        let pair = Pair { before, after };
        let shrinks = |key: &&str| {
            after.get(key).is_some() && (before.get(key).is_none() || pair.lost(key).is_some())
        };
        TESTS.iter().any(shrinks)
            || (pair.differs("when") && after.get("when").is_some())
            || pair.differs("swept")
    };
    let [was_exempt, is_exempt] = pair.sides(exemptions);
    let takes_in = is_new
        || !was_exempt.is_subset(&is_exempt)
        || lets_go(Pair { before: pair.after, after: pair.before })
        || pair.lost("except").is_some();
    let lets_go = lets_go(pair);
    let mut found = match (before, after) {
        ("allow", "") if !demands(pair.before) => return Vec::new(),
        (_, "") => return vec!["is removed".to_owned()],
        ("deny", "approve") => vec!["asks where it denied".to_owned()],
        ("", "allow") => vec!["is new, and lets calls run unasked".to_owned()],
        ("approve" | "deny", "allow") => vec!["now lets calls run unasked".to_owned()],
        ("allow", "allow") if takes_in => vec!["may let more calls run unasked".to_owned()],
        _ if !is_new && lets_go && (before != "allow" || demands(pair.before)) => {
            let lost: Vec<_> = TESTS.iter().filter_map(|key| pair.lost(key)).collect();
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
        pair.gained("except")
            .filter(|_| !is_new)
            .map(|more| format!("no longer asks about {more}")),
    );
    let newly_exempt = is_exempt.difference(&was_exempt).filter(|_| !is_new);
    found.extend(newly_exempt.map(|entry| format!("no longer asks about {entry}")));
    found.extend(extends_less(pair).map(str::to_owned));
    // A route that denies asks, on its own terms, about a glob that only may reach what it has.
    if after == "deny" && pair.after.get("touches").is_none() {
        return found;
    }
    found.extend(validators(pair));
    let reviewer = Some(word(pair.after, "reviewer"))
        .filter(|it| !it.is_empty() && (takes_in || pair.differs("reviewer")));
    found.extend(
        reviewer.map(|name| format!("lets the machine `{name}` decide in place of a person")),
    );
    let is_credential = |tool: &String| {
        policy
            .get("tools")
            .and_then(|all| all.get(tool))
            .is_some_and(|it| word(it, "class") == "credential")
    };
    let lifts = |it: &Value| {
        let names = list(it, "classes").is_some_and(|it| it.contains("credential"))
            || list(it, "tools").iter().flatten().any(is_credential);
        let has_validator = list(it, "validators").iter().flatten().any(|name| name != EXPECTED);
        names && has_validator && word(it, "control") == "approve" && it.get("reviewer").is_none()
    };
    let is_wider =
        takes_in || !lifts(pair.before) || pair.differs("classes") || pair.differs("tools");
    found.extend(
        (lifts(pair.after) && is_wider)
            .then(|| "lets the class `credential` be approved".to_owned()),
    );
    let [was, is] = pair.sides(|it| it.get("quorum").and_then(Value::as_integer).unwrap_or(1));
    found.extend((is < was).then(|| format!("needs {is} to sign, where it needed {was}")));
    let [had_four_eyes, has_four_eyes] = pair.sides(|it| {
        it.get("four_eyes")
            .and_then(Value::as_bool)
            .unwrap_or(it.get("quorum").and_then(Value::as_integer) > Some(1))
    });
    found.extend(
        (had_four_eyes && !has_four_eyes).then(|| "lets the agent's owner sign".to_owned()),
    );
    if pair.before.get("approvers").is_some() {
        let more = if pair.after.get("approvers").is_none() {
            Some("any approver".to_owned())
        } else {
            pair.gained("approvers")
        };
        found.extend(
            more.into_iter()
                .chain(pair.gained("escalate_to"))
                .map(|who| format!("lets {who} sign")),
        );
    }
    // A route's own scopes and times take the place of stricter defaults, for each call that it takes in.
    let terms = if takes_in { Pair { before: &NOTHING, ..pair } } else { pair };
    let [before, after] = terms.sides(|it| list(it, "scopes").unwrap_or_default());
    found.extend(offers_more(&before, &after));
    // It brings in those whom any other route escalates to.
    let [before, after] = terms.sides(|it| time(it, "escalate_after").unwrap_or(Duration::MAX));
    let has_deputies = items(policy, "routes").iter().any(|it| it.get("escalate_to").is_some());
    found.extend((after < before && has_deputies).then(|| "escalates sooner".to_owned()));
    let is_unblocked = pair.before.get("when").is_some()
        && pair.differs("when")
        && word(pair.after, "control") != "deny";
    found.extend(
        (is_unblocked && found.is_empty())
            .then(|| "no longer blocks the calls that its `when` failed on".to_owned()),
    );
    let number =
        |it: &Value| it.get("confirm_above").and_then(Value::as_integer).map(i64::unsigned_abs);
    let rose = |key, usual| [pair, terms].iter().any(|it| it.rose(|it| time(it, key), Some(usual)));
    let rules = [
        (
            pair.before.get("scopes").is_some() && pair.after.get("scopes").is_none(),
            "no longer limits the scopes",
        ),
        (rose("grant_for", Duration::ZERO), "may let grants last longer"),
        (rose("answer_within", Ask::ANSWER_WITHIN), "gives longer to answer"),
        (rose("commit_within", Ask::COMMIT_WITHIN), "gives longer to commit"),
        (
            [pair, terms].iter().any(|it| it.rose(number, Some(Ask::CONFIRM_ABOVE))),
            "has fewer counts typed",
        ),
    ];
    found.extend(rules.iter().filter(|(holds, _)| *holds).map(|(_, what)| (*what).to_owned()));
    found
}

fn budget(pair: Pair<'_>) -> Vec<String> {
    let [before, after] = pair.sides(|it| {
        it.get("max").and_then(|max| max.as_float().or(Some(max.as_integer()? as f64)))
    });
    let is_softer = word(pair.before, "over") == "deny" && word(pair.after, "over") != "deny";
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
