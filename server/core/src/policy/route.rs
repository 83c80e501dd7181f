use std::slice::from_ref;
use std::time::Duration;

use countersign_types::Class;
use toml::Spanned;

use super::expression::Expression;
use super::file::{Control, ExemptionFile, RouteFile, Text};
use super::load::Loader;
use super::offering::Offering;
use super::protection::Protection;
use super::{Call, Demand, EXPECTED};
use crate::mistake::Mistake;
use crate::quota::{Approver, Quota};
use crate::resource::{Access, Glob, Hit, Location, Part, Pattern, Stance, Touch};

const LONGEST_WINDOW: Duration = Duration::from_secs(31 * 24 * 60 * 60);

/// The role and tool of a call, and the folder where that role's relative patterns start.
#[derive(Clone, Copy)]
pub(super) struct Requester<'a> {
    pub role: &'a str,
    pub tool: &'a str,
    pub root: &'a Location,
}

/// Resources that a route does not ask about. An `except` holds for every role and tool.
#[derive(Debug)]
pub(super) struct Exception {
    roles: Option<Vec<String>>,
    tools: Option<Vec<Glob>>,
    patterns: Vec<Pattern>,
}

impl Exception {
    fn all_of(file: &RouteFile, loader: &mut Loader<'_>) -> Result<Vec<Self>, Mistake> {
        let mut exceptions = Vec::new();
        if let Some(except) = file.except.as_ref().filter(|except| !except.is_empty()) {
            let patterns = loader.patterns(except, Stance::Allow)?;
            exceptions.push(Self { roles: None, tools: None, patterns });
        }
        for ExemptionFile { role, tool, touches } in &file.exempt {
            let tools = tool.as_ref().map(|tool| loader.tool_globs(from_ref(tool), Stance::Allow));
            exceptions.push(Self {
                roles: Some(loader.roles(from_ref(role))?),
                tools: tools.transpose()?,
                patterns: loader.patterns(from_ref(touches), Stance::Allow)?,
            });
        }
        Ok(exceptions)
    }

    fn is_for(&self, requester: Requester<'_>) -> bool {
        self.roles.as_ref().is_none_or(|roles| roles.iter().any(|role| role == requester.role))
            && self
                .tools
                .as_ref()
                .is_none_or(|tools| tools.iter().any(|tool| tool.matches(requester.tool)))
    }
}

#[derive(Debug)]
pub(super) struct Route {
    pub name: String,
    pub control: Control,
    pub tools: Option<Vec<Glob>>,
    pub classes: Option<Vec<Class>>,
    pub touches: Option<Vec<Pattern>>,
    /// Whether `touches` counts what is read in passing, or goes with a folder that is deleted.
    counts_swept: bool,
    pub when: Option<Expression>,
    /// What a route that asks leaves alone.
    pub exceptions: Vec<Exception>,
    /// What it protects from other tools and from riskier classes too.
    pub protections: Vec<Protection>,
    pub offering: Offering,
    pub answer_within: Option<Duration>,
    pub commit_within: Option<Duration>,
    pub escalate_after: Option<Duration>,
    pub confirm_above: Option<u64>,
    /// Its validators, and its reviewer.
    pub demands: Vec<Demand>,
    /// The same route as if it allowed. Only what that covers can be lifted, or left to a reviewer.
    narrow: Option<Box<Self>>,
    approvers: Vec<Approver>,
    escalate_to: Vec<Approver>,
    names_owner: bool,
    quorum: usize,
    four_eyes: bool,
}

impl Route {
    pub fn new(written: &Spanned<RouteFile>, loader: &mut Loader<'_>) -> Result<Self, Mistake> {
        let mut route = Self::with_control(written, written.get_ref().control, loader)?;
        if route.control == Control::Approve && !route.demands.is_empty() {
            route.narrow = Some(Box::new(Self::with_control(written, Control::Allow, loader)?));
        }
        route.protections = Protection::of(&route, loader);
        Ok(route)
    }

    fn with_control(
        written: &Spanned<RouteFile>,
        control: Control,
        loader: &mut Loader<'_>,
    ) -> Result<Self, Mistake> {
        let file = written.get_ref();
        let wrong =
            |what: &str| Mistake::new(written.span(), format!("route `{}` {what}", file.name));
        let lists = [&file.tools, &file.roles, &file.touches, &file.approvers, &file.escalate_to];
        if lists.iter().any(|list| list.as_ref().is_some_and(Vec::is_empty))
            || file.classes.as_ref().is_some_and(Vec::is_empty)
        {
            return Err(wrong("has an empty list").help("fill it, or leave it out to mean all"));
        }
        let has_validator = file.validators.iter().any(|name| name.get_ref() != EXPECTED);
        let may_lift = file.control == Control::Approve && has_validator && file.reviewer.is_none();
        if file.control != Control::Deny
            && !may_lift
            && file.classes.as_deref() == Some(&[Class::Credential])
        {
            return Err(wrong("cannot lift the class `credential`")
                .help(r#"that takes control = "approve" and a validator, and no reviewer"#));
        }
        if file.reviewer.is_some() && file.control != Control::Approve {
            return Err(wrong("cannot have a `reviewer`")
                .help("it stands in for a person, so it is for a route that asks"));
        }
        let named = file
            .validators
            .iter()
            .map(|it| (it, false))
            .chain(file.reviewer.iter().map(|it| (it, true)));
        let demands: Vec<_> = named
            .map(|(name, is_reviewer)| loader.validators.demand(name, is_reviewer, file.overrule))
            .collect::<Result<_, _>>()?;
        if (file.overrule && demands.is_empty())
            || (file.control == Control::Deny && !demands.is_empty())
        {
            return Err(wrong("runs no validator").help(
                "`validators` is for a route that allows or asks, and `overrule` goes with it",
            ));
        }
        for (key, is_set) in
            [("except", file.except.is_some()), ("exempt", !file.exempt.is_empty())]
        {
            if is_set && file.control != Control::Approve {
                return Err(
                    wrong(&format!("cannot have `{key}`")).help("it is for a route that asks")
                );
            }
        }
        let quorum = file.quorum.as_ref().map_or(1, |quorum| *quorum.get_ref());
        if quorum == 0 {
            return Err(
                wrong("has a quorum of 0").help(r#"to ask nobody, write control = "allow""#)
            );
        }

        if file.escalate_to.iter().flatten().any(|name| name.get_ref() == "owner") {
            return Err(wrong("cannot escalate to `owner`").help("name a group or a person"));
        }

        let stance = if control == Control::Allow { Stance::Allow } else { Stance::Restrict };
        let named = file.approvers.iter().flatten();
        let (owner, approvers): (Vec<_>, Vec<_>) =
            named.partition(|name| name.get_ref() == "owner");
        Ok(Self {
            name: file.name.clone(),
            control,
            demands,
            narrow: None,
            tools: file.tools.as_ref().map(|tools| loader.tool_globs(tools, stance)).transpose()?,
            classes: file.classes.clone(),
            touches: file.touches.as_ref().map(|list| loader.patterns(list, stance)).transpose()?,
            counts_swept: file.swept.unwrap_or(true),
            when: file.when.as_ref().map(condition).transpose()?,
            exceptions: Exception::all_of(file, loader)?,
            protections: Vec::new(),
            offering: Offering::new(&file.scopes, &file.grant_for)?,
            answer_within: file.answer_within.as_ref().map(window).transpose()?,
            commit_within: file.commit_within.as_ref().map(window).transpose()?,
            approvers: approvers.into_iter().map(approver).collect::<Result<_, _>>()?,
            escalate_to: file
                .escalate_to
                .iter()
                .flatten()
                .map(approver)
                .collect::<Result<_, _>>()?,
            escalate_after: file.escalate_after.as_ref().map(window).transpose()?,
            confirm_above: file.confirm_above,
            names_owner: !owner.is_empty(),
            quorum,
            four_eyes: file.four_eyes.unwrap_or(quorum > 1),
        })
    }

    pub fn names_tool(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(tool)))
    }

    pub fn names_class(&self, class: Class) -> bool {
        self.classes.as_ref().is_none_or(|classes| classes.contains(&class))
    }

    pub fn has_reviewer(&self) -> bool {
        self.demands.iter().any(|it| it.is_reviewer)
    }

    /// A route that is about everything must not lift it by accident, so it names the class or the tool.
    pub fn lifts_credential(&self, tool: &str, class: Option<Class>) -> bool {
        let is_own = |glob: &Glob| matches!(glob, Glob::Literal(_)) && glob.matches(tool);
        let is_named = self.classes.is_some()
            || (class == Some(Class::Credential) && self.tools.iter().flatten().any(is_own));
        let has_validator = self.demands.iter().any(|it| it.name != EXPECTED);
        self.narrow.is_some()
            && has_validator
            && !self.has_reviewer()
            && is_named
            && self.names_class(Class::Credential)
            && self.names_tool(tool)
    }

    pub fn covers(&self, part: &Part, requester: Requester<'_>) -> bool {
        self.narrow.as_ref().is_some_and(|narrow| narrow.applies_to(part, requester, Hit::Yes))
    }

    fn excepted_patterns(&self, requester: Requester<'_>) -> impl Iterator<Item = &Pattern> {
        let own = self.exceptions.iter().filter(move |exception| exception.is_for(requester));
        own.flat_map(|exception| &exception.patterns)
    }

    pub fn excepts(&self, touch: &Touch, requester: Requester<'_>) -> bool {
        self.excepted_patterns(requester).any(|pattern| pattern.covers(touch, requester.root))
    }

    /// Whether the route's exceptions cover the whole of `part`.
    pub fn leaves_alone(&self, part: &Part, requester: Requester<'_>) -> bool {
        match &part.command {
            Some(command) => {
                self.excepted_patterns(requester).any(|pattern| pattern.covers_command(command))
            }
            None => {
                !part.touches.is_empty()
                    && part.touches.iter().all(|touch| self.excepts(touch, requester))
            }
        }
    }

    /// Whether `touches` is tested against `touch`, which `swept = false` may rule out.
    pub fn counts(&self, touch: &Touch, part: &Part) -> bool {
        self.counts_swept
            || !touch.is_swept
            || (touch.access == Access::Write && part.class < Class::IrreversibleWrite)
    }

    /// A route that allows must cover all of a part; one that restricts need only meet it, by `least`.
    pub fn applies_to(&self, part: &Part, requester: Requester<'_>, least: Hit) -> bool {
        let (root, is_left_alone) = (requester.root, self.leaves_alone(part, requester));
        let Some(patterns) = self.touches.as_ref().filter(|_| !is_left_alone) else {
            return !is_left_alone && self.names_class(part.class);
        };
        let mut touches =
            part.touches.iter().filter(|touch| touch.access > Access::Mention).peekable();
        let touched = match (self.control, &part.command) {
            (Control::Allow, Some(command))
                if patterns.iter().any(|p| p.covers_command(command)) =>
            {
                true
            }
            (Control::Allow, command) => {
                // A command's paths speak for it only if writing them is what it does.
                let writes = || {
                    part.class <= Class::IrreversibleWrite
                        && part.touches.iter().any(|t| t.access == Access::Write)
                };
                touches.peek().is_some()
                    && (command.is_none() || writes())
                    && touches.all(|touch| patterns.iter().any(|p| p.covers(touch, root)))
            }
            (_, command) => patterns.iter().any(|pattern| {
                command.as_ref().is_some_and(|command| pattern.hits_command(command))
                    || part.touches.iter().any(|touch| {
                        self.counts(touch, part)
                            && pattern.hits(touch, root) >= least
                            && !self.excepts(touch, requester)
                    })
            }),
        };
        touched && self.names_class(part.class)
    }

    /// Who this route wants to sign `call`; `None` if it wants only an owner and there is none.
    pub fn quota(&self, call: &Call<'_>) -> Option<Quota> {
        let mut approvers = self.approvers.clone();
        if self.names_owner {
            approvers.extend(call.owner.map(|owner| Approver::Person(owner.to_owned())));
            if approvers.is_empty() {
                return None;
            }
        }
        // With a larger quorum, someone besides the editor signs anyway.
        let editor = call.editor.filter(|_| self.quorum == 1);
        let interested = [call.owner, call.on_behalf_of, editor].into_iter().flatten();
        let excluded = interested.filter(|_| self.four_eyes).map(str::to_owned).collect();
        Some(Quota {
            approvers,
            quorum: self.quorum,
            excluded,
            escalate_to: self.escalate_to.clone(),
        })
    }
}

pub(super) fn condition(text: &Text) -> Result<Expression, Mistake> {
    let variables = ["args", "facts", "count", "role", "agent", "root"];
    Expression::new(text.get_ref(), text.span(), &variables)
}

pub fn approver(text: &Text) -> Result<Approver, Mistake> {
    match text.get_ref().split_once(':') {
        None => Ok(Approver::Person(text.get_ref().clone())),
        Some(("group", group)) if !group.trim().is_empty() => {
            Ok(Approver::Group(group.trim().into()))
        }
        Some(_) => Err(Mistake::new(text.span(), format!("`{text}` is not an approver"))
            .help("write `group:NAME`, `owner`, or a person's name")),
    }
}

pub(super) fn window(text: &Text) -> Result<Duration, Mistake> {
    let allowed = Duration::from_secs(1)..=LONGEST_WINDOW;
    humantime::parse_duration(text.get_ref()).ok().filter(|span| allowed.contains(span)).ok_or_else(
        || {
            Mistake::new(text.span(), format!("`{text}` is not a time from 1 second to 31 days"))
                .help(r#"write it as "90s", "10m" or "8h""#)
        },
    )
}
