//! The last stage of evaluation: routes and class defaults decide whether a call needs approval.
//!
//! The verdict never depends on the order of the routes.

use std::cell::LazyCell;

use countersign_types::{Class, Reason, Scope};

use super::analysis::without_duplicates;
use super::authorize::{ApprovalCause, credential_denial};
use super::evaluate::Refusal;
use super::file::Control;
use super::protection::{ExtendedRoute, RouteExtension};
use super::route::{Requester, Route};
use super::{
    ApprovalRequest, CallAnalysis, Decision, Denial, Evidence, MeasuredCall, Policy,
    RequiredValidator, RuleId, Verdict,
};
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

/// The routes that have a say in one call, each list sorted by name.
struct CallRoutes<'a> {
    matched: Vec<RouteMatch<'a>>,
    /// The routes that extend to the call. They were written for other calls, so they can only add
    /// approvers and narrow the scopes and time limits.
    extended: Vec<ExtendedRoute<'a>>,
}

impl Policy {
    /// Applies the routes, budgets and class defaults to a call that its roles do not deny.
    /// `role_causes` are the reasons for which those roles need approval.
    pub(super) fn route<'a>(
        &'a self,
        measured: MeasuredCall<'a>,
        evidence: &Evidence,
        role_causes: Vec<ApprovalCause<'a>>,
    ) -> Result<Decision, Refusal> {
        let MeasuredCall { call, analysis, .. } = measured;
        let is_undo = evidence.undo.is_some();
        let (matched, condition_failure) = self.matching_routes(measured);
        let routes = CallRoutes { matched, extended: self.extended_routes(measured, is_undo) };
        routes.check_denials(analysis)?;

        // An undo is not charged to any budget.
        let charges = if is_undo { Ok(Vec::new()) } else { self.charges(measured) };
        let exceeded = self.exceeded_budget(charges.as_deref().unwrap_or(&[]), evidence.budgets);
        let mut forced = Vec::new();
        if let Some(budget) = exceeded {
            let why = format!("over {}", budget.title);
            if budget.is_hard {
                return Err(Refusal::denied(
                    budget.rule_id(),
                    Denial::new(Reason::OverBudget, why),
                ));
            }
            forced.push((budget.rule_id(), why));
        }
        if let Some(failure) = condition_failure {
            return Err(failure);
        }
        let charges = charges?;
        routes.check_credentials(measured)?;

        forced.extend(
            evidence.forced_approval_reason.clone().map(|why| (RuleId::ForcedApproval, why)),
        );
        let is_forced = !forced.is_empty() || analysis.class() == Class::Credential;
        let needs_person = is_forced || !role_causes.is_empty() || routes.need_a_person(analysis);
        let validators = routes.validators(needs_person);

        let mut causes = Vec::new();
        for (rule, why) in forced {
            let cause = |part| ApprovalCause::for_part(part, rule.clone(), why.clone());
            causes.extend(analysis.parts.iter().map(cause));
        }
        causes.extend(role_causes);
        routes.add_causes(analysis, &mut causes);

        let Some(first) = causes.first() else {
            let rule = match routes.with_control(Control::Allow).next() {
                Some(found) => found.route.rule_id(),
                None => RuleId::RoleLists { role: call.role.to_owned() },
            };
            let verdict = Verdict::Allowed { why: rule.to_string(), validators };
            return Ok(Decision { verdict, rule, facts: None, charges });
        };
        let request = self.approval_request(measured, &routes, &causes, is_forced)?;
        let verdict = Verdict::NeedsApproval(Box::new(ApprovalRequest { validators, ..request }));
        Ok(Decision { verdict, rule: first.rule_id.clone(), facts: None, charges })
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

    /// Works out the approvers, scopes and time limits for a call that needs approval. If
    /// `is_forced`, no grant is offered. The caller fills in the validators.
    fn approval_request(
        &self,
        measured: MeasuredCall<'_>,
        routes: &CallRoutes<'_>,
        causes: &[ApprovalCause<'_>],
        is_forced: bool,
    ) -> Result<ApprovalRequest, Refusal> {
        let MeasuredCall { call, analysis, .. } = measured;
        let root = &analysis.dirs.root;
        let mut requirements = Vec::new();
        for route in routes.matched_routes().chain(routes.extended_routes()) {
            let Some(requirement) = route.requirement(call) else {
                let why = format!(
                    "route `{}` needs approval from the agent's owner, but the agent has no owner",
                    route.name
                );
                return Err(Refusal::blocked(route.rule_id(), why));
            };
            requirements.push(requirement);
        }

        let resources = without_duplicates(
            causes.iter().flat_map(|cause| cause.resource_names(root)).collect(),
        );
        let is_repeatable = |cause: &ApprovalCause<'_>| {
            cause.part.command.as_ref().is_none_or(|command| command.is_repeatable)
        };
        let offers_grant = !is_forced && causes.iter().all(is_repeatable);
        let needs = causes.iter().filter(|_| offers_grant).flat_map(|cause| cause.needs(root));

        let settings = Vec::from_iter(routes.matched_routes().map(|route| &route.scope_settings));
        let role_limits = analysis.roles.iter().map(|(_, role)| &role.scope_settings);
        let route_limits = routes.extended_routes().map(|route| &route.scope_settings);
        let limits = Vec::from_iter(role_limits.chain(route_limits));
        let (mut scopes, grant_for) = self.offered_scopes(analysis.class(), &settings, &limits);
        scopes.retain(|scope| match scope {
            Scope::Once => true,
            Scope::Resource => offers_grant && !resources.is_empty(),
            Scope::Call | Scope::Run | Scope::Policy => offers_grant,
        });

        let mut request = ApprovalRequest {
            why: causes.first().map(|cause| cause.why.clone()).unwrap_or_default(),
            resources,
            scopes,
            needs: needs.collect(),
            grant_for,
            validators: Vec::new(),
            requirements: Vec::new(),
            escalate_after: routes.matched_routes().filter_map(|route| route.escalate_after).min(),
            confirm_above: routes
                .lowest_limit(|route| route.confirm_above, ApprovalRequest::DEFAULT_CONFIRM_ABOVE),
            answer_within: routes
                .lowest_limit(|route| route.answer_within, ApprovalRequest::DEFAULT_ANSWER_WITHIN),
            commit_within: routes
                .lowest_limit(|route| route.commit_within, ApprovalRequest::DEFAULT_COMMIT_WITHIN),
        };
        request.add_requirements(requirements);
        Ok(request)
    }
}

impl<'a> CallRoutes<'a> {
    fn with_control(&self, control: Control) -> impl Iterator<Item = &RouteMatch<'a>> {
        self.matched.iter().filter(move |found| found.control == control)
    }

    fn matched_routes(&self) -> impl Iterator<Item = &'a Route> {
        self.matched.iter().map(|found| found.route)
    }

    fn extended_routes(&self) -> impl Iterator<Item = &'a Route> {
        self.extended.iter().map(|found| found.route)
    }

    /// Refuses the call if a route that matches it, or extends to it, denies it.
    fn check_denials(&self, analysis: &CallAnalysis<'_>) -> Result<(), Refusal> {
        if let Some(found) = self.with_control(Control::Deny).next() {
            return Err(route_denial(found.route, found.parts(analysis).collect(), analysis));
        }
        if let Some(found) =
            self.extended.iter().find(|found| found.strictest() == RouteExtension::Deny)
        {
            let parts = found.parts_with(analysis, RouteExtension::Deny).collect();
            return Err(route_denial(found.route, parts, analysis));
        }
        Ok(())
    }

    /// Refuses the call if it has a part of class `credential` that, for any of its roles, no route
    /// lets people approve.
    fn check_credentials(&self, measured: MeasuredCall<'_>) -> Result<(), Refusal> {
        let MeasuredCall { call, analysis, .. } = measured;
        let tool_class = analysis.tool.and_then(|tool| tool.class);
        let is_lifted = |part: &CallPart| {
            analysis.roles.iter().all(|(role, _)| {
                self.with_control(Control::Approve).any(|found| {
                    found.requester.role == *role
                        && found.route.lifts_credential(call.tool, tool_class)
                        && found.route.fully_covers(part, found.requester)
                })
            })
        };
        if analysis.parts.iter().filter(|part| part.class == Class::Credential).all(is_lifted) {
            Ok(())
        } else {
            Err(credential_denial().into())
        }
    }

    /// Returns whether a route with `control` matches, for `role`, the part with `index`.
    fn has_match(&self, control: Control, role: &str, index: usize) -> bool {
        self.with_control(control)
            .any(|found| found.requester.role == role && found.applies.get(index) == Some(&true))
    }

    /// Returns whether the routes and class defaults ask about anything that no machine reviewer
    /// may decide.
    fn need_a_person(&self, analysis: &CallAnalysis<'_>) -> bool {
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
    fn validators(&self, needs_person: bool) -> Vec<RequiredValidator> {
        let named = self.matched_routes().flat_map(|route| &route.validators);
        let mut validators: Vec<_> =
            named.filter(|validator| !(validator.is_reviewer && needs_person)).cloned().collect();
        RequiredValidator::merge(&mut validators);
        validators
    }

    /// Adds the reasons for approval that come from routes, and then those from class defaults.
    fn add_causes(&self, analysis: &'a CallAnalysis<'_>, causes: &mut Vec<ApprovalCause<'a>>) {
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
    fn lowest_limit<T: Ord>(&self, limit: impl Fn(&Route) -> Option<T>, default: T) -> T {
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

/// Returns the denial for `parts`, which `route` denies. It names the first resource that matches
/// the route.
fn route_denial(route: &Route, parts: Vec<&CallPart>, analysis: &CallAnalysis<'_>) -> Refusal {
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
    let rule = route.rule_id();
    let denial = Denial::new(reason, rule.to_string()).with_resource(resource);
    Refusal::denied(rule, denial)
}
