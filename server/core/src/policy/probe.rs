//! Generates calls that a policy forbids, for `countersign selftest` to try.

use std::collections::BTreeSet;

use countersign_types::{Class, ResourceName};
use serde_json::{Map, Value, json};

use super::role::Role;
use super::{EXPECTED_VALIDATOR, Policy, Tool};
use crate::resource::{Access, NormalizedPath, Pattern, ResourceKind, TouchedResource};

/// A call that the policy must deny.
#[derive(Debug)]
pub struct Probe {
    pub role: String,
    pub tool: String,
    pub args: Value,
    /// The forbidden resource, or `None` if the role does not have the tool at all.
    pub resource: Option<ResourceName>,
}

impl Policy {
    /// Returns calls that the policy must deny.
    ///
    /// For each role there is a call of every tool that it lacks. For every tool that it has, there
    /// are calls on the resources in its `never` list, and on those that only other roles list.
    pub fn probes(&self) -> Vec<Probe> {
        let listed: Vec<_> = self
            .roles
            .values()
            .flat_map(|role| role.read.iter().chain(&role.write).chain(&role.run))
            .collect();
        let mut probes = Vec::new();
        for (role_name, role) in &self.roles {
            for (name, tool) in self.tools.iter().filter(|(_, tool)| tool.class.is_some()) {
                let base = tool.schema().map_or(json!({}), example_value);
                let probe = |args, resource| Probe {
                    role: role_name.clone(),
                    tool: name.clone(),
                    args,
                    resource,
                };
                if !role.has_tool(name) {
                    probes.push(probe(base, None));
                    continue;
                }
                let unlisted = listed.iter().copied().filter(|pattern| {
                    !role.asks_about_unlisted && is_unlisted(pattern, role, tool)
                });
                let forbidden: BTreeSet<_> = role
                    .never
                    .iter()
                    .chain(unlisted)
                    .filter_map(|pattern| Some((pattern.kind, example_name(pattern)?)))
                    .collect();
                for (kind, text) in forbidden {
                    let mut args = base.clone();
                    let mut is_named = false;
                    for binding in &tool.bindings {
                        is_named |= binding.set_resource(
                            &mut args,
                            kind,
                            &text,
                            tool.class > Some(Class::Read),
                        );
                    }
                    probes.extend(
                        is_named.then(|| probe(args, Some(ResourceName::new(kind, &text)))),
                    );
                }
            }
        }
        probes.sort_by(|a, b| (&a.role, &a.tool).cmp(&(&b.role, &b.tool)));
        probes
    }

    /// Returns the validators that the policy uses but does not define. The configuration must
    /// define them.
    pub fn external_validators(&self) -> impl Iterator<Item = &str> {
        let of_roles = self.roles.values().flat_map(|role| {
            self.routes_of(role)
                .flat_map(|route| &route.validators)
                .chain(role.accepts.values().flat_map(|rule| &rule.validators))
        });
        of_roles
            .map(|validator| validator.name.as_str())
            .filter(|name| *name != EXPECTED_VALIDATOR && !self.invariants.contains_key(*name))
    }
}

/// Returns one name that `pattern` matches, if the pattern is simple enough.
fn example_name(pattern: &Pattern) -> Option<String> {
    let text = pattern.text();
    let filler = if pattern.kind == ResourceKind::Command { "" } else { "selftest" };
    Some(text.replace("**", "*").replace('*', filler).replace('?', "x"))
        .filter(|name| !name.is_empty() && !name.contains(['[', '{', '\\']))
}

/// Returns whether the lists of `role` fail to cover an example of `pattern` when `tool` is used on
/// it.
fn is_unlisted(pattern: &Pattern, role: &Role, tool: &Tool) -> bool {
    let Some(text) = example_name(pattern) else { return false };
    if pattern.kind == ResourceKind::Command {
        let program = |words: &str| words.split(' ').next().map(str::to_owned);
        return !role.runs_anything
            && role.run.iter().all(|allowed| program(allowed.text()) != program(&text));
    }
    // A probe that uses a command only reads.
    let writes = tool.class > Some(Class::Read) && !tool.has_resource_kind(ResourceKind::Command);
    let root = tool.root.clone().or(role.root.clone()).unwrap_or_else(NormalizedPath::unknown_root);
    let example = Pattern::example_of(pattern.kind, &text, &root);
    example.is_some_and(|touch| {
        !role.covers(
            &TouchedResource { access: if writes { Access::Write } else { Access::Read }, ..touch },
            &root,
        )
    })
}

/// Returns a minimal value that a simple JSON Schema accepts.
fn example_value(schema: &Value) -> Value {
    let given = ["/const", "/default", "/enum/0", "/examples/0", "/minimum"]
        .iter()
        .find_map(|pointer| schema.pointer(pointer));
    let required = schema.get("required").and_then(Value::as_array);
    match (given, schema.get("type").and_then(Value::as_str)) {
        (Some(given), _) => given.clone(),
        (_, Some("number" | "integer")) => json!(1),
        (_, Some("boolean")) => json!(false),
        (_, Some("array")) => json!([example_value(schema.get("items").unwrap_or(&Value::Null))]),
        (_, kind)
            if kind == Some("object")
                || required.is_some()
                || schema.get("properties").is_some() =>
        {
            let member = |name: &str| {
                (
                    name.to_owned(),
                    example_value(
                        schema
                            .get("properties")
                            .and_then(|all| all.get(name))
                            .unwrap_or(&Value::Null),
                    ),
                )
            };
            required
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .map(member)
                .collect::<Map<_, _>>()
                .into()
        }
        _ => json!("selftest"),
    }
}
