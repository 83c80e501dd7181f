//! Reads a tenant's people and agents.

use countersign_runtime::{Error, Result, check_may_read};
use countersign_store::{Agent, StoredPasskey};
use countersign_types::team::{PasskeyInfo, PendingPermissions, PersonRow};
use countersign_types::view::Person;
use countersign_types::{AgentId, Digest, PasskeyState, PersonId, PersonRole, PersonState, Tenant};

use crate::Identity;
use crate::enrolment::RECOVERY_DELAY;
use crate::names::find_by_name;

impl Identity {
    pub async fn people(&self, tenant: &Tenant) -> Result<Vec<Person>> {
        self.tenant_names.check(tenant)?;
        Ok(self.store.list_people(tenant).await?.into_iter().map(|(person, _)| person).collect())
    }

    pub async fn agents(&self, tenant: &Tenant) -> Result<Vec<Agent>> {
        self.tenant_names.check(tenant)?;
        Ok(self.store.list_agents(tenant).await?)
    }

    /// Returns the id of the person called `name`. The error suggests the most similar name.
    pub async fn find_person(&self, tenant: &Tenant, name: &str) -> Result<PersonId> {
        Ok(find_by_name("person", name, &self.people(tenant).await?, |person| &person.name)?.id)
    }

    /// Returns the id of the agent called `name`. The error suggests the most similar name.
    pub async fn find_agent(&self, tenant: &Tenant, name: &str) -> Result<AgentId> {
        Ok(find_by_name("agent", name, &self.agents(tenant).await?, |agent| &agent.name)?.id)
    }

    /// Loads a person from the database. Returns `None` if they may no longer be signed in.
    pub async fn load_person(&self, tenant: &Tenant, id: PersonId) -> Result<Option<Person>> {
        let person = self.store.load_person(tenant, id).await?;
        Ok(person.filter(|person| self.may_sign_in(person)))
    }

    /// Returns the person who holds a passkey, if the passkey is still active. A session lasts only
    /// as long as the passkey that started it.
    pub async fn holder_of_passkey(&self, id: Digest) -> Result<Option<Person>> {
        let person = self.store.find_person_by_passkey(id, self.public_url.host()).await?;
        Ok(person.filter(|person| self.may_sign_in(person)))
    }

    fn may_sign_in(&self, person: &Person) -> bool {
        person.state != PersonState::Revoked && self.tenant_names.check(&person.tenant).is_ok()
    }

    /// Loads the viewer again from the database, and fails unless they may do more than read.
    pub async fn load_acting_person(&self, viewer: &Person) -> Result<Person> {
        let person =
            self.load_person(&viewer.tenant, viewer.id).await?.ok_or(Error::SIGN_IN_FIRST)?;
        check_may_read(&person)?;
        if person.role == PersonRole::Auditor {
            return Err(Error::Forbidden("auditors can only read".to_owned()));
        }
        Ok(person)
    }

    /// Returns the rows of the People page, with the viewer first. Only an admin sees other
    /// people's passkeys and sessions.
    pub async fn members(&self, viewer: &Person) -> Result<Vec<PersonRow>> {
        let team = self.load_team(&viewer.tenant, Some(viewer.id)).await?;
        let passkey_row = |passkey: &StoredPasskey| PasskeyInfo {
            id: passkey.id,
            device: passkey.device.clone(),
            added_at: passkey.added_at,
            former_host: Some(passkey.host.clone()).filter(|host| host != self.public_url.host()),
            activates_at: (passkey.state == PasskeyState::Waiting)
                .then(|| passkey.added_at + RECOVERY_DELAY),
        };
        let member = |(person, pending): &(Person, Option<PendingPermissions>)| {
            let is_shown =
                |owner: PersonId| owner == person.id && (viewer.is_admin() || owner == viewer.id);
            PersonRow {
                person: person.clone(),
                pending: pending.clone().filter(|_| person.state != PersonState::Invited),
                requested_by: pending
                    .as_ref()
                    .and_then(|pending| pending.requested_by)
                    .map_or("The operator", |by| {
                        team.person(by).map_or("A former admin", |(by, _)| &by.name)
                    })
                    .to_owned(),
                why_cannot_confirm: pending
                    .as_ref()
                    .and_then(|pending| team.why_cannot_confirm(pending)),
                passkeys: team
                    .passkeys
                    .iter()
                    .filter(|passkey| is_shown(passkey.person))
                    .map(passkey_row)
                    .collect(),
                sessions: team
                    .sessions
                    .iter()
                    .filter(|session| is_shown(session.person))
                    .cloned()
                    .collect(),
            }
        };
        let mut members: Vec<_> = team.people.iter().map(member).collect();
        members.sort_by_key(|member| member.person.id != viewer.id);
        Ok(members)
    }
}
