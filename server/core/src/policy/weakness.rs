//! What a policy leaves open, for `countersign doctor`.

use std::collections::{BTreeMap, BTreeSet};

use countersign_types::Class;

use super::EXPECTED;
use super::file::Control;
use super::role::Role;
use super::route::Route;
use super::{Policy, Tool};
use crate::envelope::Executor;
use crate::resource::{Access, Location, Touch};

#[derive(Debug)]
pub struct Weakness {
    pub what: String,
    pub advice: String,
}

impl Weakness {
    pub fn new(what: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { what: what.into(), advice: advice.into() }
    }

    /// `None` if there are no `names`.
    pub fn of<T: AsRef<str>>(
        what: &str,
        names: impl IntoIterator<Item = T>,
        advice: &str,
    ) -> Option<Self> {
        const MOST: usize = 12;
        let names: BTreeSet<_> = names.into_iter().map(|it| it.as_ref().to_owned()).collect();
        let more = names
            .len()
            .checked_sub(MOST + 1)
            .map(|more| format!(", and {} more", more + 1))
            .unwrap_or_default();
        let listed = Vec::from_iter(names.iter().take(MOST).map(String::as_str)).join(", ");
        (!names.is_empty()).then(|| Self::new(format!("{what}: {listed}{more}"), advice))
    }
}

/// A role with one of its tools that it can use.
#[derive(Clone, Copy)]
struct Use<'a> {
    role: (&'a str, &'a Role),
    name: &'a str,
    tool: &'a Tool,
}

impl Use<'_> {
    fn writes(self) -> bool {
        !self.role.1.read_only
            && (self.tool.class > Some(Class::Read) || self.tool.has_class_by_call())
    }

    fn is_consequential(self) -> bool {
        self.writes()
            && (self.tool.class >= Some(Class::IrreversibleWrite) || self.tool.has_class_by_call())
    }
}

impl Policy {
    /// `credentials` names the credential of each connector that has one.
    pub fn weaknesses(&self, credentials: &BTreeMap<String, String>) -> Vec<Weakness> {
        let roles = self.roles.iter().map(|(name, role)| (name.as_str(), role));
        let uses = roles
            .flat_map(|role| self.tools.iter().map(move |(name, tool)| Use { role, name, tool }));
        let is_usable = |it: &Use<'_>| {
            it.tool.class.is_some()
                && self.outcomes(it.role, it.name, it.tool).iter().any(|word| *word != "denied")
        };
        let uses: Vec<_> = uses.filter(is_usable).collect();
        let tools = |test: &dyn Fn(&Use<'_>) -> bool| {
            Vec::from_iter(uses.iter().filter(|it| test(it)).map(|it| it.name))
        };
        let is_unvalidated = |it: &Use<'_>| {
            let may_have = |class: Class| {
                it.tool.class == Some(class)
                    || (it.tool.has_class_by_call() && class >= Class::IrreversibleWrite)
            };
            let validates = |route: &Route| {
                route.names_tool(it.name)
                    && Class::ALL.iter().any(|class| may_have(*class) && route.names_class(*class))
                    && route.demands.iter().any(|demand| demand.name != EXPECTED)
            };
            it.is_consequential() && !self.routes_of(it.role.1).any(validates)
        };
        let is_unbounded = |it: &Use<'_>| {
            let runs_unasked = self.routes_of(it.role.1).any(|route| {
                route.names_tool(it.name)
                    && route.names_class(Class::External)
                    && (route.control == Control::Allow || route.has_reviewer())
            });
            it.tool.class == Some(Class::External)
                && runs_unasked
                && !self.budgets.iter().any(|budget| budget.counts(it.role.0, it.name))
        };
        let classless =
            self.tools.iter().filter(|(_, tool)| tool.class.is_none()).map(|(name, _)| name);
        let all = [
            Weakness::of(
                "Tools with no class",
                classless,
                "Give each a `class`, or take it out of the policy.",
            ),
            Weakness::of(
                "Consequential tools with no validator",
                tools(&is_unvalidated),
                "Name one in a route's `validators`, starting with the tool that could cost most.",
            ),
            Weakness::of(
                "External effects that run unasked, with no budget",
                tools(&is_unbounded),
                "Add a [[budgets]] entry for each, so that many small calls cannot add up.",
            ),
            Weakness::of(
                "Consequential tools that the agent runs itself, and so could run without the gate",
                tools(&|it| it.is_consequential() && it.tool.executor == Executor::Caller),
                "Put each behind a connector and take its credential from the agent, or run the agent in a sandbox.",
            ),
            Weakness::of(
                "Roles that may write the same things",
                self.overlaps(&uses),
                "Narrow their `write` lists, and pass work between them as handoffs.",
            ),
        ];
        let mut sharing: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for it in &uses {
            if let Executor::Connector(name) = &it.tool.executor
                && let Some(credential) = credentials.get(name)
            {
                sharing.entry(credential).or_default().insert(it.role.0);
            }
        }
        let shared = sharing.into_iter().filter(|(_, roles)| roles.len() > 1).filter_map(|(connector, roles)| {
            let what = format!("Roles that share the credential of connector {connector}");
            Weakness::of(&what, roles, "Give each role a connector of its own, with an account that has only that role's rights.")
        });
        all.into_iter().flatten().chain(shared).collect()
    }

    /// By example, so two patterns that only cross, as `*.rs` and `a.*` do, are missed.
    fn overlaps(&self, uses: &[Use<'_>]) -> BTreeSet<String> {
        let (unnamed, mut places, mut found) =
            (Location::unnamed(), BTreeMap::new(), BTreeSet::new());
        for it in uses.iter().filter(|it| it.writes()) {
            let connector =
                if let Executor::Connector(name) = &it.tool.executor { name.as_str() } else { "" };
            let root = it.tool.root.as_ref().or(it.role.1.root.as_ref()).unwrap_or(&unnamed);
            for (place, pattern) in it
                .role
                .1
                .write
                .iter()
                .enumerate()
                .filter(|(_, pattern)| it.tool.yields(pattern.kind))
            {
                places
                    .entry(connector)
                    .or_insert_with(BTreeMap::new)
                    .insert((it.role.0, place), (pattern, root));
            }
        }
        for patterns in places.values() {
            for ((role, _), (pattern, root)) in patterns {
                let Some(example) =
                    pattern.example(root).map(|it| Touch { access: Access::Write, ..it })
                else {
                    continue;
                };
                let others = patterns.iter().filter(|((other, _), (theirs, root))| {
                    other != role && theirs.covers(&example, root)
                });
                found.extend(others.map(|((other, _), _)| {
                    format!("{} and {} ({})", role.min(other), role.max(other), pattern.source)
                }));
            }
        }
        found
    }
}
