//! WebAuthn, with the hash of a statement as the challenge.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_core::hash::sha256;
use countersign_core::statement::Signature;
use countersign_store::StoredPasskey;
use countersign_types::Digest;
use countersign_types::view::Person;
use serde::Serialize;
use serde_json::Value;
use url::Url;
use webauthn_rs::prelude::{
    Passkey, PasskeyAuthentication, PasskeyRegistration, PublicKeyCredential, WebauthnError,
};
use webauthn_rs::{Webauthn, WebauthnBuilder};

use crate::{Error, Gate, Result};

/// Where an authenticator's data has its flags, and the flag that says that the passkey can be synced.
const FLAGS_OFFSET: usize = 32;
const BACKUP_ELIGIBLE: u8 = 0x08;

/// A signature that holds.
pub(crate) struct Verified {
    pub passkey: StoredPasskey,
    /// `None` for a passkey that can be synced, whose copies share no counter.
    pub counter: Option<u32>,
}

/// An authenticator's answer, read and not yet checked.
pub(crate) struct Assertion<'a>(&'a Signature, PublicKeyCredential);

fn party(origin: &str) -> Result<Webauthn> {
    let origin = Url::parse(origin).map_err(malformed)?;
    let builder = WebauthnBuilder::new(origin.domain().unwrap_or_default(), &origin);
    builder.and_then(|builder| builder.rp_name("Countersign").build()).map_err(refused)
}

/// The browser's options for making a passkey besides `held`, and the state that checks the result.
pub(crate) fn begin_registration(
    origin: &str,
    person: &Person,
    held: &[Passkey],
) -> Result<(Value, PasskeyRegistration)> {
    let account = format!("{} ({})", person.name, person.tenant);
    let held = Some(held.iter().map(|passkey| passkey.cred_id().clone()).collect());
    let started =
        party(origin)?.start_passkey_registration(person.id.0, &account, &person.name, held);
    let (options, state) = started.map_err(Error::internal)?;
    // Signing in without a name needs a key that the authenticator can find by itself.
    let options = replaced(&options.public_key, "/authenticatorSelection/residentKey", "required")?;
    Ok((replaced(&options, "/authenticatorSelection/requireResidentKey", true)?, state))
}

pub(crate) fn finish_registration(
    origin: &str,
    credential: &str,
    state: &PasskeyRegistration,
) -> Result<Passkey> {
    let credential = serde_json::from_str(credential).map_err(malformed)?;
    party(origin)?.finish_passkey_registration(&credential, state).map_err(refused)
}

/// The browser's options for signing `hash` at `origin` with one of `passkeys`, or with any, and the state
/// that checks the answer. webauthn-rs always draws its own challenge, so ours replaces it in both.
pub(crate) fn challenge(
    origin: &str,
    hash: Digest,
    passkeys: &[Passkey],
) -> Result<(Value, PasskeyAuthentication)> {
    let started = party(origin)?.start_passkey_authentication(passkeys);
    let (options, state) = started.map_err(Error::internal)?;
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(hash.0);
    let state = replaced(&state, "/ast/challenge", challenge.as_str())?;
    let options = replaced(&options.public_key, "/challenge", challenge)?;
    Ok((options, serde_json::from_value(state).map_err(Error::internal)?))
}

impl<'a> Assertion<'a> {
    pub fn of(signature: &'a Signature) -> Result<Self> {
        Ok(Self(signature, serde_json::from_str(&signature.assertion).map_err(malformed)?))
    }

    pub fn passkey_id(&self) -> Digest {
        sha256(self.1.get_credential_id())
    }

    /// Verifies the answer against `passkey`. Returns the authenticator's counter, unless the passkey can be synced.
    pub fn check(&self, passkey: &Passkey) -> Result<Option<u32>> {
        let flags = self.1.response.authenticator_data.get(FLAGS_OFFSET);
        let can_sync = flags.is_some_and(|flags| flags & BACKUP_ELIGIBLE != 0);
        // The library holds an answer to the flag and the counter that the passkey was enrolled with.
        // Both change when a passkey becomes synced, and the signature covers the new flag.
        let mut expected = replaced(passkey, "/cred/backup_eligible", can_sync)?;
        if can_sync {
            expected = replaced(&expected, "/cred/counter", 0)?;
        }
        let expected = serde_json::from_value(expected).map_err(Error::internal)?;
        let origin = &self.0.statement.origin;
        let (_, state) = challenge(origin, self.0.challenge, &[expected])?;
        let checked = party(origin)?.finish_passkey_authentication(&self.1, &state);
        Ok(Some(checked.map_err(refused)?.counter()).filter(|_| !can_sync))
    }
}

impl Gate {
    /// Checks a signature, new or stored, against the passkey as it was enrolled.
    pub(crate) async fn verify(&self, signature: &Signature) -> Result<Verified> {
        let assertion = Assertion::of(signature)?;
        let passkey = self.store().passkey(assertion.passkey_id()).await?;
        let passkey =
            passkey.ok_or(Error::Forbidden("this passkey is not enrolled here".to_owned()))?;
        Ok(Verified { counter: assertion.check(&read(&passkey)?)?, passkey })
    }
}

pub(crate) fn read(stored: &StoredPasskey) -> Result<Passkey> {
    serde_json::from_str(&stored.passkey).map_err(Error::internal)
}

/// Fails if the member is not there, so that a change in the library cannot go unnoticed.
fn replaced(value: &impl Serialize, pointer: &str, new: impl Into<Value>) -> Result<Value> {
    let mut value = serde_json::to_value(value).map_err(Error::internal)?;
    let moved = || Error::Internal(format!("webauthn-rs has no `{pointer}`"));
    *value.pointer_mut(pointer).ok_or_else(moved)? = new.into();
    Ok(value)
}

fn malformed(error: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the passkey's answer is malformed: {error}"))
}

fn refused(error: WebauthnError) -> Error {
    Error::Forbidden(format!("the passkey's answer was refused: {error}"))
}
