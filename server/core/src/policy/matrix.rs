//! What each role can do with each tool, before any argument is known.

use countersign_types::Class;
use countersign_types::governing::{Matrix, MatrixRow};

use super::file::Control;
use super::role::Role;
use super::route::Route;
use super::{Policy, Tool};

const MOST_ROLES: usize = 40;
const MOST_TOOLS: usize = 300;

impl Policy {
    pub fn matrix(&self) -> Matrix {
        let (mut roles, mut tools) = (Vec::from_iter(&self.roles), Vec::from_iter(&self.tools));
        roles.sort_unstable_by_key(|(name, _)| *name);
        tools.sort_unstable_by_key(|(name, _)| *name);
        let is_cut = roles.len() > MOST_ROLES || tools.len() > MOST_TOOLS;
        roles.truncate(MOST_ROLES);
        let row = |(name, tool): &(&String, &Tool)| MatrixRow {
            tool: (*name).clone(),
            class: tool.class,
            cells: roles.iter().map(|(own, role)| self.outcomes((own, role), name, tool)).collect(),
        };
        let rows = tools.iter().take(MOST_TOOLS).map(row).collect();
        let offer = |class: &Class| {
            let (scopes, lasts) = self.offer(*class, &[], &[]);
            (*class, scopes, lasts)
        };
        let offers = Class::ALL.iter().filter(|it| **it != Class::Credential).map(offer).collect();
        Matrix {
            roles: roles.into_iter().map(|(name, _)| name.clone()).collect(),
            rows,
            offers,
            is_cut,
        }
    }

    pub(super) fn outcomes(
        &self,
        role: (&str, &Role),
        name: &str,
        tool: &Tool,
    ) -> Vec<&'static str> {
        if self.admit(name, &[role]).is_err() {
            return Vec::new();
        }
        let (role, own) = (role.1, tool.class.unwrap_or(Class::IrreversibleWrite));
        let routes: Vec<_> = self.routes_of(role).filter(|it| it.names_tool(name)).collect();
        let is_sure = |route: &Route| {
            route.touches.is_none() && route.when.is_none() && route.exceptions.is_empty()
        };
        let mut controls = Vec::new();
        let rises =
            |class: &Class| *class > own && *class < Class::Credential && tool.has_class_by_call();
        for class in Class::ALL.iter().copied().filter(|class| *class == own || rises(class)) {
            let named = || routes.iter().filter(|route| route.names_class(class));
            let is_lifted = tool.class.is_some()
                && named().any(|it| it.control == Control::Allow && is_sure(it));
            let default = match class {
                Class::Credential
                    if role.read_only
                        || !routes.iter().any(|it| it.lifts_credential(name, tool.class)) =>
                {
                    Control::Deny
                }
                _ if role.read_only && class > Class::Read => Control::Deny,
                _ if class < Class::IrreversibleWrite || is_lifted => Control::Allow,
                _ => Control::Approve,
            };
            let floor = named()
                .filter(|it| is_sure(it))
                .map(|it| it.control)
                .max()
                .unwrap_or(Control::Allow);
            let liftable =
                default == Control::Approve && tool.class.is_some() && class < Class::Credential;
            let maybe = named().map(|it| it.control).filter(|it| *it >= default || liftable);
            let may_extend = |route: &Route| {
                !(route.names_tool(name) && route.names_class(class))
                    && route.protections.iter().any(|own| own.may_extend_to(route, tool, class))
            };
            let extended = (default < Control::Deny && self.routes_of(role).any(may_extend))
                .then_some(Control::Approve);
            controls
                .extend(maybe.chain(extended).chain([default]).map(|control| control.max(floor)));
        }
        controls.sort_unstable();
        controls.dedup();
        let word = |control| match control {
            Control::Allow => "runs",
            Control::Approve => "asks",
            Control::Deny => "denied",
        };
        controls.into_iter().map(word).collect()
    }
}
