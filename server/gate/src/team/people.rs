//! People's powers. Where there are two admins, neither can widen them alone, or become the only one.

use countersign_store::Change;
use countersign_types::team::{Nomination, Powers};
use countersign_types::view::Person;
use countersign_types::{PersonId, PersonRole, PersonState};
use serde_json::json;

use super::enrolment::LINK_LASTS;
use super::{Effect, Team, check_name};
use crate::{Error, Result, random};

const MAX_GROUPS: usize = 100;

impl Team<'_> {
    pub(super) fn invite(&self, name: &str, powers: &Powers) -> Result<Effect> {
        check_name(name).and_then(|()| check_groups(powers))?;
        let namesake =
            self.people.iter().find(|(it, _)| it.name.to_lowercase() == name.to_lowercase());
        let id = match namesake.map(|(person, _)| person) {
            None => PersonId(random::id(self.now)),
            Some(same) if same.name == name && same.state == PersonState::Invited => same.id,
            Some(Person { name, state, .. }) => {
                return Err(Error::Conflict(format!("`{name}` is already {state}")));
            }
        };
        let Powers { role, groups } = powers.clone();
        let (tenant, state) = (self.tenant.clone(), PersonState::Invited);
        let person = Person { tenant, id, name: name.to_owned(), role, groups, state };
        let note = format!("Send {name} this link. It works once, for 24 hours.");
        let effect = saving("person.invited", person, Some(self.nominate(powers)));
        self.with_link(effect, id, (LINK_LASTS, false), note)
    }

    pub(super) fn set_powers(&self, id: PersonId, powers: &Powers) -> Result<Effect> {
        check_groups(powers)?;
        let ((person, earlier), own) = (self.person(id)?, self.nominate(powers));
        let held = Powers::of(person);
        if !person.is_active() {
            // Changing an invitation is not vouching for whoever holds its passkey.
            let inviter = earlier.as_ref().and_then(|it| it.by);
            if powers.exceed(&held) && inviter.is_some_and(|by| Some(by) != own.by) {
                return Err(Error::Conflict(
                    "another admin invited them; confirm them before you widen their powers"
                        .to_owned(),
                ));
            }
            let by = if powers.exceed(&held) { own.by } else { inviter };
            return Ok(saving(
                "person.nominated",
                given(person, powers),
                Some(Nomination { by, ..own }),
            ));
        }
        if !powers.exceed(&held) || self.admins().count() < 2 {
            return self.changing("person.changed", person, given(person, powers));
        }
        // What it takes away goes at once.
        let kept = given(person, &powers.shared_with(&held));
        let narrowed = self.changing("person.changed", person, kept.clone())?;
        let news = narrowed
            .news
            .or(Some(format!("Wider powers for {} wait for a second admin", person.name)));
        // One who steps down can no longer ask for anything.
        let nomination = Some(own).filter(|own| own.by != Some(id) || kept.is_admin());
        let mut effect = Effect { news, ..saving("person.nominated", kept.clone(), nomination) };
        self.withdraw_requests_of(&kept, &mut effect);
        Ok(effect)
    }

    pub(super) fn confirm(&self, id: PersonId, powers: &Powers) -> Result<Effect> {
        let (person, nomination) = self.person(id)?;
        let nomination = nomination.as_ref().filter(|_| person.state != PersonState::Invited);
        let none =
            || Error::NotFound(format!("nothing of {}'s waits to be confirmed", person.name));
        let nomination = nomination.ok_or_else(none)?;
        if nomination.powers != *powers {
            return Err(Error::Conflict(
                "their role or groups have changed; look again".to_owned(),
            ));
        }
        if let Some(why) = self.barred_from(nomination) {
            return Err(Error::Forbidden(why));
        }
        self.changing(
            "person.confirmed",
            person,
            Person { state: PersonState::Active, ..given(person, powers) },
        )
    }

    pub(super) fn revoke_person(&self, id: PersonId) -> Result<Effect> {
        let (person, _) = self.person(id)?;
        let revoked = Person { state: PersonState::Revoked, ..person.clone() };
        let mut effect = self.changing("person.revoked", person, revoked)?;
        effect.changes.push(Change::SetLink(id, None));
        self.freeze_agents_of(person, &mut effect);
        Ok(effect)
    }

    /// Why whoever asks cannot confirm `nomination`.
    pub(super) fn barred_from(&self, nomination: &Nomination) -> Option<String> {
        match &self.by {
            Some(by) if !by.is_admin() => Some("an admin must confirm it".to_owned()),
            _ if !self.is_from_admin(nomination) => {
                Some("whoever asked for it is no longer an admin".to_owned())
            }
            Some(by) if nomination.by == Some(by.id) && self.admins().count() > 1 => {
                Some("you asked for it, so another admin must confirm it".to_owned())
            }
            _ => None,
        }
    }

    /// Whether the operator, or someone who is still an admin, asked for `nomination`.
    pub(super) fn is_from_admin(&self, nomination: &Nomination) -> bool {
        nomination.by.is_none_or(|by| self.admins().any(|admin| admin.id == by))
    }

    /// Unless `changed` is still an admin, adds to `effect` the end of all that they have asked for
    /// and nobody has confirmed: invitations, newcomers and wider powers.
    fn withdraw_requests_of(&self, changed: &Person, effect: &mut Effect) {
        let mut withdrawn = Vec::new();
        for (person, nomination) in self.people.iter().filter(|_| !changed.is_admin()) {
            let is_theirs = nomination.as_ref().is_some_and(|asked| asked.by == Some(changed.id));
            if !is_theirs || person.id == changed.id {
                continue;
            }
            let mut person = person.clone();
            if !person.is_active() {
                person.state = PersonState::Revoked;
                effect.changes.push(Change::SetLink(person.id, None));
            }
            withdrawn.push(person.name.clone());
            effect.changes.push(Change::SavePerson(person, None));
        }
        if !withdrawn.is_empty() {
            effect.record("withdrawn", json!(withdrawn));
            effect.announce(&format!(
                "What they asked for is withdrawn, for {}",
                withdrawn.join(", ")
            ));
        }
    }

    fn nominate(&self, powers: &Powers) -> Nomination {
        Nomination { powers: powers.clone(), by: self.by.as_ref().map(|by| by.id) }
    }

    fn changing(&self, kind: &'static str, before: &Person, after: Person) -> Result<Effect> {
        let (name, steps_down) = (&before.name, before.is_admin() && !after.is_admin());
        let is_by_another = self.by.as_ref().is_some_and(|by| by.id != before.id);
        match self.admins().count() {
            // With no admin left, the next newcomer would need nobody's confirmation.
            1 if steps_down => {
                Err(Error::Conflict(format!("`{name}` is the last admin; confirm another first")))
            }
            2 if steps_down && is_by_another => Err(Error::Conflict(format!(
                "that would leave you as the only admin; `{name}` can step down, or the operator \
                 can run `countersign people revoke`"
            ))),
            _ => {
                let news = (before.is_admin() != after.is_admin()).then(|| match after.role {
                    PersonRole::Admin if after.is_active() => format!("{name} is now an admin"),
                    _ => format!("{name} is no longer an admin"),
                });
                let mut effect = Effect { news, ..saving(kind, after.clone(), None) };
                self.withdraw_requests_of(&after, &mut effect);
                Ok(effect)
            }
        }
    }
}

fn given(person: &Person, powers: &Powers) -> Person {
    Person { role: powers.role, groups: powers.groups.clone(), ..person.clone() }
}

fn saving(kind: &'static str, person: Person, nomination: Option<Nomination>) -> Effect {
    let payload = json!({ "person": person, "nomination": nomination });
    Effect::new(kind, payload, vec![Change::SavePerson(person, nomination)])
}

fn check_groups(powers: &Powers) -> Result<()> {
    if powers.groups.len() > MAX_GROUPS {
        return Err(Error::Invalid("a person is in at most 100 groups".to_owned()));
    }
    powers.groups.iter().try_for_each(|group| check_name(group))
}
