//! Approval requirements: how many people must approve an action, and who they may be.

use std::fmt;

use countersign_types::PersonRole;
use countersign_types::view::Person;
use serde::{Deserialize, Serialize};

/// A requirement for a number of distinct approvers from a list. Each route that asks about a call
/// contributes one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ApprovalRequirement {
    /// Who may approve. Empty means any approver.
    pub approvers: Vec<Approver>,
    /// How many distinct people must approve.
    pub quorum: usize,
    /// The people who may not approve under the four-eyes rule: the agent's owner, the user whom it
    /// acts for, and perhaps the person who edited the call.
    pub excluded: Vec<String>,
    /// Who may also approve after the action has been escalated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub escalate_to: Vec<Approver>,
}

/// A person, or a set of people, whose approval counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approver {
    Group(String),
    Person(String),
    Admin,
}

impl ApprovalRequirement {
    /// Returns a requirement for one approval from any of `approvers`.
    pub fn one_of(approvers: Vec<Approver>) -> Self {
        Self { approvers, quorum: 1, excluded: Vec::new(), escalate_to: Vec::new() }
    }

    /// Returns this requirement as it applies after an escalation.
    pub fn escalated(&self) -> Self {
        let more = self.escalate_to.iter().filter(|_| !self.approvers.is_empty());
        Self { approvers: self.approvers.iter().chain(more).cloned().collect(), ..self.clone() }
    }

    /// Returns whether the approval of `person` counts towards this requirement.
    pub fn is_eligible(&self, person: &Person) -> bool {
        let is_them = |name: &String| name.to_lowercase() == person.name.to_lowercase();
        let listed = self.approvers.iter().any(|approver| match approver {
            Approver::Group(group) => person.groups.contains(group),
            Approver::Person(name) => *name == person.name,
            Approver::Admin => person.is_admin(),
        });
        person.is_active()
            && person.role != PersonRole::Auditor
            && (listed || self.approvers.is_empty())
            && !self.excluded.iter().any(is_them)
    }

    pub fn is_met_by(&self, signers: &[Person]) -> bool {
        let mut eligible: Vec<_> = signers
            .iter()
            .filter(|person| self.is_eligible(person))
            .map(|person| person.id)
            .collect();
        eligible.sort_unstable();
        eligible.dedup();
        eligible.len() >= self.quorum
    }
}

/// Returns whether `signers` meet all of `requirements`. An empty list is never met, so that
/// nothing can be approved by nobody.
pub fn all_met(requirements: &[ApprovalRequirement], signers: &[Person]) -> bool {
    !requirements.is_empty()
        && requirements.iter().all(|requirement| requirement.is_met_by(signers))
}

impl fmt::Display for ApprovalRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&countersign_types::format::format_count(self.quorum as u64, "approval"))?;
        for (index, approver) in self.approvers.iter().enumerate() {
            f.write_str(if index == 0 { " from " } else { " or " })?;
            match approver {
                Approver::Group(group) => write!(f, "group {group}")?,
                Approver::Person(name) => f.write_str(name)?,
                Approver::Admin if self.quorum == 1 => f.write_str("an admin")?,
                Approver::Admin => f.write_str("admins")?,
            }
        }
        if !self.excluded.is_empty() {
            write!(f, ", not from {}", self.excluded.join(" or "))?;
        }
        Ok(())
    }
}
