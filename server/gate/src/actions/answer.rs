//! Builds the answers that agents get. An answer never quotes the policy.

use countersign_core::action::{Action, Revision};
use countersign_core::log::rfc3339;
use countersign_core::{describe, lifecycle};
use countersign_protocol::Answer;
use countersign_types::{Reason, Status};

use crate::actions::Actions;

/// The response to a request that changes an action: a commit, a report or a cancellation.
#[derive(Debug)]
pub enum ActionChangeResponse {
    Accepted(Answer),
    Refused(Answer),
}

impl ActionChangeResponse {
    pub fn into_answer(self) -> Answer {
        let (Self::Accepted(answer) | Self::Refused(answer)) = self;
        answer
    }
}

impl Actions {
    /// Builds the answer that describes `action` as it is now. Its secrets stay masked.
    pub(crate) fn answer_for(&self, action: &Action) -> Answer {
        let status = action.status();
        let detail = &action.last_step().detail;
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
                        describe::status(action),
                        self.public_url.card(*id)
                    )
                }
                Some(Revision { id, changes }) => {
                    format!(
                        "{} The edited action is waiting at {}, with these changes: {changes}",
                        describe::status(action),
                        self.public_url.card(*id)
                    )
                }
                None => describe::status(action),
            },
            envelope_hash: is_sealed.then_some(action.envelope_hash),
            expires_at: action.deadline().map(rfc3339),
            url: self.public_url.card(action.id()),
            execute: false,
            repeat: false,
            result: detail.result.clone(),
            revision: detail.revision.clone(),
            may_contest: action.may_be_contested(),
        }
    }

    /// Builds the response that refuses a request about `action`, for `reason`.
    pub(crate) fn refusal_for(&self, action: &Action, reason: Reason) -> ActionChangeResponse {
        let answer = self.answer_for(action);
        let message = match answer.reason == Some(reason) {
            true => answer.message,
            false => format!("{} {}", describe::reason(reason), answer.message),
        };
        ActionChangeResponse::Refused(Answer { reason: Some(reason), message, ..answer })
    }
}
