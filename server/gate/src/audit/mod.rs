//! The audit log: sequences its entries, signs checkpoints, and provides search, charts, alerts,
//! exports, verification and erasure.

mod alerts;
mod citations;
mod denies;
mod erasure;
mod export;
mod history;
mod index;
mod jsonl;
mod leftovers;
mod period;
mod search;
mod summaries;
mod verify;

use std::time::Duration;

use countersign_core::checkpoint;
use countersign_core::event::{AuditEvent, KeyRotated};
use countersign_core::log::LogEntry;
use countersign_types::Tenant;

pub use self::erasure::ErasureReport;
pub use self::export::Export;
pub(crate) use self::index::latest;
pub use self::period::is_time_zone;
pub(crate) use self::search::rebuild_action;
pub use self::verify::{VerificationReport, verify};
use crate::{Gate, Result, random};

const SEQUENCE_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(10);

impl Gate {
    /// Returns a log entry that records `event` at the current time. Stores nothing.
    pub(crate) fn new_entry(&self, tenant: &Tenant, event: &AuditEvent) -> LogEntry {
        LogEntry::for_event(tenant, self.now(), event, random::salt())
    }

    /// Appends `event` to the audit log, in a transaction of its own.
    pub(crate) async fn log_event(&self, tenant: &Tenant, event: &AuditEvent) -> Result<()> {
        Ok(self.store().append_entry(&self.new_entry(tenant, event)).await?)
    }

    /// Gives leaf indexes to one batch of new entries, and returns roughly how many entries are
    /// left.
    async fn sequence_batch(&self) -> Result<u64> {
        let _lock = self.0.sequencer_lock.lock().await;
        Ok(self.store().sequence_next_batch(&self.0.key).await?)
    }

    /// Gives a leaf index to every entry that has been logged so far.
    pub(crate) async fn sequence_all(&self) -> Result<()> {
        let goal = self.store().latest_entry_id().await?;
        while self.store().latest_sequenced_id().await? < goal {
            self.sequence_batch().await?;
        }
        Ok(())
    }

    /// Returns the public key that verifies checkpoints.
    pub fn audit_key(&self) -> String {
        checkpoint::public_keys_text(&self.0.key)
    }

    /// Logs, for each tenant, that the gate has a new signing key.
    pub async fn log_new_key(&self) -> Result<()> {
        for tenant in self.0.tenants.keys() {
            let event = AuditEvent::KeyRotated(KeyRotated { key: self.audit_key() });
            self.log_event(tenant, &event).await?;
        }
        Ok(())
    }

    /// Returns a signed checkpoint that covers every entry so far.
    pub async fn checkpoint(&self, tenant: &Tenant) -> Result<String> {
        self.sequence_all().await?;
        Ok(self.audit_index(tenant).await?.head.sign(&self.0.key))
    }

    /// Sequences new entries as they are logged. This background job never returns.
    pub(crate) async fn run_sequencer_job(&self) {
        loop {
            match self.sequence_batch().await {
                // While idle, checkpoint SQLite's write-ahead log. An error is ignored, because a
                // later commit does the same.
                Ok(0) => drop(tokio::join!(
                    self.store().checkpoint_wal(),
                    tokio::time::sleep(SEQUENCE_INTERVAL)
                )),
                Ok(_) => {}
                Err(error) => {
                    tracing::error!("signing the log: {error}");
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }
}
