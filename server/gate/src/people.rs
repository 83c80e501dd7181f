//! People: invitation, enrolment, confirmation and revocation.

use std::time::Duration;

use countersign_core::hash::sha256;
use countersign_core::statement::{Purpose, Signature};
use countersign_store::{Change, Link};
use countersign_types::view::Person;
use countersign_types::{Digest, PersonId, PersonRole, PersonState, Tenant};
use serde_json::json;
use webauthn_rs::prelude::Passkey;

use crate::agents::{check_name, named};
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, passkeys, random};

const LINK_LASTS: Duration = Duration::from_secs(24 * 60 * 60);

impl Gate {
    /// Returns a one-time enrolment link. Inviting someone again replaces their link.
    pub async fn invite(
        &self,
        tenant: &Tenant,
        name: &str,
        role: PersonRole,
        groups: &[String],
    ) -> Result<String> {
        [name].into_iter().chain(groups.iter().map(String::as_str)).try_for_each(check_name)?;
        let secret = random::secret();
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(tenant).await?;
            let people = self.store().people(tenant).await?;
            let id = match people
                .iter()
                .find(|other| other.name.to_lowercase() == name.to_lowercase())
            {
                None => PersonId(random::id(self.now())),
                Some(same) if same.name == name && same.state == PersonState::Invited => same.id,
                Some(other) => {
                    return Err(Error::Conflict(format!(
                        "`{}` is already {}",
                        other.name, other.state
                    )));
                }
            };
            let (name, groups) = (name.to_owned(), groups.to_vec());
            let person = Person {
                tenant: tenant.clone(),
                id,
                name,
                role,
                groups,
                state: PersonState::Invited,
            };
            let link = Some(Link { hash: sha256(&secret), expires_at: self.now() + LINK_LASTS });
            let change = Change::SavePerson { person: person.clone(), link };
            if self.change((tenant, epoch), change, "person.invited", &person).await? {
                return Ok(format!("{}enrol/{secret}", self.0.public_url));
            }
        }
        Err(Error::Contended)
    }

    pub async fn people(&self, tenant: &Tenant) -> Result<Vec<Person>> {
        self.tenancy(tenant)?;
        Ok(self.store().people(tenant).await?)
    }

    /// A person who may be signed in, as the database has them now.
    pub async fn person(&self, tenant: &Tenant, id: PersonId) -> Result<Option<Person>> {
        let person = self.store().person(tenant, id).await?;
        Ok(person
            .filter(|person| person.state != PersonState::Revoked && self.tenancy(tenant).is_ok()))
    }

    pub async fn revoke_person(&self, tenant: &Tenant, name: &str) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(tenant).await?;
            let people = self.store().people(tenant).await?;
            let person = named("person", name, &people, |person| &person.name)?;
            // With no admin left, the next newcomer would need nobody's confirmation.
            if person.is_admin() && people.iter().filter(|other| other.is_admin()).count() == 1 {
                return Err(Error::Conflict(format!(
                    "`{name}` is the last admin; confirm another first"
                )));
            }
            let person = Person { state: PersonState::Revoked, ..person.clone() };
            let change = Change::SavePerson { person: person.clone(), link: None };
            if self.change((tenant, epoch), change, "person.revoked", &person).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }

    /// Whom a link invites. Looking does not use it up.
    pub async fn invitee(&self, secret: &str) -> Result<Person> {
        self.invited_by(sha256(secret)).await
    }

    async fn invited_by(&self, link: Digest) -> Result<Person> {
        self.store().person_with_link(link, self.now()).await?.ok_or_else(|| {
            Error::NotFound("this link has been used, or has expired; ask for a new one".to_owned())
        })
    }

    pub(crate) async fn enrol(&self, link: Digest, passkey: &Passkey) -> Result<Person> {
        let tenant = self.invited_by(link).await?.tenant;
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(&tenant).await?;
            let mut person = self.invited_by(link).await?;
            let has_admin = self.store().people(&tenant).await?.iter().any(Person::is_admin);
            person.state = if has_admin { PersonState::Unconfirmed } else { PersonState::Active };
            let payload = json!({ "person": person, "passkey": passkey });
            let change = Change::Enrol {
                passkey: passkeys::stored(&person, passkey),
                person: person.clone(),
            };
            if self.change((&tenant, epoch), change, "person.enrolled", &payload).await? {
                return Ok(person);
            }
        }
        Err(Error::Contended)
    }

    /// The newcomer, and what `admin` must sign to give them their powers.
    pub(crate) async fn confirmation(
        &self,
        admin: &Person,
        id: PersonId,
    ) -> Result<(Person, Purpose)> {
        if !self.person(&admin.tenant, admin.id).await?.is_some_and(|admin| admin.is_admin()) {
            return Err(Error::Forbidden("only an admin can confirm a newcomer".to_owned()));
        }
        let person = self.person(&admin.tenant, id).await?;
        let person = person.filter(|person| person.state == PersonState::Unconfirmed);
        let person =
            person.ok_or(Error::NotFound("nobody like that waits to be confirmed".to_owned()))?;
        let (role, groups) = (person.role, person.groups.clone());
        Ok((person, Purpose::Confirm { admin: admin.id, newcomer: id, role, groups }))
    }

    pub(crate) async fn confirm_newcomer(
        &self,
        admin: &Person,
        id: PersonId,
        signature: &Signature,
    ) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(&admin.tenant).await?;
            let (mut person, purpose) = self.confirmation(admin, id).await?;
            if purpose != signature.statement.purpose {
                return Err(Error::Conflict(
                    "their role or groups have changed; look again".to_owned(),
                ));
            }
            person.state = PersonState::Active;
            let payload = json!({ "person": person, "by": admin.name, "signature": signature });
            let change = Change::SavePerson { person, link: None };
            if self.change((&admin.tenant, epoch), change, "person.confirmed", &payload).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }
}
