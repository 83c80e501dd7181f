//! Everything that the audit log records, other than the steps of actions.
//!
//! A log entry stores an event as a kind, such as `agent.revoked`, and a JSON payload. Both are
//! hashed, and other programs read them, so neither may change. A step of an action has its own
//! format, which is in [`crate::action`].

mod payloads;
mod subjects;
mod team;
#[cfg(test)]
mod tests;

use countersign_types::audit::Alert;
use countersign_types::{Tenant, Timestamp};
use serde::Serialize;

pub use self::payloads::{
    ActionByPerson, AmendmentApplied, CallsTurnedAway, ChannelGone, ClockSetBack, GrantRevoked,
    KeyRotated, LogErased, LogExported, LoggedCitation, RequestedRun, ResultCited, RunDenied,
    RunRooted, RunStarted, ToolsOffered, UnknownRole,
};
pub use self::team::{
    AdminSignature, AgentChange, AgentReassigned, FreezeLifted, FreezeSet, LinkIssued, LoggedAgent,
    PasskeyChange, PasskeyEnrolled, PersonChange, PersonFacts, RevocationsReapplied, SessionChange,
};
use crate::log::{LogEntry, Salt};

/// Declares [`AuditEvent`] and [`EventKind`] from one list of `Variant(Payload) = "kind"`.
macro_rules! audit_events {
    ($($(#[$doc:meta])+ $variant:ident($payload:ty) = $kind:literal,)+) => {
        /// Something that happened, and that is not a step of an action.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum AuditEvent {
            $($(#[$doc])+ $variant($payload),)+
        }

        /// The kind of an [`AuditEvent`]. A log entry keeps its kind when its payload is erased.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum EventKind {
            $($(#[$doc])+ $variant,)+
        }

        impl EventKind {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// Returns the kind as a log entry stores it.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $kind,)+
                }
            }
        }

        impl AuditEvent {
            pub fn kind(&self) -> EventKind {
                match self {
                    $(Self::$variant(_) => EventKind::$variant,)+
                }
            }

            /// Parses the payload of a log entry of the given kind.
            pub fn parse(kind: EventKind, payload: &str) -> serde_json::Result<Self> {
                match kind {
                    $(EventKind::$variant => serde_json::from_str(payload).map(Self::$variant),)+
                }
            }
        }
    };
}

audit_events! {
    /// A person was invited, or was given a new invitation link.
    PersonInvited(PersonChange) = "person.invited",
    /// A person enrolled a passkey.
    PersonEnrolled(PasskeyEnrolled) = "person.enrolled",
    /// Permissions were requested for a person, and wait for an admin to confirm them.
    PermissionsRequested(PersonChange) = "person.nominated",
    /// An admin confirmed a newcomer, or a person's wider permissions.
    PersonConfirmed(PersonChange) = "person.confirmed",
    /// A person's role or groups changed, with no need for confirmation.
    PersonChanged(PersonChange) = "person.changed",
    /// A person was revoked.
    PersonRevoked(PersonChange) = "person.revoked",
    /// A person made a link with which to enrol a passkey on another device.
    DeviceLinkIssued(LinkIssued) = "person.linked",
    /// The operator made a recovery link for a person.
    RecoveryStarted(LinkIssued) = "person.recovering",
    /// A recovered passkey became active, and replaced those that were lost.
    RecoveryCompleted(PasskeyChange) = "person.recovered",
    /// One of a person's passkeys was removed.
    PasskeyRemoved(PasskeyChange) = "person.passkey_removed",
    /// A person signed in.
    SessionStarted(SessionChange) = "session.started",
    /// A session was ended by its person or by an admin.
    SessionEnded(SessionChange) = "session.ended",

    /// An agent was added, and given a token.
    AgentAdded(AgentChange) = "agent.added",
    /// An agent's token was replaced.
    AgentRotated(AgentChange) = "agent.rotated",
    /// An agent was revoked.
    AgentRevoked(AgentChange) = "agent.revoked",
    /// An agent was given a new owner.
    AgentReassigned(AgentReassigned) = "agent.reassigned",
    /// An agent, a role, a connector or the tenant was frozen.
    FreezeSet(FreezeSet) = "freeze.set",
    /// A freeze was lifted.
    FreezeLifted(FreezeLifted) = "freeze.lifted",
    /// Agents and passkeys were revoked again, after a restored backup had brought them back.
    RevocationsReapplied(RevocationsReapplied) = "restore.revoked",

    /// A new version of the policy came into force.
    PolicyInstalled(AmendmentApplied) = "policy.installed",
    /// An upstream server offered tools that differ from those it offered before.
    ToolsOffered(ToolsOffered) = "tools.offered",
    /// An admin accepted new definitions of upstream tools.
    ToolsAccepted(AmendmentApplied) = "tools.accepted",

    /// An agent started a child run.
    RunStarted(RunStarted) = "run.started",
    /// An agent was denied a child run.
    RunDenied(RunDenied) = "run.denied",
    /// A run's first call fixed the run's project folder.
    RunRooted(RunRooted) = "run.rooted",
    /// An agent used, or asked for, a role that the policy does not have.
    UnknownRole(UnknownRole) = "incident.unknown_role",
    /// Calls were refused without being evaluated, because the agent had too many refusals.
    CallsTurnedAway(CallsTurnedAway) = "calls.turned_away",
    /// An agent cited sources for the result of an action.
    ResultCited(ResultCited) = "result.cited",
    /// A person created an action by editing the arguments of another.
    CallEdited(ActionByPerson) = "call.edited",
    /// A person was shown the marked secrets of an action.
    SecretRevealed(ActionByPerson) = "secret.revealed",
    /// A person revoked a grant.
    GrantRevoked(GrantRevoked) = "grant.revoked",

    /// The gate raised an alert.
    AlertRaised(Alert) = "alert.raised",
    /// A notification channel answered 410 Gone.
    ChannelGone(ChannelGone) = "channel.gone",
    /// The gate's time was set back. The log's time continues from this entry.
    ClockSetBack(ClockSetBack) = "clock.set_back",
    /// The gate has a new signing key.
    KeyRotated(KeyRotated) = "key.rotated",
    /// A person downloaded an export from the web app.
    LogExported(LogExported) = "log.exported",
    /// The payloads of some log entries were erased.
    LogErased(LogErased) = "log.erased",
}

impl EventKind {
    /// Returns whether events of this kind hold what an agent sent. Only those may be erased.
    pub fn is_agent_content(self) -> bool {
        matches!(self, Self::RunStarted | Self::RunDenied | Self::RunRooted | Self::ResultCited)
    }
}

impl LogEntry {
    /// Returns the entry that records `event`.
    pub fn for_event(tenant: &Tenant, at: Timestamp, event: &AuditEvent, salt: Salt) -> Self {
        let kind = event.kind().as_str();
        match event {
            // An alert's keys are stored in the order of its fields.
            AuditEvent::AlertRaised(alert) => Self::new(tenant, at, kind, alert, salt),
            // Every other payload is stored with its keys sorted, as a `Value` has them.
            _ => Self::new(tenant, at, kind, &serde_json::json!(event), salt),
        }
    }

    /// Returns the kind of event that this entry records. Returns `None` for a step of an action,
    /// and for a kind that only a later release knows.
    pub fn event_kind(&self) -> Option<EventKind> {
        EventKind::ALL.iter().copied().find(|kind| kind.as_str() == self.kind)
    }

    /// Returns the event that this entry records. Returns `None` if [`Self::event_kind`] does, or if
    /// the payload has been erased or cannot be read.
    pub fn event(&self) -> Option<AuditEvent> {
        AuditEvent::parse(self.event_kind()?, &self.payload).ok()
    }

    /// Returns the part of the entry's kind before the dot, such as `agent`.
    pub fn family(&self) -> &str {
        self.kind.split_once('.').unwrap_or_default().0
    }

    /// Returns whether this entry may change what a person is allowed to sign. The payload of every
    /// such entry can be read as [`PersonFacts`], even if its kind is unknown.
    pub fn is_about_person(&self) -> bool {
        self.family() == "person"
    }
}
