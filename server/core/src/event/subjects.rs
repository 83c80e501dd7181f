//! Says who and what an event is about, for the search index and for the page `/audit`.

use countersign_types::ActionId;
use countersign_types::view::Person;

use super::{
    ActionByPerson, AgentChange, AgentReassigned, AuditEvent, CallsTurnedAway, FreezeLifted,
    FreezeSet, GrantRevoked, LinkIssued, LogExported, PasskeyChange, PasskeyEnrolled, PersonChange,
    ResultCited, RunDenied, RunRooted, SessionChange, UnknownRole,
};

impl AuditEvent {
    /// Returns the person whom the event is about.
    pub fn person(&self) -> Option<&Person> {
        match self {
            Self::PersonInvited(PersonChange { person, .. })
            | Self::PermissionsRequested(PersonChange { person, .. })
            | Self::PersonConfirmed(PersonChange { person, .. })
            | Self::PersonChanged(PersonChange { person, .. })
            | Self::PersonRevoked(PersonChange { person, .. })
            | Self::PersonEnrolled(PasskeyEnrolled { person, .. })
            | Self::DeviceLinkIssued(LinkIssued { person, .. })
            | Self::RecoveryStarted(LinkIssued { person, .. })
            | Self::RecoveryCompleted(PasskeyChange { person, .. })
            | Self::PasskeyRemoved(PasskeyChange { person, .. })
            | Self::SessionStarted(SessionChange { person, .. })
            | Self::SessionEnded(SessionChange { person, .. }) => Some(person),
            _ => None,
        }
    }

    /// Returns the name of whoever caused the event, if the event records one.
    pub fn caused_by(&self) -> Option<&str> {
        match self {
            Self::PersonInvited(PersonChange { signed, .. })
            | Self::PermissionsRequested(PersonChange { signed, .. })
            | Self::PersonConfirmed(PersonChange { signed, .. })
            | Self::PersonChanged(PersonChange { signed, .. })
            | Self::PersonRevoked(PersonChange { signed, .. })
            | Self::DeviceLinkIssued(LinkIssued { signed, .. })
            | Self::RecoveryStarted(LinkIssued { signed, .. })
            | Self::RecoveryCompleted(PasskeyChange { signed, .. })
            | Self::PasskeyRemoved(PasskeyChange { signed, .. })
            | Self::SessionEnded(SessionChange { signed, .. })
            | Self::AgentAdded(AgentChange { signed, .. })
            | Self::AgentRotated(AgentChange { signed, .. })
            | Self::AgentRevoked(AgentChange { signed, .. })
            | Self::AgentReassigned(AgentReassigned { signed, .. })
            | Self::FreezeLifted(FreezeLifted { signed, .. }) => {
                signed.as_ref().map(|signed| signed.by.as_str())
            }
            Self::FreezeSet(FreezeSet { by, .. })
            | Self::CallEdited(ActionByPerson { by, .. })
            | Self::SecretRevealed(ActionByPerson { by, .. })
            | Self::GrantRevoked(GrantRevoked { by, .. })
            | Self::LogExported(LogExported { by, .. }) => Some(by),
            Self::LogErased(erasure) => erasure.by.as_deref(),
            _ => None,
        }
    }

    /// Returns the name of the agent that the event is about.
    pub fn agent(&self) -> Option<&str> {
        match self {
            Self::AgentAdded(AgentChange { agent, .. })
            | Self::AgentRotated(AgentChange { agent, .. })
            | Self::AgentRevoked(AgentChange { agent, .. })
            | Self::AgentReassigned(AgentReassigned { agent, .. }) => Some(&agent.name),
            Self::RunRooted(RunRooted { agent, .. })
            | Self::UnknownRole(UnknownRole::Call { agent, .. })
            | Self::CallsTurnedAway(CallsTurnedAway { agent, .. })
            | Self::ResultCited(ResultCited { agent, .. }) => Some(agent),
            _ => self.denied_run().map(|denied| denied.parent.name.as_str()),
        }
    }

    /// Returns the action that the event is about. The event appears in that action's history.
    pub fn action(&self) -> Option<ActionId> {
        match self {
            Self::PolicyInstalled(amendment) | Self::ToolsAccepted(amendment) => amendment.action,
            Self::UnknownRole(UnknownRole::Call { action, .. })
            | Self::ResultCited(ResultCited { action, .. })
            | Self::CallEdited(ActionByPerson { action, .. })
            | Self::SecretRevealed(ActionByPerson { action, .. })
            | Self::GrantRevoked(GrantRevoked { grant: action, .. }) => Some(*action),
            _ => None,
        }
    }

    /// Returns the id of the run that the event is about.
    pub fn run(&self) -> Option<String> {
        match self {
            Self::RunStarted(started) => {
                Some(started.manifest.manifest.run.as_ref()?.id.to_string())
            }
            Self::RunRooted(rooted) => Some(rooted.run.clone()),
            _ => None,
        }
    }

    /// Returns the name of the person for whom a child run was started or requested.
    pub fn on_behalf_of(&self) -> Option<&str> {
        match self {
            Self::RunStarted(started) => {
                started.manifest.manifest.run.as_ref()?.on_behalf_of.as_deref()
            }
            _ => self.denied_run()?.request.on_behalf_of.as_deref(),
        }
    }

    /// Returns the few words that follow the event's kind in a list of entries.
    pub fn headline(&self) -> Option<String> {
        match self {
            Self::FreezeSet(FreezeSet { target, .. })
            | Self::FreezeLifted(FreezeLifted { target, .. }) => Some(target.clone()),
            Self::AlertRaised(alert) => Some(alert.text.clone()),
            Self::ToolsOffered(offer) => Some(offer.connector.clone()),
            Self::PolicyInstalled(amendment) | Self::ToolsAccepted(amendment) => {
                Some(amendment.version.to_string())
            }
            _ => {
                self.person().map(|person| person.name.as_str()).or(self.agent()).map(str::to_owned)
            }
        }
    }

    fn denied_run(&self) -> Option<&RunDenied> {
        match self {
            Self::RunDenied(denied) => Some(denied),
            Self::UnknownRole(UnknownRole::ChildRun(denied)) => Some(denied),
            _ => None,
        }
    }
}
