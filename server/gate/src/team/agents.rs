//! Agents and their tokens.

use countersign_core::hash::sha256;
use countersign_store::{Agent, Change};
use countersign_types::team::Handout;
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
