//! Registers passkeys and verifies their signatures with WebAuthn. The challenge is the hash of the
//! statement that is signed.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_core::hash::sha256;
use countersign_core::statement::Signature;
use countersign_runtime::{Error, Result};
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

use crate::Identity;

/// The position of the flags byte in an authenticator's data.
const FLAGS_OFFSET: usize = 32;
/// The flag that says that a passkey can be synced between devices.
const BACKUP_ELIGIBLE: u8 = 0x08;

/// The result of verifying a signature.
pub struct VerifiedSignature {
    pub passkey: StoredPasskey,
    /// The signature counter. This is `None` for a passkey that can be synced, because its copies
    /// do not share a counter.
    pub counter: Option<u32>,
}

/// An authenticator's answer that has been parsed, but not yet verified.
pub struct Assertion<'a>(&'a Signature, PublicKeyCredential);

fn relying_party(origin: &str) -> Result<Webauthn> {
    let origin = Url::parse(origin).map_err(malformed)?;
    let builder = WebauthnBuilder::new(origin.domain().unwrap_or_default(), &origin);
    builder.and_then(|builder| builder.rp_name("Countersign").build()).map_err(refused)
}

/// Starts registering a passkey for a person who already has the `existing` ones. Returns the
/// options for the browser, and the state that verifies the result.
pub(crate) fn begin_registration(
    origin: &str,
    person: &Person,
    existing: &[Passkey],
) -> Result<(Value, PasskeyRegistration)> {
    let account = format!("{} ({})", person.name, person.tenant);
    let excluded = Some(existing.iter().map(|passkey| passkey.cred_id().clone()).collect());
    let started = relying_party(origin)?.start_passkey_registration(
        person.id.0,
        &account,
        &person.name,
        excluded,
    );
    let (options, state) = started.map_err(Error::internal)?;
    // To sign in without a name, the authenticator must be able to find the key by itself.
    let options =
        with_member(&options.public_key, "/authenticatorSelection/residentKey", "required")?;
    Ok((with_member(&options, "/authenticatorSelection/requireResidentKey", true)?, state))
}

pub(crate) fn finish_registration(
    origin: &str,
    credential: &str,
    state: &PasskeyRegistration,
) -> Result<Passkey> {
    let credential = serde_json::from_str(credential).map_err(malformed)?;
    relying_party(origin)?.finish_passkey_registration(&credential, state).map_err(refused)
}

/// Starts signing `hash` at `origin` with one of `passkeys`, or with any passkey if the list is
/// empty. Returns the options for the browser, and the state that verifies the answer.
///
/// webauthn-rs always generates a random challenge, so this function replaces it with `hash` in
/// both.
pub(crate) fn begin_signing(
    origin: &str,
    hash: Digest,
    passkeys: &[Passkey],
) -> Result<(Value, PasskeyAuthentication)> {
    let started = relying_party(origin)?.start_passkey_authentication(passkeys);
    let (options, state) = started.map_err(Error::internal)?;
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(hash.0);
    let state = with_member(&state, "/ast/challenge", challenge.as_str())?;
    let options = with_member(&options.public_key, "/challenge", challenge)?;
    Ok((options, serde_json::from_value(state).map_err(Error::internal)?))
}

impl<'a> Assertion<'a> {
    pub fn parse(signature: &'a Signature) -> Result<Self> {
        Ok(Self(signature, serde_json::from_str(&signature.assertion).map_err(malformed)?))
    }

    pub fn passkey_id(&self) -> Digest {
        sha256(self.1.get_credential_id())
    }

    /// Verifies the answer against `passkey`. Returns the authenticator's counter, or `None` if the
    /// passkey can be synced.
    pub fn verify(&self, passkey: &Passkey) -> Result<Option<u32>> {
        let flags = self.1.response.authenticator_data.get(FLAGS_OFFSET);
        let can_sync = flags.is_some_and(|flags| flags & BACKUP_ELIGIBLE != 0);
        // The library compares an answer with the flag and the counter that the passkey had at
        // enrolment. Both change when a passkey becomes synced. The new flag can be trusted,
        // because the signature covers it.
        let mut expected = with_member(passkey, "/cred/backup_eligible", can_sync)?;
        if can_sync {
            expected = with_member(&expected, "/cred/counter", 0)?;
        }
        let expected = serde_json::from_value(expected).map_err(Error::internal)?;
        let origin = &self.0.statement.origin;
        let (_, state) = begin_signing(origin, self.0.challenge, &[expected])?;
        let checked = relying_party(origin)?.finish_passkey_authentication(&self.1, &state);
        Ok(Some(checked.map_err(refused)?.counter()).filter(|_| !can_sync))
    }
}

impl Identity {
    /// Verifies a new or stored signature against the passkey as it was enrolled.
    pub async fn verify_signature(&self, signature: &Signature) -> Result<VerifiedSignature> {
        let assertion = Assertion::parse(signature)?;
        let passkey = self.store.load_passkey(assertion.passkey_id()).await?;
        let passkey =
            passkey.ok_or(Error::Forbidden("this passkey is not enrolled here".to_owned()))?;
        Ok(VerifiedSignature { counter: assertion.verify(&parse_stored(&passkey)?)?, passkey })
    }
}

pub(crate) fn parse_stored(stored: &StoredPasskey) -> Result<Passkey> {
    serde_json::from_str(&stored.passkey).map_err(Error::internal)
}

/// Returns `value` as JSON, with the member at `pointer` replaced. Fails if there is no such
/// member, so that a change in the library cannot go unnoticed.
fn with_member(value: &impl Serialize, pointer: &str, new: impl Into<Value>) -> Result<Value> {
    let mut value = serde_json::to_value(value).map_err(Error::internal)?;
    let missing = || Error::Internal(format!("webauthn-rs has no `{pointer}`"));
    *value.pointer_mut(pointer).ok_or_else(missing)? = new.into();
    Ok(value)
}

fn malformed(error: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the passkey's answer is malformed: {error}"))
}

fn refused(error: WebauthnError) -> Error {
    Error::Forbidden(format!("the passkey's answer was refused: {error}"))
}
