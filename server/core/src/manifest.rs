//! The signed list of a caller's tools.

use std::collections::BTreeMap;

use countersign_types::{AgentId, Class, Digest, Tenant, Timestamp};
use ed25519_dalek::{Signature, Signer, SigningKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hash;
use crate::policy::Lineage;

/// Keeps a signature on a manifest from serving for anything else that the key signs.
const DOMAIN: &[u8] = b"countersign manifest\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    pub tenant: Tenant,
    pub agent: String,
    pub role: String,
    pub policy_version: i64,
    pub tools: Vec<Listed>,
    /// Present for a child run.
    pub run: Option<Run>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Listed {
    pub name: String,
    pub class: Class,
    pub gate_executes: bool,
    pub hash: Digest,
    pub schema: Option<Value>,
    /// The arguments that name resources, with their kinds.
    pub resources: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: AgentId,
    /// The agent at the top of its line. Revoking that ends the run.
    pub origin: AgentId,
    pub lineage: Lineage,
    /// The parent's claim, which nothing verifies.
    pub on_behalf_of: Option<String>,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SignedManifest {
    #[serde(flatten)]
    pub manifest: Manifest,
    /// Ed25519, in hexadecimal.
    pub signature: String,
}

/// The gate's own key. A rotation replaces only the part that signs.
pub struct GateKey {
    signing: SigningKey,
    /// All that is derived comes from this.
    secret: [u8; 32],
    /// The public keys that it has had before, oldest first.
    retired: Vec<[u8; 32]>,
}

impl GateKey {
    /// The seed, the secret, and then the retired keys.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([seed, secret, retired @ ..], []) = bytes.as_chunks() else { return None };
        Some(Self {
            signing: SigningKey::from_bytes(seed),
            secret: *secret,
            retired: retired.to_vec(),
        })
    }

    /// The bytes of its successor.
    pub fn rotated(&self, seed: [u8; 32]) -> Vec<u8> {
        [&[seed, self.secret][..], &self.retired, &[self.public_bytes()]].concat().concat()
    }

    /// Whether one is the other, before or after rotations.
    pub fn is_kin(&self, other: &Self) -> bool {
        self.secret == other.secret
    }

    /// Its own first.
    pub(crate) fn all_public(&self) -> impl Iterator<Item = [u8; 32]> {
        [self.public_bytes()].into_iter().chain(self.retired.iter().rev().copied())
    }

    /// In hexadecimal.
    pub fn public(&self) -> String {
        hex::encode(self.public_bytes())
    }

    pub(crate) fn public_bytes(&self) -> [u8; 32] {
        self.signing.verifying_key().to_bytes()
    }

    /// Each kind of message must start in its own way.
    pub fn signature(&self, message: &[u8]) -> [u8; 64] {
        self.signing.sign(message).to_bytes()
    }

    /// A secret that every gate with this key shares, and that tells nothing of the key.
    pub fn derive(&self, purpose: &str) -> Digest {
        hash::sha256_of_parts(&[&self.secret, purpose.as_bytes()])
    }

    pub fn sign(&self, manifest: Manifest) -> SignedManifest {
        SignedManifest { signature: hex::encode(self.signature(&message(&manifest))), manifest }
    }

    /// The manifest, if this key signed it.
    pub fn open(&self, signed: SignedManifest) -> Option<Manifest> {
        let signature = Signature::from_slice(&hex::decode(signed.signature).ok()?).ok()?;
        self.signing
            .verify_strict(&message(&signed.manifest), &signature)
            .ok()
            .map(|()| signed.manifest)
    }
}

fn message(manifest: &Manifest) -> Vec<u8> {
    [DOMAIN, &hash::canonical(manifest).0].concat()
}
