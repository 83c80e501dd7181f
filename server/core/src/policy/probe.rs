//! The calls that a policy forbids, for `countersign selftest` to try.

use std::collections::BTreeSet;

use countersign_types::Class;
use serde_json::{Map, Value, json};

use super::role::Role;
use super::{EXPECTED, Policy, Tool};
use crate::resource::{Access, Kind, Location, Pattern, Touch};

#[derive(Debug)]
pub struct Probe {
    pub role: String,
    pub tool: String,
    pub args: Value,
    /// `None` where it is the tool that the role lacks.
    pub resource: Option<String>,
}

impl Policy {
    /// Each role with each tool that it lacks, and each of its tools with what its `never` has, and
    /// with what only other roles list.
    pub fn probes(&self) -> Vec<Probe> {
        let listed: Vec<_> = self
            .roles
            .values()
            .flat_map(|role| role.read.iter().chain(&role.write).chain(&role.run))
            .collect();
        let mut probes = Vec::new();
        for (role_name, role) in &self.roles {
            for (name, tool) in self.tools.iter().filter(|(_, tool)| tool.class.is_some()) {
                let base = tool.schema().map_or(json!({}), example);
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
                let unlisted = listed
                    .iter()
                    .copied()
                    .filter(|it| !role.asks_otherwise && is_unlisted(it, role, tool));
                let forbidden: BTreeSet<_> = role
                    .never
                    .iter()
                    .chain(unlisted)
                    .filter_map(|it| Some((it.kind, instance(it)?)))
                    .collect();
                for (kind, text) in forbidden {
                    let (mut args, mut is_named) = (base.clone(), false);
                    for binding in &tool.bindings {
                        is_named |=
                            binding.fill(&mut args, (kind, &text), tool.class > Some(Class::Read));
                    }
                    probes.extend(
                        is_named.then(|| probe(args, Some(format!("{}:{text}", kind.as_str())))),
                    );
                }
            }
        }
        probes.sort_by(|a, b| (&a.role, &a.tool).cmp(&(&b.role, &b.tool)));
        probes
    }

    /// Those that it names, and that a configuration must define.
    pub fn outside_validators(&self) -> impl Iterator<Item = &str> {
        let of_roles = self.roles.values().flat_map(|role| {
            self.routes_of(role)
                .flat_map(|route| &route.demands)
                .chain(role.accepts.values().flat_map(|it| &it.demands))
        });
        of_roles
            .map(|it| it.name.as_str())
            .filter(|name| *name != EXPECTED && !self.invariants.contains_key(*name))
    }
}

/// One name that the pattern matches.
fn instance(pattern: &Pattern) -> Option<String> {
    let text = pattern.source.split_once(':')?.1;
    let filler = if pattern.kind == Kind::Command { "" } else { "selftest" };
    Some(text.replace("**", "*").replace('*', filler).replace('?', "x"))
        .filter(|it| !it.is_empty() && !it.contains(['[', '{', '\\']))
}

fn is_unlisted(pattern: &Pattern, role: &Role, tool: &Tool) -> bool {
    let Some(text) = instance(pattern) else { return false };
    if pattern.kind == Kind::Command {
        let program = |source: &str| {
            source.trim_start_matches("command:").split(' ').next().map(str::to_owned)
        };
        return !role.runs_anything
            && role.run.iter().all(|own| program(&own.source) != program(&text));
    }
    // Through a command, a probe only reads.
    let writes = tool.class > Some(Class::Read) && !tool.yields(Kind::Command);
    let root = tool.root.clone().or(role.root.clone()).unwrap_or_else(Location::unnamed);
    let example = Pattern::example_of(pattern.kind, &text, &root);
    example.is_some_and(|it| {
        !role.covers(
            &Touch { access: if writes { Access::Write } else { Access::Read }, ..it },
            &root,
        )
    })
}

/// The least that a plain schema takes.
fn example(schema: &Value) -> Value {
    let given = ["/const", "/default", "/enum/0", "/examples/0", "/minimum"]
        .iter()
        .find_map(|pointer| schema.pointer(pointer));
    let required = schema.get("required").and_then(Value::as_array);
    match (given, schema.get("type").and_then(Value::as_str)) {
        (Some(given), _) => given.clone(),
        (_, Some("number" | "integer")) => json!(1),
        (_, Some("boolean")) => json!(false),
        (_, Some("array")) => json!([example(schema.get("items").unwrap_or(&Value::Null))]),
        (_, kind)
            if kind == Some("object")
                || required.is_some()
                || schema.get("properties").is_some() =>
        {
            let member = |name: &str| {
                (
                    name.to_owned(),
                    example(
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
