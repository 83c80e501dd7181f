//! Extends a route that restricts to the other ways of changing what it protects.
//!
//! A route's `tools` and `classes` name one way to change a resource. Deleting the resource, undoing
//! the change or using another tool must not need fewer people than that way does.

use std::cell::LazyCell;

use countersign_types::Class;

use super::expression::Variables;
use super::file::Control;
use super::load::Loader;
use super::route::{Requester, Route};
use super::{Call, Policy, Reading, Tool};
use crate::envelope::Executor;
use crate::resource::{Access, Hit, Kind, Location, Part, Pattern, Touch};

/// The resources that a route protects through some of its tools, and the lowest class that it
/// restricts there.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Protection {
    class: Class,
    executor: Executor,
    /// The connector's folder, where the route's relative patterns start for those tools.
    root: Option<Location>,
    kinds: Vec<Kind>,
}

/// What a route demands of a part that its own tests do not match, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Extension {
    Nothing,
    /// The part may change a protected resource without naming it. If the call needs a person, the
    /// route's approvers must sign.
    Approvers,
    Ask,
    Deny,
}

/// A route that extends to a call.
pub(super) struct ExtendedRoute<'a> {
    pub route: &'a Route,
    /// One for each part of the call.
    extensions: Vec<Extension>,
}

/// One part of a call, with what a protection needs to know of the whole call.
#[derive(Clone, Copy)]
struct Subject<'a> {
    part: &'a Part,
    requester: Requester<'a>,
    executor: &'a Executor,
    is_classified: bool,
    is_undo: bool,
}

impl Protection {
    /// Lists what `route` protects.
    pub fn of(route: &Route, loader: &Loader<'_>) -> Vec<Self> {
        let names_resources = route.touches.is_some();
        // Without `touches`, a denial takes a tool or a class away, and protects no resource.
        if route.control == Control::Allow || (route.control == Control::Deny && !names_resources) {
            return Vec::new();
        }
        let classes = |can_have: &dyn Fn(Class) -> bool| {
            let is_restricted = |class: &Class| route.names_class(*class) && can_have(*class);
            let read = Some(Class::Read).filter(|class| names_resources && is_restricted(class));
            let mut writes = Class::ALL.iter().copied().filter(|class| *class > Class::Read);
            Vec::from_iter(read.into_iter().chain(writes.find(is_restricted)))
        };
        let mut protections = Vec::new();
        let mut add = |protection: Self| {
            if !protections.contains(&protection) {
                protections.push(protection);
            }
        };
        let Some(globs) = &route.tools else {
            let roots = loader.connector_roots().filter(|_| names_resources).cloned().map(Some);
            for root in [None].into_iter().chain(roots) {
                let kinds = if root.is_some() { vec![Kind::Path] } else { Kind::ALL.to_vec() };
                for class in classes(&|_| true) {
                    let (root, kinds) = (root.clone(), kinds.clone());
                    add(Self { class, executor: Executor::Caller, root, kinds });
                }
            }
            return protections;
        };
        for tool in globs.iter().flat_map(|glob| loader.tools_named_by(glob)) {
            let kinds = Vec::from_iter(Kind::ALL.into_iter().filter(|kind| tool.yields(*kind)));
            for class in classes(&|class| can_have(tool, class)) {
                let (executor, root) = (tool.executor.clone(), tool.root.clone());
                add(Self { class, executor, root, kinds: kinds.clone() });
            }
        }
        protections
    }

    /// Whether some call of `tool`, of this `class`, may change what `route` protects here.
    pub fn may_extend_to(&self, route: &Route, tool: &Tool, class: Class) -> bool {
        let is_shared =
            |kind: Kind| tool.yields(kind) && self.protects(route, kind, &tool.executor);
        class >= self.class && Kind::ALL.into_iter().any(is_shared)
    }

    /// Whether a resource of `kind` that `executor` reaches can be one of the protected ones.
    fn protects(&self, route: &Route, kind: Kind, executor: &Executor) -> bool {
        let is_named = match &route.touches {
            Some(patterns) => patterns.iter().any(|pattern| pattern.kind == kind),
            // A tool that writes paths or tables can write any of them. Other tools each do their own thing.
            None => matches!(kind, Kind::Path | Kind::Table),
        };
        // Two connectors have their own tables and names. Which ones a caller's tool has is not known.
        let is_same_place = matches!(kind, Kind::Path | Kind::Url)
            || self.executor == *executor
            || [&self.executor, executor].contains(&&Executor::Caller);
        is_named && is_same_place && self.kinds.contains(&kind)
    }

    fn extension(&self, route: &Route, subject: Subject<'_>) -> Extension {
        let Subject { part, requester, executor, .. } = subject;
        if part.class < self.class || route.leaves_alone(part, requester) {
            return Extension::Nothing;
        }
        let named = match &route.touches {
            Some(patterns) => self.by_patterns(route, patterns, subject),
            None if self.changes_any_resource(route, subject) => Extension::Ask,
            None => Extension::Nothing,
        };
        let mut unnamed = subject.unnamed_changes().iter();
        match unnamed.any(|kind| self.protects(route, *kind, executor)) {
            true => named.max(Extension::Approvers),
            false => named,
        }
    }

    fn by_patterns(&self, route: &Route, patterns: &[Pattern], subject: Subject<'_>) -> Extension {
        let Subject { part, requester, executor, is_undo, .. } = subject;
        let denies = route.control == Control::Deny
            && self.class > Class::Read
            && part.class > self.class
            && !is_undo;
        let hits_command = |command| patterns.iter().any(|pattern| pattern.hits_command(command));
        if self.kinds.contains(&Kind::Command) && part.command.as_ref().is_some_and(hits_command) {
            return if denies { Extension::Deny } else { Extension::Ask };
        }
        let of_touch = |touch: &Touch, root: &Location| {
            let writes = touch.access == Access::Write;
            let is_counted = route.counts(touch, part);
            // The route's own tests have looked at these already.
            let is_judged = is_counted && root == requester.root && subject.is_named_by(route);
            // A program may well write a file that it only mentions.
            let may_write = writes || touch.access == Access::Mention;
            let is_relevant =
                if is_counted { may_write || self.class == Class::Read } else { writes };
            if is_judged
                || !is_relevant
                || !self.protects(route, touch.kind, executor)
                || route.excepts(touch, Requester { root, ..requester })
            {
                return Extension::Nothing;
            }
            match patterns.iter().map(|pattern| pattern.hits(touch, root)).max() {
                None | Some(Hit::No) => Extension::Nothing,
                Some(_) if !is_counted => Extension::Approvers,
                Some(Hit::Yes) if denies && writes && !touch.is_swept => Extension::Deny,
                Some(_) => Extension::Ask,
            }
        };
        // A caller's project may be another copy of the connector's folder.
        let own_root =
            (self.root.is_none() || *executor == Executor::Caller).then_some(requester.root);
        let roots = self.root.iter().chain(own_root);
        roots
            .flat_map(|root| part.touches.iter().map(move |touch| of_touch(touch, root)))
            .max()
            .unwrap_or(Extension::Nothing)
    }

    /// Whether the part changes something that the tools of a route with no `touches` could change.
    fn changes_any_resource(&self, route: &Route, subject: Subject<'_>) -> bool {
        let Subject { part, requester, executor, .. } = subject;
        let is_own_tool = route.names_tool(requester.tool);
        if is_own_tool
            && (self.class, part.class) == (Class::ReversibleWrite, Class::IrreversibleWrite)
        {
            return true;
        }
        // A route about every shell command is about the shell, and not about every file.
        if !is_own_tool && self.kinds.contains(&Kind::Command) {
            return false;
        }
        let is_inside = |touch: &Touch| {
            self.root.as_ref().filter(|_| touch.kind == Kind::Path).is_none_or(|root| {
                *requester.root == Location::unnamed()
                    || Pattern::protecting(root).hits(touch, root) > Hit::No
            })
        };
        part.touches.iter().any(|touch| {
            touch.access == Access::Write
                && self.protects(route, touch.kind, executor)
                && !route.excepts(touch, requester)
                && is_inside(touch)
        })
    }
}

/// Whether a call of `tool` can have `class`. A tool that only reads never rises to a write.
fn can_have(tool: &Tool, class: Class) -> bool {
    let own = tool.class.unwrap_or(Class::IrreversibleWrite);
    class == own || (class > own && (own > Class::Read || tool.has_class_by_call()))
}

impl Subject<'_> {
    fn is_named_by(&self, route: &Route) -> bool {
        route.names_tool(self.requester.tool) && route.names_class(self.part.class)
    }

    /// The kinds of resources that the part may change without naming them.
    fn unnamed_changes(&self) -> &'static [Kind] {
        let part = self.part;
        // Such as `git reset --hard`.
        let loses_unnamed_work = part.command.is_some()
            && part.class == Class::IrreversibleWrite
            && part.touches.iter().all(|touch| touch.access != Access::Write);
        match part.doubt.as_ref().map(|doubt| doubt.kind) {
            // An undo restores only what its action named.
            _ if self.is_undo => &[],
            _ if !self.is_classified => &[Kind::Path, Kind::Table],
            Some(Kind::Table) => &[Kind::Table],
            Some(_) => &[Kind::Path],
            None if loses_unnamed_work => &[Kind::Path],
            None => &[],
        }
    }
}

impl ExtendedRoute<'_> {
    pub fn strongest(&self) -> Extension {
        self.extensions.iter().copied().max().unwrap_or(Extension::Nothing)
    }

    /// The parts of the call of which the route demands exactly `wanted`.
    pub fn parts<'a>(
        &self,
        reading: &'a Reading<'_>,
        wanted: Extension,
    ) -> impl Iterator<Item = &'a Part> {
        let all = reading.parts.iter().zip(&self.extensions);
        all.filter(move |(_, extension)| **extension == wanted).map(|(part, _)| part)
    }
}

impl Policy {
    /// Finds the routes that extend to parts of the call which their own tests do not match, by name.
    pub(super) fn extended_routes<'a>(
        &'a self,
        call: &Call<'_>,
        reading: &'a Reading<'_>,
    ) -> Vec<ExtendedRoute<'a>> {
        let mut extended = Vec::new();
        let executor = reading.tool.map_or(&Executor::Caller, |tool| &tool.executor);
        let (is_classified, is_undo) = (reading.is_classified(), reading.is_undo);
        let class = reading.class();
        for (name, role) in &reading.roles {
            let requester = Requester { role: name, tool: call.tool, root: reading.root_of(role) };
            let of_call = LazyCell::new(|| reading.variables(call, name, requester.root));
            let of_caller =
                LazyCell::new(|| Variables::of_caller(name, call.agent, requester.root));
            let extension = |route: &Route, protection: &Protection, part: &Part| {
                let subject = Subject { part, requester, executor, is_classified, is_undo };
                let extension = protection.extension(route, subject);
                let is_named = subject.is_named_by(route);
                if extension == Extension::Nothing
                    || (is_named && route.applies_to(part, requester, Hit::Maybe))
                {
                    return Extension::Nothing;
                }
                // A condition on an edit's arguments or size says nothing about a deletion.
                let is_alike = is_named || is_undo || part.class == protection.class;
                let variables = if is_alike { &*of_call } else { &*of_caller };
                match route.when.as_ref().map_or(Ok(true), |when| when.holds(variables)) {
                    Ok(true) => extension,
                    Ok(false) => Extension::Nothing,
                    Err(_) => extension.min(Extension::Ask),
                }
            };
            let may_extend = |route: &&Route| {
                route.protections.iter().any(|protection| protection.class <= class)
            };
            for route in self.routes_of(role).filter(may_extend) {
                let strongest = |part| {
                    let each = route.protections.iter().map(|own| extension(route, own, part));
                    each.max().unwrap_or(Extension::Nothing)
                };
                let found = ExtendedRoute {
                    route,
                    extensions: reading.parts.iter().map(strongest).collect(),
                };
                if found.strongest() > Extension::Nothing {
                    extended.push(found);
                }
            }
        }
        extended.sort_by_key(|found| &found.route.name);
        extended
    }
}
