//! The statement that a passkey signs. The WebAuthn challenge is the statement's hash, so the JSON
//! of these types must not change.

use countersign_types::team::AdminCommand;
use countersign_types::view::Person;
use countersign_types::{Digest, PersonId, Scope, Tenant, Timestamp};
use serde::{Deserialize, Serialize};

use crate::hash;

/// What a person confirms with a passkey.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub purpose: StatementPurpose,
    /// The gate's web origin at the time of signing. It is recorded so that the signature still
    /// verifies after the gate has moved.
    pub origin: String,
    pub expires_at: Timestamp,
    pub nonce: String,
}

/// What a statement is for. The purpose is hashed, so a signature for one purpose is not valid for
/// another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatementPurpose {
    SignIn,
    /// Approves one or more actions.
    Decide {
        tenant: Tenant,
        approver: PersonId,
        decisions: Vec<SignedDecision>,
    },
    /// Authorizes an admin's command.
    #[serde(rename = "direct")]
    Administer {
        tenant: Tenant,
        by: PersonId,
        #[serde(rename = "directive")]
        command: AdminCommand,
    },
}

/// A signer's decision about one envelope.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignedDecision {
    pub envelope: Digest,
    pub decision: DecisionKind,
    pub scope: Scope,
}

/// The decisions that can be signed. Rejecting needs no passkey, so approval is the only one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DecisionKind {
    Approve,
}

/// A statement, with the authenticator's assertion as the browser sent it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "StoredSignature")]
pub struct Signature {
    pub statement: Statement,
    pub assertion: String,
    /// The hash of the statement as it was signed. It is computed from the stored JSON, so it stays
    /// correct if `Statement` gains fields.
    #[serde(skip)]
    pub challenge: Digest,
}

/// A signature as the log stores it, with the statement still untyped.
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

impl StatementPurpose {
    /// Returns the purpose of a statement in which `approver` approves each envelope with the given
    /// scope.
    pub fn approve(approver: &Person, envelopes: &[(Digest, Scope)]) -> Self {
        let decision = |&(envelope, scope)| SignedDecision {
            envelope,
            decision: DecisionKind::Approve,
            scope,
        };
        let decisions = envelopes.iter().map(decision).collect();
        Self::Decide { tenant: approver.tenant.clone(), approver: approver.id, decisions }
    }
}

impl Statement {
    /// Returns the WebAuthn challenge for a new statement.
    pub fn challenge(&self) -> Digest {
        hash::canonical(self)
    }

    /// Returns the scope with which this statement approves `envelope`, if it does.
    pub fn scope_of(&self, envelope: Digest) -> Option<Scope> {
        let StatementPurpose::Decide { decisions, .. } = &self.purpose else { return None };
        decisions
            .iter()
            .find(|decision| decision.envelope == envelope)
            .map(|decision| decision.scope)
    }

    /// Returns the person in whose name this statement approves `envelope`, if it does.
    pub fn approver_of(&self, envelope: Digest) -> Option<PersonId> {
        let StatementPurpose::Decide { approver, decisions, .. } = &self.purpose else {
            return None;
        };
        decisions.iter().any(|decision| decision.envelope == envelope).then_some(*approver)
    }
}
