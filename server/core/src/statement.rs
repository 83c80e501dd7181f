//! What a passkey signs. The WebAuthn challenge is the statement's hash.

use countersign_types::team::Directive;
use countersign_types::view::Person;
use countersign_types::{Digest, PersonId, Scope, Tenant, Timestamp};
use serde::{Deserialize, Serialize};

use crate::hash;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub purpose: Purpose,
    /// Where the gate was when it asked, so that the signature still verifies once it has moved.
    pub origin: String,
    pub expires_at: Timestamp,
    pub nonce: String,
}

/// Part of what is hashed, so that a signature made for one purpose serves no other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    SignIn,
    Decide { tenant: Tenant, approver: PersonId, decisions: Vec<Decision> },
    Direct { tenant: Tenant, by: PersonId, directive: Directive },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub envelope: Digest,
    pub decision: Ruling,
    pub scope: Scope,
}

/// Rejecting needs no passkey, so only approval is ever signed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Approve,
}

/// A statement with the authenticator's answer to it, as the browser sent it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredSignature")]
pub struct Signature {
    pub statement: Statement,
    pub assertion: String,
    /// The hash of the statement as it was signed, whatever fields a statement has gained since.
    #[serde(skip)]
    pub challenge: Digest,
}

#[derive(Deserialize)]
struct StoredSignature {
    statement: serde_json::Value,
    assertion: String,
}

impl TryFrom<StoredSignature> for Signature {
    type Error = serde_json::Error;

    fn try_from(stored: StoredSignature) -> serde_json::Result<Self> {
        Ok(Self {
            challenge: hash::canonical(&stored.statement),
            statement: serde_json::from_value(stored.statement)?,
            assertion: stored.assertion,
        })
    }
}

impl Purpose {
    pub fn approve(approver: &Person, envelopes: &[(Digest, Scope)]) -> Self {
        let decision = |&(envelope, scope)| Decision { envelope, decision: Ruling::Approve, scope };
        let decisions = envelopes.iter().map(decision).collect();
        Self::Decide { tenant: approver.tenant.clone(), approver: approver.id, decisions }
    }
}

impl Statement {
    pub fn challenge(&self) -> Digest {
        hash::canonical(self)
    }

    pub fn scope_of(&self, envelope: Digest) -> Option<Scope> {
        let Purpose::Decide { decisions, .. } = &self.purpose else { return None };
        decisions.iter().find(|it| it.envelope == envelope).map(|it| it.scope)
    }

    /// The person in whose name this statement approves `envelope`, if it does.
    pub fn approver_of(&self, envelope: Digest) -> Option<PersonId> {
        let Purpose::Decide { approver, decisions, .. } = &self.purpose else { return None };
        decisions.iter().any(|decision| decision.envelope == envelope).then_some(*approver)
    }
}
