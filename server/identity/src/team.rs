//! A snapshot of a tenant's people and agents, and an update that is based on it.

use countersign_core::event::{AdminSignature, AuditEvent};
use countersign_runtime::{Error, Notification, Result, TenantUpdate, check_may_read};
use countersign_store::{Agent, StoredPasskey, TenantChange};
use countersign_types::team::{OneTimeSecret, PendingPermissions, SessionInfo};
use countersign_types::view::Person;
use countersign_types::{Digest, PasskeyState, PersonId, Tenant, Timestamp};

use crate::Identity;

/// A tenant's people and agents at one epoch, and the person who wants to change them.
///
/// The methods that return a [`TeamUpdate`] check a command and describe its result. Only `apply`
/// stores the result.
pub(crate) struct TeamSnapshot<'a> {
    pub identity: &'a Identity,
    pub tenant: &'a Tenant,
    pub epoch: i64,
    pub now: Timestamp,
    /// The person who gives the command, or `None` for the operator.
    pub signer: Option<Person>,
    /// The signer's signature, to be logged. It is `None` while a command is only being checked.
    pub signature: Option<AdminSignature>,
    /// Each person, with any permissions that wait for confirmation.
    pub people: Vec<(Person, Option<PendingPermissions>)>,
    pub passkeys: Vec<StoredPasskey>,
    pub sessions: Vec<SessionInfo>,
    pub agents: Vec<Agent>,
}

/// Everything that one command changes, logs and shows.
pub(crate) struct TeamUpdate {
    pub changes: Vec<TenantChange>,
    pub event: AuditEvent,
    /// The link or token to show once to whoever gave the command.
    pub secret: Option<OneTimeSecret>,
    /// The text to send to the tenant's channels.
    pub notification: Option<String>,
}

impl TeamUpdate {
    pub(crate) fn new(event: AuditEvent, changes: Vec<TenantChange>) -> Self {
        Self { changes, event, secret: None, notification: None }
    }
}

impl Identity {
    /// Loads a tenant's people and agents. Fails if `by` names a person who is unknown or may not
    /// read.
    pub(crate) async fn load_team<'a>(
        &'a self,
        tenant: &'a Tenant,
        by: Option<PersonId>,
    ) -> Result<TeamSnapshot<'a>> {
        let epoch = self.log.load_epoch(tenant).await?;
        let store = &self.store;
        let now = self.clock.now();
        let people = store.list_people(tenant).await?;
        let find_signer = |id| {
            let (person, _) =
                people.iter().find(|(person, _)| person.id == id).ok_or(Error::SIGN_IN_FIRST)?;
            check_may_read(person).map(|()| person.clone())
        };
        Ok(TeamSnapshot {
            identity: self,
            tenant,
            epoch,
            now,
            signer: by.map(find_signer).transpose()?,
            signature: None,
            passkeys: store.list_passkeys(tenant).await?,
            sessions: store.list_sessions(tenant, self.public_url.host(), now).await?,
            agents: store.list_agents(tenant).await?,
            people,
        })
    }
}

impl TeamSnapshot<'_> {
    /// Stores and logs an update. Returns `false`, and stores nothing, if the tenant has changed
    /// since the snapshot.
    pub(crate) async fn apply(&self, update: &TeamUpdate) -> Result<bool> {
        let TeamUpdate { changes, event, notification, .. } = update;
        let page = if event.person().is_some() { "people" } else { "agents" };
        let notification = notification.as_deref().map(|text| Notification { text, page });
        let Self { tenant, epoch, .. } = *self;
        self.identity.log.apply(TenantUpdate { tenant, epoch, changes, event, notification }).await
    }

    pub(crate) fn person(&self, id: PersonId) -> Result<&(Person, Option<PendingPermissions>)> {
        self.people.iter().find(|(person, _)| person.id == id).ok_or_else(|| no_such("person"))
    }

    pub(crate) fn passkey(&self, id: Digest) -> Result<&StoredPasskey> {
        self.passkeys.iter().find(|passkey| passkey.id == id).ok_or_else(|| no_such("passkey"))
    }

    pub(crate) fn session(&self, id: Digest) -> Result<&SessionInfo> {
        self.sessions.iter().find(|session| session.id == id).ok_or_else(|| no_such("session"))
    }

    pub(crate) fn admins(&self) -> impl Iterator<Item = &Person> {
        self.people.iter().map(|(person, _)| person).filter(|person| person.is_admin())
    }

    /// Returns the passkeys with which a person can sign at the gate's current host name.
    pub(crate) fn working_passkeys(
        &self,
        person: PersonId,
    ) -> impl Iterator<Item = &StoredPasskey> {
        let works = |passkey: &StoredPasskey| {
            passkey.state == PasskeyState::Active && passkey.host == self.identity.public_url.host()
        };
        self.passkeys.iter().filter(move |passkey| passkey.person == person && works(passkey))
    }
}

pub(crate) fn no_such(what: &str) -> Error {
    Error::NotFound(format!("there is no such {what}"))
}
