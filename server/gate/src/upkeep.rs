//! Keeps the queue tidy. Safety never waits for this: a commit makes the same checks itself.

use std::collections::HashMap;
use std::time::Duration;

use countersign_core::action::Detail;
use countersign_core::lifecycle::Event;
use countersign_types::{ActionId, Status, Tenant, Timestamp};
use futures_util::{StreamExt, stream};

use crate::authority::Authority;
use crate::{Gate, Result};

const EVERY: Duration = Duration::from_secs(1);
const ROUNDS_PER_SWEEP: u64 = 60;
/// Enough at once to share the writer's batches.
const AT_ONCE: usize = 16;

impl Gate {
    /// Lapses what is overdue and voids what has lost its authority, until the gate closes.
    pub async fn keep_up(&self) {
        let mut seen = HashMap::new();
        for round in 0_u64.. {
            for tenant in self.0.tenants.keys() {
                match self.tidy(tenant, seen.get(tenant).copied()).await {
                    Ok(epoch) => drop(seen.insert(tenant, epoch)),
                    Err(error) => tracing::error!(%tenant, "upkeep: {error}"),
                }
            }
            self.0.signals.forget_unwatched();
            if round % ROUNDS_PER_SWEEP == 0
                && let Err(error) = self.sweep().await
            {
                tracing::error!("upkeep: {error}");
            }
            tokio::select! {
                () = tokio::time::sleep(EVERY) => {}
                () = self.closed() => return,
            }
        }
    }

    async fn sweep(&self) -> Result<()> {
        let now = self.now();
        self.0.callers.forget_expired(now);
        self.store().delete_expired_runs(now).await?;
        Ok(self.store().delete_expired_sessions(now).await?)
    }

    /// Returns the epoch that the open actions have now been checked against.
    async fn tidy(&self, tenant: &Tenant, seen: Option<i64>) -> Result<i64> {
        let authority = &*self.authority(tenant).await?;
        let horizon = if seen == Some(authority.epoch) { self.now() } else { Timestamp::END };
        let open = stream::iter(self.store().due_by(tenant, horizon).await?);
        open.for_each_concurrent(AT_ONCE, |id| async move {
            if let Err(error) = self.review(tenant, id, authority).await {
                tracing::error!(action = %id, "upkeep: {error}");
            }
        })
        .await;
        Ok(authority.epoch)
    }

    async fn review(&self, tenant: &Tenant, id: ActionId, authority: &Authority) -> Result<()> {
        let mut action = self.current(tenant, id).await?.action;
        if matches!(action.status(), Status::NeedsApproval | Status::Approved)
            && let Err(void) = self.check_bindings(&action, authority).await?
        {
            let epoch = Some(authority.epoch);
            self.advance(&mut action, Event::Void(void.reason), Detail::default(), epoch).await?;
        }
        Ok(())
    }
}
