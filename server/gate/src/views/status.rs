//! Builds the status of an action as its card shows it.

use countersign_core::action::Action;
use countersign_core::describe;
use countersign_core::envelope::Executor;
use countersign_core::grant::Grant;
use countersign_types::format::format_duration;
use countersign_types::view::{CardStatus, Person};
use countersign_types::{PersonRole, Scope, Status};

use crate::approvals::why_cannot_decide;
use crate::views::scopes;

/// Builds the part of a card that changes over time: the status in words, and what `viewer` can do
/// now.
pub(crate) fn card_status(viewer: &Person, action: &Action) -> CardStatus {
    let status = action.status();
    let last = &action.last_step().detail;
    let is_waiting = status == Status::NeedsApproval;
    let is_reply = last.by.is_some() && last.signature.is_none();
    let description = describe::status_with_name(action);
    let summary = if is_waiting || is_reply {
        description
    } else {
        join_sentences([
            Some(description),
            describe_expiry_or_change(action),
            describe_approval(action),
            describe_grant(action),
        ])
    };
    let escalation = describe_escalation(action);
    CardStatus {
        status,
        summary,
        deadline: action.deadline(),
        why_cannot_decide: why_cannot_decide(viewer, action)
            .filter(|_| is_waiting || status == Status::Unknown),
        is_escalated: escalation.is_some(),
        progress: Some(join_sentences([describe_approval(action), escalation]))
            .filter(|text| is_waiting && !text.is_empty()),
        can_undo: status == Status::Succeeded
            && viewer.role != PersonRole::Auditor
            && matches!(action.envelope().executor, Executor::Connector(_))
            && action.has_undo_data(),
        revision: last.revision.as_ref().map(|revision| revision.id),
    }
}

fn join_sentences(sentences: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

/// Says which people have signed the action, or else which machines approved it.
fn describe_approval(action: &Action) -> Option<String> {
    let signers: Vec<_> = action.signed_by().collect();
    if !signers.is_empty() {
        let overruled =
            describe::overruled_validators(action).map(|names| format!(", overruling {names}"));
        let overruled = overruled.unwrap_or_default();
        return Some(format!("Signed by {}{overruled}.", signers.join(" and ")));
    }
    let machines = Vec::from_iter(action.reviewers().map(ToString::to_string)).join(" and ");
    (!machines.is_empty()).then(|| format!("Approved by {machines}, and by no person."))
}

/// Says what the signers' scope has granted or proposed beyond this action.
fn describe_grant(action: &Action) -> Option<String> {
    let Some(grant) = Grant::from_signatures(action) else {
        let proposes_policy = action.signatures().any(|signature| {
            signature.statement.scope_of(action.envelope_hash) == Some(Scope::Policy)
        });
        return proposes_policy
            .then(|| "A change of policy has been proposed, in the queue.".to_owned());
    };
    let covers = scopes::describe_scope(action.envelope(), grant.scope).covers;
    Some(match (Grant::from_committed(action), action.status()) {
        (Some(_), _) => format!("Granted: {covers}."),
        (None, Status::Approved | Status::Running | Status::Unknown) => {
            format!("Granted if the action commits: {covers}.")
        }
        (None, _) => "Nothing was granted, because the action did not commit.".to_owned(),
    })
}

/// Says who escalated the action and why, and whose approval it needs now.
fn describe_escalation(action: &Action) -> Option<String> {
    action.find_latest(|detail| {
        let note = detail.escalation_note.as_ref()?;
        let note = if note.is_empty() { String::new() } else { format!(": “{note}”") };
        let event = match &detail.by {
            Some(name) => format!("{name} escalated this action"),
            None => "This action waited too long, and was escalated".to_owned(),
        };
        Some(format!("{event}{note}. It needs {}.", describe::requirements(action)))
    })
}

/// Returns a sentence that says how long an expired action had, or what changed to make an action
/// stale.
fn describe_expiry_or_change(action: &Action) -> Option<String> {
    let last = action.last_step();
    let envelope = action.envelope();
    let was_approved = action.steps().any(|step| step.status == Status::Approved);
    match last.status {
        Status::Expired if was_approved => {
            Some(format!("The agent had {}.", format_duration(envelope.commit_within())))
        }
        Status::Expired => envelope.windows.map(|windows| {
            format!(
                "The action waited {}.",
                format_duration(action.id().proposed_at().until(windows.answer_by))
            )
        }),
        _ => last.detail.stale_cause.as_ref().map(|what| format!("What changed: {what}.")),
    }
}
