//! Rules that load, and can never match.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_types::{Class, Digest};

use super::Tool;
use super::file::{Control, PolicyFile, RoleFile, RouteFile, Text};
use super::load::Loader;
use super::role::Role;
use super::route::Route;
use crate::mistake::Mistake;
use crate::resource::{Command, Glob, Hit, Location, Pattern};

pub(super) fn dead_rules(
    file: &PolicyFile,
    tools: &HashMap<String, Tool>,
    roles: &HashMap<String, Role>,
    routes: &[Arc<Route>],
    loader: &mut Loader<'_>,
) -> Vec<Mistake> {
    let mut dead = Vec::new();
    for (name, written) in &file.roles {
        if let Some(role) = roles.get(name.get_ref()) {
            in_role(written, role, &named(&role.tools, tools, loader), &mut dead);
        }
    }
    for (written, route) in file.routes.iter().zip(routes) {
        let holders = written.get_ref().roles.as_ref().and_then(|names| loader.roles(names).ok());
        let holders: Option<Vec<_>> =
            holders.map(|names| names.iter().filter_map(|name| roles.get(name)).collect());
        let globs = match (&route.tools, &holders) {
            (Some(globs), _) => globs.clone(),
            (None, Some(holders)) => holders.iter().flat_map(|role| role.tools.clone()).collect(),
            (None, None) => vec![Glob::Any],
        };
        let mut reached = named(&globs, tools, loader);
        reached.retain(|(tool, _)| {
            holders.iter().all(|holders| holders.iter().any(|role| role.has_tool(tool)))
        });
        // A role that asks about unknown tools can bring any call to a route that names none.
        let asks = || {
            holders
                .clone()
                .unwrap_or_else(|| roles.values().collect())
                .iter()
                .any(|role| role.asks_otherwise)
        };
        if let Some(why) = route_fault(written.get_ref(), route, &reached, &mut dead)
            .filter(|_| route.tools.is_some() || !asks())
        {
            dead.push(Mistake::new(
                written.span(),
                format!("route `{}` can never match: {why}", route.name),
            ));
        }
    }
    dead
}

type Named<'a> = Vec<(&'a str, &'a Tool)>;

fn named<'a>(globs: &[Glob], tools: &'a HashMap<String, Tool>, loader: &Loader<'_>) -> Named<'a> {
    let names = globs.iter().flat_map(|glob| loader.tools_matching(glob));
    names
        .filter_map(|name| tools.get_key_value(name))
        .map(|(name, tool)| (name.as_str(), tool))
        .collect()
}

fn never_matches(text: &Text, why: &str) -> Mistake {
    Mistake::new(text.span(), format!("`{text}` can never match: {why}"))
}

fn unreached(texts: &[Text], patterns: &[Pattern], tools: &Named<'_>, dead: &mut Vec<Mistake>) {
    for (text, pattern) in texts.iter().zip(patterns) {
        if !tools.iter().any(|(_, tool)| tool.yields(pattern.kind)) {
            dead.push(never_matches(
                text,
                &format!("none of its tools has a `{}` among its resources", pattern.kind.as_str()),
            ));
        }
    }
}

fn in_role(written: &RoleFile, role: &Role, tools: &Named<'_>, dead: &mut Vec<Mistake>) {
    let lists = [
        (&written.read, &role.read),
        (&written.write, &role.write),
        (&written.run, &role.run),
        (&written.never, &role.never),
    ];
    // With no tool that the policy can see, the glob that names none has been reported already.
    for (texts, patterns) in
        lists.into_iter().filter(|_| !tools.is_empty() || role.tools.is_empty())
    {
        unreached(texts, patterns, tools, dead);
    }
    let root = role.root.clone().unwrap_or_else(Location::unnamed);
    for (text, pattern) in
        written.read.iter().zip(&role.read).chain(written.write.iter().zip(&role.write))
    {
        let Some(example) = pattern.example(&root) else { continue };
        // These could match the text of a wildcard, which would prove nothing.
        let is_fixed_part = |never: &&Pattern| !never.source.contains(['?', '[']);
        if let Some(never) = role
            .never
            .iter()
            .filter(is_fixed_part)
            .find(|never| never.hits(&example, &root) == Hit::Yes)
        {
            dead.push(never_matches(text, &format!("`never` has `{}`", never.source)));
        }
    }
    for text in &written.run {
        let words = text.get_ref().split_whitespace().map(str::to_owned).collect();
        let command = Command {
            environment: Digest::default(),
            words,
            shown: String::new(),
            is_repeatable: true,
            is_scaffold: false,
        };
        if let Some(never) = role.never.iter().find(|never| never.hits_command(&command)) {
            dead.push(never_matches(text, &format!("`never` has `{}`", never.source)));
        }
    }
    for (text, (_, tool)) in written
        .tools
        .iter()
        .filter_map(|text| Some((text, tools.iter().find(|(name, _)| name == text.get_ref())?)))
    {
        if tool.class.is_none() && !role.asks_otherwise {
            dead.push(never_matches(text, "the tool has no class"));
        }
    }
}

fn route_fault(
    written: &RouteFile,
    route: &Route,
    tools: &Named<'_>,
    dead: &mut Vec<Mistake>,
) -> Option<&'static str> {
    if tools.is_empty() {
        return Some("its roles have none of its tools");
    }
    if let Some((texts, patterns)) = written.touches.as_ref().zip(route.touches.as_ref()) {
        unreached(texts, patterns, tools, dead);
    }
    let reaches = |tool: &Tool, class: Class| {
        let own = tool.class.unwrap_or(Class::IrreversibleWrite);
        class == own || (class > own && tool.may_rise())
    };
    let classes = Class::ALL.iter().copied().filter(|class| route.names_class(*class));
    let mut reached = classes.filter(|class| tools.iter().any(|(_, tool)| reaches(tool, *class)));
    match reached.next() {
        None => Some("none of its tools has one of its classes"),
        Some(Class::Credential)
            if route.control != Control::Deny
                && !tools.iter().any(|(name, tool)| route.lifts_credential(name, tool.class)) =>
        {
            Some(
                "the class `credential` is denied, unless a route that names it or the tool asks, and has a validator",
            )
        }
        Some(_) => None,
    }
}
