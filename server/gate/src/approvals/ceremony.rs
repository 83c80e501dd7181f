//! Runs a passkey prompt from start to finish.
//!
//! The web app stores the [`Ceremony`] between the two requests, and must use it only once.

use std::sync::Arc;

use countersign_core::statement::{Signature, Statement, StatementPurpose};
use countersign_identity::{Enrolled, Identity, PendingEnrolment, SignedBy};
use countersign_runtime::{Error, Result};
use countersign_types::Digest;
use countersign_types::team::OneTimeSecret;
use countersign_types::view::{Person, PromptPurpose};
use serde::{Deserialize, Serialize};

use super::approve::{ApprovalChoice, PendingApproval};
use crate::admin::Admin;
use crate::approvals::Approvals;

/// The state that the gate needs between a prompt and its answer. This state is never sent to the
/// browser.
#[derive(Serialize, Deserialize)]
pub struct Ceremony(CeremonyState);

#[derive(Serialize, Deserialize)]
enum CeremonyState {
    Enrol(PendingEnrolment),
    Sign(Statement, PendingApproval),
}

/// A passkey prompt that has been started.
pub struct PasskeyPrompt {
    /// The options for `navigator.credentials`, as JSON.
    pub options: String,
    pub ceremony: Ceremony,
}

/// The result of a passkey prompt that succeeded.
pub enum CeremonyOutcome {
    /// The person signed in with the passkey that has this id.
    SignedIn(Digest),
    /// The request was completed. The value, if there is one, is shown to the person.
    Done(Option<OneTimeSecret>),
}

/// Runs passkey prompts, and does what was signed.
pub struct Ceremonies {
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) admin: Arc<Admin>,
    pub(crate) identity: Arc<Identity>,
}

impl Ceremonies {
    /// Checks that `viewer` may do what they ask for, and returns the prompt that they must sign.
    pub async fn begin_ceremony(
        &self,
        viewer: Option<&Person>,
        request: PromptPurpose,
    ) -> Result<PasskeyPrompt> {
        let signer = || viewer.ok_or(Error::SIGN_IN_FIRST);
        let (purpose, approval) = match request {
            PromptPurpose::Enrol { secret } => {
                let (options, pending) = self.identity.begin_enrolment(&secret).await?;
                return Ok(PasskeyPrompt {
                    options,
                    ceremony: Ceremony(CeremonyState::Enrol(pending)),
                });
            }
            PromptPurpose::SignIn => (StatementPurpose::SignIn, PendingApproval::default()),
            PromptPurpose::Approve { action, envelope, scope, count, shown } => {
                let choice = ApprovalChoice { action, envelope, scope, count, shown };
                self.approvals.prepare_approval(signer()?, choice).await?
            }
            PromptPurpose::ApproveAll(shown) => {
                self.approvals.prepare_batch_approval(signer()?, &shown).await?
            }
            PromptPurpose::AdminCommand(command) => {
                let by = signer()?;
                self.admin.check(by, &command).await?;
                (
                    StatementPurpose::Administer { tenant: by.tenant.clone(), by: by.id, command },
                    PendingApproval::default(),
                )
            }
        };
        let signer = viewer.filter(|_| !matches!(purpose, StatementPurpose::SignIn));
        let (options, statement) = self.identity.begin_signing(purpose, signer).await?;
        Ok(PasskeyPrompt { options, ceremony: Ceremony(CeremonyState::Sign(statement, approval)) })
    }

    /// Verifies the authenticator's answer, and does what was signed. `device` is the browser's own
    /// description of itself.
    pub async fn finish_ceremony(
        &self,
        ceremony: Ceremony,
        answer: String,
        device: &str,
    ) -> Result<CeremonyOutcome> {
        let (statement, approval) = match ceremony.0 {
            CeremonyState::Enrol(pending) => {
                return Ok(
                    match self.identity.finish_enrolment(pending, &answer, device).await? {
                        Enrolled::Active(passkey) => CeremonyOutcome::SignedIn(passkey),
                        Enrolled::Waiting(note) => CeremonyOutcome::Done(Some(note)),
                    },
                );
            }
            CeremonyState::Sign(statement, approval) => (statement, approval),
        };
        let signature =
            Signature { challenge: statement.challenge(), statement, assertion: answer };
        let (person, passkey) = self.identity.authenticate_signer(&signature).await?;
        match &signature.statement.purpose {
            StatementPurpose::SignIn => {
                self.identity.log_sign_in(person, device).await?;
                Ok(CeremonyOutcome::SignedIn(passkey))
            }
            StatementPurpose::Decide { approver: by, .. }
            | StatementPurpose::Administer { by, .. }
                if *by != person.id =>
            {
                Err(Error::Forbidden("that passkey belongs to another person".to_owned()))
            }
            StatementPurpose::Decide { .. } => self
                .approvals
                .approve_all(&person, &approval, &signature)
                .await
                .map(|()| CeremonyOutcome::Done(None)),
            StatementPurpose::Administer { tenant, command, .. } => self
                .admin
                .execute(
                    tenant,
                    Some(SignedBy { person: person.id, signature: &signature }),
                    command,
                )
                .await
                .map(CeremonyOutcome::Done),
        }
    }
}
