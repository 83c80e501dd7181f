//! Stops an agent, a role, a connector or a tenant at once. That only narrows, so it takes no passkey.

use countersign_core::mistake::nearest;
use countersign_core::policy::Tool;
use countersign_store::Change;
use countersign_types::team::Target;
use countersign_types::view::Person;
use countersign_types::{Tenant, Timestamp};
use serde_json::json;

use super::{Effect, Team};
use crate::authority::Authority;
use crate::error::ATTEMPTS;
use crate::runs::Actor;
use crate::{Error, Gate, Result};

impl Authority {
    /// The freeze that stops `actor`, or its call of `tool`.
    pub fn frozen(&self, actor: &Actor, tool: Option<&str>) -> Option<&Target> {
        self.freezes.iter().find(|target| self.stops(target, actor, tool))
    }

    fn stops(&self, target: &Target, actor: &Actor, tool: Option<&str>) -> bool {
        let parents = || actor.child.iter().flat_map(|child| &child.run.lineage.parents);
        match target {
            Target::Tenant => true,
            // A person can still undo what a frozen agent did.
            Target::Agent(_) | Target::Role(_) if actor.agent.id.0.is_nil() => false,
            Target::Agent(name) => *name == actor.agent.name,
            Target::Role(name) => {
                *name == actor.agent.role || parents().any(|parent| parent == name)
            }
            Target::Connector(name) => {
                let known: Option<&Tool> = self.policy.iter().find_map(|policy| policy.tool(tool?));
                let mut used =
                    tool.into_iter().chain(known.and_then(|it| it.briefing.lookup_tool()));
                used.any(|tool| {
                    tool.split_once('_').is_some_and(|(connector, _)| connector == name)
                })
            }
        }
    }
}

impl Gate {
    pub(super) async fn targets(&self, tenant: &Tenant) -> Result<Vec<Target>> {
        let agents = self.agents(tenant).await?.into_iter().map(|it| Target::Agent(it.name));
        let roles =
            self.installed_roles(tenant).await?.unwrap_or_default().into_iter().map(Target::Role);
        let connectors =
            self.tenancy(tenant)?.platform.connectors.keys().cloned().map(Target::Connector);
        Ok(agents.chain(roles).chain(connectors).chain([Target::Tenant]).collect())
    }

    pub async fn freeze_for(&self, viewer: &Person, target: &Target) -> Result<()> {
        let person = self.acting(viewer).await?;
        self.freeze(&person.tenant, target, &person.name).await
    }

    /// Its grants end, and its open actions go stale. What is running already is not cut short.
    pub async fn freeze(&self, tenant: &Tenant, target: &Target, by: &str) -> Result<()> {
        let known = self.targets(tenant).await?;
        if !known.contains(target) {
            let names: Vec<_> = known.iter().map(Target::to_string).collect();
            let near = nearest(&target.to_string(), names.iter().map(String::as_str));
            let hint = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
            return Err(Error::NotFound(format!("there is no {target}{hint}")));
        }
        let (payload, news) = (
            json!({ "target": target.to_string(), "by": by }),
            format!("Frozen by {by}: {target}"),
        );
        let change = [Change::SetFrozen(target.clone(), true)];
        for _ in 0..ATTEMPTS {
            let at = (tenant, self.epoch(tenant).await?);
            if self
                .change_telling(at, &change, ("freeze.set", &payload), Some((&news, "agents")))
                .await?
            {
                return self
                    .review_due(tenant, &*self.authority(tenant).await?, Timestamp::END)
                    .await;
            }
        }
        Err(Error::Contended)
    }
}

impl Team<'_> {
    /// No grant is used during a freeze, and none outlives it.
    pub(super) async fn thaw(&self, target: &Target) -> Result<Effect> {
        if !self.gate.authority(self.tenant).await?.freezes.contains(target) {
            return Err(Error::Conflict(format!("{target} is not frozen")));
        }
        let mut ownerless = self.agents.iter().filter(|agent| agent.needs_owner);
        if ownerless.any(|agent| *target == Target::Agent(agent.name.clone())) {
            let cause = format!("the owner of {target} was revoked; give it a new owner first");
            return Err(Error::Conflict(cause));
        }
        let mut changes = self.end_grants_of(target).await?;
        changes.push(Change::SetFrozen(target.clone(), false));
        let effect = Effect::new("freeze.lifted", json!({ "target": target.to_string() }), changes);
        Ok(Effect { news: Some(format!("Thawed: {target}")), ..effect })
    }

    /// Returns the changes that end each grant which a freeze of `target` stops.
    pub(super) async fn end_grants_of(&self, target: &Target) -> Result<Vec<Change>> {
        let (gate, authority) = (self.gate, self.gate.authority(self.tenant).await?);
        let mut changes = Vec::new();
        for id in gate.store().grants(self.tenant, None, self.now).await? {
            let envelope = gate.current(self.tenant, id).await?.action.proposal.envelope;
            let actor = gate
                .actor(
                    self.tenant,
                    envelope.agent_id.ok_or_else(Error::no_such_action)?,
                    &authority,
                )
                .await?;
            let is_stopped =
                actor.is_none_or(|actor| authority.stops(target, &actor, Some(&envelope.tool)));
            changes.extend(is_stopped.then_some(Change::RevokeGrant(id)));
        }
        Ok(changes)
    }
}
