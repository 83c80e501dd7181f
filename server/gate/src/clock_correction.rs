//! Brings the gate's time back to the system's, after one of them has been far ahead.
//!
//! The gate cannot tell which was right. So it ends everything that depends on the time first, and
//! then nothing that had expired can work again.

use std::time::Duration;

use countersign_core::action::Detail;
use countersign_core::lifecycle::Event;
use countersign_core::log::{Entry, rfc3339};
use countersign_store::CLOCK_SET_BACK;
use countersign_types::{ActionId, Tenant, Timestamp};
use serde_json::json;

use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, random};

/// The gate's time may be this far ahead of the system's, which is not worth anyone's approvals.
pub(crate) const TOLERATED: Duration = Duration::from_secs(10 * 60);
/// The start of 2026. A system that says an earlier time has not set its clock yet.
const EARLIEST_TIME: Timestamp = Timestamp(1_767_225_600_000);
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Gate {
    pub(crate) async fn keep_clock_correct(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if let Err(error) = self.correct_clock().await {
                tracing::error!("setting the gate's time back: {error}");
            }
        }
    }

    pub(crate) async fn correct_clock(&self) -> Result<()> {
        let (before, wall) = (self.now(), self.0.clock.wall());
        if wall.until(before) <= TOLERATED || wall < EARLIEST_TIME {
            return Ok(());
        }
        let news = format!(
            "The gate's time went back from {} to {}, so open approvals, grants and sessions have ended",
            rfc3339(before),
            rfc3339(wall)
        );
        self.lapse_open_actions(Timestamp::default()).await?;
        let payload = json!({ "from": rfc3339(before), "to": rfc3339(wall) });
        let entry_for = |tenant| {
            let entry = Entry::new(tenant, wall, CLOCK_SET_BACK, &payload, random::salt());
            let notices = self.alert_notices(&entry, &news, "audit");
            (entry, notices)
        };
        let entries: Vec<_> = self.0.tenants.keys().map(entry_for).collect();
        self.store().set_time_back(before, wall, &entries).await?;
        self.0.clock.go_back_to_wall();
        tracing::warn!("{news}");
        // Calls that came meanwhile still got the old time.
        self.lapse_open_actions(self.now() + TOLERATED).await
    }

    /// Lapses each action that has a deadline, and whose last step is later than `since`.
    async fn lapse_open_actions(&self, since: Timestamp) -> Result<()> {
        for tenant in self.0.tenants.keys() {
            for id in self.store().due_by(tenant, Timestamp::END).await? {
                match self.lapse_now(tenant, id, since).await {
                    // A record that has been altered can never be committed.
                    Ok(()) | Err(Error::Store(countersign_store::Error::Altered(_))) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn lapse_now(&self, tenant: &Tenant, id: ActionId, since: Timestamp) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let mut action = self.current(tenant, id).await?.action;
            if action.deadline().is_none() || action.last().at <= since {
                return Ok(());
            }
            let message = Some("the gate's clock was set back.".to_owned());
            let detail = Detail { message, ..Detail::default() };
            if self.advance(&mut action, Event::Lapse, detail, None).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }
}
