//! Agents and their tokens.

use countersign_core::hash::sha256;
use countersign_store::{Agent, Change};
use countersign_types::team::{Handout, Target};
use countersign_types::view::Person;
use countersign_types::{AgentId, Digest};
use serde_json::json;

use super::{Effect, Team, check_name, missing, named};
use crate::{Error, Result, random};

/// Lets secret scanners, and people, tell a token on sight.
const TOKEN_PREFIX: &str = "csa_";

impl Team<'_> {
    pub(super) async fn add_agent(
        &self,
        name: &str,
        role: &str,
        owner: &Option<String>,
    ) -> Result<Effect> {
        [name].into_iter().chain(owner.as_deref()).try_for_each(check_name)?;
        if self.agents.iter().any(|other| other.name == name) {
            let taken = format!("there is already an agent `{name}`; rotate it for a new token");
            return Err(Error::Conflict(taken));
        }
        if let Some(owner) = owner
            && self.people.iter().all(|(person, _)| person.name != *owner)
            && self.gate.store().has_revoked(self.tenant, owner).await?
        {
            return Err(Error::Conflict(format!(
                "`{owner}` has been revoked, and cannot own an agent"
            )));
        }
        // The operator may name a role whose policy is yet to be installed.
        if self.by.is_some() {
            let roles = self.gate.installed_roles(self.tenant).await?.unwrap_or_default();
            named("role", role, &roles, |it| it)?;
        }
        let agent = Agent {
            tenant: self.tenant.clone(),
            id: AgentId(random::id(self.now)),
            name: name.to_owned(),
            role: role.to_owned(),
            owner: owner.clone(),
            needs_owner: false,
        };
        Ok(self.with_token("agent.added", &agent, |token_hash| Change::AddAgent {
            agent: agent.clone(),
            token_hash,
        }))
    }

    pub(super) fn rotate_agent(&self, id: AgentId) -> Result<Effect> {
        Ok(self.with_token("agent.rotated", self.agent(id)?, |hash| Change::RotateAgent(id, hash)))
    }

    pub(super) fn revoke_agent(&self, id: AgentId) -> Result<Effect> {
        let agent = self.agent(id)?;
        let change = Change::RevokeAgent(agent.clone());
        Ok(Effect::new("agent.revoked", json!({ "agent": agent }), vec![change]))
    }

    /// Gives an agent a new owner, which ends the freeze of one that had lost its owner.
    pub(super) async fn set_owner(&self, id: AgentId, owner: &str) -> Result<Effect> {
        let before = self.agent(id)?;
        let (person, _) = named("person", owner, &self.people, |(person, _)| &person.name)?;
        if !person.is_active() {
            let state = person.state;
            return Err(Error::Conflict(format!(
                "`{owner}` is {state}, and cannot own an agent yet"
            )));
        }
        let agent = Agent { owner: Some(owner.to_owned()), needs_owner: false, ..before.clone() };
        // They were given to an agent that someone else answered for.
        let mut changes = self.end_grants_of(&Target::Agent(agent.name.clone())).await?;
        let payload = json!({ "agent": agent, "former_owner": before.owner });
        let news = Some(format!("{owner} now owns agent {}", agent.name));
        changes.push(Change::SaveOwner(agent));
        Ok(Effect { news, ..Effect::new("agent.reassigned", payload, changes) })
    }

    /// Adds to the revocation of `owner` a freeze of each of their agents.
    pub(super) fn freeze_agents_of(&self, owner: &Person, revocation: &mut Effect) {
        let is_theirs = |agent: &&Agent| {
            agent
                .owner
                .as_ref()
                .is_some_and(|name| name.to_lowercase() == owner.name.to_lowercase())
        };
        let theirs = Vec::from_iter(self.agents.iter().filter(is_theirs));
        if theirs.is_empty() {
            return;
        }
        let names = Vec::from_iter(theirs.iter().map(|agent| agent.name.as_str()));
        revocation.record("frozen_agents", json!(names));
        revocation.announce(&format!(
            "The agents of {} are frozen until each has a new owner: {}",
            owner.name,
            names.join(", ")
        ));
        let freeze =
            |agent: &Agent| Change::SaveOwner(Agent { needs_owner: true, ..agent.clone() });
        revocation.changes.extend(theirs.into_iter().map(freeze));
    }

    fn agent(&self, id: AgentId) -> Result<&Agent> {
        self.agents.iter().find(|it| it.id == id).ok_or_else(|| missing("agent"))
    }

    /// Whoever holds a token can ask for what they may then sign, so the other admins are told.
    fn with_token(
        &self,
        kind: &'static str,
        agent: &Agent,
        change: impl FnOnce(Digest) -> Change,
    ) -> Effect {
        let (token, name) = (format!("{TOKEN_PREFIX}{}", random::secret()), &agent.name);
        let effect = Effect::new(kind, json!({ "agent": agent }), vec![change(sha256(&token))]);
        let note = format!("This is the only token of {name}. Copy it now: it is not shown again.");
        let owner = agent.owner.as_deref().unwrap_or("nobody");
        let news = self
            .by
            .as_ref()
            .map(|by| format!("{} has a new token for agent {name}, which {owner} owns", by.name));
        Effect { handout: Some(Handout { note, secret: Some(token), code: None }), news, ..effect }
    }
}
