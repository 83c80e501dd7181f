//! Limits how fast one agent's refused calls can fill the disk.
//!
//! An agent that has used up its allowance gets status 429 before its call is evaluated. Every
//! denial that an agent sees is therefore still in the audit log. The calls that were turned away
//! with 429 are logged only as a count.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::event::{AuditEvent, CallsTurnedAway};
use countersign_core::log::LogEntry;
use countersign_runtime::{Error, Job, NextRound, Result, random};
use countersign_types::Timestamp;

use crate::Caller;
use crate::callers::Callers;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// The approximate size of one log entry's rows and indexes, without its payload.
const ENTRY_OVERHEAD_BYTES: usize = 1024;

/// The storage that the refused calls of one agent and its child runs have used. The allowance
/// refills at an even rate, and refills completely in one day.
#[derive(Default)]
pub(crate) struct RefusalAllowance {
    used_bytes: f64,
    refilled_at: Timestamp,
    /// The number of calls that were turned away since `logged_at`.
    pub turned_away: u64,
    logged_at: Timestamp,
}

impl RefusalAllowance {
    fn refill(&mut self, now: Timestamp, daily_bytes: u64) {
        let days = self.refilled_at.until(now).as_secs_f64() / DAY.as_secs_f64();
        self.used_bytes = (self.used_bytes - days * daily_bytes as f64).max(0.0);
        self.refilled_at = now;
    }
}

impl Callers {
    /// Fails if the caller has used up its allowance. Call this before storing anything that an
    /// agent can send without permission.
    pub(crate) fn check_allowance(&self, caller: &Caller) -> Result<()> {
        let mut allowance = caller.limiter.allowance.lock();
        let daily_bytes = self.max_refused_bytes;
        if allowance.used_bytes >= daily_bytes as f64 {
            allowance.refill(self.clock.now(), daily_bytes);
        }
        if allowance.used_bytes < daily_bytes as f64 {
            return Ok(());
        }
        allowance.turned_away += 1;
        Err(Error::TooManyRequests(
            "too many of this agent's calls were refused, so this one was not evaluated",
        ))
    }

    /// Counts one log entry, with a payload of `bytes`, against the caller's allowance.
    pub(crate) fn count_against_allowance(&self, caller: &Caller, bytes: usize) {
        let mut allowance = caller.limiter.allowance.lock();
        allowance.refill(self.clock.now(), self.max_refused_bytes);
        allowance.used_bytes += (bytes + ENTRY_OVERHEAD_BYTES) as f64;
    }

    /// Logs how many of each agent's calls were turned away, at most once a minute per agent.
    pub(crate) async fn log_turned_away(&self) -> Result<()> {
        let now = self.clock.now();
        for ((tenant, agent), limiter) in self.limiters.with_calls_turned_away() {
            let (calls, logged_at) = {
                let allowance = limiter.allowance.lock();
                (allowance.turned_away, allowance.logged_at)
            };
            if (logged_at..logged_at + LOG_INTERVAL).contains(&now) {
                continue;
            }
            self.store.check_disk_space().await?;
            let event = AuditEvent::CallsTurnedAway(CallsTurnedAway { agent, calls });
            let entry = LogEntry::for_event(&tenant, now, &event, random::salt());
            self.store.append_entry(&entry).await?;
            let mut allowance = limiter.allowance.lock();
            allowance.turned_away -= calls;
            allowance.logged_at = now;
        }
        Ok(())
    }
}

/// Logs how many calls were turned away.
pub(crate) struct TurnedAwayJob {
    pub callers: Arc<Callers>,
}

#[async_trait]
impl Job for TurnedAwayJob {
    fn name(&self) -> String {
        "turned-away calls".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        self.callers.log_turned_away().await?;
        Ok(NextRound::After(CHECK_INTERVAL))
    }
}
