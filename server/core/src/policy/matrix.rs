//! The permission matrix: what each role can do with each tool, before any argument is known.

use countersign_types::Class;
use countersign_types::policy_editor::{MatrixRow, PolicyMatrix};

use super::file::Control;
use super::role::Role;
use super::route::Route;
use super::{Policy, Tool};

const MAX_ROLES: usize = 40;
const MAX_TOOLS: usize = 300;

impl Policy {
    /// Returns the permission matrix that the policy's page shows.
    pub fn matrix(&self) -> PolicyMatrix {
        let mut roles = Vec::from_iter(&self.roles);
        let mut tools = Vec::from_iter(&self.tools);
        roles.sort_unstable_by_key(|(name, _)| *name);
        tools.sort_unstable_by_key(|(name, _)| *name);
        let is_truncated = roles.len() > MAX_ROLES || tools.len() > MAX_TOOLS;
        roles.truncate(MAX_ROLES);
        let row = |(name, tool): &(&String, &Tool)| MatrixRow {
            tool: (*name).clone(),
            class: tool.class,
            cells: roles
                .iter()
                .map(|(role_name, role)| self.possible_outcomes(role_name, role, name, tool))
                .collect(),
        };
        let rows = tools.iter().take(MAX_TOOLS).map(row).collect();
        let scopes_of = |class: &Class| {
            let (scopes, grant_for) = self.offered_scopes(*class, &[], &[]);
            (*class, scopes, grant_for)
        };
        let class_scopes =
            Class::ALL.iter().filter(|class| **class != Class::Credential).map(scopes_of).collect();
        PolicyMatrix {
            roles: roles.into_iter().map(|(name, _)| name.clone()).collect(),
            rows,
            class_scopes,
            is_truncated,
        }
    }

    /// Returns what can happen when `role` calls the tool `name` on resources that its lists cover:
    /// any of `runs`, `asks` and `denied`, in that order. The list is empty if the role does not
    /// have the tool.
    pub(super) fn possible_outcomes(
        &self,
        role_name: &str,
        role: &Role,
        name: &str,
        tool: &Tool,
    ) -> Vec<&'static str> {
        if self.check_tool_access(name, &[(role_name, role)]).is_err() {
            return Vec::new();
        }
        let tool_class = tool.class.unwrap_or(Class::IrreversibleWrite);
        let routes: Vec<_> =
            self.routes_of(role).filter(|route| route.matches_tool(name)).collect();
        let is_unconditional = |route: &Route| {
            route.touches.is_none() && route.when.is_none() && route.exceptions.is_empty()
        };
        let mut controls = Vec::new();
        let rises = |class: &Class| {
            *class > tool_class && *class < Class::Credential && tool.class_depends_on_call()
        };
        for class in Class::ALL.iter().copied().filter(|class| *class == tool_class || rises(class))
        {
            let named = || routes.iter().filter(|route| route.matches_class(class));
            let is_lifted = tool.class.is_some()
                && named().any(|route| route.control == Control::Allow && is_unconditional(route));
            let default = match class {
                Class::Credential
                    if role.read_only
                        || !routes.iter().any(|route| route.lifts_credential(name, tool.class)) =>
                {
                    Control::Deny
                }
                _ if role.read_only && class > Class::Read => Control::Deny,
                _ if class < Class::IrreversibleWrite || is_lifted => Control::Allow,
                _ => Control::Approve,
            };
            let floor = named()
                .filter(|route| is_unconditional(route))
                .map(|route| route.control)
                .max()
                .unwrap_or(Control::Allow);
            let liftable =
                default == Control::Approve && tool.class.is_some() && class < Class::Credential;
            let maybe = named()
                .map(|route| route.control)
                .filter(|control| *control >= default || liftable);
            let may_extend = |route: &Route| {
                !(route.matches_tool(name) && route.matches_class(class))
                    && route
                        .protections
                        .iter()
                        .any(|protection| protection.may_extend_to(route, tool, class))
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
