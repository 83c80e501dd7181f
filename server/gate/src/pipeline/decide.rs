//! People's answers: a signed approval, a rejection, feedback or an escalation.

use countersign_core::action::{Action, Detail};
use countersign_core::lifecycle::Event;
use countersign_core::quota;
use countersign_core::statement::{Purpose, Signature};
use countersign_types::view::{Person, Reply};
use countersign_types::words::grouped;
use countersign_types::{ActionId, Digest, PersonRole, Scope, Status};

use super::Halt;
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, answer, scopes, views};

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
    /// What `approver` must sign to approve the envelope that they were shown.
    pub(crate) async fn approval(
        &self,
        approver: &Person,
        id: ActionId,
        shown: Digest,
        scope: Scope,
        count: Option<u64>,
    ) -> Result<Purpose> {
        let (approver, action) = self.open_to(approver, id).await?;
        if shown != action.envelope_hash {
            return Err(Error::Conflict("the page shows another envelope; reload it".to_owned()));
        }
        if scopes::choices(action.envelope()).iter().all(|choice| choice.scope != scope) {
            return Err(Error::Invalid(format!(
                "the scope `{scope}` is not offered for this action"
            )));
        }
        if scope != Scope::Once
            && !action.proposal.quotas.iter().any(|quota| quota.admits(&approver))
        {
            return Err(Error::Forbidden(
                "an escalation lets you sign this action only, so choose Once".to_owned(),
            ));
        }
        if let Some(wanted) = action.proposal.confirm_count.filter(|wanted| count != Some(*wanted))
        {
            return Err(Error::Invalid(format!(
                "type {} into Confirm count first",
                grouped(wanted)
            )));
        }
        Ok(Purpose::approve(&approver.tenant, approver.id, shown, scope))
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
            let enough = quota::all_met(&action.quotas(), &signers);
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
