//! Stores the secrets of actions apart from the audit log.
//!
//! The secrets are encrypted and left out of backups. They are kept only while the action can still
//! run, be retried or be undone.

use std::borrow::Cow;

use countersign_connectors::Blobs;
use countersign_core::action::{Action, StepDetail};
use countersign_core::hash::{self, sha256};
use countersign_core::json;
use countersign_core::key::GateKey;
use countersign_core::log::Salt;
use countersign_core::secret::Secrets;
use countersign_runtime::{Error, Result, random};
use countersign_store::{MovedSecrets, SecretValue, Store};
use countersign_types::{ActionId, Digest};
use serde_json::Value;

use crate::cipher::Cipher;
use crate::masking::{MaskedValues, Masker, has_credential};

/// Encrypts, stores and restores the secrets of actions.
#[derive(Clone)]
pub(crate) struct Vault {
    store: Store,
    pub cipher: Cipher,
    /// The key for the placeholders of marked secrets.
    marking_key: Digest,
    /// The key for the placeholders of recognised credentials.
    masking_key: Digest,
    /// The key for the names of stored values. An unkeyed hash would let someone guess a weak
    /// secret.
    naming_key: Digest,
}

/// The data that a step stores beside its log entry.
#[derive(Default)]
pub(crate) struct Attachments {
    /// The blobs that are stored in clear.
    pub blobs: Blobs,
    pub secrets: Vec<SecretValue>,
}

/// An action with its secrets restored. Nothing that is derived from it may be stored without
/// masking.
pub(crate) struct UnmaskedAction<'a> {
    /// The action with its credentials restored. Its marked secrets are still hashes.
    pub action: Cow<'a, Action>,
    /// The arguments exactly as the agent sent them.
    pub args: Value,
    pub marked: Secrets,
    pub redactions: MaskedValues,
}

fn secrets_deleted() -> Error {
    Error::Conflict("the action's secrets are no longer kept".to_owned())
}

impl Vault {
    pub fn new(store: Store, key: &GateKey) -> Self {
        Self {
            store,
            cipher: Cipher::new(key),
            marking_key: key.derive("secrets"),
            masking_key: key.derive("credentials"),
            naming_key: key.derive("secret names"),
        }
    }

    pub fn masker(&self, has_secrets: bool) -> Masker {
        Masker::new(self.masking_key, has_secrets)
    }

    /// Returns `args` with a keyed hash in place of each marked secret.
    pub fn mask_marked(&self, marked: &Secrets, args: &Value) -> Value {
        marked.mask(args, self.marking_key)
    }

    /// Encrypts the marked secrets of a new action. Also returns the hash by which the proposal
    /// refers to them.
    pub fn encrypt_marked(&self, action: ActionId, marked: &Secrets) -> (Digest, SecretValue) {
        // The hash goes into the audit log, so it must be salted.
        let bytes = json::text(&(random::salt(), marked)).get().as_bytes().to_vec();
        let hash = sha256(&bytes);
        (hash, self.encrypt(action, &hash.0, bytes))
    }

    /// Masks the detail of step `number` of an action, and returns what must be stored with the
    /// step.
    ///
    /// `undo` has the blobs that the step stores for an undo. They are encrypted if the action has
    /// a secret, or if any of them contains a credential.
    pub fn mask_step(
        &self,
        action: ActionId,
        number: i64,
        masker: &mut Masker,
        detail: &mut StepDetail,
        undo: Blobs,
    ) -> Attachments {
        let is_secret = !undo.is_empty()
            && (masker.has_secrets() || undo.iter().any(|(_, bytes)| has_credential(bytes)));
        let mut attachments = Attachments::default();
        if is_secret {
            masker.note_secret();
            let encrypt = |(hash, bytes): (Digest, _)| self.encrypt(action, &hash.0, bytes);
            attachments.secrets.extend(undo.into_iter().map(encrypt));
        } else {
            attachments.blobs = undo;
        }
        masker.mask(detail);
        detail.has_redactions = is_secret || !masker.redactions().is_empty();
        if detail.has_redactions {
            let bytes = json::text(masker.redactions()).get().as_bytes().to_vec();
            attachments.secrets.push(self.encrypt(action, &number.to_be_bytes(), bytes));
        }
        attachments
    }

    /// Returns the values that were masked in `action`, or `None` once they have been deleted.
    pub async fn load_masked_values(&self, action: &Action) -> Result<Option<MaskedValues>> {
        let mut all = MaskedValues::default();
        for (_, number) in
            action.steps().zip(0_i64..).filter(|(step, _)| step.detail.has_redactions)
        {
            let Some(bytes) = self.load_and_decrypt(action.id(), &number.to_be_bytes()).await?
            else {
                return Ok(None);
            };
            all.extend(serde_json::from_slice(&bytes).map_err(Error::internal)?);
        }
        Ok(Some(all))
    }

    /// Returns the marked secrets of `action`, or `None` once they have been deleted.
    pub async fn load_marked(&self, action: &Action) -> Result<Option<Secrets>> {
        let Some((_, hash)) = &action.proposal.secrets else { return Ok(Some(Secrets::default())) };
        let Some(bytes) = self.load_and_decrypt(action.id(), &hash.0).await? else {
            return Ok(None);
        };
        let (_, marked): (Salt, _) = serde_json::from_slice(&bytes).map_err(Error::internal)?;
        Ok(Some(marked))
    }

    /// Returns `action` with its secrets restored. Fails with `Error::Conflict` once they have been
    /// deleted.
    pub async fn unmask<'a>(&self, action: &'a Action) -> Result<UnmaskedAction<'a>> {
        let marked = self.load_marked(action).await?.ok_or_else(secrets_deleted)?;
        let redactions = self.load_masked_values(action).await?.ok_or_else(secrets_deleted)?;
        let mut action = Cow::Borrowed(action);
        if !redactions.is_empty() {
            redactions.restore(action.to_mut());
        }
        let text = action.proposal.args.get();
        let args = marked.unmask(serde_json::from_str(text).map_err(Error::internal)?);
        if !marked.is_empty() && json::text(&self.mask_marked(&marked, &args)).get() != text {
            return Err(Error::internal(
                "an action's secrets are not those that its envelope binds",
            ));
        }
        Ok(UnmaskedAction { action, args, marked, redactions })
    }

    /// Loads a blob that `action` stored for its undo, whether or not the blob is encrypted.
    pub async fn load_blob(&self, action: &Action, hash: Digest) -> Result<Option<Vec<u8>>> {
        match self.store.load_blob(action, hash).await? {
            None => self.load_and_decrypt(action.id(), &hash.0).await,
            found => Ok(found),
        }
    }

    /// Moves the marked secrets that release 0.1.0 stored in clear into the vault, or deletes them.
    pub async fn encrypt_old_secrets(&self) -> Result<()> {
        for (tenant, id) in self.store.list_unencrypted_secrets().await? {
            // An action that cannot be read has no use for its secrets, and does not say which ones
            // to move.
            let action = self.store.load_action(&tenant, id).await;
            let action = match action.map_err(Error::from) {
                Err(error @ Error::Store(countersign_store::Error::Database(_))) => {
                    return Err(error);
                }
                read => read.ok().flatten().map(|stored| stored.action),
            };
            let mut moved = None;
            if let Some(action) = &action
                && let Some((_, hash)) = action.proposal.secrets
                && let Some(bytes) = self.store.load_blob(action, hash).await?
            {
                let until = action.needs_secrets_until(action.last_step());
                let value = self.encrypt(id, &hash.0, bytes);
                moved = Some(MovedSecrets { blob_hash: hash, value, until });
            }
            self.store.move_to_vault(id, moved).await?;
        }
        Ok(())
    }

    /// Returns the name under which the value with this `label` is stored.
    fn storage_name(&self, action: ActionId, label: &[u8]) -> Digest {
        hash::hmac_sha256(self.naming_key, [action.0.as_bytes(), label].concat())
    }

    fn encrypt(&self, action: ActionId, label: &[u8], bytes: Vec<u8>) -> SecretValue {
        let name = self.storage_name(action, label);
        SecretValue { name, ciphertext: self.cipher.encrypt(&name.0, bytes) }
    }

    /// Loads and decrypts a stored value. Returns `None` if it has been deleted.
    async fn load_and_decrypt(&self, action: ActionId, label: &[u8]) -> Result<Option<Vec<u8>>> {
        let name = self.storage_name(action, label);
        let Some(ciphertext) = self.store.load_secret_value(action, name).await? else {
            return Ok(None);
        };
        let altered = || Error::internal("a stored secret has been altered");
        self.cipher.decrypt(&name.0, ciphertext).map(Some).ok_or_else(altered)
    }
}
