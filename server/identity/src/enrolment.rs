//! Enrols, recovers and removes passkeys, and ends sessions.
//!
//! Every passkey is enrolled through a one-time link: an invitation, a link that a person makes for
//! another device, or a recovery link.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use countersign_core::event::{
    AuditEvent, LinkIssued, PasskeyChange, PasskeyEnrolled, SessionChange,
};
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_runtime::{Attempt, Error, Result, random, retry_on_conflict};
use countersign_store::{EnrolmentLink, StoredPasskey, TenantChange};
use countersign_types::format::format_duration;
use countersign_types::team::OneTimeSecret;
use countersign_types::view::Person;
use countersign_types::{Digest, PasskeyState, PersonId, PersonState, Tenant};
use qrcode::{Color, QrCode};
use serde_json::json;
use webauthn_rs::prelude::Passkey;

use crate::Identity;
use crate::team::{TeamSnapshot, TeamUpdate};

/// How long an invitation or a recovery link works.
const LINK_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a link works that a person makes for another device.
const DEVICE_LINK_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// How long a recovered passkey waits for an admin before it becomes active by itself.
pub(crate) const RECOVERY_DELAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_PASSKEYS: usize = 20;
/// The blank margin that a scanner needs around a QR code, in modules.
const QR_QUIET_ZONE: usize = 4;

/// Why an enrolment link is made.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LinkPurpose {
    Invitation,
    AnotherDevice,
    Recovery,
}

/// The person whom an enrolment link is for, and whether the link is for a recovery.
pub struct Invitation {
    pub person: Person,
    pub is_recovery: bool,
}

/// What has become of a passkey that was just enrolled.
pub enum Enrolled {
    /// The passkey with this id works at once.
    Active(Digest),
    /// The passkey came by recovery, and must wait. The value has the note to show to the person.
    Waiting(OneTimeSecret),
}

impl Identity {
    /// Returns the invitation that a link's secret belongs to. This does not use up the link.
    pub async fn invitation(&self, secret: &str) -> Result<Invitation> {
        self.invitation_by_hash(sha256(secret)).await
    }

    async fn invitation_by_hash(&self, link_hash: Digest) -> Result<Invitation> {
        let found = self.store.find_person_by_link(link_hash, self.clock.now()).await?;
        found.map(|(person, is_recovery)| Invitation { person, is_recovery }).ok_or_else(|| {
            Error::NotFound("this link has been used, or has expired; ask for a new one".to_owned())
        })
    }

    /// Enrols a passkey, which uses up the link.
    pub(crate) async fn enrol_passkey(
        &self,
        link_hash: Digest,
        passkey: &Passkey,
        device: &str,
    ) -> Result<Enrolled> {
        let tenant = self.invitation_by_hash(link_hash).await?.person.tenant;
        let id = sha256(passkey.cred_id());
        retry_on_conflict(|| async {
            let team = self.load_team(&tenant, None).await?;
            let invitation = self.invitation_by_hash(link_hash).await?;
            if self.store.load_passkey(id).await?.is_some() {
                return Err(Error::Conflict("this passkey has been enrolled before".to_owned()));
            }
            let update = team.enrol(invitation, id, passkey, device)?;
            let is_saved = team.apply(&update).await?;
            Ok(Attempt::done_if(
                is_saved,
                update.secret.map_or(Enrolled::Active(id), Enrolled::Waiting),
            ))
        })
        .await
    }

    /// Activates each recovered passkey that has waited for 24 hours.
    pub async fn complete_recoveries(&self, tenant: &Tenant) -> Result<()> {
        for (passkey, _, since) in self.store.list_pending_recoveries(tenant).await? {
            if self.clock.now() < since + RECOVERY_DELAY {
                continue;
            }
            retry_on_conflict(|| async {
                let team = self.load_team(tenant, None).await?;
                // Another gate may have activated the passkey meanwhile.
                let Ok(update) = team.confirm_passkey(passkey) else {
                    return Ok(Attempt::Done(()));
                };
                Ok(Attempt::done_if(team.apply(&update).await?, ()))
            })
            .await?;
        }
        Ok(())
    }

    /// Fails unless `passkey` is active. Completes any recoveries that are due first, because this
    /// passkey may be one of them.
    pub(crate) async fn check_passkey_active(&self, passkey: &StoredPasskey) -> Result<()> {
        if passkey.state == PasskeyState::Active {
            return Ok(());
        }
        self.complete_recoveries(&passkey.tenant).await?;
        let left = format_duration(self.clock.now().until(passkey.added_at + RECOVERY_DELAY));
        Err(Error::Forbidden(
            match self.store.load_passkey(passkey.id).await?.map(|stored| stored.state) {
                Some(PasskeyState::Active) => return Ok(()),
                Some(PasskeyState::Waiting) => {
                    format!("this passkey works once an admin has confirmed it, or else in {left}")
                }
                _ => "this passkey has been revoked".to_owned(),
            },
        ))
    }

    /// Returns the names of the admins, if none of them has a passkey for the gate's current host
    /// name. Otherwise returns an empty list.
    pub async fn locked_out_admins(&self, tenant: &Tenant) -> Result<Vec<String>> {
        let team = self.load_team(tenant, None).await?;
        Ok(team
            .admins()
            .filter(|_| team.are_admins_locked_out())
            .map(|admin| admin.name.clone())
            .collect())
    }
}

impl TeamSnapshot<'_> {
    /// Returns whether no admin has an active passkey for the gate's current host name.
    fn are_admins_locked_out(&self) -> bool {
        self.admins().all(|admin| self.working_passkeys(admin.id).next().is_none())
    }

    /// Enrols a passkey. A newcomer waits for confirmation unless there is no admin yet, and a
    /// recovered passkey waits unless all admins are locked out.
    fn enrol(
        &self,
        Invitation { mut person, is_recovery }: Invitation,
        id: Digest,
        passkey: &Passkey,
        device: &str,
    ) -> Result<TeamUpdate> {
        let mut changes = vec![TenantChange::SetLink(person.id, None)];
        let mut shown = None;
        let notification;
        let name = person.name.clone();
        let host = self.identity.public_url.host();
        let mut state = PasskeyState::Active;
        if person.state == PersonState::Invited {
            let needs_confirmation = self.admins().next().is_some();
            person.state =
                if needs_confirmation { PersonState::Unconfirmed } else { PersonState::Active };
            let pending = self.person(person.id)?.1.clone().filter(|_| needs_confirmation);
            if pending.as_ref().is_some_and(|pending| !self.is_requested_by_admin(pending)) {
                let cause = "whoever invited you is no longer an admin; ask for a new link";
                return Err(Error::Forbidden(cause.to_owned()));
            }
            changes.push(TenantChange::SavePerson(person.clone(), pending));
            notification = needs_confirmation
                .then(|| format!("{name} has made a passkey, and waits for an admin"));
        } else if is_recovery && person.is_admin() && self.are_admins_locked_out() {
            // No admin can confirm this passkey. No lost passkey works on this host either, so
            // there is nothing to wait for.
            notification = Some(format!("{name} has made the first admin's passkey for {host}"));
        } else if is_recovery {
            state = PasskeyState::Waiting;
            notification = Some(format!(
                "A new passkey for {name} replaces theirs in 24 hours, unless it is removed"
            ));
            let note = "Your passkey is ready. You can sign in with it once another admin has \
                confirmed it on the People page, or else in 24 hours.";
            shown = Some(OneTimeSecret { note: note.to_owned(), secret: None, qr_code: None });
        } else {
            notification = Some(format!("{name} has added a passkey"));
        }
        changes.push(TenantChange::AddPasskey(StoredPasskey {
            id,
            tenant: person.tenant.clone(),
            person: person.id,
            passkey: json::text(passkey).to_string(),
            host: host.to_owned(),
            device: device.to_owned(),
            state,
            added_at: self.now,
        }));
        let event = AuditEvent::PersonEnrolled(PasskeyEnrolled {
            person,
            passkey: json!(passkey),
            passkeys: BTreeMap::from([(id, state)]),
            host: host.to_owned(),
            device: device.to_owned(),
            is_recovery,
        });
        Ok(TeamUpdate { notification, secret: shown, ..TeamUpdate::new(event, changes) })
    }

    /// Makes a link with which the signer can enrol a passkey on another device.
    pub(crate) fn add_passkey(&self) -> Result<TeamUpdate> {
        let person = self.signer.as_ref().ok_or(Error::SIGN_IN_FIRST)?;
        if self.working_passkeys(person.id).count() >= MAX_PASSKEYS {
            return Err(Error::Conflict("a person has at most 20 passkeys; remove one".to_owned()));
        }
        let update =
            TeamUpdate::new(AuditEvent::DeviceLinkIssued(self.link_issued(person)), Vec::new());
        let note = "Scan this with your phone, or open the link on the other device. It works once, for 10 minutes.";
        self.with_link(update, person.id, LinkPurpose::AnotherDevice, note.to_owned())
    }

    /// Makes a recovery link for a person who has lost their passkeys. Only the operator may do
    /// this.
    pub(crate) fn start_recovery(&self, id: PersonId) -> Result<TeamUpdate> {
        let (person, _) = self.person(id)?;
        if self.signer.is_some() {
            return Err(Error::Forbidden(
                "only the operator may start a recovery, on the command line".to_owned(),
            ));
        } else if !person.is_active() {
            let Person { name, state, .. } = person;
            let first = if *state == PersonState::Unconfirmed { "revoke them, and " } else { "" };
            return Err(Error::Conflict(format!(
                "only an active person can be recovered, and `{name}` is {state}; {first}invite them again for a new link"
            )));
        }
        let notification = Some(format!("The operator has started a recovery for {}", person.name));
        let update =
            TeamUpdate::new(AuditEvent::RecoveryStarted(self.link_issued(person)), Vec::new());
        self.with_link(
            TeamUpdate { notification, ..update },
            id,
            LinkPurpose::Recovery,
            String::new(),
        )
    }

    /// Completes a recovery: activates the waiting passkey, and removes those that it replaces.
    pub(crate) fn confirm_passkey(&self, id: Digest) -> Result<TeamUpdate> {
        let passkey = self.passkey(id)?;
        if passkey.state != PasskeyState::Waiting {
            return Err(Error::Conflict("that passkey is not waiting for confirmation".to_owned()));
        } else if self.signer.as_ref().is_some_and(|by| by.id == passkey.person) {
            return Err(Error::Forbidden("another admin must confirm your recovery".to_owned()));
        }
        // If the person has no passkey for this host, the gate has moved and they have lost none.
        // Their passkeys for the old host stay.
        let has_lost = self.working_passkeys(passkey.person).next().is_some();
        let others =
            self.passkeys.iter().filter(|other| other.person == passkey.person && other.id != id);
        let lost = others.filter(|other| has_lost || other.state == PasskeyState::Waiting);
        let states =
            lost.map(|other| (other.id, PasskeyState::Removed)).chain([(id, PasskeyState::Active)]);
        let update = self.set_passkey_states(
            AuditEvent::RecoveryCompleted,
            passkey.person,
            states.collect(),
        )?;
        let notification =
            format!("{} has a new passkey, by recovery", self.person(passkey.person)?.0.name);
        Ok(TeamUpdate { notification: Some(notification), ..update })
    }

    /// Removes a passkey, unless it is the person's only working one.
    pub(crate) fn remove_passkey(&self, id: Digest) -> Result<TeamUpdate> {
        let person = self.passkey(id)?.person;
        let active = self
            .passkeys
            .iter()
            .filter(|passkey| passkey.person == person && passkey.state == PasskeyState::Active);
        if self.working_passkeys(person).map(|passkey| passkey.id).eq([id])
            || active.map(|passkey| passkey.id).eq([id])
        {
            let only = "that is the only passkey; add another first, or revoke the person";
            return Err(Error::Conflict(only.to_owned()));
        }
        self.set_passkey_states(
            AuditEvent::PasskeyRemoved,
            person,
            vec![(id, PasskeyState::Removed)],
        )
    }

    pub(crate) fn end_session(&self, id: Digest) -> Result<TeamUpdate> {
        let session = self.session(id)?;
        let ended = SessionChange {
            person: self.person(session.person)?.0.clone(),
            device: session.device.clone(),
            signed: self.signature.clone(),
        };
        Ok(TeamUpdate::new(
            AuditEvent::SessionEnded(ended),
            vec![TenantChange::EndSession(id), TenantChange::SetLink(session.person, None)],
        ))
    }

    /// Sets the states of some of a person's passkeys. Also cancels the person's link, which may
    /// have been requested with a passkey that is now removed.
    fn set_passkey_states(
        &self,
        to_event: fn(PasskeyChange) -> AuditEvent,
        person: PersonId,
        states: Vec<(Digest, PasskeyState)>,
    ) -> Result<TeamUpdate> {
        let event = to_event(PasskeyChange {
            person: self.person(person)?.0.clone(),
            passkeys: states.iter().copied().collect(),
            signed: self.signature.clone(),
        });
        let changes =
            states.into_iter().map(|(id, state)| TenantChange::SetPasskeyState(id, state));
        Ok(TeamUpdate::new(event, changes.chain([TenantChange::SetLink(person, None)]).collect()))
    }

    fn link_issued(&self, person: &Person) -> LinkIssued {
        LinkIssued { person: person.clone(), signed: self.signature.clone() }
    }

    /// Adds a new one-time link for `person` to `update`. The link replaces any earlier one.
    pub(crate) fn with_link(
        &self,
        mut update: TeamUpdate,
        person: PersonId,
        purpose: LinkPurpose,
        note: String,
    ) -> Result<TeamUpdate> {
        let lifetime = match purpose {
            LinkPurpose::Invitation | LinkPurpose::Recovery => LINK_LIFETIME,
            LinkPurpose::AnotherDevice => DEVICE_LINK_LIFETIME,
        };
        let is_recovery = purpose == LinkPurpose::Recovery;
        let secret = random::secret();
        let link =
            EnrolmentLink { hash: sha256(&secret), is_recovery, expires_at: self.now + lifetime };
        update.changes.push(TenantChange::SetLink(person, Some(link)));
        let url = self.identity.public_url.page(&format!("enrol/{secret}"));
        let shown = OneTimeSecret { note, qr_code: Some(qr_code(&url)?), secret: Some(url) };
        Ok(TeamUpdate { secret: Some(shown), ..update })
    }
}

/// Returns the QR code of `text`, as its width in modules and an SVG path.
fn qr_code(text: &str) -> Result<(usize, String)> {
    let code = QrCode::new(text).map_err(Error::internal)?;
    let width = code.width();
    let mut path = String::new();
    for (index, _) in
        code.into_colors().iter().enumerate().filter(|(_, color)| **color == Color::Dark)
    {
        let (x, y) = (index % width + QR_QUIET_ZONE, index / width + QR_QUIET_ZONE);
        write!(path, "M{x} {y}h1v1h-1z").map_err(Error::internal)?;
    }
    Ok((width + 2 * QR_QUIET_ZONE, path))
}
