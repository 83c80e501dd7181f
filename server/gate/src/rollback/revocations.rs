//! Records, outside the database, which tokens, passkeys and people have been revoked or replaced.
//!
//! If the database is restored or rolled back, those credentials would work again. The gate then
//! revokes them again from this record, which is a file in the data folder.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use countersign_core::event::{AuditEvent, RevocationsReapplied};
use countersign_core::hash::sha256;
use countersign_runtime::{Attempt, Error, Result, TenantUpdate, retry_on_conflict};
use countersign_store::{Agent, CredentialState, TenantChange};
use countersign_types::view::Person;
use countersign_types::{Digest, PasskeyState, PersonState, Tenant};

use crate::rollback::{RollbackGuard, open_private};

/// The size of one record in the file. A record is the hash of a credential's holder, followed by
/// its proof, or by zeros once the credential has been revoked.
const RECORD_BYTES: usize = 64;

/// The revocations file, locked against other processes, with the latest proof that it has for each
/// holder.
struct RevocationsFile {
    file: File,
    length: usize,
    proofs: HashMap<Digest, Option<Digest>>,
}

impl RevocationsFile {
    fn lock_and_read(mut file: File) -> io::Result<Self> {
        file.lock()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // Ignore a record that a crash left incomplete. The next write overwrites it.
        let records = bytes.as_chunks::<RECORD_BYTES>().0;
        let parse = |record: &[u8; RECORD_BYTES]| {
            let holder = Digest(*record.first_chunk()?);
            let proof = Digest(*record.last_chunk()?);
            Some((holder, Some(proof).filter(|proof| *proof != Digest::default())))
        };
        let proofs = records.iter().filter_map(parse).collect();
        Ok(Self { file, length: records.len() * RECORD_BYTES, proofs })
    }

    /// Appends the credentials that have changed. A revocation is final, whatever the database says
    /// later.
    fn append_changes(&self, credentials: &[CredentialState]) -> io::Result<()> {
        let has_changed = |credential: &&CredentialState| {
            let known = self.proofs.get(&credential.id_hash);
            known.is_none_or(|known| known.is_some() && *known != credential.fingerprint)
        };
        let encode =
            |new: &CredentialState| [new.id_hash.0, new.fingerprint.unwrap_or_default().0].concat();
        let bytes: Vec<u8> = credentials.iter().filter(has_changed).flat_map(encode).collect();
        if bytes.is_empty() {
            return Ok(());
        }
        self.file.write_all_at(&bytes, self.length as u64)?;
        self.file.sync_data()
    }

    /// Returns true if the database has `credential` as valid, but this file has it as revoked or
    /// replaced.
    fn has_ended(&self, credential: &CredentialState) -> bool {
        let known = self.proofs.get(&credential.id_hash);
        credential.fingerprint.is_some()
            && known.is_some_and(|known| *known != credential.fingerprint)
    }
}

impl RollbackGuard {
    fn with_revocations_file<T>(
        &self,
        work: impl FnOnce(RevocationsFile) -> io::Result<T>,
    ) -> Result<T> {
        let path = &self.revocations_file;
        let done = RevocationsFile::lock_and_read(open_private(path)?).and_then(work);
        done.map_err(|error| Error::internal(format!("{}: {error}", path.display())))
    }

    /// Records the current state of every token, passkey and person in the revocations file.
    pub async fn record_credentials(&self) -> Result<()> {
        // Without the lock, two tasks could read the database in one order and write in the other,
        // which would record an old token.
        let _guard = self.revocations_lock.lock().await;
        // Handle a rolled-back database first, so that its old state is not copied into the file.
        self.record_high_water_mark().await?;
        let credentials = self.store.list_credentials().await?;
        self.with_revocations_file(|file| file.append_changes(&credentials))
    }

    /// Revokes the agents, people and passkeys that the file has as revoked, or as having a
    /// different token. The agents of those people are frozen until each has a new owner.
    pub(crate) async fn reapply_revocations(&self, tenant: &Tenant) -> Result<()> {
        retry_on_conflict(|| async {
            let epoch = self.log.load_epoch(tenant).await?;
            let credentials = self.store.list_credentials().await?;
            let ended: HashSet<Digest> = self.with_revocations_file(|file| {
                let ended = credentials.iter().filter(|credential| file.has_ended(credential));
                Ok(ended.map(|credential| credential.id_hash).collect())
            })?;
            let mut changes = Vec::new();
            let mut event = RevocationsReapplied::default();
            for (person, _) in self.store.list_people(tenant).await? {
                if ended.contains(&sha256(person.id.0.as_bytes())) {
                    let person = Person { state: PersonState::Revoked, ..person };
                    changes.push(TenantChange::SavePerson(person.clone(), None));
                    event.people.push(person);
                }
            }
            for agent in self.store.list_agents(tenant).await? {
                if ended.contains(&sha256(agent.id.0.as_bytes())) {
                    event.agents.push((&agent).into());
                    changes.push(TenantChange::RevokeAgent(agent));
                } else if event.people.iter().any(|person| agent.is_owned_by(person)) {
                    changes.push(TenantChange::SaveOwner(Agent { needs_owner: true, ..agent }));
                }
            }
            for passkey in self.store.list_passkeys(tenant).await? {
                if ended.contains(&sha256(passkey.id.0)) {
                    event.removed_passkeys.push(passkey.id);
                    changes.push(TenantChange::SetPasskeyState(passkey.id, PasskeyState::Removed));
                }
            }

            let event = AuditEvent::RevocationsReapplied(event);
            let update = TenantUpdate {
                tenant,
                epoch,
                changes: &changes,
                event: &event,
                notification: None,
            };
            let is_done = changes.is_empty() || self.log.apply(update).await?;
            Ok(Attempt::done_if(is_done, ()))
        })
        .await
    }
}
