//! The last stage of evaluation: routes and class defaults decide whether a call needs approval.
//!
//! The verdict never depends on the order of the routes.

use countersign_types::{Class, Reason, Scope};

use super::analysis::without_duplicates;
use super::approval_cause::ApprovalCause;
use super::call_routes::CallRoutes;
use super::evaluate::Refusal;
use super::{ApprovalRequest, Decision, Denial, Evidence, MeasuredCall, Policy, RuleId, Verdict};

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
        let routes = self.routes_for(measured, is_undo);
        routes.check_denials(measured)?;

        // An undo is not charged to any budget.
        let charges = if is_undo { Ok(Vec::new()) } else { self.charges(measured) };
        let exceeded = self.exceeded_budget(charges.as_deref().unwrap_or(&[]), evidence.budgets);
        // The reasons for approval that no route, reviewer or grant can answer.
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
        routes.check_conditions()?;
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
            let rule = match routes.first_allowing() {
                Some(route) => route.rule_id(),
                None => RuleId::RoleLists { role: call.role.to_owned() },
            };
            let verdict = Verdict::Allowed { why: rule.to_string(), validators };
            return Ok(Decision { verdict, rule, facts: None, charges });
        };
        let request = self.approval_request(measured, &routes, &causes, is_forced)?;
        let verdict = Verdict::NeedsApproval(Box::new(ApprovalRequest { validators, ..request }));
        Ok(Decision { verdict, rule: first.rule_id.clone(), facts: None, charges })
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
