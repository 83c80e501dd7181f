//! Changes to people and agents. The operator makes them at the console; on the pages, each is signed.

mod agents;
mod enrolment;
mod freeze;
mod names;
mod people;
mod roster;

use countersign_core::statement::Signature;
use countersign_store::{Agent, Change, StoredPasskey};
use countersign_types::team::{Directive, Handout, Nomination, Powers, Session};
use countersign_types::view::Person;
use countersign_types::{Digest, PasskeyState, PersonId, PersonRole, Tenant, Timestamp};
use serde_json::Value;

pub use self::enrolment::Invitation;
pub(crate) use self::names::check_name;
use self::names::named;
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, views};

/// A tenant's people and agents at one epoch, and who wants to change them.
struct Team<'a> {
    gate: &'a Gate,
    tenant: &'a Tenant,
    epoch: i64,
    now: Timestamp,
    /// `None` for the operator.
    by: Option<Person>,
    people: Vec<(Person, Option<Nomination>)>,
    passkeys: Vec<StoredPasskey>,
    sessions: Vec<Session>,
    agents: Vec<Agent>,
}

/// What a directive comes to.
struct Effect {
    changes: Vec<Change>,
    kind: &'static str,
    /// An object.
    payload: Value,
    handout: Option<Handout>,
    /// What the tenant's channels are told.
    news: Option<String>,
}

impl Effect {
    fn new(kind: &'static str, payload: Value, changes: Vec<Change>) -> Self {
        Self { changes, kind, payload, handout: None, news: None }
    }

    /// Adds a member to the log entry's payload.
    fn record(&mut self, key: &str, value: Value) {
        if let Some(members) = self.payload.as_object_mut() {
            members.insert(key.to_owned(), value);
        }
    }

    /// Adds a sentence to the news.
    fn announce(&mut self, sentence: &str) {
        let earlier = self.news.take().map(|news| format!("{news}. ")).unwrap_or_default();
        self.news = Some(earlier + sentence);
    }
}

impl Gate {
    async fn team<'a>(&'a self, tenant: &'a Tenant, by: Option<PersonId>) -> Result<Team<'a>> {
        let (epoch, store, now) = (self.epoch(tenant).await?, self.store(), self.now());
        let people = store.people(tenant).await?;
        let signer = |id| {
            let (person, _) =
                people.iter().find(|(it, _)| it.id == id).ok_or(Error::SIGN_IN_FIRST)?;
            views::check_may_read(person).map(|()| person.clone())
        };
        Ok(Team {
            gate: self,
            tenant,
            epoch,
            now,
            by: by.map(signer).transpose()?,
            passkeys: store.passkeys(tenant).await?,
            sessions: store.sessions(tenant, self.host(), now).await?,
            agents: store.agents(tenant).await?,
            people,
        })
    }

    /// Says what is wrong with a directive before anyone is asked to sign it.
    pub(crate) async fn rehearse(&self, by: &Person, directive: &Directive) -> Result<()> {
        self.team(&by.tenant, Some(by.id)).await?.effect(directive).await.map(drop)
    }

    pub(crate) async fn direct(
        &self,
        tenant: &Tenant,
        signed: Option<(PersonId, &Signature)>,
        directive: &Directive,
    ) -> Result<Option<Handout>> {
        for _ in 0..ATTEMPTS {
            let team = self.team(tenant, signed.map(|(by, _)| by)).await?;
            let mut effect = team.effect(directive).await?;
            if let (Some(by), Some((_, signature))) = (&team.by, signed) {
                effect.record("by", by.name.clone().into());
                effect.record("signature", serde_json::json!(signature));
            }
            if team.apply(&effect).await? {
                // The open actions of a frozen agent end now, so that a new owner cannot revive them.
                let freezes = |change: &Change| matches!(change, Change::SaveOwner(agent) if agent.needs_owner);
                if effect.changes.iter().any(freezes) {
                    self.review_due(tenant, &*self.authority(tenant).await?, Timestamp::END)
                        .await?;
                }
                return Ok(effect.handout);
            }
        }
        Err(Error::Contended)
    }

    /// Returns the link or token, if the directive makes one.
    async fn operate(&self, tenant: &Tenant, directive: Directive) -> Result<String> {
        let handout = self.direct(tenant, None, &directive).await?;
        // No gate may be running to notice the change.
        if let Err(error) = Box::pin(self.remember_credentials()).await {
            tracing::warn!("a restore may not repeat this change: {error}");
        }
        Ok(handout.and_then(|it| it.secret).unwrap_or_default())
    }

    /// Returns a one-time enrolment link. Inviting someone again replaces their link.
    pub async fn invite(
        &self,
        tenant: &Tenant,
        name: &str,
        role: PersonRole,
        groups: &[String],
    ) -> Result<String> {
        let powers = Powers { role, groups: groups.to_vec() };
        self.operate(tenant, Directive::Invite { name: name.to_owned(), powers }).await
    }

    pub async fn revoke_person(&self, tenant: &Tenant, name: &str) -> Result<()> {
        let person = named("person", name, &self.people(tenant).await?, |it| &it.name)?.id;
        self.operate(tenant, Directive::RevokePerson { person }).await.map(drop)
    }

    /// Returns a one-time link for a passkey that replaces those which they have lost.
    pub async fn recover_person(&self, tenant: &Tenant, name: &str) -> Result<String> {
        let person = named("person", name, &self.people(tenant).await?, |it| &it.name)?.id;
        self.operate(tenant, Directive::Recover { person }).await
    }

    /// Returns the token. Only its hash is stored.
    pub async fn add_agent(
        &self,
        tenant: &Tenant,
        name: &str,
        role: &str,
        owner: Option<&str>,
    ) -> Result<String> {
        let (name, role, owner) = (name.to_owned(), role.to_owned(), owner.map(str::to_owned));
        self.operate(tenant, Directive::AddAgent { name, role, owner }).await
    }

    /// Returns the new token.
    pub async fn rotate_agent(&self, tenant: &Tenant, name: &str) -> Result<String> {
        let agent = named("agent", name, &self.agents(tenant).await?, |it| &it.name)?.id;
        self.operate(tenant, Directive::RotateAgent { agent }).await
    }

    pub async fn set_owner(&self, tenant: &Tenant, name: &str, owner: &str) -> Result<()> {
        let agent = named("agent", name, &self.agents(tenant).await?, |agent| &agent.name)?.id;
        self.operate(tenant, Directive::SetOwner { agent, owner: owner.to_owned() }).await.map(drop)
    }

    pub async fn revoke_agent(&self, tenant: &Tenant, name: &str) -> Result<()> {
        let agent = named("agent", name, &self.agents(tenant).await?, |it| &it.name)?.id;
        self.operate(tenant, Directive::RevokeAgent { agent }).await.map(drop)
    }
}

impl Team<'_> {
    async fn effect(&self, directive: &Directive) -> Result<Effect> {
        // Everyone looks after their own passkeys and sessions. All else is an admin's.
        let own = self.by.as_ref().map(|by| by.id);
        let is_own = match directive {
            Directive::AddPasskey => true,
            Directive::RemovePasskey { passkey } => Some(self.passkey(*passkey)?.person) == own,
            Directive::EndSession { session } => Some(self.session(*session)?.person) == own,
            _ => false,
        };
        if !is_own && self.by.as_ref().is_some_and(|by| !by.is_admin()) {
            return Err(Error::Forbidden("only an admin can do that".to_owned()));
        }
        match directive {
            Directive::Invite { name, powers } => self.invite(name, powers),
            Directive::SetPowers { person, powers } => self.set_powers(*person, powers),
            Directive::Confirm { person, powers } => self.confirm(*person, powers),
            Directive::RevokePerson { person } => self.revoke_person(*person),
            Directive::Recover { person } => self.recover(*person),
            Directive::AddPasskey => self.add_passkey(),
            Directive::ConfirmPasskey { passkey } => self.confirm_passkey(*passkey),
            Directive::RemovePasskey { passkey } => self.remove_passkey(*passkey),
            Directive::EndSession { session } => self.end_session(*session),
            Directive::AddAgent { name, role, owner } => self.add_agent(name, role, owner).await,
            Directive::RotateAgent { agent } => self.rotate_agent(*agent),
            Directive::RevokeAgent { agent } => self.revoke_agent(*agent),
            Directive::SetOwner { agent, owner } => self.set_owner(*agent, owner).await,
            Directive::Thaw(target) => self.thaw(target).await,
        }
    }

    /// False if another change came first.
    async fn apply(&self, effect: &Effect) -> Result<bool> {
        let Effect { changes, kind, payload, news, .. } = effect;
        let page = if kind.starts_with("person.") { "people" } else { "agents" };
        let news = news.as_deref().map(|text| (text, page));
        self.gate.change_telling((self.tenant, self.epoch), changes, (kind, payload), news).await
    }

    fn person(&self, id: PersonId) -> Result<&(Person, Option<Nomination>)> {
        self.people.iter().find(|(it, _)| it.id == id).ok_or_else(|| missing("person"))
    }

    fn passkey(&self, id: Digest) -> Result<&StoredPasskey> {
        self.passkeys.iter().find(|it| it.id == id).ok_or_else(|| missing("passkey"))
    }

    fn session(&self, id: Digest) -> Result<&Session> {
        self.sessions.iter().find(|it| it.id == id).ok_or_else(|| missing("session"))
    }

    fn admins(&self) -> impl Iterator<Item = &Person> {
        self.people.iter().map(|(person, _)| person).filter(|person| person.is_admin())
    }

    /// Those with which a person can sign at the gate's present address.
    fn working_passkeys(&self, person: PersonId) -> impl Iterator<Item = &StoredPasskey> {
        let works =
            |it: &StoredPasskey| it.state == PasskeyState::Active && it.host == self.gate.host();
        self.passkeys.iter().filter(move |it| it.person == person && works(it))
    }
}

fn missing(what: &str) -> Error {
    Error::NotFound(format!("there is no such {what}"))
}
