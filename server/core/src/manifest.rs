//! The manifest, which lists a caller's tools and is signed by the gate.

use std::collections::BTreeMap;

use countersign_types::{AgentId, Class, Digest, Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hash;
use crate::key::GateKey;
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

impl Manifest {
    pub fn sign(self, key: &GateKey) -> SignedManifest {
        let signature = hex::encode(key.sign_bytes(&self.signed_message()));
        SignedManifest { manifest: self, signature }
    }

    fn signed_message(&self) -> Vec<u8> {
        [SIGNATURE_DOMAIN, &hash::canonical(self).0].concat()
    }
}

impl SignedManifest {
    /// Returns the manifest if the current signing key of `key` signed it.
    pub fn verify(self, key: &GateKey) -> Option<Manifest> {
        let signature = hex::decode(self.signature).ok()?;
        key.verify_bytes(&self.manifest.signed_message(), &signature).then_some(self.manifest)
    }
}
