//! Keeps an action's secrets apart from the log: encrypted, out of backups, and only while the
//! action can still run, be retried or be undone.

use std::borrow::Cow;

use countersign_core::action::{Action, Detail};
use countersign_core::hash::{self, sha256};
use countersign_core::json;
use countersign_core::log::Salt;
use countersign_core::manifest::GateKey;
use countersign_core::secret::Secrets;
use countersign_store::{SecretValue, Store};
use countersign_types::{ActionId, Digest};
use serde_json::Value;

use crate::cipher::Cipher;
use crate::connector::Kept;
use crate::masking::{Masker, Redactions, has_credential};
use crate::{Error, Result, random};

pub(crate) struct Vault {
    store: Store,
    pub cipher: Cipher,
    /// For the placeholders of marked secrets.
    marking_key: Digest,
    /// For the placeholders of recognised credentials.
    masking_key: Digest,
    /// For the names of stored values, since a plain hash would let a weak secret be guessed.
    naming_key: Digest,
}

/// What a step stores beside its log entry.
#[derive(Default)]
pub(crate) struct Attachments {
    /// Stored in clear.
    pub kept: Kept,
    pub secrets: Vec<SecretValue>,
}

/// An action with its secrets put back. Nothing made from it may be stored as it is.
pub(crate) struct InClear<'a> {
    /// Has its credentials, and still the hashes of its marked secrets.
    pub action: Cow<'a, Action>,
    /// The arguments as they were sent.
    pub args: Value,
    pub marked: Secrets,
    pub redactions: Redactions,
}

fn deleted() -> Error {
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
    pub fn mark(&self, marked: &Secrets, args: &Value) -> Value {
        marked.mask(args, self.marking_key)
    }

    /// Encrypts the marked secrets of a new action. Returns the hash by which its proposal names them.
    pub fn seal_marked(&self, action: ActionId, marked: &Secrets) -> (Digest, SecretValue) {
        // The hash goes into the log, so it is salted.
        let bytes = json::text(&(random::salt(), marked)).get().as_bytes().to_vec();
        let hash = sha256(&bytes);
        (hash, self.seal(action, &hash.0, bytes))
    }

    /// Masks the detail of step `number` of an action, and sorts out what must be encrypted.
    ///
    /// `undo` holds the contents that the step keeps for an undo.
    pub fn protect(
        &self,
        (action, number): (ActionId, i64),
        masker: &mut Masker,
        detail: &mut Detail,
        undo: Kept,
    ) -> Attachments {
        let is_secret = !undo.is_empty()
            && (masker.has_secrets() || undo.iter().any(|(_, bytes)| has_credential(bytes)));
        let mut attachments = Attachments::default();
        if is_secret {
            masker.note_secret();
            let seal = |(hash, bytes): (Digest, _)| self.seal(action, &hash.0, bytes);
            attachments.secrets.extend(undo.into_iter().map(seal));
        } else {
            attachments.kept = undo;
        }
        masker.mask(detail);
        detail.has_redactions = is_secret || !masker.redactions().is_empty();
        if detail.has_redactions {
            let bytes = json::text(masker.redactions()).get().as_bytes().to_vec();
            attachments.secrets.push(self.seal(action, &number.to_be_bytes(), bytes));
        }
        attachments
    }

    /// Returns the values that were masked in `action`, or `None` once they have been deleted.
    pub async fn redactions(&self, action: &Action) -> Result<Option<Redactions>> {
        let mut all = Redactions::default();
        for (_, number) in
            action.steps().zip(0_i64..).filter(|(step, _)| step.detail.has_redactions)
        {
            let Some(bytes) = self.open(action.id(), &number.to_be_bytes()).await? else {
                return Ok(None);
            };
            all.extend(serde_json::from_slice(&bytes).map_err(Error::internal)?);
        }
        Ok(Some(all))
    }

    /// Returns the marked secrets of `action`, or `None` once they have been deleted.
    pub async fn marked(&self, action: &Action) -> Result<Option<Secrets>> {
        let Some((_, hash)) = &action.proposal.secrets else { return Ok(Some(Secrets::default())) };
        let Some(bytes) = self.open(action.id(), &hash.0).await? else { return Ok(None) };
        let (_, marked): (Salt, _) = serde_json::from_slice(&bytes).map_err(Error::internal)?;
        Ok(Some(marked))
    }

    /// Puts the secrets of `action` back. Fails with `Error::Conflict` once they have been deleted.
    pub async fn in_clear<'a>(&self, action: &'a Action) -> Result<InClear<'a>> {
        let marked = self.marked(action).await?.ok_or_else(deleted)?;
        let redactions = self.redactions(action).await?.ok_or_else(deleted)?;
        let mut action = Cow::Borrowed(action);
        if !redactions.is_empty() {
            redactions.restore(action.to_mut());
        }
        let text = action.proposal.args.get();
        let args = marked.unmask(serde_json::from_str(text).map_err(Error::internal)?);
        if !marked.is_empty() && json::text(&self.mark(&marked, &args)).get() != text {
            return Err(Error::internal(
                "an action's secrets are not those that its envelope binds",
            ));
        }
        Ok(InClear { action, args, marked, redactions })
    }

    /// Returns contents that `action` kept for its undo, whether or not they are secret.
    pub async fn kept(&self, action: &Action, hash: Digest) -> Result<Option<Vec<u8>>> {
        match self.store.kept(action, hash).await? {
            None => self.open(action.id(), &hash.0).await,
            found => Ok(found),
        }
    }

    /// Moves the marked secrets that release 0.1.0 stored in clear into the vault, or deletes them.
    pub async fn encrypt_old_secrets(&self) -> Result<()> {
        for (tenant, id) in self.store.unencrypted_secrets().await? {
            // An action that cannot be read has no use for its secrets, and names none to move.
            let action = self.store.action(&tenant, id).await;
            let action = match action.map_err(Error::from) {
                Err(error @ Error::Store(countersign_store::Error::Database(_))) => {
                    return Err(error);
                }
                read => read.ok().flatten().map(|stored| stored.action),
            };
            let mut moved = None;
            if let Some(action) = &action
                && let Some((_, hash)) = action.proposal.secrets
                && let Some(bytes) = self.store.kept(action, hash).await?
            {
                let until = action.needs_secrets_until(action.last());
                moved = Some((hash, self.seal(id, &hash.0, bytes), until));
            }
            self.store.move_to_vault(id, moved).await?;
        }
        Ok(())
    }

    fn name(&self, action: ActionId, label: &[u8]) -> Digest {
        hash::keyed(self.naming_key, [action.0.as_bytes(), label].concat())
    }

    fn seal(&self, action: ActionId, label: &[u8], bytes: Vec<u8>) -> SecretValue {
        let name = self.name(action, label);
        SecretValue { name, ciphertext: self.cipher.encrypt(&name.0, bytes) }
    }

    async fn open(&self, action: ActionId, label: &[u8]) -> Result<Option<Vec<u8>>> {
        let name = self.name(action, label);
        let Some(ciphertext) = self.store.secret_value(action, name).await? else {
            return Ok(None);
        };
        let altered = || Error::internal("a stored secret has been altered");
        self.cipher.decrypt(&name.0, ciphertext).map(Some).ok_or_else(altered)
    }
}
