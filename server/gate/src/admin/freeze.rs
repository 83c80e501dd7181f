//! Freezes an agent, a role, a connector or a whole tenant.
//!
//! A freeze takes effect at once. It only removes access, so it needs no passkey. Thawing needs an
//! admin's passkey, and is one of the commands of the crate `identity`.

use std::sync::Arc;

use async_trait::async_trait;
use countersign_core::diagnostic::closest_match;
use countersign_core::event::{AuditEvent, FreezeSet};
use countersign_identity::{AccessRules, Identity};
use countersign_runtime::{
    Attempt, Clock, Error, LogWriter, Notification, Result, TenantUpdate, retry_on_conflict,
};
use countersign_store::{Store, TenantChange};
use countersign_types::team::FreezeTarget;
use countersign_types::view::Person;
use countersign_types::{ActionId, Tenant};

use crate::actions::Actions;
use crate::callers::Callers;
use crate::tenants::Tenants;
use crate::validity::Validity;

/// Sets freezes, and says what a freeze stops.
pub struct Freezes {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) log: LogWriter,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) callers: Arc<Callers>,
    pub(crate) actions: Arc<Actions>,
    pub(crate) validity: Arc<Validity>,
    pub(crate) identity: Arc<Identity>,
}

impl Freezes {
    /// Returns everything in the tenant that can be frozen.
    pub(crate) async fn freeze_targets(&self, tenant: &Tenant) -> Result<Vec<FreezeTarget>> {
        let agents = self
            .identity
            .agents(tenant)
            .await?
            .into_iter()
            .map(|agent| FreezeTarget::Agent(agent.name));
        let roles = self
            .tenants
            .installed_roles(tenant)
            .await?
            .unwrap_or_default()
            .into_iter()
            .map(FreezeTarget::Role);
        let connectors = self
            .tenants
            .state(tenant)?
            .platform
            .connectors
            .keys()
            .cloned()
            .map(FreezeTarget::Connector);
        Ok(agents.chain(roles).chain(connectors).chain([FreezeTarget::Tenant]).collect())
    }

    /// Freezes `target` for a person who is signed in. Auditors may not do this.
    pub async fn freeze_as_viewer(&self, viewer: &Person, target: &FreezeTarget) -> Result<()> {
        let person = self.identity.load_acting_person(viewer).await?;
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
        retry_on_conflict(|| async {
            let update = TenantUpdate {
                tenant,
                epoch: self.log.load_epoch(tenant).await?,
                changes: &change,
                event: &event,
                notification: Some(Notification { text: &notification, page: "agents" }),
            };
            Ok(Attempt::done_if(self.log.apply(update).await?, ()))
        })
        .await?;
        self.validity.check_open_actions(tenant).await
    }
}

#[async_trait]
impl AccessRules for Freezes {
    async fn role_names(&self, tenant: &Tenant) -> Result<Vec<String>> {
        Ok(self.tenants.installed_roles(tenant).await?.unwrap_or_default())
    }

    async fn grants_stopped_by(
        &self,
        tenant: &Tenant,
        target: &FreezeTarget,
    ) -> Result<Vec<ActionId>> {
        let snapshot = self.tenants.load_snapshot(tenant).await?;
        let mut stopped = Vec::new();
        for id in self.store.list_grants(tenant, None, self.clock.now()).await? {
            let envelope = self.actions.load_and_expire(tenant, id).await?.action.proposal.envelope;
            let agent = envelope.agent_id.ok_or_else(Error::no_such_action)?;
            let actor = self.callers.load_actor(tenant, agent, &snapshot).await?;
            if actor
                .is_none_or(|actor| snapshot.freeze_applies(target, &actor, Some(&envelope.tool)))
            {
                stopped.push(id);
            }
        }
        Ok(stopped)
    }
}
