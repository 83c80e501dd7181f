//! Who there is.

use countersign_store::{Agent, StoredPasskey};
use countersign_types::team::{Enlisted, Fleet, Key, Member, Nomination};
use countersign_types::view::Person;
use countersign_types::{Digest, PasskeyState, PersonId, PersonRole, PersonState, Tenant};

use super::enrolment::RECOVERY_WAITS;
use crate::{Error, Gate, Result, views};

impl Gate {
    pub async fn people(&self, tenant: &Tenant) -> Result<Vec<Person>> {
        self.tenancy(tenant)?;
        Ok(self.store().people(tenant).await?.into_iter().map(|(person, _)| person).collect())
    }

    pub async fn agents(&self, tenant: &Tenant) -> Result<Vec<Agent>> {
        self.tenancy(tenant)?;
        Ok(self.store().agents(tenant).await?)
    }

    /// A person who may be signed in, as the database has them now.
    pub(crate) async fn person(&self, tenant: &Tenant, id: PersonId) -> Result<Option<Person>> {
        let person = self.store().person(tenant, id).await?;
        Ok(person.filter(|it| self.admits(it)))
    }

    /// Whom a session is for, while the passkey that started it is in force.
    pub async fn holder_of_passkey(&self, id: Digest) -> Result<Option<Person>> {
        let person = self.store().person_with_passkey(id, self.host()).await?;
        Ok(person.filter(|it| self.admits(it)))
    }

    fn admits(&self, person: &Person) -> bool {
        person.state != PersonState::Revoked && self.tenancy(&person.tenant).is_ok()
    }

    /// The viewer as the database has them now, if they may do more than read.
    pub(crate) async fn acting(&self, viewer: &Person) -> Result<Person> {
        let person = self.person(&viewer.tenant, viewer.id).await?.ok_or(Error::SIGN_IN_FIRST)?;
        views::check_may_read(&person)?;
        let read_only = || Error::Forbidden("auditors can only read".to_owned());
        Some(person).filter(|it| it.role != PersonRole::Auditor).ok_or_else(read_only)
    }

    /// The viewer comes first.
    pub async fn members(&self, viewer: &Person) -> Result<Vec<Member>> {
        let team = self.team(&viewer.tenant, Some(viewer.id)).await?;
        let key = |it: &StoredPasskey| Key {
            id: it.id,
            device: it.device.clone(),
            added_at: it.added_at,
            former_host: Some(it.host.clone()).filter(|host| host != self.host()),
            waits_until: (it.state == PasskeyState::Waiting).then(|| it.added_at + RECOVERY_WAITS),
        };
        let member = |(person, nomination): &(Person, Option<Nomination>)| {
            let is_shown = |of: PersonId| of == person.id && (viewer.is_admin() || of == viewer.id);
            Member {
                person: person.clone(),
                nomination: nomination.clone().filter(|_| person.state != PersonState::Invited),
                nominator: nomination
                    .as_ref()
                    .and_then(|nomination| nomination.by)
                    .map_or("The operator", |by| {
                        team.person(by).map_or("A former admin", |(by, _)| &by.name)
                    })
                    .to_owned(),
                barred: nomination.as_ref().and_then(|it| team.barred_from(it)),
                passkeys: team.passkeys.iter().filter(|it| is_shown(it.person)).map(key).collect(),
                sessions: team.sessions.iter().filter(|it| is_shown(it.person)).cloned().collect(),
            }
        };
        let mut members: Vec<_> = team.people.iter().map(member).collect();
        members.sort_by_key(|it| it.person.id != viewer.id);
        Ok(members)
    }

    pub async fn fleet(&self, viewer: &Person) -> Result<Fleet> {
        let team = self.team(&viewer.tenant, Some(viewer.id)).await?;
        let enlisted = |Agent { id, name, role, owner, needs_owner, .. }| Enlisted {
            id,
            name,
            role,
            owner,
            needs_owner,
        };
        let frozen = self.store().freezes(&viewer.tenant).await?;
        let mut freezable = self.targets(&viewer.tenant).await?;
        freezable.retain(|target| !frozen.contains(target));
        Ok(Fleet {
            frozen,
            freezable,
            roles: self.installed_roles(&viewer.tenant).await?.unwrap_or_default(),
            owners: team.people.into_iter().map(|(person, _)| person.name).collect(),
            agents: team.agents.into_iter().map(enlisted).collect(),
        })
    }
}
