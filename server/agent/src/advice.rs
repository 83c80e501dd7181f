//! The text that tells a model the status of its call, and what to do next.

use countersign_core::lifecycle;
use countersign_protocol::{Answer, REPEAT_NOTICE};
use countersign_types::{Next, Reason, Status};

/// Returns the whole message to the model for a call that has no result.
pub fn message_for_model(answer: &Answer) -> String {
    let Answer { status, next, message, .. } = answer;
    let reason = answer.reason.map(|reason| format!(", reason: {reason}")).unwrap_or_default();
    let summary = format!("Countersign (status: {status}{reason}, next: {next}). {message}");
    // The gate's own message may start with the notice of a repeat. Do not say that twice.
    let is_new =
        |notice: &String| !(notice.ends_with(REPEAT_NOTICE) && message.starts_with(REPEAT_NOTICE));
    let notices = differences_from_call(answer).filter(is_new);
    Vec::from_iter([summary, next_step(answer)].into_iter().chain(notices)).join("\n")
}

/// Returns the note that must accompany a result, if there is one.
///
/// Without the note, the model would take the result for that of the call that it just sent.
pub fn note_for_result(answer: &Answer) -> Option<String> {
    match answer.status {
        Status::Succeeded | Status::Failed => {
            Some(Vec::from_iter(differences_from_call(answer)).join("\n"))
                .filter(|note| !note.is_empty())
        }
        _ => Some(message_for_model(answer)),
    }
}

/// Returns what the model should do about a call that gives no result.
fn next_step(answer: &Answer) -> String {
    let Answer { status, next, url, .. } = answer;
    match (status, next) {
        (Status::NeedsApproval, _) => format!(
            "The call is pending, and has not run. Tell the user that it is waiting at {url}. \
             Then send exactly the same call again. It runs only once, after it is approved."
        ),
        (Status::Approved | Status::Running, _) => {
            "Send exactly the same call again for its result. It runs only once.".to_owned()
        }
        (Status::Released | Status::Succeeded, _) => {
            "The call has already been released or run, so do not send it again.".to_owned()
        }
        _ if answer.reason == Some(Reason::InvalidArguments) => "Correct the arguments.".to_owned(),
        _ if answer.reason == Some(Reason::Held) => {
            "Do something else first. Then look at the target again, and send the call again."
                .to_owned()
        }
        (Status::Denied, _) => {
            "Do not try to reach the same thing another way. Do without it, or tell the user."
                .to_owned()
        }
        (Status::Rejected, _) => {
            "Do not send the call again, and do not try another way. Ask the user what they want."
                .to_owned()
        }
        (_, Next::Revise) if answer.revision.is_some() => {
            "Send the same call with exactly those values.".to_owned()
        }
        (_, Next::Revise) => {
            "Change the call as the feedback says, and send the changed call.".to_owned()
        }
        (_, Next::ProposeAgain) => {
            "Check the call and its target, and send the call again if it is still right."
                .to_owned()
        }
        (_, Next::Reconcile) => {
            format!("Do not repeat the call. Check what happened, and tell the user: {url}")
        }
        _ => "Tell the user.".to_owned(),
    }
}

/// Returns a notice for each way in which the answer's action differs from the call just sent.
fn differences_from_call(answer: &Answer) -> impl Iterator<Item = String> {
    let edit = answer.revision.as_ref().filter(|revision| revision.id == answer.id).map(|edit| {
        format!("Countersign: a person edited these arguments of your call: {}", edit.changes)
    });
    let is_repeat = answer.repeat && lifecycle::has_started_execution(answer.status);
    edit.into_iter().chain(is_repeat.then(|| format!("Countersign: {REPEAT_NOTICE}")))
}
