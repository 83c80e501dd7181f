//! Remembers, outside the database, which tokens and passkeys have ended.
//!
//! A database that is restored, or that goes back in time, has them working again. The gate then
//! revokes them again from this record, which is a file in the data folder.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use countersign_core::hash::sha256;
use countersign_store::{Change, Credential};
use countersign_types::{Digest, PasskeyState, Tenant};
use serde_json::json;

use crate::error::ATTEMPTS;
use crate::rollback::open_private;
use crate::{Error, Gate, Result};

/// The file is a list of records: a holder, then its proof, or zeros once it has been revoked.
const RECORD_BYTES: usize = 64;

/// The file, locked against other processes, and the latest proof that it has for each holder.
struct Record {
    file: File,
    length: usize,
    proofs: HashMap<Digest, Option<Digest>>,
}

impl Record {
    fn read(mut file: File) -> io::Result<Self> {
        file.lock()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // A record that a crash has cut short is left out, and the next one overwrites it.
        let records = bytes.as_chunks::<RECORD_BYTES>().0;
        let parse = |record: &[u8; RECORD_BYTES]| {
            let (holder, proof) = (Digest(*record.first_chunk()?), Digest(*record.last_chunk()?));
            Some((holder, Some(proof).filter(|proof| *proof != Digest::default())))
        };
        let proofs = records.iter().filter_map(parse).collect();
        Ok(Self { file, length: records.len() * RECORD_BYTES, proofs })
    }

    /// Adds what has changed. A revocation is final, whatever the database says later.
    fn add(&self, credentials: &[Credential]) -> io::Result<()> {
        let is_news = |credential: &&Credential| {
            let known = self.proofs.get(&credential.holder);
            known.is_none_or(|known| known.is_some() && *known != credential.proof)
        };
        let encode = |new: &Credential| [new.holder.0, new.proof.unwrap_or_default().0].concat();
        let bytes: Vec<u8> = credentials.iter().filter(is_news).flat_map(encode).collect();
        if bytes.is_empty() {
            return Ok(());
        }
        self.file.write_all_at(&bytes, self.length as u64)?;
        self.file.sync_data()
    }

    fn has_ended(&self, credential: &Credential) -> bool {
        let known = self.proofs.get(&credential.holder);
        credential.proof.is_some() && known.is_some_and(|known| *known != credential.proof)
    }
}

impl Gate {
    fn with_record<T>(&self, work: impl FnOnce(Record) -> io::Result<T>) -> Result<T> {
        let path = &self.0.revocations;
        let done = Record::read(open_private(path)?).and_then(work);
        done.map_err(|error| Error::internal(format!("{}: {error}", path.display())))
    }

    /// Records which tokens and passkeys work now.
    pub async fn remember_credentials(&self) -> Result<()> {
        // Two that read the database and then wrote in the other order would record an old token.
        let _alone = self.0.remembering.lock().await;
        // A database that has gone back is dealt with first, so that it teaches the record nothing.
        self.witness().await?;
        let credentials = self.store().credentials().await?;
        self.with_record(|record| record.add(&credentials))
    }

    /// Revokes the agents and passkeys that the record has as revoked, or with another token.
    pub(crate) async fn revoke_again(&self, tenant: &Tenant) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let (epoch, credentials) =
                (self.epoch(tenant).await?, self.store().credentials().await?);
            let ended: HashSet<Digest> = self.with_record(|record| {
                let ended = credentials.iter().filter(|credential| record.has_ended(credential));
                Ok(ended.map(|credential| credential.holder).collect())
            })?;
            let mut agents = self.store().agents(tenant).await?;
            agents.retain(|agent| ended.contains(&sha256(agent.id.0.as_bytes())));
            let passkeys = self.store().passkeys(tenant).await?;
            let mut passkeys: Vec<_> = passkeys.iter().map(|passkey| passkey.id).collect();
            passkeys.retain(|id| ended.contains(&sha256(id.0)));

            let payload = json!({ "agents": agents, "removed_passkeys": passkeys });
            let removals = passkeys.iter().map(|id| Change::SetPasskey(*id, PasskeyState::Removed));
            let changes =
                Vec::from_iter(agents.into_iter().map(Change::RevokeAgent).chain(removals));
            if changes.is_empty()
                || self.change((tenant, epoch), &changes, "restore.revoked", &payload).await?
            {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }
}
