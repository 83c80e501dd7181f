//! Sets the gate's time back to the system time, when the gate's time is far ahead of it.
//!
//! The gate cannot tell which of the two times is right. It therefore first ends everything that
//! depends on the time, so that nothing that had expired can become valid again.

use std::time::Duration;

use countersign_core::action::StepDetail;
use countersign_core::event::{AuditEvent, ClockSetBack};
use countersign_core::lifecycle::LifecycleEvent;
use countersign_core::log::{LogEntry, rfc3339};
use countersign_types::{ActionId, Tenant, Timestamp};

use crate::error::MAX_ATTEMPTS;
use crate::{Error, Gate, Result, random};

/// How far the gate's time may be ahead of the system time. A smaller difference is not worth
/// ending everyone's approvals.
pub(crate) const MAX_CLOCK_LEAD: Duration = Duration::from_secs(10 * 60);
/// The start of 2026. A system that reports an earlier time has not set its clock yet.
const EARLIEST_TIME: Timestamp = Timestamp(1_767_225_600_000);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Gate {
    /// Runs the background job that corrects the gate's clock.
    pub(crate) async fn run_clock_job(&self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if let Err(error) = self.correct_clock().await {
                tracing::error!("setting the gate's time back: {error}");
            }
        }
    }

    /// Sets the gate's time back if it is too far ahead of the system time, and ends all open
    /// approvals, grants and sessions.
    pub(crate) async fn correct_clock(&self) -> Result<()> {
        let before = self.now();
        let wall = self.0.clock.wall();
        if wall.until(before) <= MAX_CLOCK_LEAD || wall < EARLIEST_TIME {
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
            let notices = self.alert_notices(&entry, &message, "audit");
            (entry, notices)
        };
        let entries: Vec<_> = self.0.tenants.keys().map(entry_for).collect();
        self.store().set_time_back(before, wall, &entries).await?;
        self.0.clock.reset_to_wall();
        tracing::warn!("{message}");
        // Calls that arrived during the correction still got the old time.
        self.expire_open_actions(self.now() + MAX_CLOCK_LEAD).await
    }

    /// Expires every action that has a deadline and whose last step is later than `since`.
    async fn expire_open_actions(&self, since: Timestamp) -> Result<()> {
        for tenant in self.0.tenants.keys() {
            for id in self.store().list_due_actions(tenant, Timestamp::MAX).await? {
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
        for _ in 0..MAX_ATTEMPTS {
            let mut action = self.load_and_expire(tenant, id).await?.action;
            if action.deadline().is_none() || action.last_step().at <= since {
                return Ok(());
            }
            let message = Some("the gate's clock was set back.".to_owned());
            let detail = StepDetail { message, ..StepDetail::default() };
            if self.advance(&mut action, LifecycleEvent::Expire, detail, None).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }
}
