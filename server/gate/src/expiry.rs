//! The background job that expires overdue actions, and voids those that can no longer run.
//!
//! Safety never depends on this job, because a commit makes the same checks itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_identity::Identity;
use countersign_runtime::{Clock, Job, NextRound, Result};
use countersign_store::Store;
use countersign_types::{Digest, Tenant, Timestamp};

use crate::governance::Governance;
use crate::metrics::Metrics;
use crate::signals::Signals;
use crate::tenants::Tenants;
use crate::validity::Validity;

const ROUND_INTERVAL: Duration = Duration::from_secs(1);

/// What the job remembers about one tenant between rounds.
#[derive(Clone, Copy, Default)]
pub(crate) struct TenantProgress {
    /// The epoch against which the open actions were last checked.
    epoch: Option<i64>,
    /// The hash of the changed tools that an admin was last asked about.
    tools: Option<Digest>,
}

/// Checks each tenant's open actions once a second.
pub(crate) struct ExpiryJob {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) metrics: Option<Arc<Metrics>>,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) validity: Arc<Validity>,
    pub(crate) governance: Arc<Governance>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) max_pending: u64,
    pub(crate) progress: HashMap<Tenant, TenantProgress>,
}

#[async_trait]
impl Job for ExpiryJob {
    fn name(&self) -> String {
        "expiry".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        for tenant in self.tenants.names() {
            let mut progress = self.progress.get(tenant).copied().unwrap_or_default();
            if let Err(error) = self.check_tenant(tenant, &mut progress).await {
                tracing::error!(%tenant, "cannot check the open actions: {error}");
            }
            self.progress.insert(tenant.clone(), progress);
        }
        self.signals.forget_unwatched();
        Ok(NextRound::After(ROUND_INTERVAL))
    }
}

impl ExpiryJob {
    /// Runs one round for a tenant. Checks the actions that are due, or all open actions if the
    /// epoch has changed, and updates the counts of waiting actions.
    async fn check_tenant(&self, tenant: &Tenant, progress: &mut TenantProgress) -> Result<()> {
        self.identity.complete_recoveries(tenant).await?;
        let snapshot = &*self.tenants.load_snapshot(tenant).await?;
        let is_new_epoch = progress.epoch != Some(snapshot.epoch);
        let horizon = if is_new_epoch { Timestamp::MAX } else { self.clock.now() };
        self.validity.check_due_actions(tenant, snapshot, horizon).await?;
        if is_new_epoch {
            self.governance.propose_changed_tools(tenant, snapshot, &mut progress.tools).await?;
            // A freeze from the command line ends actions in its own process, so the waiters in
            // this one have not been woken.
            if !snapshot.freezes.is_empty() {
                self.signals.wake_all();
            }
        }
        let waiting = self.store.count_waiting_by_agent(tenant).await?;
        self.metrics.iter().for_each(|metrics| metrics.set_waiting(tenant, waiting.values().sum()));
        *self.tenants.state(tenant)?.agents_at_pending_limit.write() = waiting
            .into_iter()
            .filter(|(_, count)| *count >= self.max_pending)
            .map(|(agent, _)| agent)
            .collect();
        progress.epoch = Some(snapshot.epoch);
        Ok(())
    }
}
