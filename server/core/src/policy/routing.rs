//! The last stage of judging: routes and class defaults decide whether a person is needed.
//!
//! Nothing here depends on the order of the routes.

use std::cell::LazyCell;

use countersign_types::{Class, Reason, Scope};

use super::authorize::Question;
use super::file::Control;
use super::protection::Extension;
use super::reading::distinct;
use super::route::{Requester, Route};
use super::{Ask, Call, Demand, Denial, Policy, Reading, Verdict};
use crate::grant::Rule;
use crate::resource::{Hit, Kind, Part, Touch};

/// A route whose every test holds, and the parts that it is about.
struct Match<'a> {
    route: &'a Route,
    requester: Requester<'a>,
    control: Control,
    /// One flag for each part of the call.
    applies: Vec<bool>,
}

/// The routes that have a say in how a person is asked.
struct AskingRoutes<'a> {
    matched: Vec<&'a Route>,
    /// These were written for other calls, so they only add approvers and cut the terms down.
    extended: Vec<&'a Route>,
    demands: Vec<Demand>,
}

impl Policy {
    pub fn decide(&self, call: &Call<'_>, reading: &Reading<'_>) -> Verdict {
        let mut questions = match self.questions(reading) {
            Ok(questions) => questions,
            Err(denial) => return Verdict::Denied(denial),
        };
        let (matches, failure) = self.matches(call, reading);
        let with = |control| matches.iter().filter(move |found| found.control == control);
        if let Some(found) = with(Control::Deny).next() {
            return Verdict::Denied(denial(found.route, found.parts(reading).collect(), reading));
        }
        let extended = self.extended_routes(call, reading);
        if let Some(found) = extended.iter().find(|found| found.strongest() == Extension::Deny) {
            let parts = found.parts(reading, Extension::Deny).collect();
            return Verdict::Denied(denial(found.route, parts, reading));
        }
        let overspent = reading.overspent.and_then(|index| self.budgets.get(index));
        if let Some(budget) = overspent.filter(|budget| budget.is_hard) {
            return Verdict::Denied(Denial::new(
                Reason::OverBudget,
                format!("over {}", budget.title),
            ));
        }
        if let Some(why) = failure.or_else(|| self.charges(call, reading).err()) {
            return Verdict::Blocked { reason: Reason::PolicyError, why };
        }

        let is_lifted = |part: &Part| {
            let lifts = |it: &Match<'_>| {
                it.route.lifts_credential(call.tool, reading.tool.and_then(|tool| tool.class))
                    && it.route.covers(part, it.requester)
            };
            reading.roles.iter().all(|(role, _)| {
                with(Control::Approve).any(|found| found.requester.role == *role && lifts(found))
            })
        };
        if !reading.parts.iter().filter(|part| part.class == Class::Credential).all(is_lifted) {
            return Verdict::Denied(Denial::of_credential());
        }

        let over = overspent.map(|budget| format!("over {}", budget.title));
        let insisting = over.into_iter().chain(reading.insists.clone());
        let whole =
            |why: String| reading.parts.iter().map(move |part| Question::on(part, why.clone()));
        let is_insisted = overspent.is_some()
            || reading.insists.is_some()
            || reading.class() == Class::Credential;
        let is_reviewed = |it: &Match<'_>| {
            it.route.has_reviewer()
                && it.parts(reading).all(|part| it.route.covers(part, it.requester))
        };
        let mut needs_person =
            is_insisted || !questions.is_empty() || !with(Control::Approve).all(is_reviewed);
        questions.splice(..0, insisting.flat_map(whole));
        for found in with(Control::Approve) {
            questions.extend(found.parts(reading).map(|part| question(found.route, part)));
        }
        for found in &extended {
            needs_person |= found.strongest() == Extension::Ask || !found.route.has_reviewer();
            let parts = found.parts(reading, Extension::Ask);
            questions.extend(parts.map(|part| question(found.route, part)));
        }
        for (index, part) in reading.parts.iter().enumerate() {
            let meets = |role: &str, control| {
                with(control)
                    .any(|m| m.requester.role == role && m.applies.get(index) == Some(&true))
            };
            let mut unlifted =
                reading.roles.iter().filter(|(role, _)| !meets(role, Control::Allow)).peekable();
            if part.class >= Class::IrreversibleWrite && unlifted.peek().is_some() {
                needs_person |= !unlifted.all(|(role, _)| meets(role, Control::Approve));
                questions
                    .push(Question::on(part, format!("the default for class `{}`", part.class)));
            }
        }
        let named = matches.iter().flat_map(|found| &found.route.demands);
        let mut demands: Vec<_> =
            named.filter(|it| !(it.is_reviewer && needs_person)).cloned().collect();
        Demand::merge(&mut demands);
        if !questions.is_empty() {
            let routes = AskingRoutes {
                matched: matches.iter().map(|found| found.route).collect(),
                extended: extended.iter().map(|found| found.route).collect(),
                demands,
            };
            return ask(self, call, reading, routes, &questions, is_insisted);
        }
        let why = match with(Control::Allow).next() {
            Some(found) => format!("route `{}`", found.route.name),
            None => format!("the lists of role `{}`", call.role),
        };
        Verdict::Allowed { why, demands }
    }

    /// The matching routes by name, and the failure of a condition, if there was one.
    fn matches<'a>(
        &'a self,
        call: &Call<'a>,
        reading: &'a Reading<'_>,
    ) -> (Vec<Match<'a>>, Option<String>) {
        let (mut matches, mut failures) = (Vec::new(), Vec::new());
        for (name, role) in &reading.roles {
            let root = reading.root_of(role);
            let requester = Requester { role: name, tool: call.tool, root };
            let variables = LazyCell::new(|| reading.variables(call, name, root));
            for route in self.routes_of(role).filter(|route| route.names_tool(call.tool)) {
                let applies: Vec<_> = reading
                    .parts
                    .iter()
                    .map(|p| route.applies_to(p, requester, Hit::Maybe))
                    .collect();
                if !applies.contains(&true) {
                    continue;
                }
                // As with `never`, a glob that only may reach what is denied is left to a person.
                let denies = |(part, applies): (&Part, &bool)| {
                    *applies
                        && (!role.asks_when_unsure(part, Kind::Command)
                            || route.applies_to(part, requester, Hit::Yes))
                };
                let is_unsure = route.control == Control::Deny
                    && !reading.parts.iter().zip(&applies).any(denies);
                let control = if is_unsure { Control::Approve } else { route.control };
                match route.when.as_ref().map_or(Ok(true), |when| when.holds(&variables)) {
                    Ok(true) => matches.push(Match { route, requester, control, applies }),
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

impl Match<'_> {
    fn parts<'a>(&self, reading: &'a Reading<'_>) -> impl Iterator<Item = &'a Part> {
        reading
            .parts
            .iter()
            .zip(&self.applies)
            .filter(|(_, applies)| **applies)
            .map(|(part, _)| part)
    }
}

fn question<'a>(route: &Route, part: &'a Part) -> Question<'a> {
    let why = format!("route `{}`", route.name);
    Question { rule: Rule::Route(route.name.clone()), ..Question::on(part, why) }
}

fn denial(route: &Route, parts: Vec<&Part>, reading: &Reading<'_>) -> Denial {
    let patterns = || route.touches.iter().flatten();
    let reason = patterns().next().map_or(Reason::ForbiddenClass, |first| first.kind.forbidden());
    let root = &reading.place.root;
    let is_hit = |touch: &&Touch| patterns().any(|pattern| pattern.hits(touch, root) > Hit::No);
    let hit = parts.iter().flat_map(|part| &part.touches).find(is_hit);
    let resource = hit
        .map(|touch| touch.name(root))
        .or_else(|| parts.iter().find_map(|part| part.names(root).next()));
    Denial::new(reason, format!("route `{}`", route.name)).about(resource)
}

fn ask(
    policy: &Policy,
    call: &Call<'_>,
    reading: &Reading<'_>,
    AskingRoutes { matched, extended, demands }: AskingRoutes<'_>,
    questions: &[Question<'_>],
    is_once: bool,
) -> Verdict {
    let mut quotas = Vec::new();
    for route in matched.iter().chain(&extended) {
        let Some(quota) = route.quota(call) else {
            let why = format!("route `{}` needs the agent's owner, and it has none", route.name);
            return Verdict::Blocked { reason: Reason::PolicyError, why };
        };
        quotas.push(quota);
    }

    let asks = distinct(
        questions.iter().flat_map(|question| question.asks(&reading.place.root)).collect(),
    );

    let is_repeatable = |q: &Question<'_>| q.part.command.as_ref().is_none_or(|c| c.is_repeatable);
    let is_once = is_once || !questions.iter().all(is_repeatable);
    let needs = questions.iter().filter(|_| !is_once).flat_map(|it| it.needs(&reading.place.root));
    let of_routes = Vec::from_iter(matched.iter().map(|route| &route.offering));
    let of_roles = reading.roles.iter().map(|(_, role)| &role.offering);
    let limits = Vec::from_iter(of_roles.chain(extended.iter().map(|route| &route.offering)));
    let (mut scopes, grant_for) = policy.offer(reading.class(), &of_routes, &limits);
    scopes.retain(|scope| {
        *scope == Scope::Once || !(is_once || (*scope == Scope::Resource && asks.is_empty()))
    });
    let routes = (matched.as_slice(), extended.as_slice());
    let mut ask = Ask {
        why: questions.first().map(|question| question.why.clone()).unwrap_or_default(),
        scopes,
        needs: needs.collect(),
        grant_for,
        escalate_after: matched.iter().filter_map(|route| route.escalate_after).min(),
        confirm_above: lowest(routes, |route| route.confirm_above, Ask::CONFIRM_ABOVE),
        asks,
        demands,
        quotas: Vec::new(),
        answer_within: lowest(routes, |route| route.answer_within, Ask::ANSWER_WITHIN),
        commit_within: lowest(routes, |route| route.commit_within, Ask::COMMIT_WITHIN),
    };
    ask.require(quotas);
    Verdict::Ask(Box::new(ask))
}

/// Returns the lowest limit of the matched routes, or else `usual`. An extended route can only lower that.
fn lowest<T: Ord>(
    (matched, extended): (&[&Route], &[&Route]),
    limit: impl Fn(&Route) -> Option<T>,
    usual: T,
) -> T {
    let own = matched.iter().filter_map(|route| limit(route)).min().unwrap_or(usual);
    extended.iter().filter_map(|route| limit(route)).fold(own, T::min)
}
