//! Checks and compiles a `[[routes]]` entry.

use std::slice::from_ref;

use countersign_types::Class;
use toml::Spanned;

use super::{Route, RouteException};
use crate::diagnostic::Diagnostic;
use crate::policy::expression::compile_call_expression;
use crate::policy::file::{Control, ExemptionFile, RouteFile, parse_approver, parse_duration};
use crate::policy::load::PolicyLoader;
use crate::policy::protection::Protection;
use crate::policy::scopes::ScopeSettings;
use crate::policy::{EXPECTED_VALIDATOR, RequiredValidator};
use crate::resource::PatternMode;

impl Route {
    pub fn new(
        route_file: &Spanned<RouteFile>,
        loader: &mut PolicyLoader<'_>,
    ) -> Result<Self, Diagnostic> {
        let mut route = Self::with_control(route_file, route_file.get_ref().control, loader)?;
        if route.control == Control::Approve && !route.validators.is_empty() {
            route.as_allowing =
                Some(Box::new(Self::with_control(route_file, Control::Allow, loader)?));
        }
        route.protections = Protection::for_route(&route, loader);
        Ok(route)
    }

    /// Checks and compiles a route as if it had `control`, which decides how broadly its patterns
    /// match.
    fn with_control(
        route_file: &Spanned<RouteFile>,
        control: Control,
        loader: &mut PolicyLoader<'_>,
    ) -> Result<Self, Diagnostic> {
        let file = route_file.get_ref();
        let validators = check_route(route_file, loader)?;
        let quorum = file.quorum.as_ref().map_or(1, |quorum| *quorum.get_ref());
        let mode =
            if control == Control::Allow { PatternMode::Allow } else { PatternMode::Restrict };
        let named = file.approvers.iter().flatten();
        let (owner, approvers): (Vec<_>, Vec<_>) =
            named.partition(|name| name.get_ref() == "owner");
        Ok(Self {
            name: file.name.clone(),
            control,
            validators,
            as_allowing: None,
            tools: file
                .tools
                .as_ref()
                .map(|tools| loader.compile_tool_globs(tools, mode))
                .transpose()?,
            classes: file.classes.clone(),
            touches: file
                .touches
                .as_ref()
                .map(|list| loader.compile_patterns(list, mode))
                .transpose()?,
            counts_swept: file.swept.unwrap_or(true),
            when: file.when.as_ref().map(compile_call_expression).transpose()?,
            exceptions: RouteException::load_all(file, loader)?,
            protections: Vec::new(),
            scope_settings: ScopeSettings::new(&file.scopes, &file.grant_for)?,
            answer_within: file.answer_within.as_ref().map(parse_duration).transpose()?,
            commit_within: file.commit_within.as_ref().map(parse_duration).transpose()?,
            approvers: approvers.into_iter().map(parse_approver).collect::<Result<_, _>>()?,
            escalate_to: file
                .escalate_to
                .iter()
                .flatten()
                .map(parse_approver)
                .collect::<Result<_, _>>()?,
            escalate_after: file.escalate_after.as_ref().map(parse_duration).transpose()?,
            confirm_above: file.confirm_above,
            names_owner: !owner.is_empty(),
            quorum,
            four_eyes: file.four_eyes.unwrap_or(quorum > 1),
        })
    }
}

/// Checks that the keys of a route make sense together, and returns its validators and reviewer.
fn check_route(
    route_file: &Spanned<RouteFile>,
    loader: &PolicyLoader<'_>,
) -> Result<Vec<RequiredValidator>, Diagnostic> {
    let file = route_file.get_ref();
    let diagnostic =
        |what: &str| Diagnostic::new(route_file.span(), format!("route `{}` {what}", file.name));
    let lists = [&file.tools, &file.roles, &file.touches, &file.approvers, &file.escalate_to];
    if lists.iter().any(|list| list.as_ref().is_some_and(Vec::is_empty))
        || file.classes.as_ref().is_some_and(Vec::is_empty)
    {
        return Err(diagnostic("has an empty list")
            .with_help("add an item, or remove the key to match everything"));
    }
    let has_validator = file.validators.iter().any(|name| name.get_ref() != EXPECTED_VALIDATOR);
    let may_lift = file.control == Control::Approve && has_validator && file.reviewer.is_none();
    if file.control != Control::Deny
        && !may_lift
        && file.classes.as_deref() == Some(&[Class::Credential])
    {
        return Err(diagnostic("cannot lift the class `credential`").with_help(
            r#"to do that, a route needs control = "approve", a validator and no reviewer"#,
        ));
    }
    if file.reviewer.is_some() && file.control != Control::Approve {
        return Err(diagnostic("cannot have a `reviewer`").with_help(
            "a reviewer decides in place of a person, so the route needs control = \"approve\"",
        ));
    }
    let named = file
        .validators
        .iter()
        .map(|name| (name, false))
        .chain(file.reviewer.iter().map(|name| (name, true)));
    let validators: Vec<_> = named
        .map(|(name, is_reviewer)| loader.validators.resolve(name, is_reviewer, file.overrule))
        .collect::<Result<_, _>>()?;
    if (file.overrule && validators.is_empty())
        || (file.control == Control::Deny && !validators.is_empty())
    {
        return Err(diagnostic("runs no validator").with_help(
                "`validators` is only for a route that allows or approves, and `overrule` needs a validator",
            ));
    }
    for (key, is_set) in [("except", file.except.is_some()), ("exempt", !file.exempt.is_empty())] {
        if is_set && file.control != Control::Approve {
            return Err(diagnostic(&format!("cannot have `{key}`"))
                .with_help(r#"that key needs control = "approve""#));
        }
    }
    if file.quorum.as_ref().is_some_and(|quorum| *quorum.get_ref() == 0) {
        return Err(
            diagnostic("has a quorum of 0").with_help(r#"to ask nobody, write control = "allow""#)
        );
    }

    if file.escalate_to.iter().flatten().any(|name| name.get_ref() == "owner") {
        return Err(diagnostic("cannot escalate to `owner`").with_help("name a group or a person"));
    }
    Ok(validators)
}

impl RouteException {
    /// Compiles a route's `except` and `exempt` keys.
    fn load_all(file: &RouteFile, loader: &mut PolicyLoader<'_>) -> Result<Vec<Self>, Diagnostic> {
        let mut exceptions = Vec::new();
        if let Some(except) = file.except.as_ref().filter(|except| !except.is_empty()) {
            let patterns = loader.compile_patterns(except, PatternMode::Allow)?;
            exceptions.push(Self { roles: None, tools: None, patterns });
        }
        for ExemptionFile { role, tool, touches } in &file.exempt {
            let tools = tool
                .as_ref()
                .map(|tool| loader.compile_tool_globs(from_ref(tool), PatternMode::Allow));
            exceptions.push(Self {
                roles: Some(loader.resolve_roles(from_ref(role))?),
                tools: tools.transpose()?,
                patterns: loader.compile_patterns(from_ref(touches), PatternMode::Allow)?,
            });
        }
        Ok(exceptions)
    }
}
