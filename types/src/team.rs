//! People and agents, and the changes that can be made to them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::view::Person;
use crate::{AgentId, Digest, PersonId, PersonRole, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Powers {
    pub role: PersonRole,
    pub groups: Vec<String>,
}

/// Powers that wait for an admin's confirmation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nomination {
    pub powers: Powers,
    /// `None` for the operator.
    pub by: Option<PersonId>,
}

/// A change to who may do what. From the pages, a passkey signs exactly this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Directive {
    Invite {
        name: String,
        powers: Powers,
    },
    SetPowers {
        person: PersonId,
        powers: Powers,
    },
    Confirm {
        person: PersonId,
        powers: Powers,
    },
    RevokePerson {
        person: PersonId,
    },
    /// Only the operator can ask for this.
    Recover {
        person: PersonId,
    },
    AddPasskey,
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
    Thaw(Target),
}

/// What can be frozen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Tenant,
    Agent(String),
    Role(String),
    Connector(String),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant => f.write_str("everything"),
            Self::Agent(name) => write!(f, "agent {name}"),
            Self::Role(name) => write!(f, "role {name}"),
            Self::Connector(name) => write!(f, "connector {name}"),
        }
    }
}

impl FromStr for Target {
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

/// What a passkey prompt leaves the person with. It is shown once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handout {
    pub note: String,
    /// A link or a token.
    pub secret: Option<String>,
    /// The link as a QR code: its width in modules, and an SVG path.
    pub code: Option<(usize, String)>,
}

/// A person as `/people` has them. Only they and admins get their passkeys and sessions.
#[derive(Clone, Debug)]
pub struct Member {
    pub person: Person,
    pub nomination: Option<Nomination>,
    pub nominator: String,
    /// Why the viewer cannot confirm it.
    pub barred: Option<String>,
    pub passkeys: Vec<Key>,
    pub sessions: Vec<Session>,
}

#[derive(Clone, Debug)]
pub struct Key {
    pub id: Digest,
    pub device: String,
    pub added_at: Timestamp,
    /// The host name that it was made for, if that is no longer the gate's.
    pub former_host: Option<String>,
    /// When a recovery takes effect by itself.
    pub waits_until: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Session {
    pub id: Digest,
    pub person: PersonId,
    pub passkey: Digest,
    pub device: String,
    pub started_at: Timestamp,
}

/// An agent as `/agents` has it.
#[derive(Clone, Debug)]
pub struct Enlisted {
    pub id: AgentId,
    pub name: String,
    pub role: String,
    pub owner: Option<String>,
    /// Its owner has been revoked, so it is frozen.
    pub needs_owner: bool,
}

#[derive(Clone, Debug)]
pub struct Fleet {
    pub agents: Vec<Enlisted>,
    pub roles: Vec<String>,
    pub owners: Vec<String>,
    pub frozen: Vec<Target>,
    /// Those that are not.
    pub freezable: Vec<Target>,
}

impl Powers {
    pub fn of(person: &Person) -> Self {
        Self { role: person.role, groups: person.groups.clone() }
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        let groups = self.groups.iter().filter(|group| other.groups.contains(group));
        Self { role: self.role.max(other.role), groups: groups.cloned().collect() }
    }

    /// Whether they allow anything that `other` does not. The roles run from high to low.
    pub fn exceed(&self, other: &Self) -> bool {
        self.role < other.role || self.groups.iter().any(|group| !other.groups.contains(group))
    }
}
