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

/// The gate's own key.
pub struct GateKey(SigningKey);

impl GateKey {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// In hexadecimal.
    pub fn public(&self) -> String {
        hex::encode(self.public_bytes())
    }

    pub(crate) fn public_bytes(&self) -> [u8; 32] {
        self.0.verifying_key().to_bytes()
    }

    /// Each kind of message must start in its own way.
    pub(crate) fn signature(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }

    /// A secret that every gate with this key shares, and that tells nothing of the key.
    pub fn derive(&self, purpose: &str) -> Digest {
        hash::sha256_of_parts(&[self.0.as_bytes(), purpose.as_bytes()])
    }

    pub fn sign(&self, manifest: Manifest) -> SignedManifest {
        SignedManifest { signature: hex::encode(self.signature(&message(&manifest))), manifest }
    }

    /// The manifest, if this key signed it.
    pub fn open(&self, signed: SignedManifest) -> Option<Manifest> {
        let signature = Signature::from_slice(&hex::decode(signed.signature).ok()?).ok()?;
        self.0.verify_strict(&message(&signed.manifest), &signature).ok().map(|()| signed.manifest)
    }
}

fn message(manifest: &Manifest) -> Vec<u8> {
    [DOMAIN, &hash::canonical(manifest).0].concat()
}
