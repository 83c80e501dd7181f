//! Limits how fast one agent's refused calls can fill the disk.
//!
//! An agent that has used up its allowance gets 429 before its call is judged. So every denial that
//! an agent sees is still in the log, and the calls that were turned away are logged as a count.

use std::time::Duration;

use countersign_core::log::Entry;
use countersign_types::Timestamp;
use serde_json::json;

use crate::{Caller, Error, Gate, Result, random};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LOG_EVERY: Duration = Duration::from_secs(60);
/// About what the rows and indexes of one entry take, besides its payload.
const ENTRY_BYTES: usize = 1024;

/// What an agent and its child runs have used. A day's allowance comes back evenly over a day.
#[derive(Default)]
pub(crate) struct Allowance {
    used_bytes: f64,
    as_of: Timestamp,
    /// The calls that have been turned away since `logged_at`.
    pub turned_away: u64,
    logged_at: Timestamp,
}

impl Allowance {
    fn bring_up_to(&mut self, now: Timestamp, daily_bytes: u64) {
        let days = self.as_of.until(now).as_secs_f64() / DAY.as_secs_f64();
        self.used_bytes = (self.used_bytes - days * daily_bytes as f64).max(0.0);
        self.as_of = now;
    }
}

impl Gate {
    /// Call it before anything that the caller sends could be stored without a permission.
    pub(crate) fn check_allowance(&self, caller: &Caller) -> Result<()> {
        let (mut allowance, daily_bytes) = (caller.lane.allowance.lock(), self.0.max_refused_bytes);
        if allowance.used_bytes >= daily_bytes as f64 {
            allowance.bring_up_to(self.now(), daily_bytes);
        }
        if allowance.used_bytes < daily_bytes as f64 {
            return Ok(());
        }
        allowance.turned_away += 1;
        Err(Error::Flooding(
            "too many of this agent's calls were refused, so this one was not judged",
        ))
    }

    /// Counts one entry whose payload has `bytes`.
    pub(crate) fn count_against_allowance(&self, caller: &Caller, bytes: usize) {
        let mut allowance = caller.lane.allowance.lock();
        allowance.bring_up_to(self.now(), self.0.max_refused_bytes);
        allowance.used_bytes += (bytes + ENTRY_BYTES) as f64;
    }

    /// Logs how many calls of each agent were turned away, at most once a minute for each.
    pub(crate) async fn log_turned_away(&self) -> Result<()> {
        let now = self.now();
        for ((tenant, agent), lane) in self.0.lanes.with_calls_turned_away() {
            let (calls, logged_at) = {
                let allowance = lane.allowance.lock();
                (allowance.turned_away, allowance.logged_at)
            };
            if (logged_at..logged_at + LOG_EVERY).contains(&now) {
                continue;
            }
            self.store().check_room().await?;
            let payload = json!({ "agent": agent, "calls": calls });
            let entry = Entry::new(&tenant, now, "calls.turned_away", &payload, random::salt());
            self.store().record(&entry).await?;
            let mut allowance = lane.allowance.lock();
            allowance.turned_away -= calls;
            allowance.logged_at = now;
        }
        Ok(())
    }
}
