//! Starts passkey prompts, and checks their answers.

use std::time::Duration;

use countersign_core::event::{AuditEvent, SessionChange};
use countersign_core::hash::sha256;
use countersign_core::statement::{Signature, Statement, StatementPurpose};
use countersign_runtime::{Error, Result, random};
use countersign_types::view::Person;
use countersign_types::{Digest, PasskeyState};
use serde::{Deserialize, Serialize};
use webauthn_rs::prelude::{Passkey, PasskeyRegistration};

use crate::enrolment::{Enrolled, Invitation};
use crate::{Identity, webauthn};

const PROMPT_LIFETIME: Duration = Duration::from_secs(5 * 60);

/// The state of an enrolment between its prompt and the answer.
#[derive(Serialize, Deserialize)]
pub struct PendingEnrolment {
    /// The hash of the link's secret.
    link: Digest,
    state: PasskeyRegistration,
}

impl Identity {
    /// Starts to enrol a passkey through the link that has `secret`. Returns the options for the
    /// browser as JSON, and the state that [`Self::finish_enrolment`] needs.
    pub async fn begin_enrolment(&self, secret: &str) -> Result<(String, PendingEnrolment)> {
        let Invitation { person, .. } = self.invitation(secret).await?;
        // A device keeps one passkey per person, so enrolling it again would overwrite a passkey
        // that works. The prompt therefore excludes the passkeys that the person already has.
        let own_passkeys = self.load_active_passkeys(&person).await?;
        let (options, state) =
            webauthn::begin_registration(&self.public_url.origin(), &person, &own_passkeys)?;
        Ok((options.to_string(), PendingEnrolment { link: sha256(secret), state }))
    }

    /// Verifies the authenticator's answer, and enrols its passkey.
    pub async fn finish_enrolment(
        &self,
        pending: PendingEnrolment,
        answer: &str,
        device: &str,
    ) -> Result<Enrolled> {
        let passkey =
            webauthn::finish_registration(&self.public_url.origin(), answer, &pending.state)?;
        self.enrol_passkey(pending.link, &passkey, device).await
    }

    /// Makes the statement for `signer` to sign. Returns the options for the browser as JSON, and the
    /// statement. Without a signer, as at sign-in, the browser offers any passkey.
    pub async fn begin_signing(
        &self,
        purpose: StatementPurpose,
        signer: Option<&Person>,
    ) -> Result<(String, Statement)> {
        let own_passkeys = match signer {
            Some(signer) => self.load_active_passkeys(signer).await?,
            None => Vec::new(),
        };
        let origin = self.public_url.origin();
        let expires_at = self.clock.now() + PROMPT_LIFETIME;
        let statement = Statement { purpose, origin, expires_at, nonce: random::nonce() };
        let (options, _) =
            webauthn::begin_signing(&statement.origin, statement.challenge(), &own_passkeys)?;
        Ok((options.to_string(), statement))
    }

    /// Verifies a signature that has just been made, and stores the passkey's new counter. Returns
    /// the signer and the id of their passkey.
    pub async fn authenticate_signer(&self, signature: &Signature) -> Result<(Person, Digest)> {
        if self.clock.now() >= signature.statement.expires_at {
            return Err(Error::Conflict(
                "the passkey prompt was open too long; try again".to_owned(),
            ));
        }
        let webauthn::VerifiedSignature { passkey, counter } =
            self.verify_signature(signature).await?;
        if let Some(counter) = counter
            && !self.store.advance_counter(&passkey, counter).await?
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

    /// Logs that `person` has signed in. `device` is the browser's own description of itself.
    pub async fn log_sign_in(&self, person: Person, device: &str) -> Result<()> {
        let tenant = person.tenant.clone();
        let session = SessionChange { person, device: device.to_owned(), signed: None };
        self.log.append(&tenant, &AuditEvent::SessionStarted(session)).await
    }

    /// Returns the person's active passkeys for this gate's host.
    async fn load_active_passkeys(&self, person: &Person) -> Result<Vec<Passkey>> {
        let all = self.store.list_passkeys(&person.tenant).await?;
        let own = all.iter().filter(|passkey| {
            passkey.person == person.id && passkey.host == self.public_url.host()
        });
        own.filter(|passkey| passkey.state == PasskeyState::Active)
            .map(webauthn::parse_stored)
            .collect()
    }
}
