//! Administers people, agents and freezes.
//!
//! The crate `identity` decides what a command changes. This module adds what follows for actions
//! and grants.

mod freeze;
mod operator;

use std::sync::Arc;

use countersign_identity::{AccessRules, Identity, SignedBy};
use countersign_runtime::{Result, check_may_read};
use countersign_store::{Agent, Store};
use countersign_types::Tenant;
use countersign_types::team::{AdminCommand, AgentRow, AgentsPage, OneTimeSecret};
use countersign_types::view::Person;

pub use self::freeze::Freezes;
use crate::rollback::RollbackGuard;
use crate::validity::Validity;

/// Executes the commands of admins and of the operator.
pub struct Admin {
    pub(crate) store: Store,
    pub(crate) validity: Arc<Validity>,
    pub(crate) freezes: Arc<Freezes>,
    pub(crate) rollback_guard: Arc<RollbackGuard>,
    pub(crate) identity: Arc<Identity>,
}

impl Admin {
    /// Checks that a command would succeed, so that nobody is asked to sign one that cannot.
    pub(crate) async fn check(&self, by: &Person, command: &AdminCommand) -> Result<()> {
        self.identity.check_command(by, command, &*self.freezes).await
    }

    /// Executes a command, and returns the link or token that it made. `signed` is `None` for the
    /// operator.
    pub(crate) async fn execute(
        &self,
        tenant: &Tenant,
        signed: Option<SignedBy<'_>>,
        command: &AdminCommand,
    ) -> Result<Option<OneTimeSecret>> {
        let outcome =
            self.identity.execute_command(tenant, signed, command, &*self.freezes).await?;
        // End the open actions of a frozen agent now, so that a new owner cannot revive them.
        if outcome.has_frozen_agents {
            self.validity.check_open_actions(tenant).await?;
        }
        Ok(outcome.secret)
    }

    /// Returns the contents of the Agents page.
    pub async fn agents_page(&self, viewer: &Person) -> Result<AgentsPage> {
        check_may_read(viewer)?;
        let tenant = &viewer.tenant;
        let agent_row = |Agent { id, name, role, owner, needs_owner, .. }| AgentRow {
            id,
            name,
            role,
            owner,
            needs_owner,
        };
        let frozen = self.store.list_freezes(tenant).await?;
        let mut freezable = self.freezes.freeze_targets(tenant).await?;
        freezable.retain(|target| !frozen.contains(target));
        Ok(AgentsPage {
            frozen,
            freezable,
            roles: self.freezes.role_names(tenant).await?,
            owners: self
                .identity
                .people(tenant)
                .await?
                .into_iter()
                .map(|person| person.name)
                .collect(),
            agents: self.identity.agents(tenant).await?.into_iter().map(agent_row).collect(),
        })
    }
}
