//! The hash functions that envelopes, the audit log and keys are built on.

use countersign_types::Digest;
use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use sha2::{Digest as _, Sha256};

pub fn sha256(bytes: impl AsRef<[u8]>) -> Digest {
    Digest(Sha256::digest(bytes).into())
}

/// Returns the SHA-256 of `parts`, concatenated with no separator.
pub fn sha256_of_parts(parts: &[&[u8]]) -> Digest {
    Digest(parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into())
}

/// Returns the HMAC-SHA256 of `message`.
#[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
pub fn hmac_sha256(key: Digest, message: impl AsRef<[u8]>) -> Digest {
    let mac = Hmac::<Sha256>::new_from_slice(&key.0).expect("the key fits");
    Digest(mac.chain_update(message).finalize().into_bytes().into())
}

/// Returns the SHA-256 of `value` as canonical JSON (RFC 8785).
///
/// Canonical JSON rounds integers above 2^53, so `value` must hold an agent's data only as a string
/// or a hash.
#[expect(clippy::expect_used, reason = "our own types have string keys and no floats")]
pub fn canonical(value: &impl Serialize) -> Digest {
    sha256(serde_json_canonicalizer::to_vec(value).expect("the value is plain JSON"))
}
