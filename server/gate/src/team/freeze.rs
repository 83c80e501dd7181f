//! Freezes and thaws an agent, a role, a connector or a whole tenant.
//!
//! A freeze takes effect at once. It only removes access, so it needs no passkey. Thawing needs an
//! admin's passkey.

use countersign_core::diagnostic::closest_match;
use countersign_core::event::{AuditEvent, FreezeLifted, FreezeSet};
use countersign_core::policy::Tool;
use countersign_store::TenantChange;
use countersign_types::team::FreezeTarget;
use countersign_types::view::Person;
use countersign_types::{Tenant, Timestamp};

use super::{TeamSnapshot, TeamUpdate};
use crate::error::MAX_ATTEMPTS;
use crate::runs::Actor;
use crate::tenant_state::{Notification, TenantSnapshot, TenantUpdate};
use crate::{Error, Gate, Result};

impl TenantSnapshot {
    /// Returns the freeze that stops `actor`, or that stops its call of `tool`.
    pub fn find_freeze(&self, actor: &Actor, tool: Option<&str>) -> Option<&FreezeTarget> {
        self.freezes.iter().find(|target| self.freeze_applies(target, actor, tool))
    }

    /// Returns whether a freeze of `target` stops `actor`, or stops its call of `tool`.
    fn freeze_applies(&self, target: &FreezeTarget, actor: &Actor, tool: Option<&str>) -> bool {
        let parents = || actor.child.iter().flat_map(|child| &child.run.lineage.parents);
        match target {
            FreezeTarget::Tenant => true,
            // A nil id means that a person is acting. A person can still undo what a frozen agent
            // did.
            FreezeTarget::Agent(_) | FreezeTarget::Role(_) if actor.agent.id.0.is_nil() => false,
            FreezeTarget::Agent(name) => *name == actor.agent.name,
            FreezeTarget::Role(name) => {
                *name == actor.agent.role || parents().any(|parent| parent == name)
            }
            FreezeTarget::Connector(name) => {
                let known: Option<&Tool> = self.policy.iter().find_map(|policy| policy.tool(tool?));
                let mut used = tool
                    .into_iter()
                    .chain(known.and_then(|definition| definition.fact_rules.lookup_tool()));
                used.any(|tool| {
                    tool.split_once('_').is_some_and(|(connector, _)| connector == name)
                })
            }
        }
    }
}

impl Gate {
    /// Returns everything in the tenant that can be frozen.
    pub(super) async fn freeze_targets(&self, tenant: &Tenant) -> Result<Vec<FreezeTarget>> {
        let agents =
            self.agents(tenant).await?.into_iter().map(|agent| FreezeTarget::Agent(agent.name));
        let roles = self
            .installed_roles(tenant)
            .await?
            .unwrap_or_default()
            .into_iter()
            .map(FreezeTarget::Role);
        let connectors = self
            .tenant_state(tenant)?
            .platform
            .connectors
            .keys()
            .cloned()
            .map(FreezeTarget::Connector);
        Ok(agents.chain(roles).chain(connectors).chain([FreezeTarget::Tenant]).collect())
    }

    /// Freezes `target` for a person who is signed in. Auditors may not do this.
    pub async fn freeze_as_viewer(&self, viewer: &Person, target: &FreezeTarget) -> Result<()> {
        let person = self.load_acting_person(viewer).await?;
        self.freeze(&person.tenant, target, &person.name).await
    }

    /// Freezes `target`. Its grants end, and its open actions go stale. An action that is already
    /// running is not interrupted.
    pub async fn freeze(&self, tenant: &Tenant, target: &FreezeTarget, by: &str) -> Result<()> {
        let known = self.freeze_targets(tenant).await?;
        if !known.contains(target) {
            let names: Vec<_> = known.iter().map(FreezeTarget::to_string).collect();
            let near = closest_match(&target.to_string(), names.iter().map(String::as_str));
            let hint = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
            return Err(Error::NotFound(format!("there is no {target}{hint}")));
        }
        let event =
            AuditEvent::FreezeSet(FreezeSet { target: target.to_string(), by: by.to_owned() });
        let notification = format!("Frozen by {by}: {target}");
        let change = [TenantChange::SetFrozen(target.clone(), true)];
        for _ in 0..MAX_ATTEMPTS {
            let update = TenantUpdate {
                tenant,
                epoch: self.load_epoch(tenant).await?,
                changes: &change,
                event: &event,
                notification: Some(Notification { text: &notification, page: "agents" }),
            };
            if self.write_update(update).await? {
                return self
                    .check_due_actions(tenant, &*self.load_snapshot(tenant).await?, Timestamp::MAX)
                    .await;
            }
        }
        Err(Error::Contended)
    }
}

impl TeamSnapshot<'_> {
    /// Lifts a freeze, and ends the grants that it stopped. No grant is used during a freeze, and
    /// none may be used after it.
    pub(super) async fn thaw(&self, target: &FreezeTarget) -> Result<TeamUpdate> {
        if !self.gate.load_snapshot(self.tenant).await?.freezes.contains(target) {
            return Err(Error::Conflict(format!("{target} is not frozen")));
        }
        let mut ownerless = self.agents.iter().filter(|agent| agent.needs_owner);
        if ownerless.any(|agent| *target == FreezeTarget::Agent(agent.name.clone())) {
            let cause = format!("the owner of {target} was revoked; give it a new owner first");
            return Err(Error::Conflict(cause));
        }
        let mut changes = self.grant_revocations(target).await?;
        changes.push(TenantChange::SetFrozen(target.clone(), false));
        let lifted = FreezeLifted { target: target.to_string(), signed: self.signature.clone() };
        let update = TeamUpdate::new(AuditEvent::FreezeLifted(lifted), changes);
        Ok(TeamUpdate { notification: Some(format!("Thawed: {target}")), ..update })
    }

    /// Returns the changes that revoke each grant that a freeze of `target` would stop.
    pub(super) async fn grant_revocations(
        &self,
        target: &FreezeTarget,
    ) -> Result<Vec<TenantChange>> {
        let gate = self.gate;
        let snapshot = gate.load_snapshot(self.tenant).await?;
        let mut changes = Vec::new();
        for id in gate.store().list_grants(self.tenant, None, self.now).await? {
            let envelope = gate.load_and_expire(self.tenant, id).await?.action.proposal.envelope;
            let actor = gate
                .load_actor(
                    self.tenant,
                    envelope.agent_id.ok_or_else(Error::no_such_action)?,
                    &snapshot,
                )
                .await?;
            let is_stopped = actor
                .is_none_or(|actor| snapshot.freeze_applies(target, &actor, Some(&envelope.tool)));
            changes.extend(is_stopped.then_some(TenantChange::RevokeGrant(id)));
        }
        Ok(changes)
    }
}
