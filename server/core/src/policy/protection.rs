//! Extends a restricting route to the other ways of changing the resources that it protects.
//!
//! A route's `tools` and `classes` name one way to change a resource. Deleting the resource,
//! undoing the change or using another tool must not need fewer people than that way does.

use std::cell::LazyCell;

use countersign_types::Class;

use super::expression::Variables;
use super::file::Control;
use super::load::PolicyLoader;
use super::route::{Requester, Route};
use super::{CallAnalysis, MeasuredCall, Policy, Tool};
use crate::envelope::Executor;
use crate::resource::{
    Access, CallPart, NormalizedPath, Pattern, ResourceKind, RestrictionMatch, TouchedResource,
};

/// The kinds of resources that a route protects through some of its tools, and the lowest class
/// that the route restricts for those tools.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Protection {
    class: Class,
    executor: Executor,
    /// The connector's folder, where the route's relative patterns start for those tools.
    root: Option<NormalizedPath>,
    kinds: Vec<ResourceKind>,
}

/// What a route requires of a call part that the route does not match directly. The variants are
/// ordered from the weakest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RouteExtension {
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
    /// What the route requires of each part of the call, in the order of the parts.
    extensions: Vec<RouteExtension>,
}

/// One part of a call, with the facts about the whole call that a protection needs.
#[derive(Clone, Copy)]
struct PartInContext<'a> {
    part: &'a CallPart,
    requester: Requester<'a>,
    executor: &'a Executor,
    is_classified: bool,
    is_undo: bool,
}

impl Protection {
    /// Returns the protections of `route`.
    pub fn for_route(route: &Route, loader: &PolicyLoader<'_>) -> Vec<Self> {
        let names_resources = route.touches.is_some();
        // A route that denies and has no `touches` only takes away a tool or a class. It protects
        // no resource.
        if route.control == Control::Allow || (route.control == Control::Deny && !names_resources) {
            return Vec::new();
        }
        let classes = |can_have: &dyn Fn(Class) -> bool| {
            let is_restricted = |class: &Class| route.matches_class(*class) && can_have(*class);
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
                let kinds = if root.is_some() {
                    vec![ResourceKind::Path]
                } else {
                    ResourceKind::ALL.to_vec()
                };
                for class in classes(&|_| true) {
                    let root = root.clone();
                    let kinds = kinds.clone();
                    add(Self { class, executor: Executor::Caller, root, kinds });
                }
            }
            return protections;
        };
        for tool in globs.iter().flat_map(|glob| loader.tools_for_glob(glob)) {
            let kinds = Vec::from_iter(
                ResourceKind::ALL.into_iter().filter(|kind| tool.has_resource_kind(*kind)),
            );
            for class in classes(&|class| can_have_class(tool, class)) {
                let executor = tool.executor.clone();
                let root = tool.root.clone();
                add(Self { class, executor, root, kinds: kinds.clone() });
            }
        }
        protections
    }

    /// Returns whether some call of `tool` with this `class` might change the resources of this
    /// protection.
    pub fn may_extend_to(&self, route: &Route, tool: &Tool, class: Class) -> bool {
        let is_shared = |kind: ResourceKind| {
            tool.has_resource_kind(kind) && self.protects(route, kind, &tool.executor)
        };
        class >= self.class && ResourceKind::ALL.into_iter().any(is_shared)
    }

    /// Returns whether a resource of `kind` that `executor` reaches can be one of the protected
    /// resources.
    fn protects(&self, route: &Route, kind: ResourceKind, executor: &Executor) -> bool {
        let is_named = match &route.touches {
            Some(patterns) => patterns.iter().any(|pattern| pattern.kind == kind),
            // A tool that writes paths or tables can write any of them, so such tools are
            // interchangeable. Tools for other kinds of resources are not.
            None => matches!(kind, ResourceKind::Path | ResourceKind::Table),
        };
        // Each connector has its own tables and names. The gate does not know which ones a tool
        // that the caller executes can reach.
        let is_same_namespace = matches!(kind, ResourceKind::Path | ResourceKind::Url)
            || self.executor == *executor
            || [&self.executor, executor].contains(&&Executor::Caller);
        is_named && is_same_namespace && self.kinds.contains(&kind)
    }

    /// Returns what `route` requires of one call part under this protection, before the route's
    /// `when` is tested.
    fn extension_for(&self, route: &Route, subject: PartInContext<'_>) -> RouteExtension {
        let PartInContext { part, requester, executor, .. } = subject;
        if part.class < self.class || route.exempts_part(part, requester) {
            return RouteExtension::Nothing;
        }
        let named = match &route.touches {
            Some(patterns) => self.extension_by_patterns(route, patterns, subject),
            None if self.changes_any_resource(route, subject) => RouteExtension::Ask,
            None => RouteExtension::Nothing,
        };
        let mut unnamed = subject.unnamed_changes().iter();
        match unnamed.any(|kind| self.protects(route, *kind, executor)) {
            true => named.max(RouteExtension::Approvers),
            false => named,
        }
    }

    /// Returns what a route with `touches` requires of a call part, by matching the part's
    /// resources against `patterns`.
    fn extension_by_patterns(
        &self,
        route: &Route,
        patterns: &[Pattern],
        subject: PartInContext<'_>,
    ) -> RouteExtension {
        let PartInContext { part, requester, executor, is_undo, .. } = subject;
        let denies = route.control == Control::Deny
            && self.class > Class::Read
            && part.class > self.class
            && !is_undo;
        let hits_command =
            |command| patterns.iter().any(|pattern| pattern.restricts_command(command));
        if self.kinds.contains(&ResourceKind::Command)
            && part.command.as_ref().is_some_and(hits_command)
        {
            return if denies { RouteExtension::Deny } else { RouteExtension::Ask };
        }
        let of_touch = |touch: &TouchedResource, root: &NormalizedPath| {
            let writes = touch.access == Access::Write;
            let is_counted = route.considers_touch(touch, part);
            // Direct matching of the route has already dealt with this resource.
            let is_matched_directly =
                is_counted && root == requester.root && subject.is_named_by(route);
            // A program may write a file that its command only mentions.
            let may_write = writes || touch.access == Access::Mention;
            let is_relevant =
                if is_counted { may_write || self.class == Class::Read } else { writes };
            if is_matched_directly
                || !is_relevant
                || !self.protects(route, touch.kind, executor)
                || route.has_exception_for(touch, Requester { root, ..requester })
            {
                return RouteExtension::Nothing;
            }
            match patterns.iter().map(|pattern| pattern.match_restriction(touch, root)).max() {
                None | Some(RestrictionMatch::No) => RouteExtension::Nothing,
                Some(_) if !is_counted => RouteExtension::Approvers,
                Some(RestrictionMatch::Yes) if denies && writes && !touch.is_swept => {
                    RouteExtension::Deny
                }
                Some(_) => RouteExtension::Ask,
            }
        };
        // A caller's project may be another copy of the connector's folder.
        let caller_root =
            (self.root.is_none() || *executor == Executor::Caller).then_some(requester.root);
        let roots = self.root.iter().chain(caller_root);
        roots
            .flat_map(|root| part.touches.iter().map(move |touch| of_touch(touch, root)))
            .max()
            .unwrap_or(RouteExtension::Nothing)
    }

    /// Returns whether the part changes something that the tools of `route`, which has no
    /// `touches`, could change.
    fn changes_any_resource(&self, route: &Route, subject: PartInContext<'_>) -> bool {
        let PartInContext { part, requester, executor, .. } = subject;
        let is_route_tool = route.matches_tool(requester.tool);
        if is_route_tool
            && (self.class, part.class) == (Class::ReversibleWrite, Class::IrreversibleWrite)
        {
            return true;
        }
        // A route for all shell commands restricts the shell. It does not protect every file from
        // other tools.
        if !is_route_tool && self.kinds.contains(&ResourceKind::Command) {
            return false;
        }
        let is_inside = |touch: &TouchedResource| {
            self.root.as_ref().filter(|_| touch.kind == ResourceKind::Path).is_none_or(|root| {
                *requester.root == NormalizedPath::unknown_root()
                    || Pattern::protecting(root).match_restriction(touch, root)
                        > RestrictionMatch::No
            })
        };
        part.touches.iter().any(|touch| {
            touch.access == Access::Write
                && self.protects(route, touch.kind, executor)
                && !route.has_exception_for(touch, requester)
                && is_inside(touch)
        })
    }
}

/// Returns whether a call of `tool` can have `class`. A call of a tool that only reads never has a
/// higher class.
fn can_have_class(tool: &Tool, class: Class) -> bool {
    let tool_class = tool.class.unwrap_or(Class::IrreversibleWrite);
    class == tool_class
        || (class > tool_class && (tool_class > Class::Read || tool.class_depends_on_call()))
}

impl PartInContext<'_> {
    /// Returns whether `route` names both the call's tool and the part's class.
    fn is_named_by(&self, route: &Route) -> bool {
        route.matches_tool(self.requester.tool) && route.matches_class(self.part.class)
    }

    /// Returns the kinds of resources that the part may change without naming them.
    fn unnamed_changes(&self) -> &'static [ResourceKind] {
        let part = self.part;
        // An example is `git reset --hard`.
        let loses_unnamed_work = part.command.is_some()
            && part.class == Class::IrreversibleWrite
            && part.touches.iter().all(|touch| touch.access != Access::Write);
        match part.undetermined.as_ref().map(|undetermined| undetermined.kind) {
            // An undo restores only the resources that the original action named.
            _ if self.is_undo => &[],
            _ if !self.is_classified => &[ResourceKind::Path, ResourceKind::Table],
            Some(ResourceKind::Table) => &[ResourceKind::Table],
            Some(_) => &[ResourceKind::Path],
            None if loses_unnamed_work => &[ResourceKind::Path],
            None => &[],
        }
    }
}

impl ExtendedRoute<'_> {
    /// Returns the strictest requirement on any part of the call.
    pub fn strictest(&self) -> RouteExtension {
        self.extensions.iter().copied().max().unwrap_or(RouteExtension::Nothing)
    }

    /// Returns the parts of the call for which the route requires exactly `wanted`.
    pub fn parts_with<'a>(
        &self,
        analysis: &'a CallAnalysis<'_>,
        wanted: RouteExtension,
    ) -> impl Iterator<Item = &'a CallPart> {
        let all = analysis.parts.iter().zip(&self.extensions);
        all.filter(move |(_, extension)| **extension == wanted).map(|(part, _)| part)
    }
}

impl Policy {
    /// Returns the routes that extend to parts of the call which they do not match directly, sorted
    /// by name.
    pub(super) fn extended_routes<'a>(
        &'a self,
        measured: MeasuredCall<'a>,
        is_undo: bool,
    ) -> Vec<ExtendedRoute<'a>> {
        let MeasuredCall { call, analysis, .. } = measured;
        let mut extended = Vec::new();
        let executor = analysis.tool.map_or(&Executor::Caller, |tool| &tool.executor);
        let is_classified = analysis.is_classified();
        let class = analysis.class();
        for (name, role) in &analysis.roles {
            let requester = Requester { role: name, tool: call.tool, root: analysis.root_of(role) };
            let call_variables = LazyCell::new(|| measured.variables(name, requester.root));
            let caller_variables =
                LazyCell::new(|| Variables::for_caller(name, call.agent, requester.root));
            let extension = |route: &Route, protection: &Protection, part: &CallPart| {
                let subject = PartInContext { part, requester, executor, is_classified, is_undo };
                let extension = protection.extension_for(route, subject);
                let is_named = subject.is_named_by(route);
                if extension == RouteExtension::Nothing
                    || (is_named && route.matches_part(part, requester, RestrictionMatch::Maybe))
                {
                    return RouteExtension::Nothing;
                }
                // A condition on an edit's arguments or size says nothing about a deletion. So for
                // a different kind of change, `when` gets only the variables that describe the
                // caller.
                let is_alike = is_named || is_undo || part.class == protection.class;
                let variables = if is_alike { &*call_variables } else { &*caller_variables };
                match route.when.as_ref().map_or(Ok(true), |when| when.is_true(variables)) {
                    Ok(true) => extension,
                    Ok(false) => RouteExtension::Nothing,
                    Err(_) => extension.min(RouteExtension::Ask),
                }
            };
            let may_extend = |route: &&Route| {
                route.protections.iter().any(|protection| protection.class <= class)
            };
            for route in self.routes_of(role).filter(may_extend) {
                let strictest = |part| {
                    let each = route
                        .protections
                        .iter()
                        .map(|protection| extension(route, protection, part));
                    each.max().unwrap_or(RouteExtension::Nothing)
                };
                let found = ExtendedRoute {
                    route,
                    extensions: analysis.parts.iter().map(strictest).collect(),
                };
                if found.strictest() > RouteExtension::Nothing {
                    extended.push(found);
                }
            }
        }
        extended.sort_by_key(|found| &found.route.name);
        extended
    }
}
