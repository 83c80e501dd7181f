//! What an agent is told. It never quotes the policy.

use countersign_core::action::{Action, Proposal, Revision};
use countersign_core::lifecycle;
use countersign_core::log::rfc3339;
use countersign_core::mistake::excerpt;
use countersign_core::policy::Verdict;
use countersign_types::{ActionId, Class, Digest, Next, Reason, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Gate;

/// How an action stands, and what to do next.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub id: ActionId,
    pub status: Status,
    pub next: Next,
    pub class: Option<Class>,
    pub reason: Option<Reason>,
    pub message: String,
    pub envelope_hash: Option<Digest>,
    /// RFC 3339.
    pub expires_at: Option<String>,
    pub url: String,
    /// True in exactly one answer for a caller-executed action: the permission to run it.
    pub execute: bool,
    /// The call was taken for a retry, and this is the earlier action.
    pub repeat: bool,
    #[schemars(with = "serde_json::Value")]
    pub result: Option<Box<RawValue>>,
    /// Present where a person edited the arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// A validator rejected it, and a person may overrule that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_contest: bool,
}

/// The reply to a request to change an action.
#[derive(Debug)]
pub enum Committed {
    Accepted(Answer),
    Refused(Answer),
}

impl Committed {
    pub fn into_answer(self) -> Answer {
        let (Self::Accepted(answer) | Self::Refused(answer)) = self;
        answer
    }
}

impl Gate {
    pub(crate) fn answer(&self, action: &Action) -> Answer {
        let (status, detail) = (action.status(), &action.last().detail);
        let reason = match detail.reason {
            // A tool outside the manifest must look like one that does not exist.
            Some(Reason::ForbiddenTool) => Some(Reason::UnknownTool),
            reason => reason,
        };
        let is_sealed = !matches!(status, Status::Denied | Status::Blocked);
        Answer {
            id: action.id(),
            status,
            next: lifecycle::next(status, action.envelope()),
            class: action.envelope().class,
            reason,
            message: match &detail.revision {
                Some(Revision { id, .. }) if status == Status::Previewed => {
                    format!("{} It is at {}", account(action), self.url_of(*id))
                }
                Some(Revision { id, changes }) => {
                    format!(
                        "{} The edit waits at {}, with: {changes}",
                        account(action),
                        self.url_of(*id)
                    )
                }
                None => account(action),
            },
            envelope_hash: is_sealed.then_some(action.envelope_hash),
            expires_at: action.deadline().map(rfc3339),
            url: self.url_of(action.id()),
            execute: false,
            repeat: false,
            result: detail.result.clone(),
            revision: detail.revision.clone(),
            may_contest: action.may_be_contested(),
        }
    }

    pub(crate) fn refusal(&self, action: &Action, reason: Reason) -> Committed {
        let answer = self.answer(action);
        let message = match answer.reason == Some(reason) {
            true => answer.message,
            false => format!("{} {}", explain(reason), answer.message),
        };
        Committed::Refused(Answer { reason: Some(reason), message, ..answer })
    }
}

/// How an action stands and why, in words that agents and people both get.
pub(crate) fn account(action: &Action) -> String {
    let detail = &action.last().detail;
    let was_approved = action.steps().any(|step| step.status == Status::Approved);
    let lead = match (action.status(), detail.reason) {
        (Status::Expired, _) if was_approved => "It was approved, and not committed in time.",
        (Status::Expired, _) => "Nobody answered in time. That is not a refusal.",
        (Status::Blocked, Some(Reason::TargetChanged)) => {
            "The target has moved on, so nothing ran."
        }
        (Status::NeedsRevision, Some(_)) if action.proposal.receiver.is_some() => {
            "It failed its receiver's checks, and is quarantined."
        }
        (_, Some(reason)) => explain(reason),
        (Status::NeedsApproval, _) if action.is_go_ahead() => {
            "Its preview would burden the database, so it waits for a go-ahead. The change will need its own approval."
        }
        (Status::Approved, _) if action.is_go_ahead() => {
            "Its preview may run. It does so once the agent commits this go-ahead."
        }
        (Status::Running, _) if action.is_go_ahead() => "The gate is previewing it.",
        (Status::Previewed, _) => {
            "The preview has run, and was rolled back. The change is a new action."
        }
        (Status::NeedsApproval, _) if action.proposal.repeats.is_some() => {
            "Waiting for approval, because an identical call has just succeeded. If this was only a retry, it is not needed."
        }
        (Status::NeedsApproval, _) => "Waiting for approval.",
        (Status::Approved, _) => "Approved. It runs once the agent commits it.",
        (Status::Rejected, _) => "A person rejected it.",
        (Status::NeedsRevision, _) if detail.revision.is_some() => "A person edited its arguments.",
        (Status::NeedsRevision, _) => "A person sent it back.",
        (Status::Cancelled, _) => "It was withdrawn.",
        (Status::Released, _) => "Released, once, for the agent to run and report.",
        (Status::Running, _) => "The gate is running it.",
        (Status::Succeeded, _) => "It ran, and succeeded.",
        (Status::Failed, _) => "It failed.",
        (Status::Unknown, _) => "Whether it took effect is not known. It will not be sent again.",
        (Status::Denied | Status::Blocked | Status::Stale, None) => "It did not run.",
    };
    match &detail.message {
        Some(message) => format!("{lead} Reason: {message}"),
        None => lead.to_owned(),
    }
}

pub(crate) fn explain(reason: Reason) -> &'static str {
    match reason {
        Reason::UnknownRole => "This token's role is not in the policy.",
        Reason::UnknownTool | Reason::ForbiddenTool => "There is no such tool.",
        Reason::ForbiddenPath => "This role may not do that with that path.",
        Reason::ForbiddenUrl => "This role may not do that with that URL.",
        Reason::ForbiddenName => "This role may not do that with that name.",
        Reason::ForbiddenTable => "This role may not run that SQL.",
        Reason::ForbiddenCommand => "This role may not run that command.",
        Reason::ForbiddenClass => "This role may not take that kind of action.",
        Reason::ForbiddenRole => "This role may not start such a run.",
        Reason::InvalidArguments => "The arguments are not valid.",
        Reason::PolicyError => "The policy failed to judge this call, so it did not run.",
        Reason::PreviewFailed => "The change could not be measured, so it did not run.",
        Reason::ValidatorRejected => "A validator sent it back.",
        Reason::ValidatorFailed => "A validator gave no usable answer, so it did not run.",
        Reason::OverBudget => "It would go over a budget, so it did not run.",
        Reason::Held => "Another run has a write open on the same record, so it did not run.",
        Reason::NotApproved => "There is no approval to commit.",
        Reason::Expired => "Time ran out.",
        Reason::EnvelopeMismatch => "The commit differs from what was approved.",
        Reason::TargetChanged => "The target changed after it was measured, so nothing ran.",
        Reason::PolicyChanged => "The policy changed after it was proposed, so nothing ran.",
        Reason::ToolChanged => "The tool changed after it was proposed, so nothing ran.",
        Reason::Frozen => "People have stopped this for now, so nothing ran.",
        Reason::AuthorityRevoked => "The agent or an approver was revoked, so nothing ran.",
    }
}

/// The part of a verdict's cause that comes from the agent's own call.
pub(crate) fn cause_for_agent(verdict: &Verdict) -> Option<String> {
    match (verdict, verdict.reason()) {
        (
            _,
            Some(
                Reason::InvalidArguments
                | Reason::PreviewFailed
                | Reason::TargetChanged
                | Reason::Held,
            ),
        ) => Some(verdict.why().to_owned()),
        (Verdict::Denied(denial), _) if denial.is_doubt => Some(denial.why.clone()),
        (Verdict::Denied(denial), _) => {
            denial.resource.as_deref().map(|name| format!("`{}`", excerpt(name)))
        }
        _ => None,
    }
}

/// What the validators that rejected it want changed.
pub(crate) fn feedback(proposal: &Proposal) -> Option<String> {
    let all = proposal.rejections().filter_map(|it| match (it.step, it.feedback.as_deref()) {
        (Some(step), feedback) => {
            Some(format!("Step {step}: {}", feedback.unwrap_or("its conclusion does not follow")))
        }
        (None, feedback) => feedback.map(str::to_owned),
    });
    Some(Vec::from_iter(all).join("; ")).filter(|it| !it.is_empty())
}
