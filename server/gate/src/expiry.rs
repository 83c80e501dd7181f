//! The background job that expires overdue actions, voids those that can no longer run, and deletes
//! old rows.
//!
//! Safety never depends on this job, because a commit makes the same checks itself.

use std::collections::HashMap;
use std::time::Duration;

use countersign_types::{ActionId, Digest, Status, Tenant, Timestamp};
use futures_util::{StreamExt, stream};

use crate::pipeline::RecheckError;
use crate::tenant_state::TenantSnapshot;
use crate::{Gate, Result};

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
const ROUNDS_PER_CLEANUP: u64 = 60;
/// How long old claims and notifications are kept. This is longer than the window of any budget.
const RETENTION: Duration = Duration::from_secs(32 * 24 * 60 * 60);
/// How many actions are checked concurrently, so that their writes can share the writer's batches.
const MAX_CONCURRENT_CHECKS: usize = 16;

/// What the job remembers about one tenant between rounds.
#[derive(Default)]
struct TenantProgress {
    /// The epoch against which the open actions were last checked.
    epoch: Option<i64>,
    /// The hash of the changed tools that an admin was last asked about.
    tools: Option<Digest>,
}

impl Gate {
    /// Runs the background job that expires overdue actions and voids those that can no longer run.
    pub(crate) async fn run_expiry_job(&self) {
        let mut progress = HashMap::new();
        for round in 0_u64.. {
            for tenant in self.0.tenants.keys() {
                if let Err(error) =
                    self.run_expiry_round(tenant, progress.entry(tenant).or_default()).await
                {
                    tracing::error!(%tenant, "cannot check the open actions: {error}");
                }
            }
            self.0.signals.forget_unwatched();
            if let Err(error) = self.log_turned_away().await {
                tracing::error!("cannot log the calls that were turned away: {error}");
            }
            if round % ROUNDS_PER_CLEANUP == 0
                && let Err(error) = self.delete_expired().await
            {
                tracing::error!("cannot delete expired rows: {error}");
            }
            tokio::time::sleep(ROUND_INTERVAL).await;
        }
    }

    /// Deletes the rows and cached callers that have expired, and refills the store's disk reserve.
    async fn delete_expired(&self) -> Result<()> {
        let now = self.now();
        self.store().refill_reserve();
        self.0.callers.forget_expired(now);
        self.store().delete_old_claims(now, now - RETENTION).await?;
        self.store().delete_ended_alerts().await?;
        self.store().delete_expired_edits(now).await?;
        self.store().delete_expired_runs(now).await?;
        self.store().delete_expired_grants(now).await?;
        self.store().delete_expired_secrets(now).await?;
        self.store().delete_old_notices(now - RETENTION).await?;
        Ok(self.store().delete_expired_sessions(now).await?)
    }

    /// Runs one round for a tenant. Checks the actions that are due, or all open actions if the
    /// epoch has changed, and updates the counts of waiting actions.
    async fn run_expiry_round(&self, tenant: &Tenant, progress: &mut TenantProgress) -> Result<()> {
        self.complete_recoveries(tenant).await?;
        let snapshot = &*self.load_snapshot(tenant).await?;
        let is_new_epoch = progress.epoch != Some(snapshot.epoch);
        let horizon = if is_new_epoch { Timestamp::MAX } else { self.now() };
        self.check_due_actions(tenant, snapshot, horizon).await?;
        if is_new_epoch {
            self.propose_changed_tools(tenant, snapshot, &mut progress.tools).await?;
            // A freeze from the command line ends actions in its own process, so the waiters in
            // this one have not been woken.
            if !snapshot.freezes.is_empty() {
                self.wake_all();
            }
        }
        let waiting = self.store().count_waiting_by_agent(tenant).await?;
        self.0
            .metrics
            .iter()
            .for_each(|metrics| metrics.set_waiting(tenant, waiting.values().sum()));
        *self.tenant_state(tenant)?.agents_at_pending_limit.write() = waiting
            .into_iter()
            .filter(|(_, count)| *count >= self.0.max_pending)
            .map(|(agent, _)| agent)
            .collect();
        progress.epoch = Some(snapshot.epoch);
        Ok(())
    }

    /// Expires, escalates or voids each open action that is due by `horizon`, as needed.
    pub(crate) async fn check_due_actions(
        &self,
        tenant: &Tenant,
        snapshot: &TenantSnapshot,
        horizon: Timestamp,
    ) -> Result<()> {
        let open = stream::iter(self.store().list_due_actions(tenant, horizon).await?);
        open.for_each_concurrent(MAX_CONCURRENT_CHECKS, |id| async move {
            if let Err(error) = self.expire_or_void(tenant, id, snapshot).await {
                tracing::error!(action = %id, "cannot check the open action: {error}");
            }
        })
        .await;
        Ok(())
    }

    /// Expires an open action if it is overdue, and makes it stale if its policy, tool or agent no
    /// longer allows it.
    async fn expire_or_void(
        &self,
        tenant: &Tenant,
        id: ActionId,
        snapshot: &TenantSnapshot,
    ) -> Result<()> {
        let mut action = self.load_and_expire(tenant, id).await?.action;
        if !matches!(action.status(), Status::NeedsApproval | Status::Approved) {
            return Ok(());
        }
        match self.check_bindings(&action, snapshot).await {
            Ok(_) => Ok(()),
            Err(RecheckError::Error(error)) => Err(error),
            Err(RecheckError::Void(cause)) => {
                self.make_stale(&mut action, cause, Some(snapshot.epoch)).await.map(drop)
            }
        }
    }
}
