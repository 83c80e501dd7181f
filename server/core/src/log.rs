//! The entries of the audit log, and how each becomes a leaf of a Merkle tree.

use std::time::{Duration, UNIX_EPOCH};

use countersign_types::{ActionId, Digest, Status, Tenant, Timestamp};
use serde::Serialize;

use crate::{hash, json, merkle};

/// The prefix of the `kind` of every log entry that is a step of an action.
pub const ACTION_KIND_PREFIX: &str = "action.";

/// Random bytes that are hashed with a payload, so that the payload cannot be guessed from its
/// hash.
pub type Salt = [u8; 16];

/// One event in the audit log. An entry is committed in the same transaction as the change that it
/// records.
///
/// The Merkle tree holds only a salted hash of the payload. So a payload can be erased while the
/// rest of the log still verifies, and cannot be guessed afterwards.
#[derive(Clone, Debug, PartialEq)]
pub struct LogEntry {
    pub tenant: Tenant,
    pub at: Timestamp,
    /// The type of event, such as `action.approved` or `agent.revoked`.
    pub kind: String,
    /// For a step of an action: the action's id, and the number of the step, counted from 0.
    pub step: Option<(ActionId, i64)>,
    /// JSON text on one line. Empty after erasure, which also removes the salt.
    pub payload: String,
    pub salt: Salt,
    pub payload_hash: Digest,
}

impl LogEntry {
    /// Returns an entry with no step number, with `payload` serialised and hashed.
    pub(crate) fn new(
        tenant: &Tenant,
        at: Timestamp,
        kind: impl Into<String>,
        payload: &impl Serialize,
        salt: Salt,
    ) -> Self {
        let mut payload = String::from(Box::<str>::from(json::text(payload)));
        // Raw JSON from an upstream server may have line breaks between its tokens.
        if payload.contains('\n') || payload.contains('\r') {
            payload = payload.replace(['\n', '\r'], " ");
        }
        let payload_hash = salted_hash(&salt, &payload);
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

    /// Returns the status that the action entered, if this entry is a step of an action.
    pub fn status(&self) -> Option<Status> {
        self.kind.strip_prefix(ACTION_KIND_PREFIX)?.parse().ok()
    }

    pub fn is_erased(&self) -> bool {
        self.payload.is_empty()
    }

    /// Returns the hash of this entry as a leaf of the Merkle tree.
    pub fn leaf_hash(&self) -> Digest {
        let Self { at, kind, payload_hash, .. } = self;
        let step = self.step.map(|(action, step)| format!(" {action} {step}")).unwrap_or_default();
        merkle::leaf_hash(format!("{} {kind} {payload_hash}{step}", rfc3339(*at)).as_bytes())
    }

    /// Returns whether the payload still matches its hash.
    pub fn is_intact(&self) -> bool {
        salted_hash(&self.salt, &self.payload) == self.payload_hash
    }
}

fn salted_hash(salt: &Salt, payload: &str) -> Digest {
    hash::sha256_of_parts(&[salt, payload.as_bytes()])
}

/// Formats `time` as RFC 3339, in UTC and with milliseconds.
pub fn rfc3339(time: Timestamp) -> String {
    /// The end of the year 9999, which is the latest time that the formatter supports.
    const MAX_MILLIS: i64 = 253_402_300_799_999;
    let time = UNIX_EPOCH + Duration::from_millis(time.0.clamp(0, MAX_MILLIS).unsigned_abs());
    humantime::format_rfc3339_millis(time).to_string()
}
