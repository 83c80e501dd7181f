//! Warnings about rules that are valid but can never match.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_types::{Class, Digest};

use super::Tool;
use super::file::{Control, PolicyFile, RoleFile, RouteFile, SpannedText};
use super::load::PolicyLoader;
use super::role::Role;
use super::route::Route;
use crate::diagnostic::Diagnostic;
use crate::resource::{Glob, NormalizedPath, Pattern, RestrictionMatch, ShellCommand};

/// Returns a warning for each pattern, tool or route in the policy that can never match.
pub(super) fn find_dead_rules(
    file: &PolicyFile,
    tools: &HashMap<String, Tool>,
    roles: &HashMap<String, Role>,
    routes: &[Arc<Route>],
    loader: &mut PolicyLoader<'_>,
) -> Vec<Diagnostic> {
    let mut dead = Vec::new();
    for (name, role_file) in &file.roles {
        if let Some(role) = roles.get(name.get_ref()) {
            lint_role(role_file, role, &tools_matching(&role.tools, tools, loader), &mut dead);
        }
    }
    for (route_file, route) in file.routes.iter().zip(routes) {
        let holders =
            route_file.get_ref().roles.as_ref().and_then(|names| loader.resolve_roles(names).ok());
        let holders: Option<Vec<_>> =
            holders.map(|names| names.iter().filter_map(|name| roles.get(name)).collect());
        let globs = match (&route.tools, &holders) {
            (Some(globs), _) => globs.clone(),
            (None, Some(holders)) => holders.iter().flat_map(|role| role.tools.clone()).collect(),
            (None, None) => vec![Glob::Any],
        };
        let mut reached = tools_matching(&globs, tools, loader);
        reached.retain(|(tool, _)| {
            holders.iter().all(|holders| holders.iter().any(|role| role.has_tool(tool)))
        });
        // If a role asks about unknown tools, any call can reach a route that names no tools.
        let asks = || {
            holders
                .clone()
                .unwrap_or_else(|| roles.values().collect())
                .iter()
                .any(|role| role.asks_about_unlisted)
        };
        if let Some(why) = lint_route(route_file.get_ref(), route, &reached, &mut dead)
            .filter(|_| route.tools.is_some() || !asks())
        {
            dead.push(Diagnostic::new(
                route_file.span(),
                format!("route `{}` can never match: {why}", route.name),
            ));
        }
    }
    dead
}

type NamedTools<'a> = Vec<(&'a str, &'a Tool)>;

fn tools_matching<'a>(
    globs: &[Glob],
    tools: &'a HashMap<String, Tool>,
    loader: &PolicyLoader<'_>,
) -> NamedTools<'a> {
    let names = globs.iter().flat_map(|glob| loader.tool_names_matching(glob));
    names
        .filter_map(|name| tools.get_key_value(name))
        .map(|(name, tool)| (name.as_str(), tool))
        .collect()
}

fn never_matches(text: &SpannedText, why: &str) -> Diagnostic {
    Diagnostic::new(text.span(), format!("`{text}` can never match: {why}"))
}

/// Warns about each pattern for a kind of resource that none of `tools` has.
fn lint_patterns(
    texts: &[SpannedText],
    patterns: &[Pattern],
    tools: &NamedTools<'_>,
    dead: &mut Vec<Diagnostic>,
) {
    for (text, pattern) in texts.iter().zip(patterns) {
        if !tools.iter().any(|(_, tool)| tool.has_resource_kind(pattern.kind)) {
            dead.push(never_matches(
                text,
                &format!(
                    "none of the tools that it applies to has a `{}` resource",
                    pattern.kind.as_str()
                ),
            ));
        }
    }
}

/// Warns about the entries in a role's lists that can never match.
fn lint_role(
    role_file: &RoleFile,
    role: &Role,
    tools: &NamedTools<'_>,
    dead: &mut Vec<Diagnostic>,
) {
    let lists = [
        (&role_file.read, &role.read),
        (&role_file.write, &role.write),
        (&role_file.run, &role.run),
        (&role_file.never, &role.never),
    ];
    // If the role's tool globs match no tool, that has been reported already.
    for (texts, patterns) in
        lists.into_iter().filter(|_| !tools.is_empty() || role.tools.is_empty())
    {
        lint_patterns(texts, patterns, tools, dead);
    }
    let root = role.root.clone().unwrap_or_else(NormalizedPath::unknown_root);
    for (text, pattern) in
        role_file.read.iter().zip(&role.read).chain(role_file.write.iter().zip(&role.write))
    {
        let Some(example) = pattern.example(&root) else { continue };
        // `?` and `[` could match the wildcard characters in the example, which would prove
        // nothing.
        let is_fixed_part = |never: &&Pattern| !never.source.contains(['?', '[']);
        if let Some(never) = role
            .never
            .iter()
            .filter(is_fixed_part)
            .find(|never| never.match_restriction(&example, &root) == RestrictionMatch::Yes)
        {
            dead.push(never_matches(
                text,
                &format!("the role's `never` list has `{}`", never.source),
            ));
        }
    }
    for text in &role_file.run {
        let words = text.get_ref().split_whitespace().map(str::to_owned).collect();
        let command = ShellCommand {
            environment_hash: Digest::default(),
            words,
            display: String::new(),
            is_repeatable: true,
            is_auxiliary: false,
        };
        if let Some(never) = role.never.iter().find(|never| never.restricts_command(&command)) {
            dead.push(never_matches(
                text,
                &format!("the role's `never` list has `{}`", never.source),
            ));
        }
    }
    for (text, (_, tool)) in role_file
        .tools
        .iter()
        .filter_map(|text| Some((text, tools.iter().find(|(name, _)| name == text.get_ref())?)))
    {
        if tool.class.is_none() && !role.asks_about_unlisted {
            dead.push(never_matches(text, "the tool has no class"));
        }
    }
}

/// Returns why `route` can never match, if it cannot. Warnings about single patterns are added to
/// `dead`.
fn lint_route(
    route_file: &RouteFile,
    route: &Route,
    tools: &NamedTools<'_>,
    dead: &mut Vec<Diagnostic>,
) -> Option<&'static str> {
    if tools.is_empty() {
        return Some("none of the route's roles has any of the route's tools");
    }
    if let Some((texts, patterns)) = route_file.touches.as_ref().zip(route.touches.as_ref()) {
        lint_patterns(texts, patterns, tools, dead);
    }
    let reaches = |tool: &Tool, class: Class| {
        let tool_class = tool.class.unwrap_or(Class::IrreversibleWrite);
        class == tool_class || (class > tool_class && tool.class_may_rise())
    };
    let classes = Class::ALL.iter().copied().filter(|class| route.matches_class(*class));
    let mut reached = classes.filter(|class| tools.iter().any(|(_, tool)| reaches(tool, *class)));
    match reached.next() {
        None => Some("none of the route's tools has any of the route's classes"),
        Some(Class::Credential)
            if route.control != Control::Deny
                && !tools.iter().any(|(name, tool)| route.lifts_credential(name, tool.class)) =>
        {
            Some(
                "the class `credential` is denied, unless a route names that class or the tool, needs approval and has a validator",
            )
        }
        Some(_) => None,
    }
}
