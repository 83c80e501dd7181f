//! Log entries, in the form that a Merkle tree needs.

use countersign_types::{ActionId, Digest, Tenant, Timestamp};
use serde::Serialize;

use crate::{hash, json};

pub type Salt = [u8; 16];

/// One thing that happened. It commits in the same transaction as the change that it records.
///
/// The payload enters a tree only as its salted hash. It can then be erased, cannot be guessed,
/// and the rest still verifies.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub tenant: Tenant,
    pub at: Timestamp,
    /// Such as `action.approved` or `agent.revoked`.
    pub kind: String,
    /// The action, and the number of this step of it, from 0.
    pub step: Option<(ActionId, i64)>,
    /// JSON text.
    pub payload: String,
    pub salt: Salt,
    pub payload_hash: Digest,
}

impl Entry {
    pub fn new(
        tenant: &Tenant,
        at: Timestamp,
        kind: impl Into<String>,
        payload: &impl Serialize,
        salt: Salt,
    ) -> Self {
        let payload = String::from(Box::<str>::from(json::text(payload)));
        let payload_hash = salted(&salt, &payload);
        Self {
            tenant: tenant.clone(),
            at,
            kind: kind.into(),
            step: None,
            payload,
            salt,
            payload_hash,
        }
    }

    pub fn is_intact(&self) -> bool {
        salted(&self.salt, &self.payload) == self.payload_hash
    }
}

fn salted(salt: &Salt, payload: &str) -> Digest {
    hash::sha256_of_parts(&[salt, payload.as_bytes()])
}
