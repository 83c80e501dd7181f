//! The ids of actions, agents, people and tenants.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Defines id types that wrap a UUID.
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),+ $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        pub struct $name(pub Uuid);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self).map_err(|_| "an id is a UUID, such as the end of a card's address")
            }
        }
    )+};
}

ids! {
    /// The id of an action: one tool call, from its proposal to its outcome.
    ActionId,
    /// The id of an agent: one token with a role. An agent's name can be used again after it is
    /// revoked, but its id cannot.
    AgentId,
    /// The id of a person, which is also the user handle in their passkeys.
    PersonId,
}

/// The name of a tenant. Every row and every query carries one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Tenant(Arc<str>);

impl Tenant {
    pub const DEFAULT: &str = "default";

    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl ActionId {
    /// Returns when the action was proposed, which is encoded in the id.
    pub fn proposed_at(self) -> crate::Timestamp {
        crate::Timestamp((self.0.as_u128() >> 80) as i64)
    }
}
