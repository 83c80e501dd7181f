//! Checks who may decide on an action, and records the replies that need no passkey: reject, send
//! back and escalate.

use countersign_core::action::{Action, StepDetail};
use countersign_core::describe;
use countersign_core::lifecycle::LifecycleEvent;
use countersign_runtime::{Attempt, Error, Result, retry_on_conflict};
use countersign_types::view::{Person, Reply};
use countersign_types::{ActionId, PersonRole, Status};

use crate::approvals::Approvals;

const MAX_REASON_CHARS: usize = 2000;

/// Returns why `person` may not decide on `action`, or `None` if they may.
pub(crate) fn why_cannot_decide(person: &Person, action: &Action) -> Option<String> {
    let requirements = action.requirements();
    if person.role == PersonRole::Auditor {
        return Some("Auditors can read actions, but cannot decide on them.".to_owned());
    }
    if action.status() == Status::Unknown && requirements.is_empty() {
        return None;
    }
    if action.status() == Status::NeedsApproval
        && action.signatures().any(|signature| {
            signature.statement.approver_of(action.envelope_hash) == Some(person.id)
        })
    {
        return Some("You have already signed. This action needs another person.".to_owned());
    }
    (!requirements.iter().any(|requirement| requirement.is_eligible(person))).then(|| {
        format!("You cannot decide on this action. It needs {}.", describe::requirements(action))
    })
}

impl Approvals {
    /// Records that `person` rejects, sends back or escalates an action. The agent gets `note`,
    /// except for an escalation, whose note only people see.
    pub async fn reply(
        &self,
        person: &Person,
        id: ActionId,
        reply: Reply,
        note: &str,
    ) -> Result<()> {
        let note = note.trim().to_owned();
        if note.chars().count() > MAX_REASON_CHARS {
            return Err(Error::Invalid("a reason has at most 2,000 characters".to_owned()));
        }
        let (event, message, escalation_note) = match reply {
            Reply::SendBack if note.is_empty() => {
                return Err(Error::Invalid("say what the agent should change".to_owned()));
            }
            Reply::SendBack => (LifecycleEvent::RequestRevision, Some(note), None),
            Reply::Reject => {
                (LifecycleEvent::Reject, Some(note).filter(|text| !text.is_empty()), None)
            }
            Reply::Escalate => (LifecycleEvent::Escalate, None, Some(note)),
        };
        retry_on_conflict(|| async {
            let epoch = self.log.load_epoch(&person.tenant).await?;
            let (person, mut action) = self.load_for_decision(person, id).await?;
            if event == LifecycleEvent::Escalate && action.is_escalated() {
                return Err(Error::Conflict("this action has already been escalated".to_owned()));
            }
            let detail = StepDetail {
                by: Some(person.name),
                message: message.clone(),
                escalation_note: escalation_note.clone(),
                ..StepDetail::default()
            };
            let is_saved = self.actions.advance(&mut action, event, detail, Some(epoch)).await?;
            Ok(Attempt::done_if(is_saved, ()))
        })
        .await
    }

    /// Loads the current state of the person and the action. Fails unless the action is waiting for
    /// approval and the person may decide on it.
    pub(super) async fn load_for_decision(
        &self,
        person: &Person,
        id: ActionId,
    ) -> Result<(Person, Action)> {
        let person = self.identity.load_person(&person.tenant, person.id).await?;
        let person = person.ok_or(Error::SIGN_IN_FIRST)?;
        let action = self.actions.load_for_viewer(&person, id).await?;
        if action.status() != Status::NeedsApproval {
            return Err(Error::Conflict(format!(
                "this action is no longer waiting. {}",
                describe::status(&action)
            )));
        }
        match why_cannot_decide(&person, &action) {
            Some(why) => Err(Error::Forbidden(why)),
            None => Ok((person, action)),
        }
    }
}
