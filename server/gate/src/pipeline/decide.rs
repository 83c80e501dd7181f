//! People's answers: a signed approval, or a rejection.

use countersign_core::action::{Action, Detail};
use countersign_core::lifecycle::Event;
use countersign_core::quota;
use countersign_core::statement::{Purpose, Signature};
use countersign_types::view::Person;
use countersign_types::{ActionId, Digest, PersonRole, Status};

use super::Halt;
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, answer, views};

const MAX_REASON_CHARS: usize = 2000;

/// Why `person` has no say on `action`, if they have none.
pub(crate) fn barred(person: &Person, action: &Action) -> Option<String> {
    let quotas = &action.proposal.quotas;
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
    /// What `approver` must sign to approve the envelope that they were shown.
    pub(crate) async fn approval(
        &self,
        approver: &Person,
        id: ActionId,
        shown: Digest,
    ) -> Result<Purpose> {
        let (approver, action) = self.open_to(approver, id).await?;
        if shown != action.envelope_hash {
            return Err(Error::Conflict("the page shows another envelope; reload it".to_owned()));
        }
        Ok(Purpose::approve_once(&approver.tenant, approver.id, shown))
    }

    /// Takes a signature that has just been verified as `approver`'s.
    pub(crate) async fn approve(
        &self,
        approver: &Person,
        id: ActionId,
        signature: Signature,
    ) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(&approver.tenant).await?;
            let (approver, mut action) = self.open_to(approver, id).await?;
            if signature.statement.approver_of(action.envelope_hash) != Some(approver.id) {
                return Err(Error::Forbidden("that passkey is someone else's".to_owned()));
            }
            let by = Some(approver.name.clone());
            let mut signers = match self.signers(&action).await {
                Err(Halt::Error(error)) => return Err(error),
                signers => signers.unwrap_or_default(),
            };
            signers.push(approver);
            let enough = quota::all_met(&action.proposal.quotas, &signers);
            let detail = Detail { by, signature: Some(signature.clone()), ..Detail::default() };
            if self.advance(&mut action, Event::Sign { enough }, detail, Some(epoch)).await? {
                return self.commit_if_own(&action).await;
            }
        }
        Err(Error::Contended)
    }

    /// The operator's own action has no agent to ask for the commit.
    async fn commit_if_own(&self, action: &Action) -> Result<()> {
        let envelope = action.envelope();
        if envelope.agent_id.is_some() {
            return Ok(());
        }
        for _ in 0..ATTEMPTS {
            let authority = self.authority(&envelope.tenant).await?;
            let action = self.current(&envelope.tenant, envelope.action).await?.action;
            if action.status() != Status::Approved
                || self.carry_out(action, &authority, None).await?.is_some()
            {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }

    /// The agent is told `reason`.
    pub async fn reject(&self, person: &Person, id: ActionId, reason: &str) -> Result<()> {
        if reason.chars().count() > MAX_REASON_CHARS {
            return Err(Error::Invalid("a reason has at most 2,000 characters".to_owned()));
        }
        let message = Some(reason.trim().to_owned()).filter(|reason| !reason.is_empty());
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(&person.tenant).await?;
            let (person, mut action) = self.open_to(person, id).await?;
            let detail =
                Detail { by: Some(person.name), message: message.clone(), ..Detail::default() };
            if self.advance(&mut action, Event::Reject, detail, Some(epoch)).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }

    /// The person and the action as they are now, if it waits and they have a say.
    async fn open_to(&self, person: &Person, id: ActionId) -> Result<(Person, Action)> {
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
