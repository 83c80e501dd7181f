//! Finds the routes that have a say in one call, and what they require of it together.

use std::cell::LazyCell;

use countersign_types::{Class, Reason};

use super::approval_cause::ApprovalCause;
use super::authorize::credential_denial;
use super::denial_text::Attempt;
use super::evaluate::Refusal;
use super::file::Control;
use super::protection::{ExtendedRoute, RouteExtension};
use super::route::{Requester, Route};
use super::{CallAnalysis, Denial, MeasuredCall, Policy, RequiredValidator, RuleId};
use crate::resource::{CallPart, NormalizedPath, ResourceKind, RestrictionMatch, TouchedResource};

/// A route that matches a call, and the parts of the call that it matches.
struct RouteMatch<'a> {
    route: &'a Route,
    requester: Requester<'a>,
    /// The route's control, except that `Deny` becomes `Approve` if a shell glob only might match.
    control: Control,
    /// Whether the route matches each part of the call, in the order of the parts.
    applies: Vec<bool>,
}

/// The routes that have a say in one call, each list sorted by name.
pub(super) struct CallRoutes<'a> {
    matched: Vec<RouteMatch<'a>>,
    /// The routes that extend to the call. They were written for other calls, so they can only add
    /// approvers and narrow the scopes and time limits.
    extended: Vec<ExtendedRoute<'a>>,
    /// The refusal for a route whose `when` failed to evaluate, if there was one.
    condition_failure: Option<Refusal>,
}

impl Policy {
    /// Returns the routes that match the call, and those that extend to it.
    pub(super) fn routes_for<'a>(
        &'a self,
        measured: MeasuredCall<'a>,
        is_undo: bool,
    ) -> CallRoutes<'a> {
        let (matched, condition_failure) = self.matching_routes(measured);
        CallRoutes { matched, extended: self.extended_routes(measured, is_undo), condition_failure }
    }

    /// Returns the routes that match the call, sorted by name, and the failure of a `when`
    /// condition if there was one.
    fn matching_routes<'a>(
        &'a self,
        measured: MeasuredCall<'a>,
    ) -> (Vec<RouteMatch<'a>>, Option<Refusal>) {
        let MeasuredCall { call, analysis, .. } = measured;
        let mut matches = Vec::new();
        let mut failures = Vec::new();
        for (name, role) in &analysis.roles {
            let root = analysis.root_of(role);
            let requester = Requester { role: name, tool: call.tool, root };
            let variables = LazyCell::new(|| measured.variables(name, root));
            for route in self.routes_of(role).filter(|route| route.matches_tool(call.tool)) {
                let applies: Vec<_> = analysis
                    .parts
                    .iter()
                    .map(|part| route.matches_part(part, requester, RestrictionMatch::Maybe))
                    .collect();
                if !applies.contains(&true) {
                    continue;
                }
                // If a shell glob only might match a denied path, a person decides, as with a
                // `never` pattern.
                let denies = |(part, applies): (&CallPart, &bool)| {
                    *applies
                        && (!role.asks_when_unsure(part, ResourceKind::Command)
                            || route.matches_part(part, requester, RestrictionMatch::Yes))
                };
                let is_unsure = route.control == Control::Deny
                    && !analysis.parts.iter().zip(&applies).any(denies);
                let control = if is_unsure { Control::Approve } else { route.control };
                match route.when.as_ref().map_or(Ok(true), |when| when.is_true(&variables)) {
                    Ok(true) => matches.push(RouteMatch { route, requester, control, applies }),
                    Ok(false) => {}
                    Err(cause) => {
                        let why =
                            format!("the condition of route `{}` failed: {cause}", route.name);
                        failures.push((why, route));
                    }
                }
            }
        }
        matches.sort_by_key(|found| &found.route.name);
        let failure = failures.into_iter().min_by(|(a, _), (b, _)| a.cmp(b));
        (matches, failure.map(|(why, route)| Refusal::blocked(route.rule_id(), why)))
    }
}

impl<'a> CallRoutes<'a> {
    fn with_control(&self, control: Control) -> impl Iterator<Item = &RouteMatch<'a>> {
        self.matched.iter().filter(move |found| found.control == control)
    }

    pub fn matched_routes(&self) -> impl Iterator<Item = &'a Route> {
        self.matched.iter().map(|found| found.route)
    }

    pub fn extended_routes(&self) -> impl Iterator<Item = &'a Route> {
        self.extended.iter().map(|found| found.route)
    }

    /// Refuses the call if a route that matches it, or extends to it, denies it.
    pub fn check_denials(&self, measured: MeasuredCall<'_>) -> Result<(), Refusal> {
        let MeasuredCall { call, analysis, .. } = measured;
        let root = &analysis.dirs.root;
        if let Some(found) = self.with_control(Control::Deny).next() {
            let parts: Vec<_> = found.parts(analysis).collect();
            return Err(route_denial(found.route, found.requester.role, &parts, root));
        }
        if let Some(found) =
            self.extended.iter().find(|found| found.strictest() == RouteExtension::Deny)
        {
            let parts: Vec<_> = found.parts_with(analysis, RouteExtension::Deny).collect();
            return Err(route_denial(found.route, call.role, &parts, root));
        }
        Ok(())
    }

    /// Refuses the call if the `when` of a route failed to evaluate.
    pub fn check_conditions(&self) -> Result<(), Refusal> {
        self.condition_failure.clone().map_or(Ok(()), Err)
    }

    /// Refuses the call if it has a part of class `credential` that, for any of its roles, no route
    /// lets people approve.
    pub fn check_credentials(&self, measured: MeasuredCall<'_>) -> Result<(), Refusal> {
        let MeasuredCall { call, analysis, .. } = measured;
        let tool_class = analysis.tool.and_then(|tool| tool.class);
        for part in analysis.parts.iter().filter(|part| part.class == Class::Credential) {
            for (role, _) in &analysis.roles {
                let is_lifted = self.with_control(Control::Approve).any(|found| {
                    found.requester.role == *role
                        && found.route.lifts_credential(call.tool, tool_class)
                        && found.route.fully_covers(part, found.requester)
                });
                if !is_lifted {
                    return Err(credential_denial(role, part, &analysis.dirs.root).into());
                }
            }
        }
        Ok(())
    }

    /// Returns the first matched route that allows the call, if there is one.
    pub fn first_allowing(&self) -> Option<&'a Route> {
        self.with_control(Control::Allow).next().map(|found| found.route)
    }

    /// Returns whether a route with `control` matches, for `role`, the part with `index`.
    fn has_match(&self, control: Control, role: &str, index: usize) -> bool {
        self.with_control(control)
            .any(|found| found.requester.role == role && found.applies.get(index) == Some(&true))
    }

    /// Returns whether the routes and class defaults ask about anything that no machine reviewer
    /// may decide.
    pub fn need_a_person(&self, analysis: &CallAnalysis<'_>) -> bool {
        let is_reviewed = |found: &RouteMatch<'_>| {
            found.route.has_reviewer()
                && found.parts(analysis).all(|part| found.route.fully_covers(part, found.requester))
        };
        let extension_needs_person = |found: &ExtendedRoute<'_>| {
            found.strictest() == RouteExtension::Ask || !found.route.has_reviewer()
        };
        let default_needs_person = |(index, part): (usize, &CallPart)| {
            part.class >= Class::IrreversibleWrite
                && analysis.roles.iter().any(|(role, _)| {
                    !self.has_match(Control::Allow, role, index)
                        && !self.has_match(Control::Approve, role, index)
                })
        };
        !self.with_control(Control::Approve).all(is_reviewed)
            || self.extended.iter().any(extension_needs_person)
            || analysis.parts.iter().enumerate().any(default_needs_person)
    }

    /// Returns the validators of the matched routes. Reviewers are left out if `needs_person`.
    pub fn validators(&self, needs_person: bool) -> Vec<RequiredValidator> {
        let named = self.matched_routes().flat_map(|route| &route.validators);
        let mut validators: Vec<_> =
            named.filter(|validator| !(validator.is_reviewer && needs_person)).cloned().collect();
        RequiredValidator::merge(&mut validators);
        validators
    }

    /// Adds the reasons for approval that come from routes, and then those from class defaults.
    pub fn add_causes(&self, analysis: &'a CallAnalysis<'_>, causes: &mut Vec<ApprovalCause<'a>>) {
        for found in self.with_control(Control::Approve) {
            let parts = found.parts(analysis);
            causes.extend(parts.map(|part| ApprovalCause::from_rule(part, found.route.rule_id())));
        }
        for found in &self.extended {
            let parts = found.parts_with(analysis, RouteExtension::Ask);
            causes.extend(parts.map(|part| ApprovalCause::from_rule(part, found.route.rule_id())));
        }
        for (index, part) in analysis.parts.iter().enumerate() {
            if part.class >= Class::IrreversibleWrite
                && !analysis
                    .roles
                    .iter()
                    .all(|(role, _)| self.has_match(Control::Allow, role, index))
            {
                causes.push(ApprovalCause::from_rule(part, RuleId::ClassDefault(part.class)));
            }
        }
    }

    /// Returns the lowest limit of the matched routes, or `default` if they set none. An extended
    /// route can only lower that value.
    pub fn lowest_limit<T: Ord>(&self, limit: impl Fn(&Route) -> Option<T>, default: T) -> T {
        let matched_limit = self.matched_routes().filter_map(&limit).min().unwrap_or(default);
        self.extended_routes().filter_map(&limit).fold(matched_limit, T::min)
    }
}

impl RouteMatch<'_> {
    fn parts<'a>(&self, analysis: &'a CallAnalysis<'_>) -> impl Iterator<Item = &'a CallPart> {
        analysis
            .parts
            .iter()
            .zip(&self.applies)
            .filter(|(_, applies)| **applies)
            .map(|(part, _)| part)
    }
}

/// Returns the denial of `parts` to `role` by `route`. It names the first resource that matches the
/// route, or else the first of the parts.
fn route_denial(route: &Route, role: &str, parts: &[&CallPart], root: &NormalizedPath) -> Refusal {
    let patterns = || route.touches.iter().flatten();
    let reason =
        patterns().next().map_or(Reason::ForbiddenClass, |first| first.kind.denial_reason());
    let is_hit = |touch: &&TouchedResource| {
        patterns().any(|pattern| pattern.match_restriction(touch, root) > RestrictionMatch::No)
    };
    let hit = parts.iter().flat_map(|part| &part.touches).find(is_hit);
    let resource = hit
        .map(|touch| touch.name(root))
        .or_else(|| parts.iter().find_map(|part| part.resource_names(root).next()));
    let attempt = match (hit, parts.first()) {
        (Some(touch), _) => Attempt::touch(touch, root),
        (None, Some(part)) => Attempt::part(part, root),
        (None, None) => Attempt::unnamed(),
    };
    let why = attempt.denied(role, format!("route `{}` denies it", route.name));
    Refusal::denied(route.rule_id(), Denial::new(reason, why).with_resource(resource))
}
