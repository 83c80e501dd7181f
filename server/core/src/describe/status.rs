//! Describes the status of an action, and its cause. These texts never quote the policy.

use countersign_types::{Class, Reason, ResourceKind, Status};

use crate::action::{Action, Proposal};
use crate::diagnostic::excerpt;
use crate::envelope::Envelope;
use crate::policy::Verdict;

/// Describes the status of an action and its cause, without naming any person. Agents get this text.
pub fn status(action: &Action) -> String {
    status_text(action, None)
}

/// Describes the status of an action and its cause, and names the person who took its last step.
pub fn status_with_name(action: &Action) -> String {
    status_text(action, action.last_step().detail.by.as_deref())
}

fn status_text(action: &Action, person: Option<&str>) -> String {
    if let Some(denial) = describe_denial(action) {
        return denial;
    }
    let lead = match person_verb(action) {
        Some(verb) => &format!("{} {verb}.", person.unwrap_or("A person")),
        None => status_sentence(action),
    };
    match (action.status(), person, &action.last_step().detail.message) {
        // A person takes such a step only by settling an unknown outcome.
        (Status::Succeeded | Status::Failed, Some(name), _) => {
            format!("{lead} Reason: {name} checked.")
        }
        (_, _, Some(message)) => format!("{lead} Reason: {message}"),
        (_, _, None) => lead.to_owned(),
    }
}

/// Returns what a person did, if the action's status is that person's reply.
fn person_verb(action: &Action) -> Option<&'static str> {
    let detail = &action.last_step().detail;
    match (action.status(), detail.reason) {
        (Status::Rejected, None) => Some("rejected this action"),
        (Status::NeedsRevision, None) if detail.revision.is_some() => Some("edited the arguments"),
        (Status::NeedsRevision, None) => Some("sent this action back"),
        _ => None,
    }
}

fn status_sentence(action: &Action) -> &'static str {
    let detail = &action.last_step().detail;
    let was_approved = action.steps().any(|step| step.status == Status::Approved);
    match (action.status(), detail.reason) {
        (Status::Expired, _) if was_approved => {
            "The action was approved, but was not committed in time."
        }
        (Status::Expired, _) => "Nobody answered in time. That is not a refusal.",
        (Status::Blocked, Some(Reason::TargetChanged)) => "The target has changed, so nothing ran.",
        (Status::Stale, Some(Reason::NotApproved)) => {
            "The signatures are not enough for this action, so nothing ran."
        }
        (Status::Stale, Some(Reason::Frozen)) => {
            "There was a freeze while the action was open, so nothing ran."
        }
        (Status::NeedsRevision, Some(_)) if action.proposal.receiver.is_some() => {
            "The handoff failed its receiver's checks, and is quarantined."
        }
        (_, Some(reason)) => self::reason(reason),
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
        (Status::Approved, _) => "The action is approved, and runs once the agent commits it.",
        (Status::Cancelled, _) => "The action was cancelled.",
        (Status::Released, _) => "The action was released once, for the agent to run and report.",
        (Status::Running, _) => "The gate is running the action.",
        (Status::Succeeded, _) => "The action ran and succeeded.",
        (Status::Failed, _) => "The action failed.",
        (Status::Unknown, _) => {
            "Whether the action took effect is not known. It will not be sent again."
        }
        (
            Status::Denied
            | Status::Blocked
            | Status::Stale
            | Status::Rejected
            | Status::NeedsRevision,
            None,
        ) => "The action did not run.",
    }
}

/// Names the role, the verb and the resource of a call that was denied for what it would touch or
/// do. Returns `None` for any other action. That includes the call of a tool outside the manifest,
/// which must look like a tool that does not exist.
fn describe_denial(action: &Action) -> Option<String> {
    let detail = &action.last_step().detail;
    let (Reason::ForbiddenPath
    | Reason::ForbiddenUrl
    | Reason::ForbiddenName
    | Reason::ForbiddenTable
    | Reason::ForbiddenCommand
    | Reason::ForbiddenClass) = detail.reason?
    else {
        return None;
    };
    let Envelope { role, tool, class, .. } = action.envelope();
    // The agent may see the denied resource only if `cause_for_agent` chose to show it.
    let resource = action.proposal.flagged_resources.first();
    let resource = resource.filter(|name| detail.message == Some(quote_resource(name)));
    let Some(resource) = resource else {
        let cause = detail.message.as_ref().map(|cause| format!(" Reason: {cause}"));
        let cause = cause.unwrap_or_default();
        return Some(format!("Role `{role}` may not make this call to `{tool}`.{cause}"));
    };
    let name = excerpt(resource.text());
    // A call that writes may only read the denied resource, so its verb is not known here.
    Some(match (resource.kind(), class) {
        (Some(ResourceKind::Command), _) => format!("Role `{role}` may not run `{name}`."),
        (_, Some(Class::Read)) => format!("Role `{role}` may not read `{name}`."),
        _ => format!("Role `{role}` may not use `{tool}` on `{name}`."),
    })
}

fn quote_resource(name: &str) -> String {
    format!("`{}`", excerpt(name))
}

/// Returns the sentence that explains `reason` to an agent.
pub fn reason(reason: Reason) -> &'static str {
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
pub fn cause_for_agent(verdict: &Verdict) -> Option<String> {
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
        (Verdict::Denied(denial), _) => denial.resource.as_deref().map(quote_resource),
        _ => None,
    }
}

/// Joins the feedback of all the validators that rejected the proposal.
pub fn validator_feedback(proposal: &Proposal) -> Option<String> {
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
