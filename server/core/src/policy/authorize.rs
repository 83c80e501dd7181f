//! Checks a call against the lists of its roles. No route can allow what is denied here.

use countersign_types::{Class, Reason};

use super::approval_cause::ApprovalCause;
use super::denial_text::Attempt;
use super::evaluate::RuleDenial;
use super::role::Role;
use super::{CallAnalysis, Denial, Policy, RuleId};
use crate::diagnostic::excerpt;
use crate::grant::ApprovalRule;
use crate::resource::{Access, CallPart, NormalizedPath, Pattern, ResourceKind, RestrictionMatch};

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
                gate_files: &self.platform.protected,
                root: analysis.root_of(role),
                display_root: &analysis.dirs.root,
            };
            for part in &analysis.parts {
                lists.check_never_list(part, &mut causes)?;
            }
            lists.check_class(analysis)?;
            for part in &analysis.parts {
                lists.check_allow_lists(part, &mut causes)?;
            }
        }
        if !analysis.is_classified() {
            for part in &analysis.parts {
                let why = "the policy does not know this tool".to_owned();
                causes.push(ApprovalCause::for_part(part, RuleId::UnclassifiedTool, why));
            }
        }
        Ok(causes)
    }
}

/// Returns the denial of `part`, whose class is `credential`, to `role`.
pub(super) fn credential_denial(role: &str, part: &CallPart, root: &NormalizedPath) -> RuleDenial {
    let why = Attempt::part(part, root).denied(role, "the class `credential` is denied");
    RuleDenial {
        rule: RuleId::ClassDefault(Class::Credential),
        denial: Denial::new(Reason::ForbiddenClass, why),
    }
}

/// One role's lists, with the folders that their patterns are relative to.
struct RoleLists<'a> {
    name: &'a str,
    role: &'a Role,
    /// The gate's own files, which count as part of every role's `never` list.
    gate_files: &'a [Pattern],
    /// The folder where the role's relative patterns start.
    root: &'a NormalizedPath,
    /// The folder that paths are relative to in messages.
    display_root: &'a NormalizedPath,
}

impl RoleLists<'_> {
    /// Denies `part` if it touches the role's `never` list or the gate's own files. If a shell glob
    /// only might match, and the role allows that, the part needs approval instead.
    fn check_never_list<'a>(
        &self,
        part: &'a CallPart,
        causes: &mut Vec<ApprovalCause<'a>>,
    ) -> Result<(), RuleDenial> {
        let Self { name, role, gate_files, root, display_root } = *self;
        let gate_files = gate_files.iter().map(|pattern| (pattern, true));
        let never = role.never.iter().map(|pattern| (pattern, false));
        for (pattern, is_gate_file) in gate_files.chain(never) {
            let rule = || {
                if is_gate_file {
                    RuleId::GateFiles
                } else {
                    RuleId::Never { role: name.to_owned(), pattern: pattern.source.to_string() }
                }
            };
            let deny = |attempt: Attempt, reason, resource| {
                let why = if is_gate_file {
                    attempt.denied(name, "no role may touch the gate's own files")
                } else {
                    attempt
                        .denied(name, format!("the role's `never` list has `{}`", pattern.source))
                };
                RuleDenial {
                    rule: rule(),
                    denial: Denial::new(reason, why).with_resource(resource),
                }
            };
            if let Some(command) = &part.command
                && pattern.restricts_command(command)
            {
                let attempt = Attempt::command(command);
                return Err(deny(attempt, Reason::ForbiddenCommand, part.command_name()));
            }
            for touch in &part.touches {
                match pattern.match_restriction(touch, root) {
                    RestrictionMatch::No => {}
                    RestrictionMatch::Maybe
                        if role.asks_when_unsure(part, ResourceKind::Command) =>
                    {
                        let glob = excerpt(&touch.name(display_root));
                        let why = if is_gate_file {
                            format!("`{glob}` might reach the gate's own files")
                        } else {
                            format!("`{glob}` might match {}", rule())
                        };
                        ApprovalCause::for_part(part, rule(), why).add_to(causes);
                    }
                    RestrictionMatch::Maybe | RestrictionMatch::Yes => {
                        let attempt = Attempt::touch(touch, display_root);
                        let resource = Some(touch.name(display_root));
                        return Err(deny(attempt, touch.kind.denial_reason(), resource));
                    }
                }
            }
        }
        Ok(())
    }

    /// Denies a call of class `credential` that no route might let people approve, and any write by
    /// a read-only role.
    fn check_class(&self, analysis: &CallAnalysis<'_>) -> Result<(), RuleDenial> {
        let Self { name, role, display_root, .. } = *self;
        let first_from = |class| analysis.parts.iter().find(|part| part.class >= class);
        if !analysis.may_approve_credential
            && let Some(part) = first_from(Class::Credential)
        {
            return Err(credential_denial(name, part, display_root));
        }
        if role.read_only
            && let Some(part) = first_from(Class::ReversibleWrite)
        {
            let why = Attempt::part(part, display_root).denied(name, "the role is read-only");
            return Err(RuleDenial {
                rule: RuleId::ReadOnly { role: name.to_owned() },
                denial: Denial::new(Reason::ForbiddenClass, why),
            });
        }
        Ok(())
    }

    /// Checks that the role's `run`, `read` and `write` lists cover `part`. Anything that is
    /// unlisted or cannot be determined is denied, or is added to `causes` if the role asks about
    /// such things.
    fn check_allow_lists<'a>(
        &self,
        part: &'a CallPart,
        causes: &mut Vec<ApprovalCause<'a>>,
    ) -> Result<(), RuleDenial> {
        let Self { name, role, root, display_root, .. } = *self;
        let rule_id = || RuleId::RoleLists { role: name.to_owned() };
        let deny = |attempt: Attempt, list: &str, kind: ResourceKind, resource| {
            let why = attempt.denied(name, format!("the role's `{list}` list does not cover it"));
            let denial = Denial::new(kind.denial_reason(), why).with_resource(resource);
            RuleDenial { rule: rule_id(), denial }
        };
        let ask = |shown: &str, list: &str, kind: ResourceKind, touch| ApprovalCause {
            part,
            touch,
            why: format!("`{}` is not in the {list} list of role `{name}`", excerpt(shown)),
            rule_id: rule_id(),
            rule: ApprovalRule::Unlisted {
                kind: kind.as_str().to_owned(),
                writes: list == "write",
            },
        };
        if let Some(command) = part.command.as_ref().filter(|command| !role.may_run(command)) {
            let kind = ResourceKind::Command;
            if !role.asks_about_unlisted {
                return Err(deny(Attempt::command(command), "run", kind, part.command_name()));
            }
            ask(&command.display, "run", kind, None).add_to(causes);
        }
        for touch in part.touches.iter().filter(|touch| !role.covers(touch, root)) {
            let list = if touch.access == Access::Write { "write" } else { "read" };
            let resource = touch.name(display_root);
            if !role.asks_about_unlisted {
                let attempt = Attempt::touch(touch, display_root);
                return Err(deny(attempt, list, touch.kind, Some(resource)));
            }
            ask(&resource, list, touch.kind, (!touch.is_swept).then_some(touch)).add_to(causes);
        }
        if let Some(undetermined) = &part.undetermined {
            let why = undetermined.reason.clone();
            if !role.asks_when_unsure(part, undetermined.kind) {
                let denial = Denial {
                    reason: undetermined.kind.denial_reason(),
                    resource: part.command_name(),
                    why,
                    is_undetermined: true,
                };
                return Err(RuleDenial { rule: RuleId::Undetermined, denial });
            }
            ApprovalCause::for_part(part, RuleId::Undetermined, why).add_to(causes);
        }
        Ok(())
    }
}
