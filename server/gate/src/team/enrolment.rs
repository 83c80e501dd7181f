//! Passkeys come by one-time links: an invitation, a person's own for another device, or a recovery.

use std::fmt::Write;
use std::time::Duration;

use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_store::{Change, Link, StoredPasskey};
use countersign_types::team::Handout;
use countersign_types::view::Person;
use countersign_types::words::span;
use countersign_types::{Digest, PasskeyState, PersonId, PersonState, Tenant, Timestamp};
use qrcode::{Color, QrCode};
use serde_json::json;
use webauthn_rs::prelude::Passkey;

use super::{Effect, Team};
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, random};

pub(super) const LINK_LASTS: Duration = Duration::from_secs(24 * 60 * 60);
const OWN_LINK_LASTS: Duration = Duration::from_secs(10 * 60);
pub(super) const RECOVERY_WAITS: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_PASSKEYS: usize = 20;
/// The blank margin that a scanner needs, in modules.
const QUIET_ZONE: usize = 4;

/// Whom a link is for.
pub struct Invitation {
    pub person: Person,
    pub is_recovery: bool,
}

impl Gate {
    /// Looking does not use the link up.
    pub async fn invitation(&self, secret: &str) -> Result<Invitation> {
        self.invitation_by(sha256(secret)).await
    }

    async fn invitation_by(&self, link: Digest) -> Result<Invitation> {
        let found = self.store().person_with_link(link, self.now()).await?;
        found.map(|(person, is_recovery)| Invitation { person, is_recovery }).ok_or_else(|| {
            Error::NotFound("this link has been used, or has expired; ask for a new one".to_owned())
        })
    }

    /// Returns the passkey's id, or what to tell a person whose passkey must wait.
    pub(crate) async fn enrol(
        &self,
        link: Digest,
        passkey: &Passkey,
        device: &str,
    ) -> Result<std::result::Result<Digest, Handout>> {
        let (tenant, id) =
            (self.invitation_by(link).await?.person.tenant, sha256(passkey.cred_id()));
        for _ in 0..ATTEMPTS {
            let team = self.team(&tenant, None).await?;
            let invitation = self.invitation_by(link).await?;
            if self.store().passkey(id).await?.is_some() {
                return Err(Error::Conflict("this passkey has been enrolled before".to_owned()));
            }
            let effect = team.enrol(invitation, id, passkey, device)?;
            if team.apply(&effect).await? {
                return Ok(effect.handout.map_or(Ok(id), Err));
            }
        }
        Err(Error::Contended)
    }

    /// Lets each recovery that has waited its time take effect.
    pub(crate) async fn complete_recoveries(&self, tenant: &Tenant) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let is_due = |(_, _, since): &(_, _, Timestamp)| *since + RECOVERY_WAITS <= self.now();
            let Some((passkey, ..)) =
                self.store().recovering(tenant).await?.into_iter().find(is_due)
            else {
                return Ok(());
            };
            let team = self.team(tenant, None).await?;
            // Another gate may have done it meanwhile.
            if let Ok(effect) = team.confirm_passkey(passkey) {
                team.apply(&effect).await?;
            }
        }
        Err(Error::Contended)
    }

    pub(crate) async fn check_in_force(&self, passkey: &StoredPasskey) -> Result<()> {
        if passkey.state == PasskeyState::Active {
            return Ok(());
        }
        self.complete_recoveries(&passkey.tenant).await?;
        let left = span(self.now().until(passkey.added_at + RECOVERY_WAITS));
        Err(Error::Forbidden(match self.store().passkey(passkey.id).await?.map(|it| it.state) {
            Some(PasskeyState::Active) => return Ok(()),
            Some(PasskeyState::Waiting) => {
                format!("this passkey works once an admin has confirmed it, or else in {left}")
            }
            _ => "this passkey has been revoked".to_owned(),
        }))
    }

    /// The admins, if none of them has a passkey for the gate's present host name.
    pub async fn stranded_admins(&self, tenant: &Tenant) -> Result<Vec<String>> {
        let team = self.team(tenant, None).await?;
        Ok(team.admins().filter(|_| team.is_stranded()).map(|it| it.name.clone()).collect())
    }
}

impl Team<'_> {
    fn is_stranded(&self) -> bool {
        self.admins().all(|admin| self.working_passkeys(admin.id).next().is_none())
    }

    fn enrol(
        &self,
        Invitation { mut person, is_recovery }: Invitation,
        id: Digest,
        passkey: &Passkey,
        device: &str,
    ) -> Result<Effect> {
        let (mut changes, mut handout) = (vec![Change::SetLink(person.id, None)], None);
        let news;
        let (name, host) = (person.name.clone(), self.gate.host());
        let mut state = PasskeyState::Active;
        if person.state == PersonState::Invited {
            let waits = self.admins().next().is_some();
            person.state = if waits { PersonState::Unconfirmed } else { PersonState::Active };
            let nomination = self.person(person.id)?.1.clone().filter(|_| waits);
            if nomination.as_ref().is_some_and(|nomination| !self.is_from_admin(nomination)) {
                let cause = "whoever invited you is no longer an admin; ask for a new link";
                return Err(Error::Forbidden(cause.to_owned()));
            }
            changes.push(Change::SavePerson(person.clone(), nomination));
            news = waits.then(|| format!("{name} has made a passkey, and waits for an admin"));
        } else if is_recovery && person.is_admin() && self.is_stranded() {
            // Nobody could confirm it, and no lost passkey works here.
            news = Some(format!("{name} has made the first admin's passkey for {host}"));
        } else if is_recovery {
            state = PasskeyState::Waiting;
            news = Some(format!(
                "A new passkey for {name} replaces theirs in 24 hours, unless it is removed"
            ));
            let note = "Your passkey is ready. You can sign in with it once another admin has \
                confirmed it on the People page, or else in 24 hours.";
            handout = Some(Handout { note: note.to_owned(), secret: None, code: None });
        } else {
            news = Some(format!("{name} has added a passkey"));
        }
        changes.push(Change::AddPasskey(StoredPasskey {
            id,
            tenant: person.tenant.clone(),
            person: person.id,
            passkey: json::text(passkey).to_string(),
            host: host.to_owned(),
            device: device.to_owned(),
            state,
            added_at: self.now,
        }));
        let payload = json!({
            "person": person, "passkey": passkey, "passkeys": { id.to_string(): state },
            "host": host, "device": device, "is_recovery": is_recovery,
        });
        Ok(Effect { news, handout, ..Effect::new("person.enrolled", payload, changes) })
    }

    pub(super) fn add_passkey(&self) -> Result<Effect> {
        let person = self.by.as_ref().ok_or(Error::SIGN_IN_FIRST)?;
        if self.working_passkeys(person.id).count() >= MAX_PASSKEYS {
            return Err(Error::Conflict("a person has at most 20 passkeys; remove one".to_owned()));
        }
        let effect = Effect::new("person.linked", json!({ "person": person }), Vec::new());
        let note = "Scan this with your phone, or open the link on the other device. It works once, for 10 minutes.";
        self.with_link(effect, person.id, (OWN_LINK_LASTS, false), note.to_owned())
    }

    pub(super) fn recover(&self, id: PersonId) -> Result<Effect> {
        let (person, _) = self.person(id)?;
        if self.by.is_some() {
            return Err(Error::Forbidden("a recovery starts at the console".to_owned()));
        } else if !person.is_active() {
            let Person { name, state, .. } = person;
            let first = if *state == PersonState::Unconfirmed { "revoke them, and " } else { "" };
            return Err(Error::Conflict(format!("`{name}` is {state}; {first}invite them again")));
        }
        let news = Some(format!("The operator has started a recovery for {}", person.name));
        let effect = Effect::new("person.recovering", json!({ "person": person }), Vec::new());
        self.with_link(Effect { news, ..effect }, id, (LINK_LASTS, true), String::new())
    }

    pub(super) fn confirm_passkey(&self, id: Digest) -> Result<Effect> {
        let passkey = self.passkey(id)?;
        if passkey.state != PasskeyState::Waiting {
            return Err(Error::Conflict("that passkey does not wait".to_owned()));
        } else if self.by.as_ref().is_some_and(|by| by.id == passkey.person) {
            return Err(Error::Forbidden("another admin must confirm your recovery".to_owned()));
        }
        // One who has no passkey for this host has lost none: the gate has moved.
        let has_lost = self.working_passkeys(passkey.person).next().is_some();
        let others = self.passkeys.iter().filter(|it| it.person == passkey.person && it.id != id);
        let lost = others.filter(|it| has_lost || it.state == PasskeyState::Waiting);
        let states =
            lost.map(|it| (it.id, PasskeyState::Removed)).chain([(id, PasskeyState::Active)]);
        let effect = self.setting("person.recovered", passkey.person, states.collect())?;
        let news =
            format!("{} has a new passkey, by recovery", self.person(passkey.person)?.0.name);
        Ok(Effect { news: Some(news), ..effect })
    }

    pub(super) fn remove_passkey(&self, id: Digest) -> Result<Effect> {
        let person = self.passkey(id)?.person;
        let active = self
            .passkeys
            .iter()
            .filter(|it| it.person == person && it.state == PasskeyState::Active);
        if self.working_passkeys(person).map(|it| it.id).eq([id]) || active.map(|it| it.id).eq([id])
        {
            let only = "that is the only passkey; add another first, or revoke the person";
            return Err(Error::Conflict(only.to_owned()));
        }
        self.setting("person.passkey_removed", person, vec![(id, PasskeyState::Removed)])
    }

    pub(super) fn end_session(&self, id: Digest) -> Result<Effect> {
        let session = self.session(id)?;
        let payload = json!({ "person": self.person(session.person)?.0, "device": session.device });
        Ok(Effect::new(
            "session.ended",
            payload,
            vec![Change::EndSession(id), Change::SetLink(session.person, None)],
        ))
    }

    /// It also ends the person's link, which a passkey that is now removed may have asked for.
    fn setting(
        &self,
        kind: &'static str,
        person: PersonId,
        states: Vec<(Digest, PasskeyState)>,
    ) -> Result<Effect> {
        let logged: std::collections::BTreeMap<_, _> = states.iter().copied().collect();
        let payload = json!({ "person": self.person(person)?.0, "passkeys": logged });
        let changes = states.into_iter().map(|(id, state)| Change::SetPasskey(id, state));
        Ok(Effect::new(kind, payload, changes.chain([Change::SetLink(person, None)]).collect()))
    }

    pub(super) fn with_link(
        &self,
        mut effect: Effect,
        person: PersonId,
        (lasts, is_recovery): (Duration, bool),
        note: String,
    ) -> Result<Effect> {
        let secret = random::secret();
        let link = Link { hash: sha256(&secret), is_recovery, expires_at: self.now + lasts };
        effect.changes.push(Change::SetLink(person, Some(link)));
        let url = format!("{}enrol/{secret}", self.gate.0.public_url);
        let handout = Handout { note, code: Some(qr_code(&url)?), secret: Some(url) };
        Ok(Effect { handout: Some(handout), ..effect })
    }
}

fn qr_code(text: &str) -> Result<(usize, String)> {
    let code = QrCode::new(text).map_err(Error::internal)?;
    let (width, mut path) = (code.width(), String::new());
    for (index, _) in code.into_colors().iter().enumerate().filter(|(_, it)| **it == Color::Dark) {
        let (x, y) = (index % width + QUIET_ZONE, index / width + QUIET_ZONE);
        write!(path, "M{x} {y}h1v1h-1z").map_err(Error::internal)?;
    }
    Ok((width + 2 * QUIET_ZONE, path))
}
