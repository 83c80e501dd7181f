//! Compares the engine with a second, simple implementation of the rules, and checks the laws that
//! every policy obeys.

use countersign_core::policy::{Platform, Verdict, widenings};
use countersign_types::Class;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use crate::{evaluate, load, seeded};

/// The model has one tool for each class, named after that class.
const CLASSES: &[Class] = Class::ALL;

#[derive(Clone, Debug)]
struct Role {
    tools: Vec<Class>,
    read: Vec<String>,
    write: Vec<String>,
    never: Vec<String>,
    asks: bool,
    read_only: bool,
}

#[derive(Clone, Debug)]
struct Route {
    name: u32,
    control: &'static str,
    tool: Option<Class>,
    /// Set only if `tool` is not.
    class: Option<Class>,
    touches: Option<String>,
    /// The route applies only if `args.amount` is greater than this.
    over: Option<i64>,
    quorum: u8,
}

#[derive(Clone, Debug)]
struct Call {
    tool: Class,
    paths: Vec<String>,
    amount: Option<i64>,
}

fn path_from(of: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(select(of), 1..4).prop_map(|segments| segments.join("/"))
}

fn pattern() -> impl Strategy<Value = String> {
    prop_oneof![path_from(&["a", "b", "A", "a*", "*", "**"]), Just("**".to_owned())]
}

fn role() -> impl Strategy<Value = Role> {
    let list = |most| prop::collection::vec(pattern(), 0..=most);
    let never = prop::collection::vec(path_from(&["a", "b", "ab", "A", "**"]), 0..2);
    (subsequence(CLASSES, 4..=5), list(2), list(3), never, any::<bool>(), prop::bool::weighted(0.1))
        .prop_map(|(tools, read, write, never, asks, read_only)| Role {
            tools,
            read,
            write,
            never,
            asks,
            read_only,
        })
}

fn route() -> impl Strategy<Value = Route> {
    let control = select(&["allow", "allow", "approve", "approve", "deny"][..]);
    let tests = (
        (prop::option::of(select(CLASSES)), prop::option::of(select(&CLASSES[..4]))),
        prop::option::of(pattern()),
        prop::option::weighted(0.3, 0..3_i64),
    );
    (any::<u32>(), control, tests, 1..3_u8).prop_map(
        |(name, control, ((tool, class), touches, over), quorum)| Route {
            name,
            control,
            tool,
            class: class.filter(|_| tool.is_none()),
            touches,
            over,
            quorum,
        },
    )
}

fn routes() -> impl Strategy<Value = Vec<Route>> {
    prop::collection::vec(route(), 0..4)
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let paths = prop::collection::vec(path_from(&["a", "a", "b", "ab", "A", "..", "."]), 1..3);
    let call = (select(CLASSES), paths, prop::option::weighted(0.9, 0..4_i64));
    prop::collection::vec(call.prop_map(|(tool, paths, amount)| Call { tool, paths, amount }), 20)
}

/// Returns the text of a policy with this role and these routes.
fn source(role: &Role, routes: &[Route]) -> String {
    let paths = |patterns: &[String]| {
        json!(patterns.iter().map(|pattern| format!("path:{pattern}")).collect::<Vec<_>>())
    };
    let tool =
        |class| format!("[tools.{class}]\nclass = '{class}'\nresources = {{ paths = 'file' }}\n");
    let mut source: String = CLASSES.iter().map(tool).collect();
    let Role { tools, read, write, never, asks, read_only } = role;
    let ([read, write, never], otherwise) =
        ([read, write, never].map(|list| paths(list)), if *asks { "ask" } else { "deny" });
    source += &format!(
        "[roles.r]\ntools = {}\nread = {read}\nwrite = {write}\nnever = {never}\notherwise = '{otherwise}'\nread_only = {read_only}\n",
        json!(tools)
    );
    for Route { name, control, tool, class, touches, over, quorum } in routes {
        source +=
            &format!("[[routes]]\nname = '{name}'\ncontrol = '{control}'\nquorum = {quorum}\n");
        source.extend(tool.map(|tool| format!("tools = ['{tool}']\n")));
        source.extend(class.map(|class| format!("classes = ['{class}']\n")));
        source.extend(touches.as_ref().map(|touches| format!("touches = ['path:{touches}']\n")));
        source.extend(over.map(|over| format!("when = 'args.amount > {over}'\n")));
    }
    source
}

fn verdicts(role: &Role, routes: &[Route], calls: &[Call]) -> Vec<Verdict> {
    let policy = load(&source(role, routes));
    let args = |call: &Call| -> Value {
        call.amount.map_or(
            json!({ "paths": call.paths }),
            |amount| json!({ "paths": call.paths, "amount": amount }),
        )
    };
    calls.iter().map(|call| evaluate(&policy, "r", call.tool.as_str(), &args(call))).collect()
}

/// Returns the segments of `path` below the root, or `None` if the path leaves the root. No
/// generated path can come back in.
fn inside(path: &str) -> Option<Vec<&str>> {
    path.split('/').try_fold(Vec::new(), |mut segments, segment| {
        match segment {
            "." => {}
            ".." => drop(segments.pop()?),
            _ => segments.push(segment),
        }
        Some(segments)
    })
}

fn matches(pattern: &[&str], segments: &[&str]) -> bool {
    match (pattern, segments) {
        ([], _) => segments.is_empty(),
        (["**", rest @ ..], _) => {
            (0..=segments.len()).any(|skipped| matches(rest, &segments[skipped..]))
        }
        ([one, rest @ ..], [segment, more @ ..]) => {
            one.strip_suffix('*').map_or(one == segment, |start| segment.starts_with(start))
                && matches(rest, more)
        }
        _ => false,
    }
}

fn allows(pattern: &str, path: &str) -> bool {
    inside(path).is_some_and(|segments| matches(&pattern.split('/').collect::<Vec<_>>(), &segments))
}

fn restricts(pattern: &str, path: &str) -> bool {
    allows(&format!("{}/**", pattern.to_lowercase()), &path.to_lowercase())
}

/// Returns the verdict that the simple model gives.
fn simple_verdict(role: &Role, routes: &[Route], call: &Call) -> &'static str {
    let lists = if call.tool == Class::Read {
        [&role.read[..], &role.write].concat()
    } else {
        role.write.clone()
    };
    let is_listed = call.paths.iter().all(|path| lists.iter().any(|pattern| allows(pattern, path)));
    if !role.tools.contains(&call.tool)
        || call.tool == Class::Credential
        || (role.read_only && call.tool != Class::Read)
        || call.paths.iter().any(|path| role.never.iter().any(|pattern| restricts(pattern, path)))
        || (!is_listed && !role.asks)
    {
        return "denied";
    }
    let is_about = |route: &Route, path: &String| {
        let applies = if route.control == "allow" { allows } else { restricts };
        route.tool.or(route.class).is_none_or(|class| class == call.tool)
            && route.touches.as_ref().is_none_or(|pattern| applies(pattern, path))
    };
    let holds = |route: &Route| {
        route.over.map_or(Some(true), |over| call.amount.map(|amount| amount > over))
    };
    let says = |control, path| {
        routes.iter().any(|route| {
            route.control == control && is_about(route, path) && holds(route) == Some(true)
        })
    };
    let paths = || call.paths.iter();
    // A route also applies to a riskier way of changing what it protects.
    let extends = |route: &&Route| {
        let Some(route_class) =
            route.tool.or(route.class).filter(|route_class| *route_class < call.tool)
        else {
            return false;
        };
        match (&route.touches, route.control) {
            (_, "allow") | (None, "deny") => false,
            (Some(pattern), _) => paths().any(|path| restricts(pattern, path)),
            (None, _) => route_class > Class::Read,
        }
    };
    let extended = || routes.iter().filter(extends);
    let denies_changes = |route: &Route| {
        route.control == "deny"
            && route.over.is_none()
            && route.tool.or(route.class) > Some(Class::Read)
    };
    if paths().any(|path| says("deny", path)) || extended().any(denies_changes) {
        "denied"
    } else if routes
        .iter()
        .any(|route| holds(route).is_none() && paths().any(|path| is_about(route, path)))
    {
        "blocked"
    } else if !is_listed
        || extended().next().is_some()
        || paths().any(|path| says("approve", path))
        || (call.tool >= Class::IrreversibleWrite && !paths().all(|path| says("allow", path)))
    {
        "needs_approval"
    } else {
        "allowed"
    }
}

/// Ranks a verdict, from 0 for the strictest.
fn leniency(verdict: &Verdict) -> usize {
    ["denied", "blocked", "needs_approval", "allowed"]
        .iter()
        .position(|word| *word == verdict.as_str())
        .unwrap()
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_engine_agrees_with_a_simple_model(role in role(), routes in routes(), calls in calls()) {
        for (call, verdict) in calls.iter().zip(verdicts(&role, &routes, &calls)) {
            prop_assert_eq!(verdict.as_str(), simple_verdict(&role, &routes, call), "{:?}: {}", call, verdict.why());
        }
    }

    #[test]
    fn a_never_only_narrows(role in role(), routes in routes(), never in pattern(), calls in calls()) {
        let narrower = Role { never: [role.never.clone(), vec![never]].concat(), ..role.clone() };
        for (before, after) in verdicts(&role, &routes, &calls).iter().zip(verdicts(&narrower, &routes, &calls)) {
            prop_assert!(*before == after || after.as_str() == "denied");
        }
    }

    /// A route that allows can override a class's default, and nothing else.
    #[test]
    fn a_route_never_widens_a_role(role in role(), routes in routes(), extra in route(), calls in calls()) {
        let more = [routes.clone(), vec![extra.clone()]].concat();
        for (before, after) in verdicts(&role, &routes, &calls).iter().zip(verdicts(&role, &more, &calls)) {
            let lifts = extra.control == "allow" && before.why().starts_with("the default for class");
            prop_assert!(leniency(&after) <= leniency(before) || lifts, "{:?} became {:?}", before, after);
        }
    }

    #[test]
    fn every_widening_is_reported(role in role(), other in role(), routes in routes(), extra in route(), part in 0..12, calls in calls()) {
        let (mut changed, mut rerouted) = (role.clone(), routes.clone());
        match (part, rerouted.first_mut()) {
            (0, _) => changed.tools = other.tools,
            (1, _) => changed.read = other.read,
            (2, _) => changed.write = other.write,
            (3, _) => changed.never = other.never,
            (4, _) => (changed.asks, changed.read_only) = (other.asks, other.read_only),
            (5, Some(route)) => route.control = extra.control,
            (6, Some(route)) => (route.tool, route.class) = (extra.tool, extra.class),
            (7, Some(route)) => route.touches = extra.touches,
            (8, Some(route)) => route.over = extra.over,
            (9, Some(route)) => route.quorum = extra.quorum,
            (10, _) => drop(rerouted.pop()),
            _ => rerouted.push(extra),
        }
        let reported = widenings(&source(&role, &routes), &source(&changed, &rerouted), &Platform::default());
        let signers = |verdict: &Verdict| match verdict {
            Verdict::NeedsApproval(ask) => ask.requirements.iter().map(|requirement| requirement.quorum).max(),
            _ => None,
        };
        for (before, after) in verdicts(&role, &routes, &calls).iter().zip(verdicts(&changed, &rerouted, &calls)) {
            let is_wider = leniency(&after) > leniency(before) || signers(&after).is_some_and(|now| Some(now) < signers(before));
            prop_assert!(!is_wider || !reported.is_empty(), "{:?} became {:?}", before, after);
        }
    }

    /// Routes that allow, and routes with conditions, are left out. With those, a policy can make
    /// exceptions on purpose.
    #[test]
    fn a_riskier_call_never_needs_fewer_people(role in role(), mut routes in routes(), calls in calls()) {
        routes.retain(|route| route.control == "approve" && route.over.is_none());
        let ladder = [Class::ReversibleWrite, Class::IrreversibleWrite, Class::External];
        let role = Role { tools: ladder.to_vec(), ..role };
        let people = |verdict: &Verdict| match verdict {
            Verdict::Allowed { .. } => 0,
            Verdict::NeedsApproval(ask) => ask.requirements.iter().map(|requirement| requirement.quorum).max().unwrap(),
            _ => usize::MAX,
        };
        let rungs = |call: &Call| ladder.map(|tool| Call { tool, ..call.clone() });
        for rising in verdicts(&role, &routes, &Vec::from_iter(calls.iter().flat_map(rungs))).chunks(3) {
            prop_assert!(rising.iter().map(people).is_sorted(), "{:?}", rising);
        }
    }

    #[test]
    fn the_order_of_rules_never_matters(
        (routes, shuffled) in routes().prop_flat_map(|routes| (Just(routes.clone()), Just(routes).prop_shuffle())),
        role in role(),
        calls in calls(),
    ) {
        let mut reversed = role.clone();
        [&mut reversed.read, &mut reversed.write, &mut reversed.never].into_iter().for_each(|list| list.reverse());
        prop_assert_eq!(verdicts(&role, &routes, &calls), verdicts(&reversed, &shuffled, &calls));
    }
}
