//! Generates ids, salts, nonces and secrets with a cryptographic random number generator.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_core::log::Salt;
use countersign_types::Timestamp;
use uuid::Uuid;

/// Returns a new id. Ids sort by time, so that new rows go to the end of an index.
pub fn id(now: Timestamp) -> Uuid {
    uuid::Builder::from_unix_timestamp_millis(now.0.unsigned_abs(), &rand::random()).into_uuid()
}

pub fn salt() -> Salt {
    rand::random()
}

pub fn nonce() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>())
}

/// Returns a new secret. The secret has 256 bits, so an unsalted hash is enough to store it. Its
/// hexadecimal form lets a double click select all of it.
pub fn secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}
