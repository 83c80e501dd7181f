//! Records signed approvals, of one action or of a batch.

use std::collections::BTreeSet;

use countersign_core::action::{Action, StepDetail};
use countersign_core::lifecycle::LifecycleEvent;
use countersign_core::statement::{Signature, StatementPurpose};
use countersign_core::{hash, json, requirement};
use countersign_runtime::{Attempt, Error, Result, retry_on_conflict};
use countersign_types::format::format_number;
use countersign_types::view::{MAX_BATCH_APPROVALS, Person, ShownToken};
use countersign_types::{ActionId, Class, Digest, Scope, Status, Timestamp};
use serde::{Deserialize, Serialize};

use crate::approvals::Approvals;
use crate::validity::RecheckError;
use crate::views::scopes;

/// The actions that an open passkey prompt will approve.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PendingApproval {
    actions: Vec<ActionId>,
    /// How long the approver had each card open before the prompt, in milliseconds.
    read_ms: Option<u64>,
}

/// What an approver has entered on a card.
pub(crate) struct ApprovalChoice {
    pub action: ActionId,
    /// The hash of the envelope that the page shows.
    pub envelope: Digest,
    pub scope: Scope,
    /// The number that the approver typed into Confirm count.
    pub count: Option<u64>,
    pub shown: Option<ShownToken>,
}

/// Returns why `action` must be signed alone, or `None` if it can be part of a batch.
pub(crate) fn why_cannot_batch(action: &Action) -> Option<&'static str> {
    match action.proposal.confirm_count {
        Some(_) => Some("This action must be signed alone, because its count must be typed."),
        None if action.envelope().class == Some(Class::Credential) => {
            Some("This action must be signed alone, because it changes who may do what.")
        }
        None if action.envelope().contests.is_some() => {
            Some("This action must be signed alone, because it overrules a validator.")
        }
        None => None,
    }
}

impl Approvals {
    /// Returns a token, keyed by the gate, that proves that this card was shown to `viewer` at
    /// `at`. Batch approval requires it.
    pub(crate) fn issue_shown_token(
        &self,
        viewer: &Person,
        action: &Action,
        at: Timestamp,
    ) -> ShownToken {
        let (action, envelope) = (action.id(), action.envelope_hash);
        let proof = hash::hmac_sha256(
            self.key.derive("shown"),
            json::text(&(viewer.id, envelope, at)).get(),
        );
        ShownToken { action, envelope, at, proof }
    }

    /// Returns how many milliseconds ago the card was shown to `viewer`, or `None` if the token is
    /// not valid for them.
    fn reading_time_ms(&self, viewer: &Person, action: &Action, shown: &ShownToken) -> Option<u64> {
        // Compare hashes of the proofs, so that the time the comparison takes reveals nothing.
        let [expected, sent] =
            [self.issue_shown_token(viewer, action, shown.at).proof, shown.proof]
                .map(|proof| hash::sha256(proof.0));
        (expected == sent).then(|| shown.at.until(self.clock.now()).as_millis() as u64)
    }

    /// Checks that `approver` may approve the envelope that their page shows, with this scope.
    /// Returns what they must sign.
    pub(crate) async fn prepare_approval(
        &self,
        approver: &Person,
        choice: ApprovalChoice,
    ) -> Result<(StatementPurpose, PendingApproval)> {
        let ApprovalChoice { action: id, envelope, scope, count, shown } = choice;
        let (approver, action) = self.load_for_decision(approver, id).await?;
        if envelope != action.envelope_hash {
            return Err(Error::Conflict(
                "the page shows a different envelope from this action's; reload the page"
                    .to_owned(),
            ));
        }
        if scopes::choices(action.envelope()).iter().all(|choice| choice.scope != scope) {
            return Err(Error::Invalid(format!(
                "the scope `{scope}` is not offered for this action"
            )));
        }
        if scope != Scope::Once
            && !action
                .proposal
                .requirements
                .iter()
                .any(|requirement| requirement.is_eligible(&approver))
        {
            let only = "an escalation lets you sign this action only, so choose Once";
            return Err(Error::Forbidden(only.to_owned()));
        }
        if let Some(wanted) = action.proposal.confirm_count.filter(|wanted| count != Some(*wanted))
        {
            return Err(Error::Invalid(format!(
                "type {} into Confirm count first",
                format_number(wanted)
            )));
        }
        if scope == Scope::Policy {
            Box::pin(self.governance.policy_allowing(&action)).await?;
        }
        let read_ms = shown.and_then(|shown| self.reading_time_ms(&approver, &action, &shown));
        Ok((
            StatementPurpose::approve(&approver, &[(envelope, scope)]),
            PendingApproval { actions: vec![id], read_ms },
        ))
    }

    /// Checks that `approver` may approve all of these actions together, each with the scope Once.
    /// Returns what they must sign.
    pub(crate) async fn prepare_batch_approval(
        &self,
        approver: &Person,
        cards: &[ShownToken],
    ) -> Result<(StatementPurpose, PendingApproval)> {
        if !(1..=MAX_BATCH_APPROVALS).contains(&cards.len()) {
            return Err(Error::Invalid(format!(
                "one prompt signs 1 to {MAX_BATCH_APPROVALS} actions"
            )));
        }
        let mut approval = PendingApproval::default();
        let mut envelopes = Vec::new();
        for shown in cards {
            let (approver, action) = self.load_for_decision(approver, shown.action).await.map_err(
                |error| match error {
                    Error::Conflict(_) => Error::Conflict(
                        "one of the actions is no longer waiting; reload the page".to_owned(),
                    ),
                    error => error,
                },
            )?;
            let read_ms = self
                .reading_time_ms(&approver, &action, shown)
                .filter(|_| !approval.actions.contains(&shown.action));
            let read_ms = read_ms.ok_or(Error::Forbidden(
                "each action in a batch must have been shown to you, and may be listed only once"
                    .to_owned(),
            ))?;
            if let Some(why) = why_cannot_batch(&action) {
                return Err(Error::Forbidden(why.to_owned()));
            }
            approval.actions.push(action.id());
            approval.read_ms = approval.read_ms.max(Some(read_ms / cards.len() as u64));
            envelopes.push((action.envelope_hash, Scope::Once));
        }
        Ok((StatementPurpose::approve(approver, &envelopes), approval))
    }

    /// Adds a signature to each action that it covers. The signature must already be verified as
    /// `approver`'s. An action that is no longer waiting does not stop the others.
    pub(crate) async fn approve_all(
        &self,
        approver: &Person,
        approval: &PendingApproval,
        signature: &Signature,
    ) -> Result<()> {
        let mut errors = Vec::new();
        for id in &approval.actions {
            errors.extend(self.approve(approver, *id, signature, approval.read_ms).await.err());
        }
        let total = approval.actions.len();
        let signed = approval.actions.len() - errors.len();
        match errors.pop() {
            None => Ok(()),
            Some(error) if signed == 0 || error.is_server_error() => Err(error),
            Some(error) => Err(Error::Conflict(format!(
                "only {signed} of the {total} actions were signed: {error}"
            ))),
        }
    }

    /// Records `approver`'s signature as the next step of one action.
    async fn approve(
        &self,
        approver: &Person,
        id: ActionId,
        signature: &Signature,
        read_ms: Option<u64>,
    ) -> Result<()> {
        let action = retry_on_conflict(|| async {
            let epoch = self.log.load_epoch(&approver.tenant).await?;
            let (approver, mut action) = self.load_for_decision(approver, id).await?;
            let by = Some(approver.name.clone());
            let mut signers = match self.validity.load_signers(&action).await {
                Err(RecheckError::Error(error)) => return Err(error),
                signers => signers.unwrap_or_default(),
            };
            signers.push(approver);
            let is_complete = requirement::all_met(&action.requirements(), &signers);
            let overruled = BTreeSet::from_iter(
                action
                    .proposal
                    .rejections()
                    .filter(|_| is_complete)
                    .map(|rejection| rejection.validator.clone()),
            );
            let detail = StepDetail {
                overruled: Vec::from_iter(overruled),
                by,
                signature: Some(signature.clone()),
                read_ms,
                ..StepDetail::default()
            };
            let is_saved = self
                .actions
                .advance(&mut action, LifecycleEvent::Sign { is_complete }, detail, Some(epoch))
                .await?;
            Ok(Attempt::done_if(is_saved, action))
        })
        .await?;
        Box::pin(self.after_signature(&action)).await
    }

    /// Does what follows from a signature. If a signer of an approved action chose the scope
    /// Policy, this proposes the policy change. Otherwise it commits the action if no agent will.
    async fn after_signature(&self, action: &Action) -> Result<()> {
        let mut scopes = action
            .signatures()
            .map(|signature| signature.statement.scope_of(action.envelope_hash))
            .zip(action.signed_by());
        let chosen = scopes
            .find(|(scope, _)| *scope == Some(Scope::Policy))
            .filter(|_| action.status() == Status::Approved);
        drop(scopes);
        match chosen {
            Some((_, signer)) => {
                self.governance.propose_policy_allowing(action, signer).await.map(drop)
            }
            None => self.pipeline.commit_if_operator_action(action).await,
        }
    }
}
