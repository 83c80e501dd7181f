//! Who has a say, and the answers that take no passkey: a rejection, feedback or an escalation.

use countersign_core::action::{Action, Detail};
use countersign_core::lifecycle::Event;
use countersign_types::view::{Person, Reply};
use countersign_types::{ActionId, PersonRole, Status};

use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, answer, views};

const MAX_REASON_CHARS: usize = 2000;

/// Why `person` has no say on `action`, if they have none.
pub(crate) fn barred(person: &Person, action: &Action) -> Option<String> {
    let quotas = action.quotas();
    if person.role == PersonRole::Auditor {
        return Some("Auditors can read, and cannot decide.".to_owned());
    }
    if action.status() == Status::Unknown && quotas.is_empty() {
        return None;
    }
    if action.status() == Status::NeedsApproval
        && action
            .signatures()
            .any(|s| s.statement.approver_of(action.envelope_hash) == Some(person.id))
    {
        return Some("You have signed. It needs another person.".to_owned());
    }
    (!quotas.iter().any(|quota| quota.admits(person)))
        .then(|| format!("This is not yours to decide: it needs {}.", views::needs(action)))
}

impl Gate {
    /// The agent is told `words`, unless they go with an escalation.
    pub async fn reply(
        &self,
        person: &Person,
        id: ActionId,
        reply: Reply,
        words: &str,
    ) -> Result<()> {
        let words = words.trim().to_owned();
        if words.chars().count() > MAX_REASON_CHARS {
            return Err(Error::Invalid("a reason has at most 2,000 characters".to_owned()));
        }
        let (event, message, escalation) = match reply {
            Reply::SendBack if words.is_empty() => {
                return Err(Error::Invalid("say what the agent should change".to_owned()));
            }
            Reply::SendBack => (Event::SendBack, Some(words), None),
            Reply::Reject => (Event::Reject, Some(words).filter(|it| !it.is_empty()), None),
            Reply::Escalate => (Event::Escalate, None, Some(words)),
        };
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(&person.tenant).await?;
            let (person, mut action) = self.open_to(person, id).await?;
            if event == Event::Escalate && action.is_escalated() {
                return Err(Error::Conflict("it has been escalated already".to_owned()));
            }
            let (by, message, escalation) =
                (Some(person.name), message.clone(), escalation.clone());
            let detail = Detail { by, message, escalation, ..Detail::default() };
            if self.advance(&mut action, event, detail, Some(epoch)).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }

    /// The person and the action as they are now, if it waits and they have a say.
    pub(super) async fn open_to(&self, person: &Person, id: ActionId) -> Result<(Person, Action)> {
        let person = self.person(&person.tenant, person.id).await?;
        let person = person.ok_or(Error::SIGN_IN_FIRST)?;
        let action = self.seen_by(&person, id).await?;
        if action.status() != Status::NeedsApproval {
            return Err(Error::Conflict(format!(
                "it no longer waits. {}",
                answer::account(&action)
            )));
        }
        match barred(&person, &action) {
            Some(why) => Err(Error::Forbidden(why)),
            None => Ok((person, action)),
        }
    }
}
