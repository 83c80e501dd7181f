//! The payloads of events about people, agents and freezes.

use std::collections::BTreeMap;

use countersign_types::team::PendingPermissions;
use countersign_types::view::Person;
use countersign_types::{AgentId, Digest, PasskeyState, Tenant};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::statement::Signature;

/// Who signed a change in the web app. A change that the operator or the gate made has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdminSignature {
    /// The signer's name.
    pub by: String,
    /// The [`Signature`]. It stays JSON, because its challenge is a hash of that JSON.
    pub signature: Value,
}

impl AdminSignature {
    pub fn new(signer: &Person, signature: &Signature) -> Self {
        Self { by: signer.name.clone(), signature: json!(signature) }
    }
}

/// A person's role, groups and state after a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PersonChange {
    pub person: Person,
    /// The permissions that wait for confirmation.
    #[serde(rename = "nomination")]
    pub pending: Option<PendingPermissions>,
    /// The people for whom this person had made a request that is now withdrawn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<String>,
    /// The agents that are frozen because this person owned them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frozen_agents: Vec<String>,
    #[serde(flatten)]
    pub signed: Option<AdminSignature>,
}

/// A new passkey, and its person's state after enrolling it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PasskeyEnrolled {
    pub person: Person,
    /// The passkey's id and public key, as the WebAuthn library serialises them.
    pub passkey: Value,
    /// The passkey's state, by the hash of its id.
    pub passkeys: BTreeMap<Digest, PasskeyState>,
    /// The host name that the passkey works for.
    pub host: String,
    pub device: String,
    pub is_recovery: bool,
}

/// The new states of some of a person's passkeys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PasskeyChange {
    pub person: Person,
    /// Each new state, by the hash of the passkey's id.
    pub passkeys: BTreeMap<Digest, PasskeyState>,
    #[serde(flatten)]
    pub signed: Option<AdminSignature>,
}

/// The person for whom an enrolment link was made. The link itself is not logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkIssued {
    pub person: Person,
    #[serde(flatten)]
    pub signed: Option<AdminSignature>,
}

/// The person and the device of a session that started or ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionChange {
    pub person: Person,
    pub device: String,
    #[serde(flatten)]
    pub signed: Option<AdminSignature>,
}

/// What any entry about a person says of their right to sign. `P` is the type of a passkey.
#[derive(Deserialize)]
pub struct PersonFacts<P> {
    pub person: Person,
    /// The passkey that was enrolled, if one was.
    pub passkey: Option<P>,
    /// The passkeys whose states changed, by the hash of their ids.
    #[serde(default)]
    pub passkeys: BTreeMap<Digest, PasskeyState>,
}

/// An agent, as the log records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedAgent {
    pub tenant: Tenant,
    pub id: AgentId,
    pub name: String,
    pub role: String,
    pub owner: Option<String>,
    /// Whether the agent is frozen because its owner was revoked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_owner: bool,
}

/// The agent that was added, given a new token or revoked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentChange {
    pub agent: LoggedAgent,
    #[serde(flatten)]
    pub signed: Option<AdminSignature>,
}

/// An agent with its new owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentReassigned {
    pub agent: LoggedAgent,
    pub former_owner: Option<String>,
    #[serde(flatten)]
    pub signed: Option<AdminSignature>,
}

/// What was frozen, and who froze it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FreezeSet {
    /// The target in words, such as `agent bot`.
    pub target: String,
    pub by: String,
}

/// What was thawed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FreezeLifted {
    /// The target in words, such as `agent bot`.
    pub target: String,
    #[serde(flatten)]
    pub signed: Option<AdminSignature>,
}

/// The agents, people and passkeys that were revoked again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RevocationsReapplied {
    pub agents: Vec<LoggedAgent>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub people: Vec<Person>,
    /// The hashes of the passkeys' ids.
    pub removed_passkeys: Vec<Digest>,
}
