//! WebAuthn, with the hash of a statement as the challenge.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_core::json;
use countersign_core::statement::{Signature, Statement};
use countersign_store::StoredPasskey;
use countersign_types::view::Person;
use serde::Serialize;
use serde_json::Value;
use url::Url;
use webauthn_rs::prelude::{
    Passkey, PasskeyAuthentication, PasskeyRegistration, PublicKeyCredential, WebauthnError,
};
use webauthn_rs::{Webauthn, WebauthnBuilder};

use crate::{Error, Gate, Result};

pub(crate) struct Passkeys(Webauthn);

/// A signature that holds.
pub(crate) struct Verified {
    pub passkey: StoredPasskey,
    pub counter: u32,
}

impl Passkeys {
    pub fn new(origin: &Url) -> Result<Self> {
        let builder = WebauthnBuilder::new(origin.domain().unwrap_or_default(), origin);
        builder
            .and_then(|builder| builder.rp_name("Countersign").build())
            .map(Self)
            .map_err(Error::internal)
    }

    /// The browser's options for making a passkey, and the state that checks the result.
    pub fn begin_registration(&self, person: &Person) -> Result<(Value, PasskeyRegistration)> {
        let account = format!("{} ({})", person.name, person.tenant);
        let started = self.0.start_passkey_registration(person.id.0, &account, &person.name, None);
        let (options, state) = started.map_err(Error::internal)?;
        // Signing in without a name needs a key that the authenticator can find by itself.
        let options =
            replaced(&options.public_key, "/authenticatorSelection/residentKey", "required")?;
        Ok((replaced(&options, "/authenticatorSelection/requireResidentKey", true)?, state))
    }

    pub fn finish_registration(
        &self,
        credential: &str,
        state: &PasskeyRegistration,
    ) -> Result<Passkey> {
        let credential = serde_json::from_str(credential).map_err(malformed)?;
        self.0.finish_passkey_registration(&credential, state).map_err(refused)
    }

    /// The browser's options for signing `statement` with one of `passkeys`, or with any.
    pub fn options(&self, statement: &Statement, passkeys: &[StoredPasskey]) -> Result<Value> {
        Ok(self.challenge(statement, passkeys)?.0)
    }

    /// webauthn-rs always draws its own challenge, so ours replaces it in both halves.
    fn challenge(
        &self,
        statement: &Statement,
        passkeys: &[StoredPasskey],
    ) -> Result<(Value, PasskeyAuthentication)> {
        let passkeys = passkeys.iter().map(|stored| serde_json::from_str(&stored.passkey));
        let passkeys: Vec<Passkey> =
            passkeys.collect::<serde_json::Result<_>>().map_err(Error::internal)?;
        let (options, state) =
            self.0.start_passkey_authentication(&passkeys).map_err(Error::internal)?;
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(statement.challenge().0);
        let state = replaced(&state, "/ast/challenge", challenge.as_str())?;
        let options = replaced(&options.public_key, "/challenge", challenge)?;
        Ok((options, serde_json::from_value(state).map_err(Error::internal)?))
    }
}

impl Gate {
    /// Checks a signature, new or stored, against the passkey as it was enrolled.
    pub(crate) async fn verify(&self, signature: &Signature) -> Result<Verified> {
        let assertion: PublicKeyCredential =
            serde_json::from_str(&signature.assertion).map_err(malformed)?;
        let passkey = self.store().passkey(assertion.get_credential_id()).await?;
        let passkey =
            passkey.ok_or(Error::Forbidden("this passkey is not enrolled here".to_owned()))?;
        let passkeys = &self.0.passkeys;
        let (_, state) =
            passkeys.challenge(&signature.statement, std::slice::from_ref(&passkey))?;
        let result =
            passkeys.0.finish_passkey_authentication(&assertion, &state).map_err(refused)?;
        Ok(Verified { passkey, counter: result.counter() })
    }
}

pub(crate) fn stored(person: &Person, passkey: &Passkey) -> StoredPasskey {
    StoredPasskey {
        credential_id: passkey.cred_id().to_vec(),
        tenant: person.tenant.clone(),
        person: person.id,
        passkey: json::text(passkey).to_string(),
    }
}

/// Fails if the member is not there, so that a change in the library cannot go unnoticed.
fn replaced(value: &impl Serialize, pointer: &str, new: impl Into<Value>) -> Result<Value> {
    let mut value = serde_json::to_value(value).map_err(Error::internal)?;
    let moved = || Error::Internal(format!("webauthn-rs has no `{pointer}`"));
    *value.pointer_mut(pointer).ok_or_else(moved)? = new.into();
    Ok(value)
}

fn malformed(error: serde_json::Error) -> Error {
    Error::Invalid(format!("the passkey's answer is malformed: {error}"))
}

fn refused(error: WebauthnError) -> Error {
    Error::Forbidden(format!("the passkey's answer was refused: {error}"))
}
