//! The last stage of judging: routes and class defaults decide whether a person is needed.
//!
//! Nothing here depends on the order of the routes.

use std::cell::LazyCell;

use countersign_types::{Class, Reason, Scope};

use super::authorize::Question;
use super::file::Control;
use super::reading::distinct;
use super::route::Route;
use super::{Ask, Call, Demand, Denial, Policy, Reading, Verdict};
use crate::grant::Rule;
use crate::quota::Quota;
use crate::resource::{Hit, Kind, Location, Part, Touch};

/// A route whose every test holds, and the parts that it is about.
struct Match<'a> {
    route: &'a Route,
    role: &'a str,
    root: &'a Location,
    control: Control,
    /// One flag for each part of the call.
    applies: Vec<bool>,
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
            return Verdict::Denied(found.denial(reading));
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
                    && it.route.covers(part, it.root)
            };
            reading
                .roles
                .iter()
                .all(|(role, _)| with(Control::Approve).any(|it| it.role == *role && lifts(it)))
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
            it.route.has_reviewer() && it.parts(reading).all(|part| it.route.covers(part, it.root))
        };
        let mut needs_person =
            is_insisted || !questions.is_empty() || !with(Control::Approve).all(is_reviewed);
        questions.splice(..0, insisting.flat_map(whole));
        for found in with(Control::Approve) {
            let why = format!("route `{}`", found.route.name);
            let rule = || Rule::Route(found.route.name.clone());
            questions.extend(
                found
                    .parts(reading)
                    .map(|part| Question { rule: rule(), ..Question::on(part, why.clone()) }),
            );
        }
        for (index, part) in reading.parts.iter().enumerate() {
            let meets = |role: &str, control| {
                with(control).any(|m| m.role == role && m.applies.get(index) == Some(&true))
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
            return ask(self, call, reading, (&matches, demands), &questions, is_insisted);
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
        call: &Call<'_>,
        reading: &'a Reading<'_>,
    ) -> (Vec<Match<'a>>, Option<String>) {
        let (mut matches, mut failures) = (Vec::new(), Vec::new());
        for (name, role) in &reading.roles {
            let root = reading.root_of(role);
            let variables = LazyCell::new(|| reading.variables(call, name, root));
            for route in self.routes_of(role).filter(|route| route.names_tool(call.tool)) {
                let applies: Vec<_> =
                    reading.parts.iter().map(|p| route.applies_to(p, root, Hit::Maybe)).collect();
                if !applies.contains(&true) {
                    continue;
                }
                // As with `never`, a glob that only may reach what is denied is left to a person.
                let denies = |(part, applies): (&Part, &bool)| {
                    *applies
                        && (!role.asks_when_unsure(part, Kind::Command)
                            || route.applies_to(part, root, Hit::Yes))
                };
                let is_unsure = route.control == Control::Deny
                    && !reading.parts.iter().zip(&applies).any(denies);
                let control = if is_unsure { Control::Approve } else { route.control };
                match route.when.as_ref().map_or(Ok(true), |when| when.holds(&variables)) {
                    Ok(true) => matches.push(Match { route, role: name, root, control, applies }),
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

    fn denial(&self, reading: &Reading<'_>) -> Denial {
        let first = self.route.touches.iter().flatten().next();
        let reason = first.map_or(Reason::ForbiddenClass, |pattern| pattern.kind.forbidden());
        let root = &reading.place.root;
        let is_hit = |touch: &&Touch| {
            self.route.touches.iter().flatten().any(|it| it.hits(touch, root) > Hit::No)
        };
        let hit = self.parts(reading).flat_map(|part| &part.touches).find(is_hit);
        let resource = hit
            .map(|touch| touch.name(root))
            .or_else(|| self.parts(reading).find_map(|part| part.names(root).next()));
        Denial::new(reason, format!("route `{}`", self.route.name)).about(resource)
    }
}

fn ask(
    policy: &Policy,
    call: &Call<'_>,
    reading: &Reading<'_>,
    (matches, demands): (&[Match<'_>], Vec<Demand>),
    questions: &[Question<'_>],
    is_once: bool,
) -> Verdict {
    let routes = || matches.iter().map(|found| found.route);
    let mut quotas = Vec::new();
    for route in routes() {
        let Some(quota) = route.quota(call) else {
            let why = format!("route `{}` needs the agent's owner, and it has none", route.name);
            return Verdict::Blocked { reason: Reason::PolicyError, why };
        };
        quotas.push(quota);
    }
    // Whoever meets another quota meets this one, so it is worth naming only when it is alone.
    let anyone = Quota::one_of(Vec::new());
    quotas.retain(|quota| *quota != anyone);
    quotas.sort_unstable();
    quotas.dedup();
    if quotas.is_empty() {
        quotas.push(anyone);
    }

    let asks = distinct(
        questions.iter().flat_map(|question| question.asks(&reading.place.root)).collect(),
    );

    let is_repeatable = |q: &Question<'_>| q.part.command.as_ref().is_none_or(|c| c.is_repeatable);
    let is_once = is_once || !questions.iter().all(is_repeatable);
    let needs = questions.iter().filter(|_| !is_once).flat_map(|it| it.needs(&reading.place.root));
    let (of_routes, of_roles) =
        (routes().map(|it| &it.offering), reading.roles.iter().map(|(_, it)| &it.offering));
    let (mut scopes, grant_for) =
        policy.offer(reading.class(), &Vec::from_iter(of_routes), &Vec::from_iter(of_roles));
    scopes.retain(|scope| {
        *scope == Scope::Once || !(is_once || (*scope == Scope::Resource && asks.is_empty()))
    });
    Verdict::Ask(Box::new(Ask {
        why: questions.first().map(|question| question.why.clone()).unwrap_or_default(),
        scopes,
        needs: needs.collect(),
        grant_for,
        escalate_after: routes().filter_map(|r| r.escalate_after).min(),
        confirm_above: routes().filter_map(|r| r.confirm_above).min().unwrap_or(Ask::CONFIRM_ABOVE),
        asks,
        demands,
        quotas,
        answer_within: routes().filter_map(|r| r.answer_within).min().unwrap_or(Ask::ANSWER_WITHIN),
        commit_within: routes().filter_map(|r| r.commit_within).min().unwrap_or(Ask::COMMIT_WITHIN),
    }))
}
