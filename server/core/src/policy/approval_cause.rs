//! The reasons that a call needs approval, and what a grant must cover to answer each of them.

use std::collections::BTreeSet;

use countersign_types::{Digest, ResourceName};

use super::RuleId;
use crate::grant::{ApprovalNeed, ApprovalRule};
use crate::hash::sha256;
use crate::resource::{Access, CallPart, NormalizedPath, PathReach, TouchedResource};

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

    /// Adds this cause to `causes`, unless the same rule already asks about the whole of the same
    /// part. A long command would otherwise be copied once for each operand.
    pub fn add_to(self, causes: &mut Vec<Self>) {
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
        let rule = self.rule.clone();
        let class = self.part.class;
        let reach = self.reach_hash();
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
    pub fn resource_names(&self, root: &NormalizedPath) -> Vec<ResourceName> {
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
