//! A route: a rule that allows, denies or requires approval for the calls that it matches.

mod load;

use std::time::Duration;

use countersign_types::Class;

use super::expression::Expression;
use super::file::Control;
use super::protection::Protection;
use super::scopes::ScopeSettings;
use super::{Call, EXPECTED_VALIDATOR, RequiredValidator, RuleId};
use crate::requirement::{ApprovalRequirement, Approver};
use crate::resource::{
    Access, CallPart, Glob, NormalizedPath, Pattern, RestrictionMatch, TouchedResource,
};

/// The role and tool of a call, and the folder where that role's relative patterns start.
#[derive(Clone, Copy)]
pub(super) struct Requester<'a> {
    pub role: &'a str,
    pub tool: &'a str,
    pub root: &'a NormalizedPath,
}

/// Resources that a route does not ask about. An `except` applies to every role and tool, and an
/// `exempt` to those that it names.
#[derive(Debug)]
pub(super) struct RouteException {
    roles: Option<Vec<String>>,
    tools: Option<Vec<Glob>>,
    patterns: Vec<Pattern>,
}

impl RouteException {
    fn applies_to(&self, requester: Requester<'_>) -> bool {
        self.roles.as_ref().is_none_or(|roles| roles.iter().any(|role| role == requester.role))
            && self
                .tools
                .as_ref()
                .is_none_or(|tools| tools.iter().any(|tool| tool.matches(requester.tool)))
    }
}

/// A compiled `[[routes]]` entry. A test that is `None` matches every call.
#[derive(Debug)]
pub(super) struct Route {
    pub name: String,
    pub control: Control,
    pub tools: Option<Vec<Glob>>,
    pub classes: Option<Vec<Class>>,
    pub touches: Option<Vec<Pattern>>,
    /// Whether `touches` also matches files that the call does not name: those that a search reads,
    /// or that are deleted with their folder.
    counts_swept: bool,
    pub when: Option<Expression>,
    /// The resources that the route does not ask about.
    pub exceptions: Vec<RouteException>,
    /// The resources that the route also protects from other tools and from riskier classes.
    pub protections: Vec<Protection>,
    pub scope_settings: ScopeSettings,
    pub answer_within: Option<Duration>,
    pub commit_within: Option<Duration>,
    pub escalate_after: Option<Duration>,
    pub confirm_above: Option<u64>,
    /// The route's validators and its reviewer.
    pub validators: Vec<RequiredValidator>,
    /// The same route, compiled as if it allowed. Such a route must cover the whole of a call part,
    /// and only a part that it covers can be left to a reviewer or lifted from the class
    /// `credential`.
    as_allowing: Option<Box<Self>>,
    approvers: Vec<Approver>,
    escalate_to: Vec<Approver>,
    /// Whether `approvers` in the policy lists `owner`, the owner of the calling agent.
    names_owner: bool,
    quorum: usize,
    four_eyes: bool,
}

impl Route {
    pub fn rule_id(&self) -> RuleId {
        RuleId::Route(self.name.clone())
    }

    /// Returns whether the route's `tools` test passes for `tool`.
    pub fn matches_tool(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(tool)))
    }

    /// Returns whether the route's `classes` test passes for `class`.
    pub fn matches_class(&self, class: Class) -> bool {
        self.classes.as_ref().is_none_or(|classes| classes.contains(&class))
    }

    pub fn has_reviewer(&self) -> bool {
        self.validators.iter().any(|validator| validator.is_reviewer)
    }

    /// Returns whether the route lets people approve a call of `tool` that has the class
    /// `credential`, which is otherwise denied. `class` is the tool's own class.
    ///
    /// The route must name that class or the tool explicitly, so that a route for all calls cannot
    /// do this by accident.
    pub fn lifts_credential(&self, tool: &str, class: Option<Class>) -> bool {
        let is_exact_name = |glob: &Glob| matches!(glob, Glob::Literal(_)) && glob.matches(tool);
        let is_named = self.classes.is_some()
            || (class == Some(Class::Credential) && self.tools.iter().flatten().any(is_exact_name));
        let has_validator =
            self.validators.iter().any(|validator| validator.name != EXPECTED_VALIDATOR);
        self.as_allowing.is_some()
            && has_validator
            && !self.has_reviewer()
            && is_named
            && self.matches_class(Class::Credential)
            && self.matches_tool(tool)
    }

    /// Returns whether the route would match `part` if it were a route that allows. Always false
    /// unless the route needs approval and has a validator or a reviewer.
    pub fn fully_covers(&self, part: &CallPart, requester: Requester<'_>) -> bool {
        self.as_allowing
            .as_ref()
            .is_some_and(|route| route.matches_part(part, requester, RestrictionMatch::Yes))
    }

    fn excepted_patterns(&self, requester: Requester<'_>) -> impl Iterator<Item = &Pattern> {
        let applicable =
            self.exceptions.iter().filter(move |exception| exception.applies_to(requester));
        applicable.flat_map(|exception| &exception.patterns)
    }

    /// Returns whether one of the route's exceptions covers `touch`.
    pub fn has_exception_for(&self, touch: &TouchedResource, requester: Requester<'_>) -> bool {
        self.excepted_patterns(requester).any(|pattern| pattern.covers(touch, requester.root))
    }

    /// Returns whether the route's exceptions cover the whole of `part`.
    pub fn exempts_part(&self, part: &CallPart, requester: Requester<'_>) -> bool {
        match &part.command {
            Some(command) => {
                self.excepted_patterns(requester).any(|pattern| pattern.covers_command(command))
            }
            None => {
                !part.touches.is_empty()
                    && part.touches.iter().all(|touch| self.has_exception_for(touch, requester))
            }
        }
    }

    /// Returns whether the route's `touches` is tested against `touch`. With `swept = false`, most
    /// files that the call does not name are skipped.
    pub fn considers_touch(&self, touch: &TouchedResource, part: &CallPart) -> bool {
        self.counts_swept
            || !touch.is_swept
            || (touch.access == Access::Write && part.class < Class::IrreversibleWrite)
    }

    /// Returns whether `part` passes the route's `classes` and `touches` tests, and is not covered
    /// by an exception.
    ///
    /// A route that allows must cover the whole part. A route that restricts needs only one match
    /// that is at least as certain as `min_match`.
    pub fn matches_part(
        &self,
        part: &CallPart,
        requester: Requester<'_>,
        min_match: RestrictionMatch,
    ) -> bool {
        let root = requester.root;
        let is_exempt = self.exempts_part(part, requester);
        let Some(patterns) = self.touches.as_ref().filter(|_| !is_exempt) else {
            return !is_exempt && self.matches_class(part.class);
        };
        let mut touches =
            part.touches.iter().filter(|touch| touch.access > Access::Mention).peekable();
        let touched = match (self.control, &part.command) {
            (Control::Allow, Some(command))
                if patterns.iter().any(|pattern| pattern.covers_command(command)) =>
            {
                true
            }
            (Control::Allow, command) => {
                // Path patterns can allow a command only if its effect is to write those paths.
                let writes = || {
                    part.class <= Class::IrreversibleWrite
                        && part.touches.iter().any(|touch| touch.access == Access::Write)
                };
                touches.peek().is_some()
                    && (command.is_none() || writes())
                    && touches
                        .all(|touch| patterns.iter().any(|pattern| pattern.covers(touch, root)))
            }
            (_, command) => patterns.iter().any(|pattern| {
                command.as_ref().is_some_and(|command| pattern.restricts_command(command))
                    || part.touches.iter().any(|touch| {
                        self.considers_touch(touch, part)
                            && pattern.match_restriction(touch, root) >= min_match
                            && !self.has_exception_for(touch, requester)
                    })
            }),
        };
        touched && self.matches_class(part.class)
    }

    /// Returns who must approve `call` under this route. Returns `None` if the only approver is the
    /// agent's owner, and the agent has none.
    pub fn requirement(&self, call: &Call<'_>) -> Option<ApprovalRequirement> {
        let mut approvers = self.approvers.clone();
        if self.names_owner {
            approvers.extend(call.owner.map(|owner| Approver::Person(owner.to_owned())));
            if approvers.is_empty() {
                return None;
            }
        }
        // With a quorum above 1, someone other than the editor has to sign anyway.
        let editor = call.editor.filter(|_| self.quorum == 1);
        let interested = [call.owner, call.on_behalf_of, editor].into_iter().flatten();
        let excluded = interested.filter(|_| self.four_eyes).map(str::to_owned).collect();
        Some(ApprovalRequirement {
            approvers,
            quorum: self.quorum,
            excluded,
            escalate_to: self.escalate_to.clone(),
        })
    }
}
