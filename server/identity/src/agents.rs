//! Adds and revokes agents, rotates their tokens, and changes their owners.

use countersign_core::event::{AgentChange, AgentReassigned, AuditEvent};
use countersign_core::hash::sha256;
use countersign_runtime::{Error, Result, random};
use countersign_store::{Agent, TenantChange};
use countersign_types::team::{FreezeTarget, OneTimeSecret};
use countersign_types::view::Person;
use countersign_types::{AgentId, Digest};

use crate::commands::AccessRules;
use crate::names::{check_name, find_by_name};
use crate::team::{TeamSnapshot, TeamUpdate, no_such};

/// The start of every agent token. It lets people and secret scanners recognise a token.
const TOKEN_PREFIX: &str = "csa_";

impl TeamSnapshot<'_> {
    pub(crate) async fn add_agent(
        &self,
        name: &str,
        role: &str,
        owner: &Option<String>,
        rules: &dyn AccessRules,
    ) -> Result<TeamUpdate> {
        [name].into_iter().chain(owner.as_deref()).try_for_each(check_name)?;
        if self.agents.iter().any(|other| other.name == name) {
            let taken = format!("there is already an agent `{name}`; rotate it for a new token");
            return Err(Error::Conflict(taken));
        }
        if let Some(owner) = owner
            && self.people.iter().all(|(person, _)| person.name != *owner)
            && self.identity.store.has_revoked_person(self.tenant, owner).await?
        {
            return Err(Error::Conflict(format!(
                "`{owner}` has been revoked, and cannot own an agent"
            )));
        }
        // Only the operator may name a role that the installed policy does not have yet.
        if self.signer.is_some() {
            let roles = rules.role_names(self.tenant).await?;
            find_by_name("role", role, &roles, |role_name| role_name)?;
        }
        let agent = Agent {
            tenant: self.tenant.clone(),
            id: AgentId(random::id(self.now)),
            name: name.to_owned(),
            role: role.to_owned(),
            owner: owner.clone(),
            needs_owner: false,
        };
        Ok(self.issue_token(AuditEvent::AgentAdded, &agent, |token_hash| TenantChange::AddAgent {
            agent: agent.clone(),
            token_hash,
        }))
    }

    pub(crate) fn rotate_agent(&self, id: AgentId) -> Result<TeamUpdate> {
        Ok(self.issue_token(AuditEvent::AgentRotated, self.agent(id)?, |hash| {
            TenantChange::RotateAgent(id, hash)
        }))
    }

    pub(crate) fn revoke_agent(&self, id: AgentId) -> Result<TeamUpdate> {
        let agent = self.agent(id)?;
        let change = TenantChange::RevokeAgent(agent.clone());
        Ok(TeamUpdate::new(AuditEvent::AgentRevoked(self.agent_change(agent)), vec![change]))
    }

    /// Gives an agent a new owner, and ends its grants. If the agent was frozen because its owner
    /// was revoked, that freeze ends.
    pub(crate) async fn set_owner(
        &self,
        id: AgentId,
        owner: &str,
        rules: &dyn AccessRules,
    ) -> Result<TeamUpdate> {
        let before = self.agent(id)?;
        let (person, _) = find_by_name("person", owner, &self.people, |(person, _)| &person.name)?;
        if !person.is_active() {
            let state = person.state;
            return Err(Error::Conflict(format!(
                "`{owner}` is {state}, and cannot own an agent yet"
            )));
        }
        let agent = Agent { owner: Some(owner.to_owned()), needs_owner: false, ..before.clone() };
        // The grants were given while someone else was responsible for the agent.
        let mut changes =
            self.grant_revocations(&FreezeTarget::Agent(agent.name.clone()), rules).await?;
        let event = AuditEvent::AgentReassigned(AgentReassigned {
            agent: (&agent).into(),
            former_owner: before.owner.clone(),
            signed: self.signature.clone(),
        });
        let notification = Some(format!("{owner} now owns agent {}", agent.name));
        changes.push(TenantChange::SaveOwner(agent));
        Ok(TeamUpdate { notification, ..TeamUpdate::new(event, changes) })
    }

    /// Returns the agents that `owner` owns.
    pub(crate) fn agents_owned_by(&self, owner: &Person) -> Vec<&Agent> {
        self.agents.iter().filter(|agent| agent.is_owned_by(owner)).collect()
    }

    fn agent_change(&self, agent: &Agent) -> AgentChange {
        AgentChange { agent: agent.into(), signed: self.signature.clone() }
    }

    fn agent(&self, id: AgentId) -> Result<&Agent> {
        self.agents.iter().find(|agent| agent.id == id).ok_or_else(|| no_such("agent"))
    }

    /// Generates a token for `agent`. `change` makes the change that stores the token's hash.
    ///
    /// The tenant's channels are notified if an admin did this. An admin who holds a token could
    /// propose an action and then approve it alone.
    fn issue_token(
        &self,
        to_event: fn(AgentChange) -> AuditEvent,
        agent: &Agent,
        change: impl FnOnce(Digest) -> TenantChange,
    ) -> TeamUpdate {
        let token = format!("{TOKEN_PREFIX}{}", random::secret());
        let name = &agent.name;
        let update =
            TeamUpdate::new(to_event(self.agent_change(agent)), vec![change(sha256(&token))]);
        let note = format!("This is the only token of {name}. Copy it now: it is not shown again.");
        let owner = agent.owner.as_deref().unwrap_or("nobody");
        let notification = self
            .signer
            .as_ref()
            .map(|by| format!("{} has a new token for agent {name}, which {owner} owns", by.name));
        TeamUpdate {
            secret: Some(OneTimeSecret { note, secret: Some(token), qr_code: None }),
            notification,
            ..update
        }
    }
}
