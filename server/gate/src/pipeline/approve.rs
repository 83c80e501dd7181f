//! Signed approvals, of one action or of several.

use std::collections::BTreeSet;

use countersign_core::action::{Action, Detail};
use countersign_core::lifecycle::Event;
use countersign_core::statement::{Purpose, Signature};
use countersign_core::{hash, json, quota};
use countersign_types::view::{MAX_TOGETHER, Person, Shown};
use countersign_types::words::grouped;
use countersign_types::{ActionId, Class, Digest, Scope, Status, Timestamp};
use serde::{Deserialize, Serialize};

use super::Halt;
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, scopes};

/// What an open prompt is for.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Approval {
    actions: Vec<ActionId>,
    read_ms: Option<u64>,
}

/// Why an action cannot be signed with others, if it cannot.
pub(crate) fn stands_alone(action: &Action) -> Option<&'static str> {
    match action.proposal.confirm_count {
        Some(_) => Some("Its count must be typed, so it is signed by itself."),
        None if action.envelope().class == Some(Class::Credential) => {
            Some("It changes who may do what, so it is signed by itself.")
        }
        None if action.envelope().contests.is_some() => {
            Some("It overrules a validator, so it is signed by itself.")
        }
        None => None,
    }
}

impl Gate {
    /// Only drawing a card makes one.
    pub(crate) fn shown(&self, viewer: &Person, action: &Action, at: Timestamp) -> Shown {
        let (action, envelope) = (action.id(), action.envelope_hash);
        let proof =
            hash::keyed(self.0.key.derive("shown"), json::text(&(viewer.id, envelope, at)).get());
        Shown { action, envelope, at, proof }
    }

    /// How long `viewer` has had the card, if the gate drew it for them.
    fn read_ms(&self, viewer: &Person, action: &Action, shown: &Shown) -> Option<u64> {
        // Hashed again, so that how long the comparison takes tells nothing.
        let [own, sent] =
            [self.shown(viewer, action, shown.at).proof, shown.proof].map(|it| hash::sha256(it.0));
        (own == sent).then(|| shown.at.until(self.now()).as_millis() as u64)
    }

    /// What `approver` must sign to approve the envelope that their page has.
    pub(crate) async fn approval(
        &self,
        approver: &Person,
        (id, envelope): (ActionId, Digest),
        (scope, count): (Scope, Option<u64>),
        shown: Option<Shown>,
    ) -> Result<(Purpose, Approval)> {
        let (approver, action) = self.open_to(approver, id).await?;
        if envelope != action.envelope_hash {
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
            let only = "an escalation lets you sign this action only, so choose Once";
            return Err(Error::Forbidden(only.to_owned()));
        }
        if let Some(wanted) = action.proposal.confirm_count.filter(|wanted| count != Some(*wanted))
        {
            return Err(Error::Invalid(format!(
                "type {} into Confirm count first",
                grouped(wanted)
            )));
        }
        if scope == Scope::Policy {
            Box::pin(self.policy_allowing(&action)).await?;
        }
        let read_ms = shown.and_then(|shown| self.read_ms(&approver, &action, &shown));
        Ok((
            Purpose::approve(&approver, &[(envelope, scope)]),
            Approval { actions: vec![id], read_ms },
        ))
    }

    /// The same for several, each once.
    pub(crate) async fn joint_approval(
        &self,
        approver: &Person,
        all: &[Shown],
    ) -> Result<(Purpose, Approval)> {
        if !(1..=MAX_TOGETHER).contains(&all.len()) {
            return Err(Error::Invalid(format!("one prompt signs 1 to {MAX_TOGETHER} actions")));
        }
        let (mut approval, mut envelopes) = (Approval::default(), Vec::new());
        for shown in all {
            let (approver, action) =
                self.open_to(approver, shown.action).await.map_err(|error| match error {
                    Error::Conflict(_) => {
                        Error::Conflict("one of them no longer waits; reload the page".to_owned())
                    }
                    error => error,
                })?;
            let read_ms = self
                .read_ms(&approver, &action, shown)
                .filter(|_| !approval.actions.contains(&shown.action));
            let read_ms = read_ms.ok_or(Error::Forbidden(
                "each action must have been shown to you, once".to_owned(),
            ))?;
            if let Some(why) = stands_alone(&action) {
                return Err(Error::Forbidden(why.to_owned()));
            }
            approval.actions.push(action.id());
            approval.read_ms = approval.read_ms.max(Some(read_ms / all.len() as u64));
            envelopes.push((action.envelope_hash, Scope::Once));
        }
        Ok((Purpose::approve(approver, &envelopes), approval))
    }

    /// Takes a signature that has just been verified as `approver`'s. One action that no longer
    /// waits does not hold up the others.
    pub(crate) async fn approve_all(
        &self,
        approver: &Person,
        approval: &Approval,
        signature: &Signature,
    ) -> Result<()> {
        let mut faults = Vec::new();
        for id in &approval.actions {
            faults.extend(self.approve(approver, *id, signature, approval.read_ms).await.err());
        }
        let (all, signed) = (approval.actions.len(), approval.actions.len() - faults.len());
        match faults.pop() {
            None => Ok(()),
            Some(fault) if signed == 0 || fault.is_failure() => Err(fault),
            Some(fault) => Err(Error::Conflict(format!(
                "{signed} of the {all} are signed. As for the rest: {fault}"
            ))),
        }
    }

    async fn approve(
        &self,
        approver: &Person,
        id: ActionId,
        signature: &Signature,
        read_ms: Option<u64>,
    ) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(&approver.tenant).await?;
            let (approver, mut action) = self.open_to(approver, id).await?;
            let by = Some(approver.name.clone());
            let mut signers = match self.signers(&action).await {
                Err(Halt::Error(error)) => return Err(error),
                signers => signers.unwrap_or_default(),
            };
            signers.push(approver);
            let enough = quota::all_met(&action.quotas(), &signers);
            let overruled = BTreeSet::from_iter(
                action.proposal.rejections().filter(|_| enough).map(|it| it.validator.clone()),
            );
            let detail = Detail {
                overruled: Vec::from_iter(overruled),
                by,
                signature: Some(signature.clone()),
                read_ms,
                ..Detail::default()
            };
            if self.advance(&mut action, Event::Sign { enough }, detail, Some(epoch)).await? {
                return Box::pin(self.follow_up(&action)).await;
            }
        }
        Err(Error::Contended)
    }

    async fn follow_up(&self, action: &Action) -> Result<()> {
        let mut scopes = action
            .signatures()
            .map(|it| it.statement.scope_of(action.envelope_hash))
            .zip(action.signed_by());
        let chosen = scopes
            .find(|(scope, _)| *scope == Some(Scope::Policy))
            .filter(|_| action.status() == Status::Approved);
        drop(scopes);
        match chosen {
            Some((_, signer)) => self.propose_allowing(action, signer).await.map(drop),
            None => self.commit_if_own(action).await,
        }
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
}
