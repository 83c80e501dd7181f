//! Lifts a freeze. Setting one needs no signature, so that is not a command.

use countersign_core::event::{AuditEvent, FreezeLifted};
use countersign_runtime::{Error, Result};
use countersign_store::TenantChange;
use countersign_types::team::FreezeTarget;

use crate::commands::AccessRules;
use crate::team::{TeamSnapshot, TeamUpdate};

impl TeamSnapshot<'_> {
    /// Lifts a freeze, and ends the grants that it stopped. No grant is used during a freeze, and
    /// none may be used after it.
    pub(crate) async fn thaw(
        &self,
        target: &FreezeTarget,
        rules: &dyn AccessRules,
    ) -> Result<TeamUpdate> {
        if !self.identity.store.list_freezes(self.tenant).await?.contains(target) {
            return Err(Error::Conflict(format!("{target} is not frozen")));
        }
        let mut ownerless = self.agents.iter().filter(|agent| agent.needs_owner);
        if ownerless.any(|agent| *target == FreezeTarget::Agent(agent.name.clone())) {
            let cause = format!("the owner of {target} was revoked; give it a new owner first");
            return Err(Error::Conflict(cause));
        }
        let mut changes = self.grant_revocations(target, rules).await?;
        changes.push(TenantChange::SetFrozen(target.clone(), false));
        let lifted = FreezeLifted { target: target.to_string(), signed: self.signature.clone() };
        let update = TeamUpdate::new(AuditEvent::FreezeLifted(lifted), changes);
        Ok(TeamUpdate { notification: Some(format!("Thawed: {target}")), ..update })
    }

    /// Returns the changes that revoke each grant that a freeze of `target` would stop.
    pub(crate) async fn grant_revocations(
        &self,
        target: &FreezeTarget,
        rules: &dyn AccessRules,
    ) -> Result<Vec<TenantChange>> {
        let grants = rules.grants_stopped_by(self.tenant, target).await?;
        Ok(grants.into_iter().map(TenantChange::RevokeGrant).collect())
    }
}
