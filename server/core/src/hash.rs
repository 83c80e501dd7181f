use countersign_types::Digest;
use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use sha2::{Digest as _, Sha256};

pub fn sha256(bytes: impl AsRef<[u8]>) -> Digest {
    Digest(Sha256::digest(bytes).into())
}

/// The SHA-256 of `parts` joined end to end.
pub fn sha256_of_parts(parts: &[&[u8]]) -> Digest {
    Digest(parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into())
}

/// HMAC-SHA256.
#[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
pub fn keyed(key: Digest, message: impl AsRef<[u8]>) -> Digest {
    let mac = Hmac::<Sha256>::new_from_slice(&key.0).expect("the key fits");
    Digest(mac.chain_update(message).finalize().into_bytes().into())
}

/// The SHA-256 of `value` as RFC 8785 JSON.
///
/// That form rounds integers above 2^53, so text from an agent enters only as a string or a hash.
#[expect(clippy::expect_used, reason = "our own types have string keys and no floats")]
pub fn canonical(value: &impl Serialize) -> Digest {
    sha256(serde_json_canonicalizer::to_vec(value).expect("the value is plain JSON"))
}
