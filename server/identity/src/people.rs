//! Invites and revokes people, and changes their permissions.
//!
//! If a tenant has two admins, neither can widen anyone's permissions alone, or make themselves the
//! only admin.

use countersign_core::event::{AuditEvent, PersonChange};
use countersign_runtime::{Error, Result, random};
use countersign_store::{Agent, TenantChange};
use countersign_types::team::{PendingPermissions, Permissions};
use countersign_types::view::Person;
use countersign_types::{PersonId, PersonState};

use crate::enrolment::LinkPurpose;
use crate::names::check_name;
use crate::team::{TeamSnapshot, TeamUpdate};

const MAX_GROUPS: usize = 100;

/// A change to one person with all its consequences, before it is given a kind of event.
struct PersonUpdate {
    payload: PersonChange,
    changes: Vec<TenantChange>,
    /// The sentences to send to the tenant's channels.
    sentences: Vec<String>,
}

impl PersonUpdate {
    fn logged_as(self, to_event: fn(PersonChange) -> AuditEvent) -> TeamUpdate {
        let notification = (!self.sentences.is_empty()).then(|| self.sentences.join(". "));
        TeamUpdate { notification, ..TeamUpdate::new(to_event(self.payload), self.changes) }
    }
}

impl TeamSnapshot<'_> {
    /// Invites a person, or replaces the link of one who has been invited and has not enrolled.
    pub(crate) fn invite(&self, name: &str, permissions: &Permissions) -> Result<TeamUpdate> {
        check_name(name).and_then(|()| check_groups(permissions))?;
        let namesake = self
            .people
            .iter()
            .find(|(person, _)| person.name.to_lowercase() == name.to_lowercase());
        let id = match namesake.map(|(person, _)| person) {
            None => PersonId(random::id(self.now)),
            Some(same) if same.name == name && same.state == PersonState::Invited => same.id,
            Some(Person { name, state, .. }) => {
                return Err(Error::Conflict(format!("`{name}` is already {state}")));
            }
        };
        let Permissions { role, groups } = permissions.clone();
        let tenant = self.tenant.clone();
        let state = PersonState::Invited;
        let person = Person { tenant, id, name: name.to_owned(), role, groups, state };
        let note = format!("Send {name} this link. It works once, for 24 hours.");
        let update = self
            .save_person(person, Some(self.request_permissions(permissions)))
            .logged_as(AuditEvent::PersonInvited);
        self.with_link(update, id, LinkPurpose::Invitation, note)
    }

    /// Changes a person's role and groups. If there are two admins, any wider permissions wait for
    /// the second.
    pub(crate) fn set_permissions(
        &self,
        id: PersonId,
        permissions: &Permissions,
    ) -> Result<TeamUpdate> {
        check_groups(permissions)?;
        let (person, earlier) = self.person(id)?;
        let requested = self.request_permissions(permissions);
        let held = Permissions::of(person);
        if !person.is_active() {
            // An admin who changes an invitation does not thereby vouch for whoever enrolled with
            // it.
            let inviter = earlier.as_ref().and_then(|pending| pending.requested_by);
            if permissions.exceeds(&held)
                && inviter.is_some_and(|by| Some(by) != requested.requested_by)
            {
                return Err(Error::Conflict(
                    "another admin invited them; confirm them before you widen their permissions"
                        .to_owned(),
                ));
            }
            let by = if permissions.exceeds(&held) { requested.requested_by } else { inviter };
            let pending = PendingPermissions { requested_by: by, ..requested };
            let update = self.save_person(with_permissions(person, permissions), Some(pending));
            return Ok(update.logged_as(AuditEvent::PermissionsRequested));
        }
        if !permissions.exceeds(&held) || self.admins().count() < 2 {
            let update = self.change_person(person, with_permissions(person, permissions), None)?;
            return Ok(update.logged_as(AuditEvent::PersonChanged));
        }
        // Permissions that the change removes are removed at once.
        let reduced = with_permissions(person, &permissions.intersection(&held));
        // An admin who steps down can no longer request wider permissions.
        let pending = Some(requested)
            .filter(|request| request.requested_by != Some(id) || reduced.is_admin());
        let steps_down = person.is_admin() && !reduced.is_admin();
        let mut update = self.change_person(person, reduced, pending)?;
        if !steps_down {
            let waiting = format!("Wider permissions for {} wait for a second admin", person.name);
            update.sentences.insert(0, waiting);
        }
        Ok(update.logged_as(AuditEvent::PermissionsRequested))
    }

    /// Confirms a newcomer or wider permissions. `permissions` is what the signer saw, and must
    /// still be what is pending.
    pub(crate) fn confirm(&self, id: PersonId, permissions: &Permissions) -> Result<TeamUpdate> {
        let (person, pending) = self.person(id)?;
        let pending = pending.as_ref().filter(|_| person.state != PersonState::Invited);
        let nothing_pending = || {
            Error::NotFound(format!(
                "`{}` has nothing that is waiting for confirmation",
                person.name
            ))
        };
        let pending = pending.ok_or_else(nothing_pending)?;
        if pending.permissions != *permissions {
            return Err(Error::Conflict(
                "the requested role or groups have changed; reload the page and check them again"
                    .to_owned(),
            ));
        }
        if let Some(why) = self.why_cannot_confirm(pending) {
            return Err(Error::Forbidden(why));
        }
        let confirmed =
            Person { state: PersonState::Active, ..with_permissions(person, permissions) };
        Ok(self.change_person(person, confirmed, None)?.logged_as(AuditEvent::PersonConfirmed))
    }

    /// Revokes a person, cancels their link, and freezes their agents.
    pub(crate) fn revoke_person(&self, id: PersonId) -> Result<TeamUpdate> {
        let (person, _) = self.person(id)?;
        let revoked = Person { state: PersonState::Revoked, ..person.clone() };
        let mut update = self.change_person(person, revoked, None)?;
        update.changes.push(TenantChange::SetLink(id, None));
        for agent in self.agents_owned_by(person) {
            update.payload.frozen_agents.push(agent.name.clone());
            update
                .changes
                .push(TenantChange::SaveOwner(Agent { needs_owner: true, ..agent.clone() }));
        }
        if !update.payload.frozen_agents.is_empty() {
            update.sentences.push(format!(
                "The agents of {} are frozen until each has a new owner: {}",
                person.name,
                update.payload.frozen_agents.join(", ")
            ));
        }
        Ok(update.logged_as(AuditEvent::PersonRevoked))
    }

    /// Returns why the signer cannot confirm `pending`, or `None` if they can.
    pub(crate) fn why_cannot_confirm(&self, pending: &PendingPermissions) -> Option<String> {
        match &self.signer {
            Some(by) if !by.is_admin() => Some("only an admin may confirm this request".to_owned()),
            _ if !self.is_requested_by_admin(pending) => {
                Some("the person who made this request is no longer an admin".to_owned())
            }
            Some(by) if pending.requested_by == Some(by.id) && self.admins().count() > 1 => {
                Some("you made this request, so another admin must confirm it".to_owned())
            }
            _ => None,
        }
    }

    /// Returns whether `pending` was requested by the operator, or by someone who is still an
    /// admin.
    pub(crate) fn is_requested_by_admin(&self, pending: &PendingPermissions) -> bool {
        pending.requested_by.is_none_or(|by| self.admins().any(|admin| admin.id == by))
    }

    /// Withdraws everything that `changed` has requested and nobody has confirmed: invitations,
    /// newcomers and wider permissions. Does nothing if `changed` is still an admin.
    fn withdraw_requests_of(&self, changed: &Person, update: &mut PersonUpdate) {
        let mut withdrawn = Vec::new();
        for (person, pending) in self.people.iter().filter(|_| !changed.is_admin()) {
            let is_theirs =
                pending.as_ref().is_some_and(|asked| asked.requested_by == Some(changed.id));
            if !is_theirs || person.id == changed.id {
                continue;
            }
            let mut person = person.clone();
            if !person.is_active() {
                person.state = PersonState::Revoked;
                update.changes.push(TenantChange::SetLink(person.id, None));
            }
            withdrawn.push(person.name.clone());
            update.changes.push(TenantChange::SavePerson(person, None));
        }
        if !withdrawn.is_empty() {
            update.sentences.push(format!(
                "Their unconfirmed requests are withdrawn, for {}",
                withdrawn.join(", ")
            ));
        }
        update.payload.withdrawn = withdrawn;
    }

    /// Returns the signer's request for `permissions`.
    fn request_permissions(&self, permissions: &Permissions) -> PendingPermissions {
        PendingPermissions {
            permissions: permissions.clone(),
            requested_by: self.signer.as_ref().map(|by| by.id),
        }
    }

    /// Replaces `before` with `after`. Fails if that would remove the last admin, or if one of two
    /// admins would remove the other.
    fn change_person(
        &self,
        before: &Person,
        after: Person,
        pending: Option<PendingPermissions>,
    ) -> Result<PersonUpdate> {
        let name = &before.name;
        let steps_down = before.is_admin() && !after.is_admin();
        let is_by_another = self.signer.as_ref().is_some_and(|by| by.id != before.id);
        let admins = self.admins().count();
        // With no admin left, the next newcomer would need nobody's confirmation.
        if steps_down && admins == 1 {
            return Err(Error::Conflict(format!(
                "`{name}` is the last admin; confirm another first"
            )));
        }
        if steps_down && admins == 2 && is_by_another {
            return Err(Error::Conflict(format!(
                "that would leave you as the only admin; `{name}` can step down, or the operator \
                 can run `countersign people revoke`"
            )));
        }
        let mut update = self.save_person(after.clone(), pending);
        if steps_down {
            update.sentences.push(format!("{name} is no longer an admin"));
        } else if after.is_admin() && !before.is_admin() {
            update.sentences.push(format!("{name} is now an admin"));
        }
        self.withdraw_requests_of(&after, &mut update);
        Ok(update)
    }

    /// Returns the update that stores a person and their pending permissions, and logs both.
    fn save_person(&self, person: Person, pending: Option<PendingPermissions>) -> PersonUpdate {
        PersonUpdate {
            changes: vec![TenantChange::SavePerson(person.clone(), pending.clone())],
            payload: PersonChange {
                person,
                pending,
                withdrawn: Vec::new(),
                frozen_agents: Vec::new(),
                signed: self.signature.clone(),
            },
            sentences: Vec::new(),
        }
    }
}

fn with_permissions(person: &Person, permissions: &Permissions) -> Person {
    Person { role: permissions.role, groups: permissions.groups.clone(), ..person.clone() }
}

fn check_groups(permissions: &Permissions) -> Result<()> {
    if permissions.groups.len() > MAX_GROUPS {
        return Err(Error::Invalid("a person is in at most 100 groups".to_owned()));
    }
    permissions.groups.iter().try_for_each(|group| check_name(group))
}
