//! Checks a call against the lists of its roles. No route can allow what is denied here.

use std::collections::BTreeSet;

use countersign_types::{Class, Digest, Reason};

use super::evaluate::RuleDenial;
use super::role::Role;
use super::{CallAnalysis, Denial, Policy, RuleId};
use crate::diagnostic::excerpt;
use crate::grant::{ApprovalNeed, ApprovalRule};
use crate::hash::sha256;
use crate::resource::{
    Access, CallPart, NormalizedPath, PathReach, ResourceKind, RestrictionMatch, TouchedResource,
};

/// One reason that a call needs approval.
#[derive(Debug)]
pub(super) struct ApprovalCause<'a> {
    pub part: &'a CallPart,
    /// The resource that needs approval, or `None` if the whole part does.
    pub touch: Option<&'a TouchedResource>,
    pub why: String,
    pub rule_id: RuleId,
    /// The rule as a grant records it.
    pub rule: ApprovalRule,
}

impl Policy {
    /// Returns a denial if any role of the call may not make it. The gate checks this before it
    /// measures anything.
    pub fn authorize(&self, analysis: &CallAnalysis<'_>) -> Result<(), Denial> {
        self.check_roles(analysis).map(drop).map_err(|denied| denied.denial)
    }

    /// Checks the call against each role's lists. Returns the reasons that it needs approval, or
    /// the first denial.
    pub(super) fn check_roles<'a>(
        &self,
        analysis: &'a CallAnalysis<'_>,
    ) -> Result<Vec<ApprovalCause<'a>>, RuleDenial> {
        let mut causes = Vec::new();
        for (name, role) in &analysis.roles {
            let lists = RoleLists {
                name,
                role,
                root: analysis.root_of(role),
                display_root: &analysis.dirs.root,
            };
            for part in &analysis.parts {
                self.check_never_list(&lists, part, &mut causes)?;
            }
            let class = analysis.class();
            if class == Class::Credential && !analysis.may_approve_credential {
                return Err(credential_denial());
            }
            if role.read_only && class > Class::Read {
                let why = format!("role `{name}` is read-only");
                return Err(RuleDenial {
                    rule: RuleId::ReadOnly { role: (*name).to_owned() },
                    denial: Denial::new(Reason::ForbiddenClass, why),
                });
            }
            for part in &analysis.parts {
                lists.check_allow_lists(part, &mut causes)?;
            }
        }
        if !analysis.is_classified() {
            let why = "the policy does not know this tool";
            causes.extend(analysis.parts.iter().map(|part| {
                ApprovalCause::for_part(part, RuleId::UnclassifiedTool, why.to_owned())
            }));
        }
        Ok(causes)
    }

    /// Denies `part` if it touches the role's `never` list or the gate's own files. If a shell glob
    /// only might match, and the role allows that, the part needs approval instead.
    fn check_never_list<'a>(
        &self,
        lists: &RoleLists<'_>,
        part: &'a CallPart,
        causes: &mut Vec<ApprovalCause<'a>>,
    ) -> Result<(), RuleDenial> {
        let RoleLists { name, role, root, display_root } = lists;
        let gate_files = self.platform.protected.iter().map(|pattern| (pattern, true));
        for (pattern, is_gate_file) in
            gate_files.chain(role.never.iter().map(|pattern| (pattern, false)))
        {
            let why = || match is_gate_file {
                true => "the gate's own files are out of every role's reach".to_owned(),
                false => format!("role `{name}` may never touch `{}`", pattern.source),
            };
            let rule = || match is_gate_file {
                true => RuleId::GateFiles,
                false => {
                    RuleId::Never { role: (*name).to_owned(), pattern: pattern.source.to_string() }
                }
            };
            let deny = |reason, resource| RuleDenial {
                rule: rule(),
                denial: Denial::new(reason, why()).with_resource(resource),
            };
            if part.command.as_ref().is_some_and(|command| pattern.restricts_command(command)) {
                return Err(deny(Reason::ForbiddenCommand, part.command_name()));
            }
            for touch in &part.touches {
                match pattern.match_restriction(touch, root) {
                    RestrictionMatch::No => {}
                    RestrictionMatch::Maybe
                        if role.asks_when_unsure(part, ResourceKind::Command) =>
                    {
                        let why = format!(
                            "{}, which `{}` may reach",
                            why(),
                            excerpt(&touch.name(display_root))
                        );
                        ApprovalCause::for_part(part, rule(), why).add_to(causes);
                    }
                    RestrictionMatch::Maybe | RestrictionMatch::Yes => {
                        return Err(deny(
                            touch.kind.denial_reason(),
                            Some(touch.name(display_root)),
                        ));
                    }
                }
            }
        }
        Ok(())
    }
}

/// Returns the denial of a call whose class is `credential`.
pub(super) fn credential_denial() -> RuleDenial {
    RuleDenial {
        rule: RuleId::ClassDefault(Class::Credential),
        denial: Denial::new(Reason::ForbiddenClass, "the class `credential` is denied"),
    }
}

impl<'a> ApprovalCause<'a> {
    /// Returns a cause that is about the whole of `part`.
    pub fn for_part(part: &'a CallPart, rule_id: RuleId, why: String) -> Self {
        let rule = match &rule_id {
            RuleId::Route(name) => ApprovalRule::Route(name.clone()),
            _ => ApprovalRule::Other,
        };
        Self { part, touch: None, why, rule_id, rule }
    }

    /// Returns a cause that is about the whole of `part`, and that its rule alone explains.
    pub fn from_rule(part: &'a CallPart, rule_id: RuleId) -> Self {
        let why = rule_id.to_string();
        Self::for_part(part, rule_id, why)
    }

    /// Turns the cause into a denial of `resource`, for a role that does not ask about such things.
    fn into_denial(self, kind: ResourceKind, resource: Option<String>) -> RuleDenial {
        let is_undetermined = self.rule_id == RuleId::Undetermined;
        let denial =
            Denial { reason: kind.denial_reason(), resource, why: self.why, is_undetermined };
        RuleDenial { rule: self.rule_id, denial }
    }

    /// Adds this cause to `causes`, unless the same rule already asks about the whole of the same
    /// part. A long command would otherwise be copied once for each operand.
    fn add_to(self, causes: &mut Vec<Self>) {
        let is_whole = |cause: &Self| cause.part.command.is_some() || cause.touch.is_none();
        let same_part = causes
            .iter()
            .rev()
            .take_while(|cause| std::ptr::eq(cause.part, self.part) && is_whole(cause));
        if !(is_whole(&self) && same_part.into_iter().any(|cause| cause.rule == self.rule)) {
            causes.push(self);
        }
    }

    /// Returns what a grant must cover to answer this cause: one need for each resource.
    pub fn needs(&self, root: &NormalizedPath) -> impl Iterator<Item = ApprovalNeed> {
        let is_write = |touch: &TouchedResource| touch.access == Access::Write;
        let writes = match self.touch.filter(|_| self.part.command.is_none()) {
            Some(touch) => is_write(touch),
            None => self.part.touches.iter().any(is_write),
        };
        let names = self.resource_names(root);
        let nameless = names.is_empty().then_some(None);
        let (rule, class, reach) = (self.rule.clone(), self.part.class, self.reach_hash());
        let need =
            move |resource| ApprovalNeed { resource, rule: rule.clone(), class, writes, reach };
        names.into_iter().map(Some).chain(nameless).map(need)
    }

    /// Returns the value for `ApprovalNeed::reach`. The hash is signed and stored, so its input
    /// must not change.
    fn reach_hash(&self) -> Digest {
        let single = self.touch.filter(|_| self.part.command.is_none());
        let touches = single.map_or(self.part.touches.as_slice(), std::slice::from_ref);
        let named = touches.iter().filter(|touch| !touch.is_swept);
        let access = |touch: &TouchedResource| match touch.access {
            Access::Mention => "Mention",
            Access::List => "List",
            Access::Read => "Read",
            Access::Write => "Write",
        };
        let reach = |touch: &TouchedResource| match touch.reach {
            PathReach::Itself => "Itself",
            PathReach::TreeIfFolder => "IfFolder",
            PathReach::Search => "Search",
            PathReach::Tree => "Tree",
        };
        sha256(match &self.part.command {
            Some(command) => named
                .map(|touch| format!("{:?}{}", touch.text, access(touch)))
                .chain([command.environment_hash.to_string()])
                .collect(),
            None => named
                .map(|touch| format!("({}, {})", access(touch), reach(touch)))
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<String>(),
        })
    }

    /// Returns the names that a grant with the scope `resource` would cover: the command if there
    /// is one, and otherwise the resources that need approval.
    pub fn resource_names(&self, root: &NormalizedPath) -> Vec<String> {
        let touches = &self.part.touches;
        let strongest = touches.iter().map(|touch| touch.access).max();
        let at_stake =
            touches.iter().filter(|touch| Some(touch.access) == strongest && !touch.is_swept);
        match (self.part.command_name(), self.touch) {
            (Some(command), _) => vec![command],
            (None, Some(touch)) => vec![touch.name(root)],
            (None, None) => at_stake.map(|touch| touch.name(root)).collect(),
        }
    }
}

/// One role's lists, with the folders that their patterns are relative to.
struct RoleLists<'a> {
    name: &'a str,
    role: &'a Role,
    /// The folder where the role's relative patterns start.
    root: &'a NormalizedPath,
    /// The folder that paths are relative to in messages.
    display_root: &'a NormalizedPath,
}

impl RoleLists<'_> {
    /// Checks that the role's `run`, `read` and `write` lists cover `part`. Anything that is
    /// unlisted or cannot be determined is denied, or is added to `causes` if the role asks about
    /// such things.
    fn check_allow_lists<'a>(
        &self,
        part: &'a CallPart,
        causes: &mut Vec<ApprovalCause<'a>>,
    ) -> Result<(), RuleDenial> {
        let Self { name, role, root, display_root } = self;
        let unlisted = |kind: ResourceKind, writes, touch, why| ApprovalCause {
            part,
            touch,
            why,
            rule_id: RuleId::RoleLists { role: (*name).to_owned() },
            rule: ApprovalRule::Unlisted { kind: kind.as_str().to_owned(), writes },
        };
        if let Some(command) = part.command.as_ref().filter(|command| !role.may_run(command)) {
            let why =
                format!("`{}` is not in the run list of role `{name}`", excerpt(&command.display));
            let cause = unlisted(ResourceKind::Command, false, None, why);
            if !role.asks_about_unlisted {
                return Err(cause.into_denial(ResourceKind::Command, part.command_name()));
            }
            cause.add_to(causes);
        }
        for touch in part.touches.iter().filter(|touch| !role.covers(touch, root)) {
            let writes = touch.access == Access::Write;
            let verb = if writes { "write" } else { "read" };
            let resource = touch.name(display_root);
            let why =
                format!("`{}` is not in the {verb} list of role `{name}`", excerpt(&resource));
            let cause = unlisted(touch.kind, writes, (!touch.is_swept).then_some(touch), why);
            if !role.asks_about_unlisted {
                return Err(cause.into_denial(touch.kind, Some(resource)));
            }
            cause.add_to(causes);
        }
        if let Some(undetermined) = &part.undetermined {
            let cause =
                ApprovalCause::for_part(part, RuleId::Undetermined, undetermined.reason.clone());
            if !role.asks_when_unsure(part, undetermined.kind) {
                return Err(cause.into_denial(undetermined.kind, part.command_name()));
            }
            cause.add_to(causes);
        }
        Ok(())
    }
}
