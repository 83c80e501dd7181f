//! The manifest, which lists a caller's tools, and the gate's key, which signs it.

use std::collections::BTreeMap;

use countersign_types::{AgentId, Class, Digest, Tenant, Timestamp};
use ed25519_dalek::{Signature, Signer, SigningKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hash;
use crate::policy::Lineage;

/// The prefix of the signed message. It stops a manifest's signature from being valid for anything
/// else that the key signs.
const SIGNATURE_DOMAIN: &[u8] = b"countersign manifest\n";

/// The tools that a caller may use under one version of the policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    pub tenant: Tenant,
    pub agent: String,
    pub role: String,
    pub policy_version: i64,
    pub tools: Vec<ManifestTool>,
    /// Present only for a child run.
    pub run: Option<ChildRun>,
}

/// One tool in a manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Listed")]
pub struct ManifestTool {
    pub name: String,
    pub class: Class,
    /// Whether the gate executes the tool. Otherwise the caller does.
    pub gate_executes: bool,
    /// The hash of the tool's definition and its connector's target.
    pub hash: Digest,
    /// The JSON Schema of the arguments.
    pub schema: Option<Value>,
    /// The arguments that name resources, with their kinds.
    pub resources: BTreeMap<String, String>,
}

/// A run that another run started, with a role of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Run")]
pub struct ChildRun {
    pub id: AgentId,
    /// The agent that started the first run in the chain. Revoking that agent ends this run.
    pub origin: AgentId,
    pub lineage: Lineage,
    /// The user whom the parent says that the run acts for. Nothing verifies this.
    pub on_behalf_of: Option<String>,
    pub expires_at: Timestamp,
}

/// A manifest with the gate's signature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SignedManifest {
    #[serde(flatten)]
    pub manifest: Manifest,
    /// An Ed25519 signature, in hexadecimal.
    pub signature: String,
}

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

    /// Derives a secret for `purpose`. Every gate instance with this key derives the same secret,
    /// which reveals nothing about the key.
    pub fn derive(&self, purpose: &str) -> Digest {
        hash::sha256_of_parts(&[&self.secret, purpose.as_bytes()])
    }

    pub fn sign_manifest(&self, manifest: Manifest) -> SignedManifest {
        SignedManifest {
            signature: hex::encode(self.sign_bytes(&manifest_message(&manifest))),
            manifest,
        }
    }

    /// Returns the manifest if the current signing key signed it.
    pub fn verify_manifest(&self, signed: SignedManifest) -> Option<Manifest> {
        let signature = Signature::from_slice(&hex::decode(signed.signature).ok()?).ok()?;
        self.signing
            .verify_strict(&manifest_message(&signed.manifest), &signature)
            .ok()
            .map(|()| signed.manifest)
    }
}

fn manifest_message(manifest: &Manifest) -> Vec<u8> {
    [SIGNATURE_DOMAIN, &hash::canonical(manifest).0].concat()
}
