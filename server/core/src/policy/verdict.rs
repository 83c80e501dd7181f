use std::collections::BTreeSet;
use std::time::Duration;

use countersign_types::{Reason, Scope, Status};

use super::Demand;
use crate::grant::Need;
use crate::quota::Quota;

/// What the policy says of a call. `why` names the rule, for people only.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Allowed {
        why: String,
        /// It runs only if these pass it.
        demands: Vec<Demand>,
    },
    Ask(Box<Ask>),
    Denied(Denial),
    /// The policy or a preview failed to give an answer.
    Blocked {
        reason: Reason,
        why: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    pub why: String,
    /// The resources that need a person.
    pub asks: Vec<String>,
    pub scopes: Vec<Scope>,
    pub quotas: Vec<Quota>,
    pub answer_within: Duration,
    pub commit_within: Duration,
    /// What grants would have to cover. Empty where none could.
    pub needs: BTreeSet<Need>,
    pub grant_for: Duration,
    pub escalate_after: Option<Duration>,
    /// With more records than this, an approver must type their number.
    pub confirm_above: u64,
    /// It has reviewers only if they can answer all that is asked.
    pub demands: Vec<Demand>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub reason: Reason,
    pub resource: Option<String>,
    pub why: String,
    /// `why` is about the call alone, and says nothing of the policy.
    pub is_doubt: bool,
}

impl Ask {
    pub const ANSWER_WITHIN: Duration = Duration::from_secs(60 * 60);
    pub const COMMIT_WITHIN: Duration = Duration::from_secs(10 * 60);
    pub const GRANT_FOR: Duration = Duration::from_secs(8 * 60 * 60);
    pub const CONFIRM_ABOVE: u64 = 5000;

    /// Adds to the people who must sign.
    pub fn require(&mut self, quotas: impl IntoIterator<Item = Quota>) {
        self.quotas.extend(quotas);
        // Whoever meets another quota meets this one, so it is worth naming only when it is alone.
        let anyone = Quota::one_of(Vec::new());
        self.quotas.retain(|quota| *quota != anyone);
        self.quotas.sort_unstable();
        self.quotas.dedup();
        if self.quotas.is_empty() {
            self.quotas.push(anyone);
        }
    }
}

impl Verdict {
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Denied(denial) => Some(denial.reason),
            Self::Blocked { reason, .. } => Some(*reason),
            Self::Allowed { .. } | Self::Ask(_) => None,
        }
    }

    pub fn demands(&self) -> &[Demand] {
        match self {
            Self::Allowed { demands, .. } => demands,
            Self::Ask(ask) => &ask.demands,
            Self::Denied(_) | Self::Blocked { .. } => &[],
        }
    }

    pub fn why(&self) -> &str {
        match self {
            Self::Allowed { why, .. } | Self::Blocked { why, .. } => why,
            Self::Ask(ask) => &ask.why,
            Self::Denied(denial) => &denial.why,
        }
    }

    /// `allowed`, or the status of an action that is not.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Allowed { .. } => "allowed",
            Self::Ask(_) => Status::NeedsApproval.as_str(),
            Self::Denied(_) => Status::Denied.as_str(),
            Self::Blocked { .. } => Status::Blocked.as_str(),
        }
    }
}

impl Denial {
    pub fn new(reason: Reason, why: impl Into<String>) -> Self {
        Self { reason, resource: None, why: why.into(), is_doubt: false }
    }

    pub(super) fn of_credential() -> Self {
        Self::new(Reason::ForbiddenClass, "the class `credential` is denied")
    }

    pub(super) fn about(self, resource: Option<String>) -> Self {
        Self { resource, ..self }
    }
}
