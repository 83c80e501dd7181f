//! The gate's key, which signs manifests and checkpoints, and from which its other secrets derive.

use countersign_types::Digest;
use ed25519_dalek::{Signature, Signer, SigningKey};

use crate::hash;

/// The gate's own key material. A rotation replaces only the signing key.
pub struct GateKey {
    signing: SigningKey,
    /// The root of every derived secret. It stays the same across rotations.
    secret: [u8; 32],
    /// The public keys from before each rotation, oldest first.
    retired: Vec<[u8; 32]>,
}

impl GateKey {
    /// Parses a stored key: the signing seed, the root secret and then the retired public keys,
    /// each of 32 bytes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([seed, secret, retired @ ..], []) = bytes.as_chunks() else { return None };
        Some(Self {
            signing: SigningKey::from_bytes(seed),
            secret: *secret,
            retired: retired.to_vec(),
        })
    }

    /// Returns the stored form of the key after a rotation to `seed`.
    pub fn rotated_bytes(&self, seed: [u8; 32]) -> Vec<u8> {
        [&[seed, self.secret][..], &self.retired, &[self.public_bytes()]].concat().concat()
    }

    /// Returns whether the two keys are the same apart from rotations.
    pub fn has_same_secret(&self, other: &Self) -> bool {
        self.secret == other.secret
    }

    /// Returns the current public key, and then the retired ones, newest first.
    pub(crate) fn all_public_keys(&self) -> impl Iterator<Item = [u8; 32]> {
        [self.public_bytes()].into_iter().chain(self.retired.iter().rev().copied())
    }

    /// Returns the current public key in hexadecimal.
    pub fn public_hex(&self) -> String {
        hex::encode(self.public_bytes())
    }

    pub(crate) fn public_bytes(&self) -> [u8; 32] {
        self.signing.verifying_key().to_bytes()
    }

    /// Signs `message`. Each kind of message must have a prefix of its own, so that a signature for
    /// one kind is not valid for another.
    pub fn sign_bytes(&self, message: &[u8]) -> [u8; 64] {
        self.signing.sign(message).to_bytes()
    }

    /// Returns whether the current signing key made `signature` for `message`.
    pub(crate) fn verify_bytes(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .is_ok_and(|signature| self.signing.verify_strict(message, &signature).is_ok())
    }

    /// Derives a secret for `purpose`. Every gate instance with this key derives the same secret,
    /// which reveals nothing about the key.
    pub fn derive(&self, purpose: &str) -> Digest {
        hash::sha256_of_parts(&[&self.secret, purpose.as_bytes()])
    }
}
