//! The last stage of evaluation: routes and class defaults decide whether a call needs approval.
//!
//! The verdict never depends on the order of the routes.

use std::cell::LazyCell;

use countersign_types::{Class, Reason, Scope};

use super::analysis::without_duplicates;
use super::authorize::ApprovalCause;
use super::file::Control;
use super::protection::RouteExtension;
use super::route::{Requester, Route};
use super::{ApprovalRequest, Call, CallAnalysis, Denial, Policy, RequiredValidator, Verdict};
use crate::grant::ApprovalRule;
use crate::resource::{CallPart, ResourceKind, RestrictionMatch, TouchedResource};

/// A route that matches a call, and the parts of the call that it matches.
struct RouteMatch<'a> {
    route: &'a Route,
    requester: Requester<'a>,
    /// The route's control, except that `Deny` becomes `Approve` if a shell glob only might match.
    control: Control,
    /// Whether the route matches each part of the call, in the order of the parts.
    applies: Vec<bool>,
}

/// The routes that set the approvers, scopes and time limits for a call that needs approval.
struct AskingRoutes<'a> {
    matched: Vec<&'a Route>,
    /// The routes that extend to the call. They were written for other calls, so they can only add
    /// approvers and narrow the scopes and time limits.
    extended: Vec<&'a Route>,
    validators: Vec<RequiredValidator>,
}

impl Policy {
    /// Returns the verdict for an analyzed call.
    ///
    /// A denial by a role, a route or a budget comes first. An expression that fails then blocks
    /// the call. Otherwise the call needs approval if anything asks for it, and is allowed if
    /// nothing does.
    pub fn decide(&self, call: &Call<'_>, analysis: &CallAnalysis<'_>) -> Verdict {
        let mut causes = match self.check_roles(analysis) {
            Ok(causes) => causes,
            Err(denial) => return Verdict::Denied(denial),
        };
        let (matches, failure) = self.matching_routes(call, analysis);
        let matches_with = |control| matches.iter().filter(move |found| found.control == control);
        if let Some(found) = matches_with(Control::Deny).next() {
            return Verdict::Denied(route_denial(
                found.route,
                found.parts(analysis).collect(),
                analysis,
            ));
        }
        let extended = self.extended_routes(call, analysis);
        if let Some(found) = extended.iter().find(|found| found.strictest() == RouteExtension::Deny)
        {
            let parts = found.parts_with(analysis, RouteExtension::Deny).collect();
            return Verdict::Denied(route_denial(found.route, parts, analysis));
        }
        let exceeded_budget = analysis.exceeded_budget.and_then(|index| self.budgets.get(index));
        if let Some(budget) = exceeded_budget.filter(|budget| budget.is_hard) {
            return Verdict::Denied(Denial::new(
                Reason::OverBudget,
                format!("over {}", budget.title),
            ));
        }
        if let Some(why) = failure.or_else(|| self.charges(call, analysis).err()) {
            return Verdict::Blocked { reason: Reason::PolicyError, why };
        }

        let is_lifted = |part: &CallPart| {
            let lifts = |found: &RouteMatch<'_>| {
                found.route.lifts_credential(call.tool, analysis.tool.and_then(|tool| tool.class))
                    && found.route.fully_covers(part, found.requester)
            };
            analysis.roles.iter().all(|(role, _)| {
                matches_with(Control::Approve)
                    .any(|found| found.requester.role == *role && lifts(found))
            })
        };
        if !analysis.parts.iter().filter(|part| part.class == Class::Credential).all(is_lifted) {
            return Verdict::Denied(Denial::for_credential_class());
        }

        let over_budget = exceeded_budget.map(|budget| format!("over {}", budget.title));
        let forced_reasons = over_budget.into_iter().chain(analysis.forced_approval_reason.clone());
        let for_every_part = |why: String| {
            analysis.parts.iter().map(move |part| ApprovalCause::for_part(part, why.clone()))
        };
        let is_forced = exceeded_budget.is_some()
            || analysis.forced_approval_reason.is_some()
            || analysis.class() == Class::Credential;
        let is_reviewed = |found: &RouteMatch<'_>| {
            found.route.has_reviewer()
                && found.parts(analysis).all(|part| found.route.fully_covers(part, found.requester))
        };
        let mut needs_person =
            is_forced || !causes.is_empty() || !matches_with(Control::Approve).all(is_reviewed);
        causes.splice(..0, forced_reasons.flat_map(for_every_part));
        for found in matches_with(Control::Approve) {
            causes.extend(found.parts(analysis).map(|part| route_cause(found.route, part)));
        }
        for found in &extended {
            needs_person |= found.strictest() == RouteExtension::Ask || !found.route.has_reviewer();
            let parts = found.parts_with(analysis, RouteExtension::Ask);
            causes.extend(parts.map(|part| route_cause(found.route, part)));
        }
        for (index, part) in analysis.parts.iter().enumerate() {
            let has_match = |role: &str, control| {
                matches_with(control).any(|found| {
                    found.requester.role == role && found.applies.get(index) == Some(&true)
                })
            };
            let mut not_allowed = analysis
                .roles
                .iter()
                .filter(|(role, _)| !has_match(role, Control::Allow))
                .peekable();
            if part.class >= Class::IrreversibleWrite && not_allowed.peek().is_some() {
                needs_person |= !not_allowed.all(|(role, _)| has_match(role, Control::Approve));
                causes.push(ApprovalCause::for_part(
                    part,
                    format!("the default for class `{}`", part.class),
                ));
            }
        }
        let named = matches.iter().flat_map(|found| &found.route.validators);
        let mut validators: Vec<_> =
            named.filter(|validator| !(validator.is_reviewer && needs_person)).cloned().collect();
        RequiredValidator::merge(&mut validators);
        if !causes.is_empty() {
            let routes = AskingRoutes {
                matched: matches.iter().map(|found| found.route).collect(),
                extended: extended.iter().map(|found| found.route).collect(),
                validators,
            };
            return request_approval(self, call, analysis, routes, &causes, is_forced);
        }
        let why = match matches_with(Control::Allow).next() {
            Some(found) => format!("route `{}`", found.route.name),
            None => format!("the lists of role `{}`", call.role),
        };
        Verdict::Allowed { why, validators }
    }

    /// Returns the routes that match the call, sorted by name, and the error of a `when` condition
    /// if one failed.
    fn matching_routes<'a>(
        &'a self,
        call: &Call<'a>,
        analysis: &'a CallAnalysis<'_>,
    ) -> (Vec<RouteMatch<'a>>, Option<String>) {
        let mut matches = Vec::new();
        let mut failures = Vec::new();
        for (name, role) in &analysis.roles {
            let root = analysis.root_of(role);
            let requester = Requester { role: name, tool: call.tool, root };
            let variables = LazyCell::new(|| analysis.variables(call, name, root));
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
                    Err(cause) => failures
                        .push(format!("the condition of route `{}` failed: {cause}", route.name)),
                }
            }
        }
        matches.sort_by_key(|found| &found.route.name);
        (matches, failures.into_iter().min())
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

/// Returns the approval cause for a part that `route` asks about.
fn route_cause<'a>(route: &Route, part: &'a CallPart) -> ApprovalCause<'a> {
    let why = format!("route `{}`", route.name);
    ApprovalCause {
        rule: ApprovalRule::Route(route.name.clone()),
        ..ApprovalCause::for_part(part, why)
    }
}

/// Returns the denial for `parts`, which `route` denies. It names the first resource that matches
/// the route.
fn route_denial(route: &Route, parts: Vec<&CallPart>, analysis: &CallAnalysis<'_>) -> Denial {
    let patterns = || route.touches.iter().flatten();
    let reason =
        patterns().next().map_or(Reason::ForbiddenClass, |first| first.kind.denial_reason());
    let root = &analysis.dirs.root;
    let is_hit = |touch: &&TouchedResource| {
        patterns().any(|pattern| pattern.match_restriction(touch, root) > RestrictionMatch::No)
    };
    let hit = parts.iter().flat_map(|part| &part.touches).find(is_hit);
    let resource = hit
        .map(|touch| touch.name(root))
        .or_else(|| parts.iter().find_map(|part| part.resource_names(root).next()));
    Denial::new(reason, format!("route `{}`", route.name)).with_resource(resource)
}

/// Returns the verdict for a call that needs approval, with its approvers, scopes and time limits.
/// If `is_once_only`, no grant is offered.
fn request_approval(
    policy: &Policy,
    call: &Call<'_>,
    analysis: &CallAnalysis<'_>,
    AskingRoutes { matched, extended, validators: demands }: AskingRoutes<'_>,
    causes: &[ApprovalCause<'_>],
    is_once_only: bool,
) -> Verdict {
    let mut requirements = Vec::new();
    for route in matched.iter().chain(&extended) {
        let Some(requirement) = route.requirement(call) else {
            let why = format!(
                "route `{}` needs approval from the agent's owner, but the agent has no owner",
                route.name
            );
            return Verdict::Blocked { reason: Reason::PolicyError, why };
        };
        requirements.push(requirement);
    }

    let resources = without_duplicates(
        causes.iter().flat_map(|cause| cause.resource_names(&analysis.dirs.root)).collect(),
    );

    let is_repeatable = |cause: &ApprovalCause<'_>| {
        cause.part.command.as_ref().is_none_or(|command| command.is_repeatable)
    };
    let is_once_only = is_once_only || !causes.iter().all(is_repeatable);
    let needs =
        causes.iter().filter(|_| !is_once_only).flat_map(|cause| cause.needs(&analysis.dirs.root));
    let of_routes = Vec::from_iter(matched.iter().map(|route| &route.scope_settings));
    let of_roles = analysis.roles.iter().map(|(_, role)| &role.scope_settings);
    let limits = Vec::from_iter(of_roles.chain(extended.iter().map(|route| &route.scope_settings)));
    let (mut scopes, grant_for) = policy.offered_scopes(analysis.class(), &of_routes, &limits);
    scopes.retain(|scope| {
        *scope == Scope::Once
            || !(is_once_only || (*scope == Scope::Resource && resources.is_empty()))
    });
    let routes = (matched.as_slice(), extended.as_slice());
    let mut request = ApprovalRequest {
        why: causes.first().map(|cause| cause.why.clone()).unwrap_or_default(),
        scopes,
        needs: needs.collect(),
        grant_for,
        escalate_after: matched.iter().filter_map(|route| route.escalate_after).min(),
        confirm_above: lowest_limit(
            routes,
            |route| route.confirm_above,
            ApprovalRequest::DEFAULT_CONFIRM_ABOVE,
        ),
        resources,
        validators: demands,
        requirements: Vec::new(),
        answer_within: lowest_limit(
            routes,
            |route| route.answer_within,
            ApprovalRequest::DEFAULT_ANSWER_WITHIN,
        ),
        commit_within: lowest_limit(
            routes,
            |route| route.commit_within,
            ApprovalRequest::DEFAULT_COMMIT_WITHIN,
        ),
    };
    request.add_requirements(requirements);
    Verdict::NeedsApproval(Box::new(request))
}

/// Returns the lowest limit of the matched routes, or `default` if they set none. An extended route
/// can only lower that value.
fn lowest_limit<T: Ord>(
    (matched, extended): (&[&Route], &[&Route]),
    limit: impl Fn(&Route) -> Option<T>,
    default: T,
) -> T {
    let matched_limit = matched.iter().filter_map(|route| limit(route)).min().unwrap_or(default);
    extended.iter().filter_map(|route| limit(route)).fold(matched_limit, T::min)
}
