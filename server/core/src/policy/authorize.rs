//! Holds a call to its roles' lists. No route can widen what is settled here.

use std::collections::BTreeSet;

use countersign_types::{Class, Digest, Reason};

use super::role::Role;
use super::{Denial, Policy, Reading};
use crate::grant::{Need, Rule};
use crate::hash::sha256;
use crate::mistake::excerpt;
use crate::resource::{Access, Hit, Kind, Location, Part, Touch};

/// One reason to ask a person.
#[derive(Debug)]
pub(super) struct Question<'a> {
    pub part: &'a Part,
    /// The resource in question, where it is not the part as a whole.
    pub touch: Option<&'a Touch>,
    pub why: String,
    pub rule: Rule,
}

impl Policy {
    /// Denies what a role may not do, before anything is measured.
    pub fn authorize(&self, reading: &Reading<'_>) -> Result<(), Denial> {
        self.questions(reading).map(drop)
    }

    /// What the roles leave to a person, if they deny nothing.
    pub(super) fn questions<'a>(
        &self,
        reading: &'a Reading<'_>,
    ) -> Result<Vec<Question<'a>>, Denial> {
        let mut questions = Vec::new();
        for (name, role) in &reading.roles {
            let lists =
                Lists { name, role, root: reading.root_of(role), shown: &reading.place.root };
            for part in &reading.parts {
                self.forbid(&lists, part, &mut questions)?;
            }
            let class = reading.class();
            if class == Class::Credential && !reading.may_be_lifted {
                return Err(Denial::of_credential());
            }
            if role.read_only && class > Class::Read {
                return Err(Denial::new(
                    Reason::ForbiddenClass,
                    format!("role `{name}` is read-only"),
                ));
            }
            for part in &reading.parts {
                lists.cover(part, &mut questions)?;
            }
        }
        if !reading.is_classified() {
            let why = "the policy does not know this tool";
            questions.extend(reading.parts.iter().map(|part| Question::on(part, why.to_owned())));
        }
        Ok(questions)
    }

    fn forbid<'a>(
        &self,
        lists: &Lists<'_>,
        part: &'a Part,
        questions: &mut Vec<Question<'a>>,
    ) -> Result<(), Denial> {
        let Lists { name, role, root, shown } = lists;
        let own = self.platform.protected.iter().map(|pattern| (pattern, true));
        for (pattern, is_own) in own.chain(role.never.iter().map(|pattern| (pattern, false))) {
            let why = || match is_own {
                true => "the gate's own files are out of every role's reach".to_owned(),
                false => format!("role `{name}` may never touch `{}`", pattern.source),
            };
            if part.command.as_ref().is_some_and(|command| pattern.hits_command(command)) {
                return Err(Denial::new(Reason::ForbiddenCommand, why()).about(part.command_name()));
            }
            for touch in &part.touches {
                match pattern.hits(touch, root) {
                    Hit::No => {}
                    Hit::Maybe if role.asks_when_unsure(part, Kind::Command) => {
                        let why =
                            format!("{}, which `{}` may reach", why(), excerpt(&touch.name(shown)));
                        Question::on(part, why).add_to(questions);
                    }
                    Hit::Maybe | Hit::Yes => {
                        let resource = Some(touch.name(shown));
                        return Err(Denial::new(touch.kind.forbidden(), why()).about(resource));
                    }
                }
            }
        }
        Ok(())
    }
}

impl<'a> Question<'a> {
    pub fn on(part: &'a Part, why: String) -> Self {
        Self { part, touch: None, why, rule: Rule::Other }
    }

    /// A part is asked about as a whole only once by each rule, so a long command is not copied for each operand.
    fn add_to(self, questions: &mut Vec<Self>) {
        let is_whole =
            |question: &Self| question.part.command.is_some() || question.touch.is_none();
        let same_part = questions
            .iter()
            .rev()
            .take_while(|it| std::ptr::eq(it.part, self.part) && is_whole(it));
        if !(is_whole(&self) && same_part.into_iter().any(|it| it.rule == self.rule)) {
            questions.push(self);
        }
    }

    pub fn needs(&self, root: &Location) -> impl Iterator<Item = Need> {
        let is_write = |touch: &Touch| touch.access == Access::Write;
        let writes = match self.touch.filter(|_| self.part.command.is_none()) {
            Some(touch) => is_write(touch),
            None => self.part.touches.iter().any(is_write),
        };
        let names = self.asks(root);
        let nameless = names.is_empty().then_some(None);
        let (rule, class, reach) = (self.rule.clone(), self.part.class, self.reach());
        let need = move |resource| Need { resource, rule: rule.clone(), class, writes, reach };
        names.into_iter().map(Some).chain(nameless).map(need)
    }

    fn reach(&self) -> Digest {
        let own = self.touch.filter(|_| self.part.command.is_none());
        let touches = own.map_or(self.part.touches.as_slice(), std::slice::from_ref);
        let named = touches.iter().filter(|touch| !touch.is_swept);
        sha256(match &self.part.command {
            Some(command) => named
                .map(|it| format!("{:?}{:?}", it.text, it.access))
                .chain([command.environment.to_string()])
                .collect(),
            None => named
                .map(|it| format!("{:?}", (it.access, it.reach)))
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<String>(),
        })
    }

    /// What a `resource` grant would cover: the command, or else the resources at stake.
    pub fn asks(&self, root: &Location) -> Vec<String> {
        let touches = &self.part.touches;
        let strongest = touches.iter().map(|touch| touch.access).max();
        let at_stake = touches.iter().filter(|it| Some(it.access) == strongest && !it.is_swept);
        match (self.part.command_name(), self.touch) {
            (Some(command), _) => vec![command],
            (None, Some(touch)) => vec![touch.name(root)],
            (None, None) => at_stake.map(|touch| touch.name(root)).collect(),
        }
    }
}

struct Lists<'a> {
    name: &'a str,
    role: &'a Role,
    root: &'a Location,
    /// The root that resources are named from.
    shown: &'a Location,
}

impl Lists<'_> {
    fn cover<'a>(&self, part: &'a Part, questions: &mut Vec<Question<'a>>) -> Result<(), Denial> {
        let Self { name, role, root, shown } = self;
        let mut unlisted = |asks: bool, kind: Kind, resource: Option<String>, touch, rule, why| {
            if !asks {
                return Err(Denial::new(kind.forbidden(), why).about(resource));
            }
            Question { part, touch, why, rule }.add_to(questions);
            Ok(())
        };
        let lacks = |kind: Kind, writes| Rule::Unlisted { kind: kind.as_str().to_owned(), writes };
        if let Some(command) = part.command.as_ref().filter(|command| !role.may_run(command)) {
            let why =
                format!("`{}` is not in the run list of role `{name}`", excerpt(&command.shown));
            unlisted(
                role.asks_otherwise,
                Kind::Command,
                part.command_name(),
                None,
                lacks(Kind::Command, false),
                why,
            )?;
        }
        for touch in part.touches.iter().filter(|touch| !role.covers(touch, root)) {
            let verb = if touch.access == Access::Write { "write" } else { "read" };
            let resource = touch.name(shown);
            let why =
                format!("`{}` is not in the {verb} list of role `{name}`", excerpt(&resource));
            let named = Some(touch).filter(|touch| !touch.is_swept);
            unlisted(
                role.asks_otherwise,
                touch.kind,
                Some(resource),
                named,
                lacks(touch.kind, touch.access == Access::Write),
                why,
            )?;
        }
        if let Some(doubt) = &part.doubt {
            let asks = role.asks_when_unsure(part, doubt.kind);
            unlisted(asks, doubt.kind, part.command_name(), None, Rule::Other, doubt.what.clone())
                .map_err(|denial| Denial { is_doubt: true, ..denial })?;
        }
        Ok(())
    }
}
