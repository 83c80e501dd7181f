//! What a passkey signs. The WebAuthn challenge is the statement's hash.

use countersign_types::{Digest, PersonId, PersonRole, Scope, Tenant, Timestamp};
use serde::{Deserialize, Serialize};

use crate::hash;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub purpose: Purpose,
    pub expires_at: Timestamp,
    pub nonce: String,
}

/// Part of what is hashed, so that a signature made for one purpose serves no other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    SignIn,
    Decide { tenant: Tenant, approver: PersonId, decisions: Vec<Decision> },
    Confirm { admin: PersonId, newcomer: PersonId, role: PersonRole, groups: Vec<String> },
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
pub struct Signature {
    pub statement: Statement,
    pub assertion: String,
}

impl Purpose {
    pub fn approve(tenant: &Tenant, approver: PersonId, envelope: Digest, scope: Scope) -> Self {
        let decision = Decision { envelope, decision: Ruling::Approve, scope };
        Self::Decide { tenant: tenant.clone(), approver, decisions: vec![decision] }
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
