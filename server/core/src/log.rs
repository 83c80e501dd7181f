//! Log entries, in the form that a Merkle tree needs.

use std::time::{Duration, UNIX_EPOCH};

use countersign_types::{ActionId, Digest, Status, Tenant, Timestamp};
use serde::Serialize;

use crate::{hash, json, tree};

/// How the kind of a step starts.
pub const ACTION: &str = "action.";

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
    /// JSON text on one line. Empty once it has been erased, with its salt.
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
        let mut payload = String::from(Box::<str>::from(json::text(payload)));
        // An upstream's own JSON may have line breaks between its tokens.
        if payload.contains('\n') || payload.contains('\r') {
            payload = payload.replace(['\n', '\r'], " ");
        }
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

    /// What its action entered, if it is a step.
    pub fn status(&self) -> Option<Status> {
        self.kind.strip_prefix(ACTION)?.parse().ok()
    }

    pub fn is_erased(&self) -> bool {
        self.payload.is_empty()
    }

    pub fn leaf(&self) -> Digest {
        let Self { at, kind, payload_hash, .. } = self;
        let step = self.step.map(|(action, step)| format!(" {action} {step}")).unwrap_or_default();
        tree::leaf(format!("{} {kind} {payload_hash}{step}", rfc3339(*at)).as_bytes())
    }

    pub fn is_intact(&self) -> bool {
        salted(&self.salt, &self.payload) == self.payload_hash
    }
}

fn salted(salt: &Salt, payload: &str) -> Digest {
    hash::sha256_of_parts(&[salt, payload.as_bytes()])
}

pub fn rfc3339(time: Timestamp) -> String {
    /// The formatter stops at the year 9999.
    const LAST: i64 = 253_402_300_799_999;
    let time = UNIX_EPOCH + Duration::from_millis(time.0.clamp(0, LAST).unsigned_abs());
    humantime::format_rfc3339_millis(time).to_string()
}
