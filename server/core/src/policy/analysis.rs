//! The first stage of evaluation. It checks that the caller has the tool and that the arguments are
//! valid, and finds the call's resources and class.

use std::collections::HashSet;

use countersign_types::{Class, Reason, ResourceName};
use serde_json::Value;

use super::role::Role;
use super::route::Route;
use super::{Denial, Policy, Tool};
use crate::claim::Hold;
use crate::diagnostic::excerpt;
use crate::resource::{
    self, Access, CallPart, Findings, InspectionPlan, InvalidArguments, NormalizedPath,
    PathContext, ResourceKind, TouchedResource,
};

/// The most holds that a call takes on the contents of the folders that it moves or deletes.
const MAX_HOLDS_IN_FOLDERS: usize = 1000;

/// A call, together with who makes it. Only `tool`, `args`, `cwd` and `root` come from the agent.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub role: &'a str,
    /// Other roles whose limits also apply: those of parent runs, and of the user whom the agent
    /// acts for.
    pub limiting_roles: &'a [String],
    /// For a child run, the sorted names of the tools in the manifest that was signed when the run
    /// started.
    pub manifest: Option<&'a [String]>,
    pub agent: &'a str,
    /// The person who owns the agent.
    pub owner: Option<&'a str>,
    pub on_behalf_of: Option<&'a str>,
    /// The person who edited the arguments.
    pub editor: Option<&'a str>,
    pub tool: &'a str,
    pub args: &'a Value,
    pub cwd: Option<&'a str>,
    pub root: Option<&'a str>,
}

impl<'a> Call<'a> {
    /// Returns a call that has only a role, a tool and arguments.
    pub fn new(role: &'a str, tool: &'a str, args: &'a Value) -> Self {
        Self {
            role,
            limiting_roles: &[],
            manifest: None,
            agent: "",
            owner: None,
            on_behalf_of: None,
            editor: None,
            tool,
            args,
            cwd: None,
            root: None,
        }
    }
}

/// What the policy has found out about a call: the resources that it touches, and its class.
#[derive(Debug)]
pub struct CallAnalysis<'a> {
    /// `None` for a tool that the policy does not know, if the caller's roles ask about such tools.
    pub tool: Option<&'a Tool>,
    /// The call's root and working directory.
    pub dirs: PathContext,
    /// Whether the call has the class `credential`, and each of its roles has a route that may let
    /// people approve it.
    pub(super) may_approve_credential: bool,
    /// The caller's own role, followed by its limiting roles.
    pub(super) roles: Vec<(&'a str, &'a Role)>,
    /// The parts of the call. Never empty: a call with no resources has one part that touches
    /// nothing.
    pub(super) parts: Vec<CallPart>,
}

impl CallAnalysis<'_> {
    /// Returns the highest class of any part.
    pub fn class(&self) -> Class {
        self.parts.iter().map(|part| part.class).max().unwrap_or(Class::Credential)
    }

    /// Returns the names of the call's commands and resources, without duplicates.
    pub fn resources(&self) -> Vec<ResourceName> {
        let mut names: Vec<_> =
            self.parts.iter().flat_map(|part| part.resource_names(&self.dirs.root)).collect();
        // Commands come first. The sort is stable, so the order of the call is kept otherwise.
        names.sort_by_key(|name| !name.is(ResourceKind::Command));
        without_duplicates(names)
    }

    /// Returns the paths that must be inspected on disk, by whichever side has access to the files.
    pub fn paths_to_inspect(&self) -> InspectionPlan {
        resource::plan_inspection(&self.parts, &self.dirs)
    }

    /// Adds what was found on disk at the paths from `paths_to_inspect`.
    pub fn apply_findings(&mut self, findings: &Findings) {
        resource::apply_findings(&mut self.parts, &self.dirs, findings);
    }

    /// Adds resources that a connector found the call to reach indirectly, such as the tables of a
    /// cascading delete.
    pub fn add_touches(&mut self, touches: Vec<TouchedResource>) {
        if !touches.is_empty() {
            self.parts.push(CallPart::new(self.class(), touches));
        }
    }

    /// Returns holds on the records that the call would write. Tables are left out, because a table
    /// is more than one record.
    pub fn holds(&self, connector: &str) -> Vec<Hold> {
        let touches = self.parts.iter().flat_map(|part| &part.touches);
        let (inside, named): (Vec<_>, Vec<_>) = touches
            .filter(|touch| touch.access == Access::Write && touch.kind != ResourceKind::Table)
            .partition(|touch| touch.is_swept);
        let written = named.into_iter().chain(inside.into_iter().take(MAX_HOLDS_IN_FOLDERS));
        // A path or a URL is the same record whichever connector writes it. A name is specific to
        // its connector.
        let hold = |touch: &TouchedResource| {
            Hold::on_record(
                if touch.kind == ResourceKind::Name { connector } else { touch.kind.as_str() },
                &touch.text,
            )
        };
        written.map(hold).collect()
    }

    /// Raises every part to at least `class`, such as when a write turns out to have no undo.
    pub fn raise_class(&mut self, class: Class) {
        self.parts.iter_mut().for_each(|part| part.class = part.class.max(class));
    }

    /// Returns whether the policy knows the tool and gives it a class.
    pub(super) fn is_classified(&self) -> bool {
        self.tool.is_some_and(|tool| tool.class.is_some())
    }

    /// Returns the folder where the relative patterns of `role` start.
    pub(super) fn root_of<'a>(&'a self, role: &'a Role) -> &'a NormalizedPath {
        let connector = self.tool.and_then(|tool| tool.root.as_ref());
        connector.or(role.root.as_ref()).unwrap_or(&self.dirs.root)
    }
}

impl Policy {
    /// Checks that the caller has the tool and that the arguments are valid, and finds what the
    /// call touches.
    pub fn analyze(&self, call: &Call<'_>) -> Result<CallAnalysis<'_>, Denial> {
        let roles = self.find_roles(call.role, call.limiting_roles)?;
        self.analyze_resolved(self.check_tool(call, &roles)?, roles, call)
    }

    /// Analyzes a call that the policy itself makes to a lookup tool. The caller's role need not
    /// have that tool.
    pub fn analyze_lookup(&self, call: &Call<'_>) -> Result<CallAnalysis<'_>, Denial> {
        self.analyze_resolved(
            self.check_tool_access(call.tool, &[])?,
            self.find_roles(call.role, &[])?,
            call,
        )
    }

    /// Returns the call's tool, or a denial if the caller does not have it. `None` stands for an
    /// unknown tool that the caller's roles ask about.
    pub fn permitted_tool(&self, call: &Call<'_>) -> Result<Option<&Tool>, Denial> {
        self.check_tool(call, &self.find_roles(call.role, call.limiting_roles)?)
    }

    /// Checks that `roles`, and a child run's manifest, have the call's tool.
    fn check_tool(
        &self,
        call: &Call<'_>,
        roles: &[(&str, &Role)],
    ) -> Result<Option<&Tool>, Denial> {
        let tool = self.check_tool_access(call.tool, roles)?;
        let is_in_manifest =
            |tools: &[String]| tools.binary_search_by(|name| name.as_str().cmp(call.tool)).is_ok();
        if tool.is_some_and(|tool| tool.class.is_some())
            && !call.manifest.is_none_or(is_in_manifest)
        {
            let why = format!(
                "role `{}` may not call `{}`: the tool is not in the run's manifest",
                call.role, call.tool
            );
            return Err(Denial::new(Reason::ForbiddenTool, why));
        }
        Ok(tool)
    }

    /// Analyzes a call whose tool and roles have been resolved.
    fn analyze_resolved<'a>(
        &'a self,
        tool: Option<&'a Tool>,
        roles: Vec<(&'a str, &'a Role)>,
        call: &Call<'_>,
    ) -> Result<CallAnalysis<'a>, Denial> {
        let invalid = |invalid: InvalidArguments| Denial::new(Reason::InvalidArguments, invalid.0);
        if !call.args.is_object() {
            return Err(invalid(InvalidArguments::new("`args` must be an object")));
        }
        if let Some(schema) = tool.and_then(|tool| tool.schema.as_ref()) {
            schema.check(call.args).map_err(invalid)?;
        }
        let fixed_root = (tool.and_then(|tool| tool.root.as_ref()))
            .or(roles.first().and_then(|(_, role)| role.root.as_ref()));
        let dirs = resolve_dirs(fixed_root, call).map_err(invalid)?;

        let class = tool.and_then(|tool| tool.class).unwrap_or(Class::IrreversibleWrite);
        let bindings = tool.map_or(&[][..], |tool| &tool.bindings);
        let mut parts =
            resource::analyze_arguments(bindings, class, call.args, &dirs, &self.catalogue)
                .map_err(invalid)?;
        if parts.is_empty() {
            parts.push(CallPart::new(class, Vec::new()));
        }
        let lifts = |(_, role): &(&str, &Role)| {
            self.routes_of(role).any(|route| route.lifts_credential(call.tool, Some(class)))
        };
        Ok(CallAnalysis {
            may_approve_credential: parts.iter().any(|part| part.class == Class::Credential)
                && roles.iter().all(lifts),
            tool,
            dirs,
            roles,
            parts,
        })
    }

    /// Returns the routes that apply to `role`: its own, and those for every role.
    pub(super) fn routes_of<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = &'a Route> {
        role.routes.iter().chain(&self.shared_routes).map(AsRef::as_ref)
    }

    /// Looks up `role` and then each of `limiting_roles`. An unknown name is a denial.
    pub(super) fn find_roles(
        &self,
        role: &str,
        limiting_roles: &[String],
    ) -> Result<Vec<(&str, &Role)>, Denial> {
        let find = |name: &str| match self.roles.get_key_value(name) {
            Some((name, role)) => Ok((name.as_str(), role)),
            None => {
                let why = format!("the policy has no role `{}`", excerpt(name));
                Err(Denial::new(Reason::UnknownRole, why))
            }
        };
        [role].into_iter().chain(limiting_roles.iter().map(String::as_str)).map(find).collect()
    }

    /// Checks that the platform, the tenant and every one of `roles` allow the tool `name`. The
    /// same rule decides what a manifest lists.
    pub(super) fn check_tool_access(
        &self,
        name: &str,
        roles: &[(&str, &Role)],
    ) -> Result<Option<&Tool>, Denial> {
        let tool = self.tools.get(name);
        if tool.is_some_and(|tool| tool.is_unavailable) {
            let why = format!(
                "the upstream server does not offer `{name}` with the definition that was accepted"
            );
            return Err(Denial::new(Reason::UnknownTool, why));
        } else if tool.is_none_or(|tool| tool.class.is_none()) {
            let asks = roles.iter().all(|(_, role)| role.asks_about_unlisted);
            if !asks || self.platform.connector_of(name).is_some() {
                let why = format!("the policy gives the tool `{}` no class", excerpt(name));
                return Err(Denial::new(Reason::UnknownTool, why));
            }
        } else if let Some((role, _)) = roles.iter().find(|(_, role)| !role.has_tool(name)) {
            let why = format!(
                "role `{role}` may not call `{name}`: the role's `tools` list does not cover it"
            );
            return Err(Denial::new(Reason::ForbiddenTool, why));
        }
        if !self.platform.is_entitled_to(name) {
            let why = format!("the tenant is not entitled to the tool `{}`", excerpt(name));
            return Err(Denial::new(Reason::ForbiddenTool, why));
        }
        Ok(tool)
    }
}

/// Returns the call's root and working directory. `fixed_root`, from a connector or a role,
/// overrides the root that the call sends.
fn resolve_dirs(
    fixed_root: Option<&NormalizedPath>,
    call: &Call<'_>,
) -> Result<PathContext, InvalidArguments> {
    let sent = |text| {
        NormalizedPath::absolute(text)
            .ok_or(InvalidArguments::new("`root` must be an absolute path"))
    };
    let root = match (fixed_root, call.root) {
        (Some(root), _) => root.clone(),
        (None, Some(root)) => sent(root)?,
        (None, None) => NormalizedPath::unknown_root(),
    };
    let cwd = call.cwd.map_or_else(|| Ok(root.clone()), |cwd| root.join(cwd))?;
    Ok(PathContext { root, cwd })
}

/// Removes duplicates from `names`, and keeps their order.
pub(super) fn without_duplicates(mut names: Vec<ResourceName>) -> Vec<ResourceName> {
    if names.len() > 1 {
        let mut seen = HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
    }
    names
}
