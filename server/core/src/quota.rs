//! Who must sign.

use std::fmt;

use countersign_types::PersonRole;
use countersign_types::view::Person;
use serde::{Deserialize, Serialize};

/// One route's demand: so many distinct people from a list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Quota {
    /// Empty for any approver.
    pub approvers: Vec<Approver>,
    pub quorum: usize,
    /// The agent's owner and the acting user, where they may not sign.
    pub excluded: Vec<String>,
    /// Who may sign too, once it has been escalated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub escalate_to: Vec<Approver>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approver {
    Group(String),
    Person(String),
    Admin,
}

impl Quota {
    pub fn one_of(approvers: Vec<Approver>) -> Self {
        Self { approvers, quorum: 1, excluded: Vec::new(), escalate_to: Vec::new() }
    }

    pub fn escalated(&self) -> Self {
        let more = self.escalate_to.iter().filter(|_| !self.approvers.is_empty());
        Self { approvers: self.approvers.iter().chain(more).cloned().collect(), ..self.clone() }
    }

    pub fn admits(&self, person: &Person) -> bool {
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
        let mut admitted: Vec<_> =
            signers.iter().filter(|p| self.admits(p)).map(|p| p.id).collect();
        admitted.sort_unstable();
        admitted.dedup();
        admitted.len() >= self.quorum
    }
}

/// Whether `signers` complete an approval. Nothing is approved by nobody.
pub fn all_met(quotas: &[Quota], signers: &[Person]) -> bool {
    !quotas.is_empty() && quotas.iter().all(|quota| quota.is_met_by(signers))
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&countersign_types::words::counted(self.quorum as u64, "approval"))?;
        for (index, approver) in self.approvers.iter().enumerate() {
            f.write_str(if index == 0 { " from " } else { " or " })?;
            match approver {
                Approver::Group(group) => write!(f, "group {group}")?,
                Approver::Person(name) => f.write_str(name)?,
                Approver::Admin => f.write_str("an admin")?,
            }
        }
        if !self.excluded.is_empty() {
            write!(f, ", not from {}", self.excluded.join(" or "))?;
        }
        Ok(())
    }
}
