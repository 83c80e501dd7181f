//! A passkey prompt from start to finish. The entrance keeps the ceremony, and uses it once.

use std::time::Duration;

use countersign_core::hash::sha256;
use countersign_core::log::Entry;
use countersign_core::statement::{Purpose, Signature, Statement};
use countersign_types::view::{Intent, Person};
use countersign_types::{ActionId, Digest, PersonId};
use serde::{Deserialize, Serialize};
use webauthn_rs::prelude::PasskeyRegistration;

use crate::{Error, Gate, Result, random};

const PROMPT_LASTS: Duration = Duration::from_secs(5 * 60);

/// What the gate must remember between a prompt and its answer. It never goes to the browser.
#[derive(Serialize, Deserialize)]
pub struct Ceremony(Stage);

#[derive(Serialize, Deserialize)]
enum Stage {
    Enrol { link: Digest, state: PasskeyRegistration },
    SignIn(Statement),
    Approve(ActionId, Statement),
    Confirm(PersonId, Statement),
}

pub struct Prompt {
    /// For `navigator.credentials`, as JSON.
    pub options: String,
    pub ceremony: Ceremony,
}

impl Gate {
    pub async fn begin_ceremony(&self, viewer: Option<&Person>, intent: Intent) -> Result<Prompt> {
        let (options, stage) = match (intent, viewer) {
            (Intent::Enrol { secret }, _) => {
                let (options, state) =
                    self.0.passkeys.begin_registration(&self.invitee(&secret).await?)?;
                (options, Stage::Enrol { link: sha256(secret), state })
            }
            (Intent::SignIn, _) => {
                let statement = self.statement(Purpose::SignIn);
                (self.0.passkeys.options(&statement, &[])?, Stage::SignIn(statement))
            }
            (Intent::Approve { action, envelope, scope, count }, Some(approver)) => {
                let statement =
                    self.statement(self.approval(approver, action, envelope, scope, count).await?);
                (self.options_for(approver, &statement).await?, Stage::Approve(action, statement))
            }
            (Intent::Confirm { newcomer }, Some(admin)) => {
                let statement = self.statement(self.confirmation(admin, newcomer).await?.1);
                (self.options_for(admin, &statement).await?, Stage::Confirm(newcomer, statement))
            }
            (Intent::Approve { .. } | Intent::Confirm { .. }, None) => {
                return Err(Error::SIGN_IN_FIRST);
            }
        };
        Ok(Prompt { options: options.to_string(), ceremony: Ceremony(stage) })
    }

    /// Acts on the authenticator's answer. Returns the person whom it signs in, if it does.
    pub async fn finish_ceremony(
        &self,
        ceremony: Ceremony,
        answer: String,
    ) -> Result<Option<Person>> {
        match ceremony.0 {
            Stage::Enrol { link, state } => {
                let passkey = self.0.passkeys.finish_registration(&answer, &state)?;
                self.enrol(link, &passkey).await.map(Some)
            }
            Stage::SignIn(statement) => {
                let (person, _) = self.signed(statement, answer).await?;
                let entry = Entry::new(
                    &person.tenant,
                    self.now(),
                    "person.signed_in",
                    &person,
                    random::salt(),
                );
                self.store().record(&entry).await?;
                Ok(Some(person))
            }
            Stage::Approve(action, statement) => {
                let (approver, signature) = self.signed(statement, answer).await?;
                self.approve(&approver, action, signature).await.map(|()| None)
            }
            Stage::Confirm(newcomer, statement) => {
                let (admin, signature) = self.signed(statement, answer).await?;
                self.confirm_newcomer(&admin, newcomer, &signature).await.map(|()| None)
            }
        }
    }

    fn statement(&self, purpose: Purpose) -> Statement {
        Statement { purpose, expires_at: self.now() + PROMPT_LASTS, nonce: random::nonce() }
    }

    async fn options_for(
        &self,
        person: &Person,
        statement: &Statement,
    ) -> Result<serde_json::Value> {
        self.0.passkeys.options(statement, &self.store().passkeys_of(person).await?)
    }

    /// The person whose passkey has just signed `statement`.
    async fn signed(&self, statement: Statement, assertion: String) -> Result<(Person, Signature)> {
        if self.now() >= statement.expires_at {
            return Err(Error::Conflict(
                "the passkey prompt was open too long; try again".to_owned(),
            ));
        }
        let signature = Signature { statement, assertion };
        let verified = self.verify(&signature).await?;
        if !self.store().advance_counter(&verified.passkey, verified.counter).await? {
            let copied = "this passkey's counter did not rise, so it may have been copied";
            return Err(Error::Forbidden(copied.to_owned()));
        }
        let person = self.person(&verified.passkey.tenant, verified.passkey.person).await?;
        Ok((person.ok_or(Error::Forbidden("this passkey has been revoked".to_owned()))?, signature))
    }
}
