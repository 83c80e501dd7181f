//! Keeps the queue tidy. Safety never waits for this: a commit makes the same checks itself.

use std::collections::HashMap;
use std::time::Duration;

use countersign_types::{ActionId, Digest, Status, Tenant, Timestamp};
use futures_util::{StreamExt, stream};

use crate::authority::Authority;
use crate::pipeline::Halt;
use crate::{Gate, Result};

const EVERY: Duration = Duration::from_secs(1);
const ROUNDS_PER_SWEEP: u64 = 60;
/// Longer than any budget's window.
const KEPT_FOR: Duration = Duration::from_secs(32 * 24 * 60 * 60);
/// Enough at once to share the writer's batches.
const AT_ONCE: usize = 16;

#[derive(Default)]
struct Seen {
    /// What the open actions were last checked against.
    epoch: Option<i64>,
    /// The changed tools that an admin was last asked about.
    tools: Option<Digest>,
}

impl Gate {
    /// Lapses what is overdue, and voids what has lost its authority.
    pub(crate) async fn keep_tidy(&self) {
        let mut seen = HashMap::new();
        for round in 0_u64.. {
            for tenant in self.0.tenants.keys() {
                if let Err(error) = self.tidy(tenant, seen.entry(tenant).or_default()).await {
                    tracing::error!(%tenant, "upkeep: {error}");
                }
            }
            self.0.signals.forget_unwatched();
            if let Err(error) = self.log_turned_away().await {
                tracing::error!("upkeep: {error}");
            }
            if round % ROUNDS_PER_SWEEP == 0
                && let Err(error) = self.sweep().await
            {
                tracing::error!("upkeep: {error}");
            }
            tokio::time::sleep(EVERY).await;
        }
    }

    async fn sweep(&self) -> Result<()> {
        let now = self.now();
        self.store().refill_reserve();
        self.0.callers.forget_expired(now);
        self.store().delete_old_claims(now, now - KEPT_FOR).await?;
        self.store().delete_ended_alerts().await?;
        self.store().delete_old_edits(now).await?;
        self.store().delete_expired_runs(now).await?;
        self.store().delete_expired_grants(now).await?;
        self.store().delete_expired_secrets(now).await?;
        self.store().delete_old_notices(now - KEPT_FOR).await?;
        Ok(self.store().delete_expired_sessions(now).await?)
    }

    async fn tidy(&self, tenant: &Tenant, seen: &mut Seen) -> Result<()> {
        self.complete_recoveries(tenant).await?;
        let authority = &*self.authority(tenant).await?;
        let is_news = seen.epoch != Some(authority.epoch);
        let horizon = if is_news { Timestamp::END } else { self.now() };
        self.review_due(tenant, authority, horizon).await?;
        if is_news {
            self.offer_tools(tenant, authority, &mut seen.tools).await?;
            // A console command's freeze ends actions from its own process.
            if !authority.freezes.is_empty() {
                self.wake_all();
            }
        }
        let waiting = self.store().waiting(tenant).await?;
        self.0
            .metrics
            .iter()
            .for_each(|metrics| metrics.set_waiting(tenant, waiting.values().sum()));
        *self.tenancy(tenant)?.flooding.write() = waiting
            .into_iter()
            .filter(|(_, count)| *count >= self.0.max_pending)
            .map(|it| it.0)
            .collect();
        seen.epoch = Some(authority.epoch);
        Ok(())
    }

    pub(crate) async fn review_due(
        &self,
        tenant: &Tenant,
        authority: &Authority,
        horizon: Timestamp,
    ) -> Result<()> {
        let open = stream::iter(self.store().due_by(tenant, horizon).await?);
        open.for_each_concurrent(AT_ONCE, |id| async move {
            if let Err(error) = self.review(tenant, id, authority).await {
                tracing::error!(action = %id, "upkeep: {error}");
            }
        })
        .await;
        Ok(())
    }

    async fn review(&self, tenant: &Tenant, id: ActionId, authority: &Authority) -> Result<()> {
        let mut action = self.current(tenant, id).await?.action;
        if !matches!(action.status(), Status::NeedsApproval | Status::Approved) {
            return Ok(());
        }
        match self.check_bindings(&action, authority).await {
            Ok(_) => Ok(()),
            Err(Halt::Error(error)) => Err(error),
            Err(Halt::Void(void)) => {
                self.make_stale(&mut action, void, Some(authority.epoch)).await.map(drop)
            }
        }
    }
}
