//! A passkey prompt from start to finish. The entrance keeps the ceremony, and uses it once.

use std::time::Duration;

use countersign_core::hash::sha256;
use countersign_core::log::Entry;
use countersign_core::statement::{Purpose, Signature, Statement};
use countersign_types::team::Handout;
use countersign_types::view::{Intent, Person};
use countersign_types::{Digest, PasskeyState};
use serde::{Deserialize, Serialize};
use serde_json::json;
use webauthn_rs::prelude::{Passkey, PasskeyRegistration};

use crate::pipeline::Approval;
use crate::{Error, Gate, Invitation, Result, passkeys, random};

const PROMPT_LASTS: Duration = Duration::from_secs(5 * 60);

/// What the gate must remember between a prompt and its answer. It never goes to the browser.
#[derive(Serialize, Deserialize)]
pub struct Ceremony(Stage);

#[derive(Serialize, Deserialize)]
enum Stage {
    Enrol { link: Digest, state: PasskeyRegistration },
    Sign(Statement, Approval),
}

pub struct Prompt {
    /// For `navigator.credentials`, as JSON.
    pub options: String,
    pub ceremony: Ceremony,
}

pub enum Finished {
    /// With this passkey.
    SignedIn(Digest),
    Done(Option<Handout>),
}

impl Gate {
    pub async fn begin_ceremony(&self, viewer: Option<&Person>, intent: Intent) -> Result<Prompt> {
        let signer = || viewer.ok_or(Error::SIGN_IN_FIRST);
        let (purpose, approval) = match intent {
            Intent::Enrol { secret } => return self.begin_enrolment(&secret).await,
            Intent::SignIn => (Purpose::SignIn, Approval::default()),
            Intent::Approve { action, envelope, scope, count, shown } => {
                self.approval(signer()?, (action, envelope), (scope, count), shown).await?
            }
            Intent::ApproveAll(shown) => self.joint_approval(signer()?, &shown).await?,
            Intent::Direct(directive) => {
                let by = signer()?;
                self.rehearse(by, &directive).await?;
                (
                    Purpose::Direct { tenant: by.tenant.clone(), by: by.id, directive },
                    Approval::default(),
                )
            }
        };
        let held = match purpose {
            Purpose::SignIn => Vec::new(),
            _ => self.passkeys_of(signer()?).await?,
        };
        let (origin, expires_at) = (self.origin(), self.now() + PROMPT_LASTS);
        let statement = Statement { purpose, origin, expires_at, nonce: random::nonce() };
        let options =
            passkeys::challenge(&statement.origin, statement.challenge(), &held)?.0.to_string();
        Ok(Prompt { options, ceremony: Ceremony(Stage::Sign(statement, approval)) })
    }

    async fn begin_enrolment(&self, secret: &str) -> Result<Prompt> {
        let Invitation { person, .. } = self.invitation(secret).await?;
        // A device keeps one passkey for each person, so a second would overwrite a working one.
        let held = self.passkeys_of(&person).await?;
        let (options, state) = passkeys::begin_registration(&self.origin(), &person, &held)?;
        let ceremony = Ceremony(Stage::Enrol { link: sha256(secret), state });
        Ok(Prompt { options: options.to_string(), ceremony })
    }

    /// Acts on the authenticator's answer. `device` is what the browser says that it is.
    pub async fn finish_ceremony(
        &self,
        ceremony: Ceremony,
        answer: String,
        device: &str,
    ) -> Result<Finished> {
        let (statement, approval) = match ceremony.0 {
            Stage::Enrol { link, state } => {
                let passkey = passkeys::finish_registration(&self.origin(), &answer, &state)?;
                let enrolled = self.enrol(link, &passkey, device).await?;
                return Ok(
                    enrolled.map_or_else(|note| Finished::Done(Some(note)), Finished::SignedIn)
                );
            }
            Stage::Sign(statement, approval) => (statement, approval),
        };
        let signature =
            Signature { challenge: statement.challenge(), statement, assertion: answer };
        let (person, passkey) = self.signer_of(&signature).await?;
        match &signature.statement.purpose {
            Purpose::SignIn => {
                let payload = json!({ "person": person, "device": device });
                let entry = Entry::new(
                    &person.tenant,
                    self.now(),
                    "session.started",
                    &payload,
                    random::salt(),
                );
                self.store().record(&entry).await?;
                Ok(Finished::SignedIn(passkey))
            }
            Purpose::Decide { approver: by, .. } | Purpose::Direct { by, .. }
                if *by != person.id =>
            {
                Err(Error::Forbidden("that passkey is someone else's".to_owned()))
            }
            Purpose::Decide { .. } => self
                .approve_all(&person, &approval, &signature)
                .await
                .map(|()| Finished::Done(None)),
            Purpose::Direct { tenant, directive, .. } => self
                .direct(tenant, Some((person.id, &signature)), directive)
                .await
                .map(Finished::Done),
        }
    }

    fn origin(&self) -> String {
        self.0.public_url.origin().ascii_serialization()
    }

    async fn passkeys_of(&self, person: &Person) -> Result<Vec<Passkey>> {
        let all = self.store().passkeys(&person.tenant).await?;
        let own = all.iter().filter(|it| it.person == person.id && it.host == self.host());
        own.filter(|it| it.state == PasskeyState::Active).map(passkeys::read).collect()
    }

    /// The person who has just made `signature`, and their passkey.
    async fn signer_of(&self, signature: &Signature) -> Result<(Person, Digest)> {
        if self.now() >= signature.statement.expires_at {
            return Err(Error::Conflict(
                "the passkey prompt was open too long; try again".to_owned(),
            ));
        }
        let passkeys::Verified { passkey, counter } = self.verify(signature).await?;
        if let Some(counter) = counter
            && !self.store().advance_counter(&passkey, counter).await?
        {
            let copied = "this passkey's counter did not rise, so it may have been copied";
            return Err(Error::Forbidden(copied.to_owned()));
        }
        self.check_in_force(&passkey).await?;
        let person = self.person(&passkey.tenant, passkey.person).await?;
        Ok((
            person.ok_or(Error::Forbidden("this passkey has been revoked".to_owned()))?,
            passkey.id,
        ))
    }
}
