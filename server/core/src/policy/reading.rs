//! The first stages of judging: manifest, schema, resources and class.

use std::collections::HashSet;

use countersign_types::{Class, Reason};
use serde_json::Value;

use super::expression::Variables;
use super::role::Role;
use super::route::Route;
use super::{Denial, Policy, Tool};
use crate::claim::Hold;
use crate::mistake::excerpt;
use crate::resource::{
    self, Access, Findings, Invalid, Kind, Location, Part, Place, Survey, Touch,
};

/// Of what is in the folders that a call moves or deletes.
const MAX_HELD_INSIDE: usize = 1000;

/// A call, with who makes it. Only `tool`, `args`, `cwd` and `root` come from the agent.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub role: &'a str,
    /// More roles whose limits apply: a parent run's, or the acting user's.
    pub limits: &'a [String],
    /// A child run's tools, in order, as they were signed when it started.
    pub manifest: Option<&'a [String]>,
    pub agent: &'a str,
    pub owner: Option<&'a str>,
    pub on_behalf_of: Option<&'a str>,
    /// The person who edited its arguments.
    pub editor: Option<&'a str>,
    pub tool: &'a str,
    pub args: &'a Value,
    pub cwd: Option<&'a str>,
    pub root: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn new(role: &'a str, tool: &'a str, args: &'a Value) -> Self {
        let (owner, on_behalf_of, cwd, root) = (None, None, None, None);
        Self {
            role,
            limits: &[],
            manifest: None,
            agent: "",
            owner,
            on_behalf_of,
            editor: None,
            tool,
            args,
            cwd,
            root,
        }
    }
}

/// What a call touches, and its class.
#[derive(Debug)]
pub struct Reading<'a> {
    /// `None` for a tool that the policy does not know, and asks about.
    pub tool: Option<&'a Tool>,
    pub place: Place,
    /// The records that the gate measured, and the tool's facts. Nothing here is the caller's word.
    pub count: Option<u64>,
    pub facts: Option<Value>,
    /// A reason to ask a person that no route can lift.
    pub insists: Option<String>,
    /// The place of a budget that has no room for it.
    pub overspent: Option<usize>,
    /// It is the reverse of the call that was read, and spends no budget.
    pub is_undo: bool,
    /// Each of its roles has a route that may lift its tool from the class `credential`.
    pub(super) may_be_lifted: bool,
    pub(super) roles: Vec<(&'a str, &'a Role)>,
    /// Never empty: a call with no resources is one part that touches nothing.
    pub(super) parts: Vec<Part>,
}

impl Reading<'_> {
    pub fn class(&self) -> Class {
        self.parts.iter().map(|part| part.class).max().unwrap_or(Class::Credential)
    }

    pub fn resources(&self) -> Vec<String> {
        let mut names: Vec<_> = self.parts.iter().flat_map(|p| p.names(&self.place.root)).collect();
        // Commands first, and otherwise in the order of the call.
        names.sort_by_key(|name| !name.starts_with("command:"));
        distinct(names)
    }

    /// The paths that whoever has the disk should look at.
    pub fn survey(&self) -> Survey {
        resource::survey(&self.parts, &self.place)
    }

    /// Takes in what was found at those paths.
    pub fn take_in(&mut self, findings: &Findings) {
        resource::take_in(&mut self.parts, &self.place, findings);
    }

    /// Adds what a connector found that the call reaches besides, such as a cascade's tables.
    pub fn also_touches(&mut self, touches: Vec<Touch>) {
        if !touches.is_empty() {
            self.parts.push(Part::of(self.class(), touches));
        }
    }

    /// The records that the call names, and would change. A table is more than one.
    pub fn holds(&self, connector: &str) -> Vec<Hold> {
        let touches = self.parts.iter().flat_map(|part| &part.touches);
        let (inside, named): (Vec<_>, Vec<_>) = touches
            .filter(|it| it.access == Access::Write && it.kind != Kind::Table)
            .partition(|it| it.is_swept);
        let written = named.into_iter().chain(inside.into_iter().take(MAX_HELD_INSIDE));
        // A path or a URL is the same record whoever writes it.
        let hold = |it: &Touch| {
            Hold::on(if it.kind == Kind::Name { connector } else { it.kind.as_str() }, &it.text)
        };
        written.map(hold).collect()
    }

    /// Raises the class, as when a write turns out to have no undo.
    pub fn raise(&mut self, class: Class) {
        self.parts.iter_mut().for_each(|part| part.class = part.class.max(class));
    }

    pub(super) fn variables(&self, call: &Call<'_>, role: &str, root: &Location) -> Variables {
        Variables::of_caller(role, call.agent, root)
            .with("args", Some(call.args))
            .with("count", self.count.map(Value::from).as_ref())
            .with("facts", self.facts.as_ref())
    }

    pub(super) fn is_classified(&self) -> bool {
        self.tool.is_some_and(|tool| tool.class.is_some())
    }

    /// Where the relative patterns of `role` are anchored.
    pub(super) fn root_of<'a>(&'a self, role: &'a Role) -> &'a Location {
        let connector = self.tool.and_then(|tool| tool.root.as_ref());
        connector.or(role.root.as_ref()).unwrap_or(&self.place.root)
    }
}

impl Policy {
    pub fn read(&self, call: &Call<'_>) -> Result<Reading<'_>, Denial> {
        let roles = self.roles_of(call.role, call.limits)?;
        self.read_as(self.tool_of(call, &roles)?, roles, call)
    }

    /// Reads the policy's own call to a lookup tool, which the role need not have.
    pub fn read_lookup(&self, call: &Call<'_>) -> Result<Reading<'_>, Denial> {
        self.read_as(self.admit(call.tool, &[])?, self.roles_of(call.role, &[])?, call)
    }

    /// The tool of a call, if the caller has it; `None` for one that the policy would ask about.
    pub fn tool_for(&self, call: &Call<'_>) -> Result<Option<&Tool>, Denial> {
        self.tool_of(call, &self.roles_of(call.role, call.limits)?)
    }

    fn tool_of(&self, call: &Call<'_>, roles: &[(&str, &Role)]) -> Result<Option<&Tool>, Denial> {
        let tool = self.admit(call.tool, roles)?;
        let is_signed =
            |tools: &[String]| tools.binary_search_by(|name| name.as_str().cmp(call.tool)).is_ok();
        if tool.is_some_and(|tool| tool.class.is_some()) && !call.manifest.is_none_or(is_signed) {
            let why = format!("`{}` is not in the run's manifest", call.tool);
            return Err(Denial::new(Reason::ForbiddenTool, why));
        }
        Ok(tool)
    }

    fn read_as<'a>(
        &'a self,
        tool: Option<&'a Tool>,
        roles: Vec<(&'a str, &'a Role)>,
        call: &Call<'_>,
    ) -> Result<Reading<'a>, Denial> {
        let invalid = |invalid: Invalid| Denial::new(Reason::InvalidArguments, invalid.0);
        if !call.args.is_object() {
            return Err(invalid(Invalid::new("`args` must be an object")));
        }
        if let Some(schema) = tool.and_then(|tool| tool.schema.as_ref()) {
            schema.check(call.args).map_err(invalid)?;
        }
        let fixed_root = (tool.and_then(|tool| tool.root.as_ref()))
            .or(roles.first().and_then(|(_, role)| role.root.as_ref()));
        let place = place(fixed_root, call).map_err(invalid)?;

        let class = tool.and_then(|tool| tool.class).unwrap_or(Class::IrreversibleWrite);
        let bindings = tool.map_or(&[][..], |tool| &tool.bindings);
        let mut parts =
            resource::read(bindings, class, call.args, &place, &self.catalogue).map_err(invalid)?;
        if parts.is_empty() {
            parts.push(Part::of(class, Vec::new()));
        }
        let lifts = |(_, role): &(&str, &Role)| {
            self.routes_of(role).any(|it| it.lifts_credential(call.tool, Some(class)))
        };
        Ok(Reading {
            may_be_lifted: parts.iter().any(|it| it.class == Class::Credential)
                && roles.iter().all(lifts),
            tool,
            place,
            count: None,
            facts: None,
            insists: None,
            overspent: None,
            is_undo: false,
            roles,
            parts,
        })
    }

    pub(super) fn routes_of<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = &'a Route> {
        role.routes.iter().chain(&self.shared_routes).map(AsRef::as_ref)
    }

    pub(super) fn roles_of(
        &self,
        role: &str,
        limits: &[String],
    ) -> Result<Vec<(&str, &Role)>, Denial> {
        let find = |name: &str| match self.roles.get_key_value(name) {
            Some((name, role)) => Ok((name.as_str(), role)),
            None => {
                let why = format!("the policy has no role `{}`", excerpt(name));
                Err(Denial::new(Reason::UnknownRole, why))
            }
        };
        [role].into_iter().chain(limits.iter().map(String::as_str)).map(find).collect()
    }

    /// The manifest's rule: a caller's tools are the platform's, the tenant's and each role's.
    pub(super) fn admit(
        &self,
        name: &str,
        roles: &[(&str, &Role)],
    ) -> Result<Option<&Tool>, Denial> {
        let tool = self.tools.get(name);
        if tool.is_some_and(|tool| tool.is_absent) {
            let why = format!("the upstream does not offer `{name}` as it was accepted");
            return Err(Denial::new(Reason::UnknownTool, why));
        } else if tool.is_none_or(|tool| tool.class.is_none()) {
            let asks = roles.iter().all(|(_, role)| role.asks_otherwise);
            if !asks || self.platform.owner_of(name).is_some() {
                let why = format!("the policy gives `{}` no class", excerpt(name));
                return Err(Denial::new(Reason::UnknownTool, why));
            }
        } else if let Some((role, _)) = roles.iter().find(|(_, role)| !role.has_tool(name)) {
            let why = format!("`{name}` is not among the tools of role `{role}`");
            return Err(Denial::new(Reason::ForbiddenTool, why));
        }
        if !self.platform.entitles(name) {
            let why = format!("the tenant is not entitled to `{}`", excerpt(name));
            return Err(Denial::new(Reason::ForbiddenTool, why));
        }
        Ok(tool)
    }
}

fn place(fixed_root: Option<&Location>, call: &Call<'_>) -> Result<Place, Invalid> {
    let sent =
        |text| Location::absolute(text).ok_or(Invalid::new("`root` must be an absolute path"));
    let root = match (fixed_root, call.root) {
        (Some(root), _) => root.clone(),
        (None, Some(root)) => sent(root)?,
        (None, None) => Location::unnamed(),
    };
    let cwd = call.cwd.map_or_else(|| Ok(root.clone()), |cwd| root.join(cwd))?;
    Ok(Place { root, cwd })
}

/// `names` in their order, each once.
pub(super) fn distinct(mut names: Vec<String>) -> Vec<String> {
    if names.len() > 1 {
        let mut seen = HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
    }
    names
}
