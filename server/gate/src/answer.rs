//! Builds the answers that agents get. An answer never quotes the policy.

use countersign_core::action::{Action, Proposal, Revision};
use countersign_core::diagnostic::excerpt;
use countersign_core::lifecycle;
use countersign_core::log::rfc3339;
use countersign_core::policy::Verdict;
use countersign_protocol::Answer;
use countersign_types::{Reason, Status};

use crate::Gate;

/// The response to a request that changes an action: a commit, a report or a cancellation.
#[derive(Debug)]
pub enum ChangeResponse {
    Accepted(Answer),
    Refused(Answer),
}

impl ChangeResponse {
    pub fn into_answer(self) -> Answer {
        let (Self::Accepted(answer) | Self::Refused(answer)) = self;
        answer
    }
}

impl Gate {
    /// Builds the answer that describes `action` as it is now. Its secrets stay masked.
    pub(crate) fn answer_for(&self, action: &Action) -> Answer {
        let (status, detail) = (action.status(), &action.last_step().detail);
        let reason = match detail.reason {
            // A tool outside the manifest must look the same as a tool that does not exist.
            Some(Reason::ForbiddenTool) => Some(Reason::UnknownTool),
            reason => reason,
        };
        let is_sealed = !matches!(status, Status::Denied | Status::Blocked);
        Answer {
            id: action.id(),
            status,
            next: lifecycle::next_for_agent(status, action.envelope()),
            class: action.envelope().class,
            reason,
            message: match &detail.revision {
                Some(Revision { id, .. }) if status == Status::Previewed => {
                    format!(
                        "{} The new action is at {}",
                        describe_status(action),
                        self.card_url(*id)
                    )
                }
                Some(Revision { id, changes }) => {
                    format!(
                        "{} The edited action is waiting at {}, with these changes: {changes}",
                        describe_status(action),
                        self.card_url(*id)
                    )
                }
                None => describe_status(action),
            },
            envelope_hash: is_sealed.then_some(action.envelope_hash),
            expires_at: action.deadline().map(rfc3339),
            url: self.card_url(action.id()),
            execute: false,
            repeat: false,
            result: detail.result.clone(),
            revision: detail.revision.clone(),
            may_contest: action.may_be_contested(),
        }
    }

    /// Builds the response that refuses a request about `action`, for `reason`.
    pub(crate) fn refusal_for(&self, action: &Action, reason: Reason) -> ChangeResponse {
        let answer = self.answer_for(action);
        let message = match answer.reason == Some(reason) {
            true => answer.message,
            false => format!("{} {}", explain_reason(reason), answer.message),
        };
        ChangeResponse::Refused(Answer { reason: Some(reason), message, ..answer })
    }
}

/// Describes the status of an action and its cause. Both agents and people read this text.
///
/// For a step that a person took, `views` replaces the words "A person" or "a person" with that
/// person's name, so keep those words.
pub(crate) fn describe_status(action: &Action) -> String {
    let detail = &action.last_step().detail;
    let was_approved = action.steps().any(|step| step.status == Status::Approved);
    let denial = describe_denial(action);
    let lead = match (action.status(), detail.reason) {
        (Status::Expired, _) if was_approved => {
            "The action was approved, but was not committed in time."
        }
        (Status::Expired, _) => "Nobody answered in time. That is not a refusal.",
        (Status::Blocked, Some(Reason::TargetChanged)) => "The target has changed, so nothing ran.",
        (Status::NeedsRevision, Some(_)) if action.proposal.receiver.is_some() => {
            "The handoff failed its receiver's checks, and is quarantined."
        }
        (_, Some(reason)) => denial.as_deref().unwrap_or(explain_reason(reason)),
        (Status::NeedsApproval, _) if action.is_go_ahead() => {
            "Previewing this call would put a heavy load on the database, so it is waiting for a go-ahead. The change itself will need its own approval."
        }
        (Status::Approved, _) if action.is_go_ahead() => {
            "The preview is approved. It runs once the agent commits this go-ahead."
        }
        (Status::Running, _) if action.is_go_ahead() => "The gate is running the preview.",
        (Status::Previewed, _) => {
            "The preview has run, and was rolled back. The change is a new action."
        }
        (Status::NeedsApproval, _) if action.proposal.repeats.is_some() => {
            "Waiting for approval, because an identical call has just succeeded. If this call was only a retry, it is not needed."
        }
        (Status::NeedsApproval, _) => "Waiting for approval.",
        (Status::Approved, _) => "Approved. The action runs once the agent commits it.",
        (Status::Rejected, _) => "A person rejected this action.",
        (Status::NeedsRevision, _) if detail.revision.is_some() => "A person edited the arguments.",
        (Status::NeedsRevision, _) => "A person sent this action back.",
        (Status::Cancelled, _) => "The action was withdrawn.",
        (Status::Released, _) => "The action was released once, for the agent to run and report.",
        (Status::Running, _) => "The gate is running the action.",
        (Status::Succeeded, _) => "The action ran and succeeded.",
        (Status::Failed, _) => "The action failed.",
        (Status::Unknown, _) => {
            "Whether the action took effect is not known. It will not be sent again."
        }
        (Status::Denied | Status::Blocked | Status::Stale, None) => "The action did not run.",
    };
    match &detail.message {
        Some(message) => format!("{lead} Reason: {message}"),
        None => lead.to_owned(),
    }
}

/// Names the role and the tool of a call that was denied for what it would touch or do.
fn describe_denial(action: &Action) -> Option<String> {
    let circumstance = match action.last_step().detail.reason? {
        Reason::ForbiddenPath => "on this path",
        Reason::ForbiddenUrl => "on this URL",
        Reason::ForbiddenName => "on this name",
        Reason::ForbiddenTable => "with this SQL",
        Reason::ForbiddenCommand => "with this command",
        Reason::ForbiddenClass => "for an action of this class",
        _ => return None,
    };
    let envelope = action.envelope();
    Some(format!("Role `{}` may not call `{}` {circumstance}.", envelope.role, envelope.tool))
}

/// Returns the sentence that explains `reason` to an agent.
pub(crate) fn explain_reason(reason: Reason) -> &'static str {
    match reason {
        Reason::UnknownRole => "This token's role is not in the policy.",
        Reason::UnknownTool | Reason::ForbiddenTool => "There is no such tool.",
        Reason::ForbiddenPath => "This role may not use that path in this way.",
        Reason::ForbiddenUrl => "This role may not use that URL in this way.",
        Reason::ForbiddenName => "This role may not use that name in this way.",
        Reason::ForbiddenTable => "This role may not run that SQL.",
        Reason::ForbiddenCommand => "This role may not run that command.",
        Reason::ForbiddenClass => "This role may not take an action of that class.",
        Reason::ForbiddenRole => "This role may not start a child run with the requested role.",
        Reason::InvalidArguments => "The arguments are not valid.",
        Reason::PolicyError => "The policy could not evaluate this call, so it did not run.",
        Reason::PreviewFailed => "The change could not be measured, so the call did not run.",
        Reason::ValidatorRejected => "A validator sent this action back.",
        Reason::ValidatorFailed => "A validator gave no usable answer, so the call did not run.",
        Reason::OverBudget => "The call would exceed a budget, so it did not run.",
        Reason::Held => "Another run has a write open on the same record, so the call did not run.",
        Reason::NotApproved => "There is no approval to commit.",
        Reason::Expired => "The action has expired.",
        Reason::EnvelopeMismatch => "The commit differs from what was approved.",
        Reason::TargetChanged => "The target changed after it was measured, so nothing ran.",
        Reason::PolicyChanged => {
            "The policy changed after the action was proposed, so nothing ran."
        }
        Reason::ToolChanged => "The tool changed after the action was proposed, so nothing ran.",
        Reason::Frozen => "A freeze is in force, so nothing ran.",
        Reason::AuthorityRevoked => "The agent or an approver was revoked, so nothing ran.",
    }
}

/// Returns the part of a verdict's cause that the agent may see: what comes from its own call, and
/// not from the policy.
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
        (Verdict::Denied(denial), _) if denial.is_undetermined => Some(denial.why.clone()),
        (Verdict::Denied(denial), _) => {
            denial.resource.as_deref().map(|name| format!("`{}`", excerpt(name)))
        }
        _ => None,
    }
}

/// Joins the feedback of all the validators that rejected the proposal.
pub(crate) fn validator_feedback(proposal: &Proposal) -> Option<String> {
    let mut messages = Vec::new();
    for rejection in proposal.rejections() {
        let text = rejection.feedback.as_deref();
        match rejection.step {
            Some(step) => {
                let text = text.unwrap_or("its conclusion does not follow");
                messages.push(format!("Step {step}: {text}"));
            }
            None => messages.extend(text.map(str::to_owned)),
        }
    }
    Some(messages.join("; ")).filter(|joined| !joined.is_empty())
}
