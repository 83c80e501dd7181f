//! Runs a passkey prompt from start to finish.
//!
//! The web app stores the [`Ceremony`] between the two requests, and must use it only once.

use std::time::Duration;

use countersign_core::event::{AuditEvent, SessionChange};
use countersign_core::hash::sha256;
use countersign_core::statement::{Signature, Statement, StatementPurpose};
use countersign_types::team::OneTimeSecret;
use countersign_types::view::{Person, PromptPurpose};
use countersign_types::{Digest, PasskeyState};
use serde::{Deserialize, Serialize};
use webauthn_rs::prelude::{Passkey, PasskeyRegistration};

use crate::pipeline::{ApprovalChoice, PendingApproval};
use crate::{Error, Gate, Invitation, Result, passkeys, random};

const PROMPT_LIFETIME: Duration = Duration::from_secs(5 * 60);

/// The state that the gate needs between a prompt and its answer. This state is never sent to the
/// browser.
#[derive(Serialize, Deserialize)]
pub struct Ceremony(CeremonyState);

#[derive(Serialize, Deserialize)]
enum CeremonyState {
    Enrol { link: Digest, state: PasskeyRegistration },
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

impl Gate {
    /// Checks that `viewer` may do what they ask for, and returns the prompt that they must sign.
    pub async fn begin_ceremony(
        &self,
        viewer: Option<&Person>,
        intent: PromptPurpose,
    ) -> Result<PasskeyPrompt> {
        let signer = || viewer.ok_or(Error::SIGN_IN_FIRST);
        let (purpose, approval) = match intent {
            PromptPurpose::Enrol { secret } => return self.begin_enrolment(&secret).await,
            PromptPurpose::SignIn => (StatementPurpose::SignIn, PendingApproval::default()),
            PromptPurpose::Approve { action, envelope, scope, count, shown } => {
                let choice = ApprovalChoice { action, envelope, scope, count, shown };
                self.prepare_approval(signer()?, choice).await?
            }
            PromptPurpose::ApproveAll(shown) => {
                self.prepare_batch_approval(signer()?, &shown).await?
            }
            PromptPurpose::AdminCommand(directive) => {
                let by = signer()?;
                self.check_admin_command(by, &directive).await?;
                (
                    StatementPurpose::Administer {
                        tenant: by.tenant.clone(),
                        by: by.id,
                        command: directive,
                    },
                    PendingApproval::default(),
                )
            }
        };
        let own_passkeys = match purpose {
            StatementPurpose::SignIn => Vec::new(),
            _ => self.load_active_passkeys(signer()?).await?,
        };
        let origin = self.origin();
        let expires_at = self.now() + PROMPT_LIFETIME;
        let statement = Statement { purpose, origin, expires_at, nonce: random::nonce() };
        let options =
            passkeys::begin_signing(&statement.origin, statement.challenge(), &own_passkeys)?
                .0
                .to_string();
        Ok(PasskeyPrompt { options, ceremony: Ceremony(CeremonyState::Sign(statement, approval)) })
    }

    async fn begin_enrolment(&self, secret: &str) -> Result<PasskeyPrompt> {
        let Invitation { person, .. } = self.invitation(secret).await?;
        // A device keeps one passkey per person, so enrolling it again would overwrite a passkey
        // that works. The prompt therefore excludes the passkeys that the person already has.
        let own_passkeys = self.load_active_passkeys(&person).await?;
        let (options, state) =
            passkeys::begin_registration(&self.origin(), &person, &own_passkeys)?;
        let ceremony = Ceremony(CeremonyState::Enrol { link: sha256(secret), state });
        Ok(PasskeyPrompt { options: options.to_string(), ceremony })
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
            CeremonyState::Enrol { link, state } => {
                let passkey = passkeys::finish_registration(&self.origin(), &answer, &state)?;
                let enrolled = self.enrol_passkey(link, &passkey, device).await?;
                return Ok(enrolled.map_or_else(
                    |note| CeremonyOutcome::Done(Some(note)),
                    CeremonyOutcome::SignedIn,
                ));
            }
            CeremonyState::Sign(statement, approval) => (statement, approval),
        };
        let signature =
            Signature { challenge: statement.challenge(), statement, assertion: answer };
        let (person, passkey) = self.authenticate_signer(&signature).await?;
        match &signature.statement.purpose {
            StatementPurpose::SignIn => {
                let session = SessionChange {
                    person: person.clone(),
                    device: device.to_owned(),
                    signed: None,
                };
                self.log_event(&person.tenant, &AuditEvent::SessionStarted(session)).await?;
                Ok(CeremonyOutcome::SignedIn(passkey))
            }
            StatementPurpose::Decide { approver: by, .. }
            | StatementPurpose::Administer { by, .. }
                if *by != person.id =>
            {
                Err(Error::Forbidden("that passkey belongs to another person".to_owned()))
            }
            StatementPurpose::Decide { .. } => self
                .approve_all(&person, &approval, &signature)
                .await
                .map(|()| CeremonyOutcome::Done(None)),
            StatementPurpose::Administer { tenant, command: directive, .. } => self
                .execute_admin_command(tenant, Some((person.id, &signature)), directive)
                .await
                .map(CeremonyOutcome::Done),
        }
    }

    fn origin(&self) -> String {
        self.0.public_url.origin().ascii_serialization()
    }

    /// Returns the person's active passkeys for this gate's host.
    async fn load_active_passkeys(&self, person: &Person) -> Result<Vec<Passkey>> {
        let all = self.store().list_passkeys(&person.tenant).await?;
        let own =
            all.iter().filter(|passkey| passkey.person == person.id && passkey.host == self.host());
        own.filter(|passkey| passkey.state == PasskeyState::Active)
            .map(passkeys::parse_stored)
            .collect()
    }

    /// Verifies a signature that has just been made, and stores the passkey's new counter. Returns
    /// the signer and the id of their passkey.
    async fn authenticate_signer(&self, signature: &Signature) -> Result<(Person, Digest)> {
        if self.now() >= signature.statement.expires_at {
            return Err(Error::Conflict(
                "the passkey prompt was open too long; try again".to_owned(),
            ));
        }
        let passkeys::VerifiedSignature { passkey, counter } =
            self.verify_signature(signature).await?;
        if let Some(counter) = counter
            && !self.store().advance_counter(&passkey, counter).await?
        {
            let copied = "this passkey's counter did not increase, so it may have been copied";
            return Err(Error::Forbidden(copied.to_owned()));
        }
        self.check_passkey_active(&passkey).await?;
        let person = self.load_person(&passkey.tenant, passkey.person).await?;
        Ok((
            person.ok_or(Error::Forbidden("this passkey has been revoked".to_owned()))?,
            passkey.id,
        ))
    }
}
