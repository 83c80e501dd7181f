//! People and agents, and the commands that change them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::view::Person;
use crate::{AgentId, Digest, PersonId, PersonRole, Timestamp};

/// What a person may do: their role, and the groups that they belong to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permissions {
    pub role: PersonRole,
    pub groups: Vec<String>,
}

/// Permissions that take effect once an admin confirms them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingPermissions {
    #[serde(rename = "powers")]
    pub permissions: Permissions,
    /// Who asked for them, or `None` for the operator.
    #[serde(rename = "by")]
    pub requested_by: Option<PersonId>,
}

/// A command that changes who may do what. In the web app, a passkey signs exactly this value, so
/// its serialised form must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminCommand {
    Invite {
        name: String,
        #[serde(rename = "powers")]
        permissions: Permissions,
    },
    #[serde(rename = "set_powers")]
    SetPermissions {
        person: PersonId,
        #[serde(rename = "powers")]
        permissions: Permissions,
    },
    /// Confirms a person's pending permissions.
    Confirm {
        person: PersonId,
        #[serde(rename = "powers")]
        permissions: Permissions,
    },
    RevokePerson {
        person: PersonId,
    },
    /// Creates a link with which a person replaces their passkeys. Only the operator can run this.
    Recover {
        person: PersonId,
    },
    /// Creates a link with which the signer adds a passkey on another device.
    AddPasskey,
    /// Activates a recovery passkey before its waiting time is over.
    ConfirmPasskey {
        passkey: Digest,
    },
    RemovePasskey {
        passkey: Digest,
    },
    EndSession {
        session: Digest,
    },
    AddAgent {
        name: String,
        role: String,
        owner: Option<String>,
    },
    /// Replaces an agent's token.
    RotateAgent {
        agent: AgentId,
    },
    RevokeAgent {
        agent: AgentId,
    },
    SetOwner {
        agent: AgentId,
        owner: String,
    },
    Thaw(FreezeTarget),
}

/// Something that can be frozen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FreezeTarget {
    Tenant,
    Agent(String),
    Role(String),
    Connector(String),
}

impl fmt::Display for FreezeTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant => f.write_str("everything"),
            Self::Agent(name) => write!(f, "agent {name}"),
            Self::Role(name) => write!(f, "role {name}"),
            Self::Connector(name) => write!(f, "connector {name}"),
        }
    }
}

impl FromStr for FreezeTarget {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.split_once(' ') {
            None if text == "everything" => Ok(Self::Tenant),
            Some(("agent", name)) => Ok(Self::Agent(name.to_owned())),
            Some(("role", name)) => Ok(Self::Role(name.to_owned())),
            Some(("connector", name)) => Ok(Self::Connector(name.to_owned())),
            _ => Err(()),
        }
    }
}

/// The result of a passkey prompt that is shown only once, such as an invitation link or an agent's
/// token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OneTimeSecret {
    pub note: String,
    /// A link or a token.
    pub secret: Option<String>,
    /// The link as a QR code: its width in modules, and an SVG path.
    #[serde(rename = "code")]
    pub qr_code: Option<(usize, String)>,
}

/// One person on `/people`. Passkeys and sessions are filled in only for that person and for
/// admins.
#[derive(Clone, Debug)]
pub struct PersonRow {
    pub person: Person,
    pub pending: Option<PendingPermissions>,
    /// The name of whoever asked for the pending permissions.
    pub requested_by: String,
    /// Why the viewer cannot confirm the pending permissions.
    pub why_cannot_confirm: Option<String>,
    pub passkeys: Vec<PasskeyInfo>,
    pub sessions: Vec<SessionInfo>,
}

/// One passkey on `/people`.
#[derive(Clone, Debug)]
pub struct PasskeyInfo {
    pub id: Digest,
    pub device: String,
    pub added_at: Timestamp,
    /// The host name that the passkey was created for, if the gate no longer has that name.
    pub former_host: Option<String>,
    /// For a recovery passkey that is not active yet: when it becomes active without confirmation.
    pub activates_at: Option<Timestamp>,
}

/// One signed-in browser session on `/people`.
#[derive(Clone, Debug)]
pub struct SessionInfo {
    pub id: Digest,
    pub person: PersonId,
    pub passkey: Digest,
    pub device: String,
    pub started_at: Timestamp,
}

/// One agent on `/agents`.
#[derive(Clone, Debug)]
pub struct AgentRow {
    pub id: AgentId,
    pub name: String,
    pub role: String,
    pub owner: Option<String>,
    /// Whether the agent is frozen because its owner has been revoked.
    pub needs_owner: bool,
}

/// The data for `/agents`.
#[derive(Clone, Debug)]
pub struct AgentsPage {
    pub agents: Vec<AgentRow>,
    /// The roles that a new agent can have.
    pub roles: Vec<String>,
    /// The names of the people who can own an agent.
    pub owners: Vec<String>,
    pub frozen: Vec<FreezeTarget>,
    /// The targets that are not frozen.
    pub freezable: Vec<FreezeTarget>,
}

impl Permissions {
    pub fn of(person: &Person) -> Self {
        Self { role: person.role, groups: person.groups.clone() }
    }

    /// Returns the permissions that both have: the lower role, and the groups in common.
    pub fn intersection(&self, other: &Self) -> Self {
        let groups = self.groups.iter().filter(|group| other.groups.contains(group));
        Self { role: self.role.max(other.role), groups: groups.cloned().collect() }
    }

    /// Returns whether these permissions allow anything that `other` does not. A higher role
    /// compares as less.
    pub fn exceeds(&self, other: &Self) -> bool {
        self.role < other.role || self.groups.iter().any(|group| !other.groups.contains(group))
    }
}
