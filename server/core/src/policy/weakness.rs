//! Finds weak spots in a policy, for `countersign doctor`.

use std::collections::{BTreeMap, BTreeSet};

use countersign_types::Class;

use super::EXPECTED_VALIDATOR;
use super::file::Control;
use super::role::Role;
use super::route::Route;
use super::{Policy, Tool};
use crate::envelope::Executor;
use crate::resource::{Access, NormalizedPath, TouchedResource};

/// A risk that the setup leaves open, and how to close it.
#[derive(Debug)]
pub struct Weakness {
    pub what: String,
    pub advice: String,
}

impl Weakness {
    pub fn new(what: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { what: what.into(), advice: advice.into() }
    }

    /// Returns a weakness that lists `names` after `what`, or `None` if there are no names.
    pub fn listing<T: AsRef<str>>(
        what: &str,
        names: impl IntoIterator<Item = T>,
        advice: &str,
    ) -> Option<Self> {
        const MAX_LISTED_NAMES: usize = 12;
        let names: BTreeSet<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        let more = names
            .len()
            .checked_sub(MAX_LISTED_NAMES + 1)
            .map(|more| format!(", and {} more", more + 1))
            .unwrap_or_default();
        let listed =
            Vec::from_iter(names.iter().take(MAX_LISTED_NAMES).map(String::as_str)).join(", ");
        (!names.is_empty()).then(|| Self::new(format!("{what}: {listed}{more}"), advice))
    }
}

/// A role, together with one tool that it can use.
#[derive(Clone, Copy)]
struct RoleTool<'a> {
    role_name: &'a str,
    role: &'a Role,
    tool_name: &'a str,
    tool: &'a Tool,
}

impl RoleTool<'_> {
    fn writes(self) -> bool {
        !self.role.read_only
            && (self.tool.class > Some(Class::Read) || self.tool.class_depends_on_call())
    }

    fn is_consequential(self) -> bool {
        self.writes()
            && (self.tool.class >= Some(Class::IrreversibleWrite)
                || self.tool.class_depends_on_call())
    }
}

impl Policy {
    /// Returns the policy's weaknesses. `credentials` maps each connector that has a credential to
    /// a name for that credential.
    pub fn weaknesses(&self, credentials: &BTreeMap<String, String>) -> Vec<Weakness> {
        let roles = self.roles.iter().map(|(name, role)| (name.as_str(), role));
        let uses = roles.flat_map(|(role_name, role)| {
            self.tools.iter().map(move |(tool_name, tool)| RoleTool {
                role_name,
                role,
                tool_name,
                tool,
            })
        });
        let is_usable = |usage: &RoleTool<'_>| {
            usage.tool.class.is_some()
                && self
                    .possible_outcomes(usage.role_name, usage.role, usage.tool_name, usage.tool)
                    .iter()
                    .any(|word| *word != "denied")
        };
        let uses: Vec<_> = uses.filter(is_usable).collect();
        let tools = |test: &dyn Fn(&RoleTool<'_>) -> bool| {
            Vec::from_iter(uses.iter().filter(|usage| test(usage)).map(|usage| usage.tool_name))
        };
        let is_unvalidated = |usage: &RoleTool<'_>| {
            let may_have = |class: Class| {
                usage.tool.class == Some(class)
                    || (usage.tool.class_depends_on_call() && class >= Class::IrreversibleWrite)
            };
            let validates = |route: &Route| {
                route.matches_tool(usage.tool_name)
                    && Class::ALL
                        .iter()
                        .any(|class| may_have(*class) && route.matches_class(*class))
                    && route.validators.iter().any(|validator| validator.name != EXPECTED_VALIDATOR)
            };
            usage.is_consequential() && !self.routes_of(usage.role).any(validates)
        };
        let is_unbounded = |usage: &RoleTool<'_>| {
            let runs_unasked = self.routes_of(usage.role).any(|route| {
                route.matches_tool(usage.tool_name)
                    && route.matches_class(Class::External)
                    && (route.control == Control::Allow || route.has_reviewer())
            });
            usage.tool.class == Some(Class::External)
                && runs_unasked
                && !self
                    .budgets
                    .iter()
                    .any(|budget| budget.applies_to(usage.role_name, usage.tool_name))
        };
        let classless =
            self.tools.iter().filter(|(_, tool)| tool.class.is_none()).map(|(name, _)| name);
        let all = [
            Weakness::listing(
                "Tools with no class",
                classless,
                "Give each a `class`, or take it out of the policy.",
            ),
            Weakness::listing(
                "Consequential tools with no validator",
                tools(&is_unvalidated),
                "Name one in a route's `validators`, starting with the tool that could cost most.",
            ),
            Weakness::listing(
                "External effects that run unasked, with no budget",
                tools(&is_unbounded),
                "Add a [[budgets]] entry for each, so that many small calls cannot add up.",
            ),
            Weakness::listing(
                "Consequential tools that the agent runs itself, and so could run without the gate",
                tools(&|usage| usage.is_consequential() && usage.tool.executor == Executor::Caller),
                "Put each behind a connector and take its credential from the agent, or run the agent in a sandbox.",
            ),
            Weakness::listing(
                "Roles that may write the same things",
                self.overlapping_writers(&uses),
                "Narrow their `write` lists, and pass work between them as handoffs.",
            ),
        ];
        let mut sharing: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for usage in &uses {
            if let Executor::Connector(name) = &usage.tool.executor
                && let Some(credential) = credentials.get(name)
            {
                sharing.entry(credential).or_default().insert(usage.role_name);
            }
        }
        let shared = sharing.into_iter().filter(|(_, roles)| roles.len() > 1).filter_map(|(connector, roles)| {
            let what = format!("Roles that share the credential of connector {connector}");
            Weakness::listing(&what, roles, "Give each role a connector of its own, with an account that has only that role's rights.")
        });
        all.into_iter().flatten().chain(shared).collect()
    }

    /// Returns the pairs of roles whose `write` lists overlap.
    ///
    /// Each pattern is tested through one example. So two patterns that overlap only in part, as
    /// `*.rs` and `a.*` do, are missed.
    fn overlapping_writers(&self, uses: &[RoleTool<'_>]) -> BTreeSet<String> {
        let unknown_root = NormalizedPath::unknown_root();
        let mut by_connector = BTreeMap::new();
        let mut found = BTreeSet::new();
        for usage in uses.iter().filter(|candidate| candidate.writes()) {
            let connector = if let Executor::Connector(name) = &usage.tool.executor {
                name.as_str()
            } else {
                ""
            };
            let root =
                usage.tool.root.as_ref().or(usage.role.root.as_ref()).unwrap_or(&unknown_root);
            for (index, pattern) in usage
                .role
                .write
                .iter()
                .enumerate()
                .filter(|(_, pattern)| usage.tool.has_resource_kind(pattern.kind))
            {
                by_connector
                    .entry(connector)
                    .or_insert_with(BTreeMap::new)
                    .insert((usage.role_name, index), (pattern, root));
            }
        }
        for patterns in by_connector.values() {
            for ((role, _), (pattern, root)) in patterns {
                let Some(example) = pattern
                    .example(root)
                    .map(|touch| TouchedResource { access: Access::Write, ..touch })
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
