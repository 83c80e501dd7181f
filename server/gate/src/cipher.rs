//! Encrypts data that the gate must read again later, but must not store in clear.

use countersign_core::key::GateKey;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

/// AES-256-GCM, with a key that is derived from the gate's key.
#[derive(Clone)]
pub(crate) struct Cipher(LessSafeKey);

impl Cipher {
    #[expect(clippy::expect_used, reason = "a derived key has the 32 bytes that AES-256 takes")]
    pub fn new(key: &GateKey) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, &key.derive("encryption").0);
        Self(LessSafeKey::new(key.expect("the key has 32 bytes")))
    }

    /// Returns the ciphertext, followed by its tag and its nonce. Decrypting it requires the same
    /// `context`.
    #[expect(clippy::expect_used, reason = "encryption fails only for more than 64 GiB")]
    pub fn encrypt(&self, context: &[u8], mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let unique = Nonce::assume_unique_for_key(nonce);
        self.0
            .seal_in_place_append_tag(unique, Aad::from(context), &mut bytes)
            .expect("the input is under 64 GiB");
        bytes.extend(nonce);
        bytes
    }

    /// Returns the plaintext, or `None` if `bytes` were altered or were encrypted with another
    /// `context`.
    pub fn decrypt(&self, context: &[u8], mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let (sealed, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let length = self.0.open_in_place(nonce, Aad::from(context), sealed).ok()?.len();
        bytes.truncate(length);
        Some(bytes)
    }
}
