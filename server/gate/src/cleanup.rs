//! The background job that deletes what has expired.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_runtime::{Clock, Job, NextRound, Result};
use countersign_store::Store;

use crate::callers::CallerCache;

const INTERVAL: Duration = Duration::from_secs(60);
/// How long old claims and notifications are kept. This is longer than the window of any budget.
const RETENTION: Duration = Duration::from_secs(32 * 24 * 60 * 60);

/// Deletes the rows and cached callers that have expired, and refills the store's disk reserve.
pub(crate) struct CleanupJob {
    pub store: Store,
    pub clock: Clock,
    pub caller_cache: Arc<CallerCache>,
}

#[async_trait]
impl Job for CleanupJob {
    fn name(&self) -> String {
        "cleanup".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        let Self { store, clock, caller_cache } = self;
        let now = clock.now();
        store.refill_reserve();
        caller_cache.forget_expired(now);
        store.delete_old_claims(now, now - RETENTION).await?;
        store.delete_ended_alerts().await?;
        store.delete_expired_edits(now).await?;
        store.delete_expired_runs(now).await?;
        store.delete_expired_grants(now).await?;
        store.delete_expired_secrets(now).await?;
        store.delete_old_notices(now - RETENTION).await?;
        store.delete_expired_sessions(now).await?;
        Ok(NextRound::After(INTERVAL))
    }

    fn retry_delay(&self) -> Duration {
        INTERVAL
    }
}
