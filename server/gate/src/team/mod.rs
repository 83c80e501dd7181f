//! Manages a tenant's people and agents.
//!
//! The operator makes changes on the command line. In the web app, each change is signed with a
//! passkey. Either way, a command is first turned into a [`TeamUpdate`] against a [`TeamSnapshot`],
//! and the update is stored only if the tenant has not changed meanwhile.

mod agents;
mod enrolment;
mod freeze;
mod names;
mod people;
mod queries;

use countersign_core::event::{AdminSignature, AuditEvent};
use countersign_core::statement::Signature;
use countersign_store::{Agent, StoredPasskey, TenantChange};
use countersign_types::team::{
    AdminCommand, OneTimeSecret, PendingPermissions, Permissions, SessionInfo,
};
use countersign_types::view::Person;
use countersign_types::{Digest, PasskeyState, PersonId, PersonRole, Tenant, Timestamp};

pub use self::enrolment::Invitation;
pub(crate) use self::names::check_name;
use self::names::find_by_name;
use crate::error::MAX_ATTEMPTS;
use crate::tenant_state::{Notification, TenantUpdate};
use crate::{Error, Gate, Result, views};

/// A tenant's people and agents at one epoch, and the person who wants to change them.
///
/// The methods that return a [`TeamUpdate`] check a command and describe its result. Only `apply`
/// stores the result.
struct TeamSnapshot<'a> {
    gate: &'a Gate,
    tenant: &'a Tenant,
    epoch: i64,
    now: Timestamp,
    /// The person who gives the command, or `None` for the operator.
    signer: Option<Person>,
    /// The signer's signature, to be logged. It is `None` while a command is only being checked.
    signature: Option<AdminSignature>,
    /// Each person, with any permissions that wait for confirmation.
    people: Vec<(Person, Option<PendingPermissions>)>,
    passkeys: Vec<StoredPasskey>,
    sessions: Vec<SessionInfo>,
    agents: Vec<Agent>,
}

/// Everything that one command changes, logs and shows.
struct TeamUpdate {
    changes: Vec<TenantChange>,
    event: AuditEvent,
    /// The link or token to show once to whoever gave the command.
    secret: Option<OneTimeSecret>,
    /// The text to send to the tenant's channels.
    notification: Option<String>,
}

impl TeamUpdate {
    fn new(event: AuditEvent, changes: Vec<TenantChange>) -> Self {
        Self { changes, event, secret: None, notification: None }
    }
}

impl Gate {
    /// Loads a tenant's people and agents. Fails if `by` names a person who is unknown or may not
    /// read.
    async fn load_team<'a>(
        &'a self,
        tenant: &'a Tenant,
        by: Option<PersonId>,
    ) -> Result<TeamSnapshot<'a>> {
        let epoch = self.load_epoch(tenant).await?;
        let store = self.store();
        let now = self.now();
        let people = store.list_people(tenant).await?;
        let find_signer = |id| {
            let (person, _) =
                people.iter().find(|(person, _)| person.id == id).ok_or(Error::SIGN_IN_FIRST)?;
            views::check_may_read(person).map(|()| person.clone())
        };
        Ok(TeamSnapshot {
            gate: self,
            tenant,
            epoch,
            now,
            signer: by.map(find_signer).transpose()?,
            signature: None,
            passkeys: store.list_passkeys(tenant).await?,
            sessions: store.list_sessions(tenant, self.host(), now).await?,
            agents: store.list_agents(tenant).await?,
            people,
        })
    }

    /// Checks that a command would succeed, so that nobody is asked to sign one that cannot. Stores
    /// nothing.
    pub(crate) async fn check_admin_command(
        &self,
        by: &Person,
        command: &AdminCommand,
    ) -> Result<()> {
        self.load_team(&by.tenant, Some(by.id)).await?.plan(command).await.map(drop)
    }

    /// Executes a command, and returns the link or token that it made. `signed` has the signer and
    /// the signature, and is `None` for the operator.
    pub(crate) async fn execute_admin_command(
        &self,
        tenant: &Tenant,
        signed: Option<(PersonId, &Signature)>,
        command: &AdminCommand,
    ) -> Result<Option<OneTimeSecret>> {
        for _ in 0..MAX_ATTEMPTS {
            let mut team = self.load_team(tenant, signed.map(|(by, _)| by)).await?;
            if let (Some(signer), Some((_, signature))) = (&team.signer, signed) {
                team.signature = Some(AdminSignature::new(signer, signature));
            }
            let update = team.plan(command).await?;
            if team.apply(&update).await? {
                // End the open actions of a frozen agent now, so that a new owner cannot revive
                // them.
                let freezes = |change: &TenantChange| matches!(change, TenantChange::SaveOwner(agent) if agent.needs_owner);
                if update.changes.iter().any(freezes) {
                    self.check_due_actions(
                        tenant,
                        &*self.load_snapshot(tenant).await?,
                        Timestamp::MAX,
                    )
                    .await?;
                }
                return Ok(update.secret);
            }
        }
        Err(Error::Contended)
    }

    /// Executes a command as the operator. Returns the link or token that it made, or an empty
    /// string.
    async fn execute_as_operator(&self, tenant: &Tenant, command: AdminCommand) -> Result<String> {
        let issued = self.execute_admin_command(tenant, None, &command).await?;
        // Record the change outside the database now, because no gate may be running to do it.
        if let Err(error) = Box::pin(self.record_credentials()).await {
            tracing::warn!("a restore may not repeat this change: {error}");
        }
        Ok(issued.and_then(|issued| issued.secret).unwrap_or_default())
    }

    /// Invites a person, and returns a one-time enrolment link. Inviting someone again replaces
    /// their link.
    pub async fn invite(
        &self,
        tenant: &Tenant,
        name: &str,
        role: PersonRole,
        groups: &[String],
    ) -> Result<String> {
        let permissions = Permissions { role, groups: groups.to_vec() };
        self.execute_as_operator(
            tenant,
            AdminCommand::Invite { name: name.to_owned(), permissions },
        )
        .await
    }

    pub async fn revoke_person(&self, tenant: &Tenant, name: &str) -> Result<()> {
        let person =
            find_by_name("person", name, &self.people(tenant).await?, |person| &person.name)?.id;
        self.execute_as_operator(tenant, AdminCommand::RevokePerson { person }).await.map(drop)
    }

    /// Starts a recovery, and returns a one-time link. The passkey that is enrolled with it
    /// replaces those that the person has lost.
    pub async fn recover_person(&self, tenant: &Tenant, name: &str) -> Result<String> {
        let person =
            find_by_name("person", name, &self.people(tenant).await?, |person| &person.name)?.id;
        self.execute_as_operator(tenant, AdminCommand::Recover { person }).await
    }

    /// Adds an agent, and returns its token. Only the token's hash is stored.
    pub async fn add_agent(
        &self,
        tenant: &Tenant,
        name: &str,
        role: &str,
        owner: Option<&str>,
    ) -> Result<String> {
        let (name, role, owner) = (name.to_owned(), role.to_owned(), owner.map(str::to_owned));
        self.execute_as_operator(tenant, AdminCommand::AddAgent { name, role, owner }).await
    }

    /// Replaces an agent's token, and returns the new one.
    pub async fn rotate_agent(&self, tenant: &Tenant, name: &str) -> Result<String> {
        let agent =
            find_by_name("agent", name, &self.agents(tenant).await?, |agent| &agent.name)?.id;
        self.execute_as_operator(tenant, AdminCommand::RotateAgent { agent }).await
    }

    pub async fn set_owner(&self, tenant: &Tenant, name: &str, owner: &str) -> Result<()> {
        let agent =
            find_by_name("agent", name, &self.agents(tenant).await?, |agent| &agent.name)?.id;
        self.execute_as_operator(tenant, AdminCommand::SetOwner { agent, owner: owner.to_owned() })
            .await
            .map(drop)
    }

    pub async fn revoke_agent(&self, tenant: &Tenant, name: &str) -> Result<()> {
        let agent =
            find_by_name("agent", name, &self.agents(tenant).await?, |agent| &agent.name)?.id;
        self.execute_as_operator(tenant, AdminCommand::RevokeAgent { agent }).await.map(drop)
    }
}

impl TeamSnapshot<'_> {
    /// Checks that the signer may give `command`, and returns the update that it leads to.
    async fn plan(&self, command: &AdminCommand) -> Result<TeamUpdate> {
        // Everyone may manage their own passkeys and sessions. Everything else needs an admin.
        let signer_id = self.signer.as_ref().map(|by| by.id);
        let is_own = match command {
            AdminCommand::AddPasskey => true,
            AdminCommand::RemovePasskey { passkey } => {
                Some(self.passkey(*passkey)?.person) == signer_id
            }
            AdminCommand::EndSession { session } => {
                Some(self.session(*session)?.person) == signer_id
            }
            _ => false,
        };
        if !is_own && self.signer.as_ref().is_some_and(|by| !by.is_admin()) {
            return Err(Error::Forbidden(
                "only an admin may change other people or agents".to_owned(),
            ));
        }
        match command {
            AdminCommand::Invite { name, permissions } => self.invite(name, permissions),
            AdminCommand::SetPermissions { person, permissions } => {
                self.set_permissions(*person, permissions)
            }
            AdminCommand::Confirm { person, permissions } => self.confirm(*person, permissions),
            AdminCommand::RevokePerson { person } => self.revoke_person(*person),
            AdminCommand::Recover { person } => self.start_recovery(*person),
            AdminCommand::AddPasskey => self.add_passkey(),
            AdminCommand::ConfirmPasskey { passkey } => self.confirm_passkey(*passkey),
            AdminCommand::RemovePasskey { passkey } => self.remove_passkey(*passkey),
            AdminCommand::EndSession { session } => self.end_session(*session),
            AdminCommand::AddAgent { name, role, owner } => self.add_agent(name, role, owner).await,
            AdminCommand::RotateAgent { agent } => self.rotate_agent(*agent),
            AdminCommand::RevokeAgent { agent } => self.revoke_agent(*agent),
            AdminCommand::SetOwner { agent, owner } => self.set_owner(*agent, owner).await,
            AdminCommand::Thaw(target) => self.thaw(target).await,
        }
    }

    /// Stores and logs an update. Returns `false`, and stores nothing, if the tenant has changed
    /// since the snapshot.
    async fn apply(&self, update: &TeamUpdate) -> Result<bool> {
        let TeamUpdate { changes, event, notification, .. } = update;
        let page = if event.person().is_some() { "people" } else { "agents" };
        let notification = notification.as_deref().map(|text| Notification { text, page });
        let Self { tenant, epoch, .. } = *self;
        self.gate.write_update(TenantUpdate { tenant, epoch, changes, event, notification }).await
    }

    fn person(&self, id: PersonId) -> Result<&(Person, Option<PendingPermissions>)> {
        self.people.iter().find(|(person, _)| person.id == id).ok_or_else(|| no_such("person"))
    }

    fn passkey(&self, id: Digest) -> Result<&StoredPasskey> {
        self.passkeys.iter().find(|passkey| passkey.id == id).ok_or_else(|| no_such("passkey"))
    }

    fn session(&self, id: Digest) -> Result<&SessionInfo> {
        self.sessions.iter().find(|session| session.id == id).ok_or_else(|| no_such("session"))
    }

    fn admins(&self) -> impl Iterator<Item = &Person> {
        self.people.iter().map(|(person, _)| person).filter(|person| person.is_admin())
    }

    /// Returns the passkeys with which a person can sign at the gate's current host name.
    fn working_passkeys(&self, person: PersonId) -> impl Iterator<Item = &StoredPasskey> {
        let works = |passkey: &StoredPasskey| {
            passkey.state == PasskeyState::Active && passkey.host == self.gate.host()
        };
        self.passkeys.iter().filter(move |passkey| passkey.person == person && works(passkey))
    }
}

fn no_such(what: &str) -> Error {
    Error::NotFound(format!("there is no such {what}"))
}
