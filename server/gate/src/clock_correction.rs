//! Sets the gate's time back to the system time, when the gate's time is far ahead of it.
//!
//! The gate cannot tell which of the two times is right. It therefore first ends everything that
//! depends on the time, so that nothing that had expired can become valid again.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::action::StepDetail;
use countersign_core::event::{AuditEvent, ClockSetBack};
use countersign_core::lifecycle::LifecycleEvent;
use countersign_core::log::{LogEntry, rfc3339};
use countersign_runtime::{
    Attempt, Clock, Error, Job, LogWriter, NextRound, Notification, Result, random,
    retry_on_conflict,
};
use countersign_store::Store;
use countersign_types::{ActionId, Tenant, Timestamp};

use crate::actions::Actions;
use crate::tenants::Tenants;

/// The start of 2026. A system that reports an earlier time has not set its clock yet.
const EARLIEST_TIME: Timestamp = Timestamp(1_767_225_600_000);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Corrects the gate's clock when it is far ahead of the system's.
#[derive(Clone)]
pub(crate) struct ClockJob {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) log: LogWriter,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) actions: Arc<Actions>,
}

#[async_trait]
impl Job for ClockJob {
    fn name(&self) -> String {
        "clock".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        self.correct_clock().await?;
        Ok(NextRound::After(CHECK_INTERVAL))
    }
}

impl ClockJob {
    /// Sets the gate's time back if it is too far ahead of the system time, and ends all open
    /// approvals, grants and sessions.
    pub(crate) async fn correct_clock(&self) -> Result<()> {
        let before = self.clock.now();
        let wall = self.clock.wall();
        if wall.until(before) <= Clock::MAX_LEAD || wall < EARLIEST_TIME {
            return Ok(());
        }
        let message = format!(
            "The gate's time went back from {} to {}, so open approvals, grants and sessions have ended",
            rfc3339(before),
            rfc3339(wall)
        );
        self.expire_open_actions(Timestamp::default()).await?;
        let event =
            AuditEvent::ClockSetBack(ClockSetBack { from: rfc3339(before), to: rfc3339(wall) });
        let entry_for = |tenant| {
            let entry = LogEntry::for_event(tenant, wall, &event, random::salt());
            let notices = self.log.notices(&entry, Notification { text: &message, page: "audit" });
            (entry, notices)
        };
        let entries: Vec<_> = self.tenants.names().map(entry_for).collect();
        self.store.set_time_back(before, wall, &entries).await?;
        self.clock.reset_to_wall();
        tracing::warn!("{message}");
        // Calls that arrived during the correction still got the old time.
        self.expire_open_actions(self.clock.now() + Clock::MAX_LEAD).await
    }

    /// Expires every action that has a deadline and whose last step is later than `since`.
    async fn expire_open_actions(&self, since: Timestamp) -> Result<()> {
        for tenant in self.tenants.names() {
            for id in self.store.list_due_actions(tenant, Timestamp::MAX).await? {
                match self.expire_action(tenant, id, since).await {
                    // An action whose record was altered can never be committed, so it can be
                    // skipped.
                    Ok(()) | Err(Error::Store(countersign_store::Error::Altered(_))) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn expire_action(&self, tenant: &Tenant, id: ActionId, since: Timestamp) -> Result<()> {
        retry_on_conflict(|| async {
            let mut action = self.actions.load_and_expire(tenant, id).await?.action;
            if action.deadline().is_none() || action.last_step().at <= since {
                return Ok(Attempt::Done(()));
            }
            let message = Some("the gate's clock was set back.".to_owned());
            let detail = StepDetail { message, ..StepDetail::default() };
            let is_saved =
                self.actions.advance(&mut action, LifecycleEvent::Expire, detail, None).await?;
            Ok(Attempt::done_if(is_saved, ()))
        })
        .await
    }
}
