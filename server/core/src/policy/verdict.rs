//! The verdict on a call: allowed, in need of approval, denied or blocked.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_types::{Reason, ResourceName, Scope, Status};

use super::RequiredValidator;
use crate::grant::ApprovalNeed;
use crate::requirement::ApprovalRequirement;

/// The policy's decision about a call. Each variant has a `why`, which describes the deciding rule
/// to people.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The call needs no approval.
    Allowed {
        why: String,
        /// The validators that must pass the call before it is executed.
        validators: Vec<RequiredValidator>,
    },
    NeedsApproval(Box<ApprovalRequest>),
    Denied(Denial),
    /// The policy or a preview failed, so there is no decision and the call does not run.
    Blocked {
        reason: Reason,
        why: String,
    },
}

/// The details of a call that needs approval: who must approve, what they are offered, and the time
/// limits.
#[derive(Clone, Debug, PartialEq)]
pub struct ApprovalRequest {
    pub why: String,
    /// The resources that need approval.
    pub resources: Vec<ResourceName>,
    pub scopes: Vec<Scope>,
    pub requirements: Vec<ApprovalRequirement>,
    pub answer_within: Duration,
    pub commit_within: Duration,
    /// What grants would have to cover to approve the call. Empty if no grant could.
    pub needs: BTreeSet<ApprovalNeed>,
    pub grant_for: Duration,
    pub escalate_after: Option<Duration>,
    /// If the call changes more records than this, an approver must type their number.
    pub confirm_above: u64,
    /// The validators that must check the call. Reviewers are included only if they can decide
    /// everything that needs approval.
    pub validators: Vec<RequiredValidator>,
}

/// The reason that a call is denied.
#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub reason: Reason,
    /// The resource that was denied, if the denial is about one.
    pub resource: Option<ResourceName>,
    pub why: String,
    /// Whether the call was denied because its effect cannot be determined. `why` then describes
    /// only the call and reveals nothing about the policy, so the agent may read it.
    pub is_undetermined: bool,
}

impl ApprovalRequest {
    pub const DEFAULT_ANSWER_WITHIN: Duration = Duration::from_secs(60 * 60);
    pub const DEFAULT_COMMIT_WITHIN: Duration = Duration::from_secs(10 * 60);
    pub const DEFAULT_GRANT_FOR: Duration = Duration::from_secs(8 * 60 * 60);
    pub const DEFAULT_CONFIRM_ABOVE: u64 = 5000;

    /// Adds approval requirements. Afterwards there is always at least one.
    pub fn add_requirements(
        &mut self,
        requirements: impl IntoIterator<Item = ApprovalRequirement>,
    ) {
        self.requirements.extend(requirements);
        // Meeting any other requirement also meets "one approval from anyone", so that one is
        // listed only when it is alone.
        let anyone = ApprovalRequirement::one_of(Vec::new());
        self.requirements.retain(|requirement| *requirement != anyone);
        self.requirements.sort_unstable();
        self.requirements.dedup();
        if self.requirements.is_empty() {
            self.requirements.push(anyone);
        }
    }
}

impl Verdict {
    /// Returns the reason code of a call that is denied or blocked.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Denied(denial) => Some(denial.reason),
            Self::Blocked { reason, .. } => Some(*reason),
            Self::Allowed { .. } | Self::NeedsApproval(_) => None,
        }
    }

    /// Returns the validators that must check the call.
    pub fn validators(&self) -> &[RequiredValidator] {
        match self {
            Self::Allowed { validators, .. } => validators,
            Self::NeedsApproval(request) => &request.validators,
            Self::Denied(_) | Self::Blocked { .. } => &[],
        }
    }

    /// Returns the description of the deciding rule.
    pub fn why(&self) -> &str {
        match self {
            Self::Allowed { why, .. } | Self::Blocked { why, .. } => why,
            Self::NeedsApproval(request) => &request.why,
            Self::Denied(denial) => &denial.why,
        }
    }

    /// Returns `allowed`, or the status that an action with this verdict gets.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Allowed { .. } => "allowed",
            Self::NeedsApproval(_) => Status::NeedsApproval.as_str(),
            Self::Denied(_) => Status::Denied.as_str(),
            Self::Blocked { .. } => Status::Blocked.as_str(),
        }
    }
}

impl Denial {
    pub fn new(reason: Reason, why: impl Into<String>) -> Self {
        Self { reason, resource: None, why: why.into(), is_undetermined: false }
    }

    pub(super) fn with_resource(self, resource: Option<ResourceName>) -> Self {
        Self { resource, ..self }
    }
}
