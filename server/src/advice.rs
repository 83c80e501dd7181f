//! What a model is told when its call gives no result: how things stand, and what to do next.

use countersign_gate::Answer;
use countersign_types::{Next, Reason, Status};

pub fn for_model(answer: &Answer) -> String {
    let Answer { status, next, message, url, .. } = answer;
    let advice = match (status, next) {
        (Status::NeedsApproval, _) => format!(
            "It is pending, and has not run. Tell the user that it waits at {url}. Then send the \
             very same call again: that joins this one, and runs it once it is approved."
        ),
        (Status::Approved | Status::Running, _) => {
            "Send the very same call again for its result. It runs only once.".to_owned()
        }
        (Status::Released | Status::Succeeded, _) => {
            "It has had its one run, so do not send it again.".to_owned()
        }
        _ if answer.reason == Some(Reason::InvalidArguments) => "Correct the arguments.".to_owned(),
        _ if answer.reason == Some(Reason::Held) => {
            "Do something else first. Then look at the target again, and send the call anew."
                .to_owned()
        }
        (Status::Denied, _) => {
            "Do not try to reach the same thing another way. Do without it, or tell the user."
                .to_owned()
        }
        (Status::Rejected, _) => {
            "Do not send it again, or do it another way. Ask the user what they want.".to_owned()
        }
        (_, Next::Revise) if answer.revision.is_some() => {
            "Send the same call with exactly those values.".to_owned()
        }
        (_, Next::Revise) => "Change the call as they say, and send that.".to_owned(),
        (_, Next::ProposeAgain) => {
            "Look at the target again, and send the call anew if it is still right.".to_owned()
        }
        (_, Next::Reconcile) => {
            format!("Do not repeat it. Check what happened, and tell the user: {url}")
        }
        _ => "Tell the user.".to_owned(),
    };
    let reason = answer.reason.map(|reason| format!(", reason: {reason}")).unwrap_or_default();
    let edit = of_edit(answer).map(|note| format!("\n{note}")).unwrap_or_default();
    format!("Countersign (status: {status}{reason}, next: {next}). {message}\n{advice}{edit}")
}

/// Where the answer is that of an edit of the model's call.
pub fn of_edit(answer: &Answer) -> Option<String> {
    let changes = &answer.revision.as_ref().filter(|it| it.id == answer.id)?.changes;
    Some(format!("Countersign: a person edited these arguments of your call: {changes}"))
}
