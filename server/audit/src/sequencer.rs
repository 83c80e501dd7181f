//! Adds new log entries to their tenant's Merkle tree and search index, and signs checkpoints.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::checkpoint;
use countersign_core::event::{AuditEvent, KeyRotated};
use countersign_runtime::{Job, NextRound, Result};
use countersign_types::Tenant;

use crate::AuditLog;

const SEQUENCE_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(10);

impl AuditLog {
    /// Gives leaf indexes to one batch of new entries, and returns roughly how many entries are
    /// left.
    pub(crate) async fn sequence_batch(&self) -> Result<u64> {
        let _lock = self.sequencer_lock.lock().await;
        Ok(self.store.sequence_next_batch(&self.key).await?)
    }

    /// Gives a leaf index to every entry that has been logged so far.
    pub(crate) async fn sequence_all(&self) -> Result<()> {
        let goal = self.store.latest_entry_id().await?;
        while self.store.latest_sequenced_id().await? < goal {
            self.sequence_batch().await?;
        }
        Ok(())
    }

    /// Returns the public key that verifies checkpoints.
    pub fn audit_key(&self) -> String {
        checkpoint::public_keys_text(&self.key)
    }

    /// Logs, for each tenant, that the gate has a new signing key.
    pub async fn log_new_key(&self) -> Result<()> {
        for tenant in self.tenant_names.iter() {
            let event = AuditEvent::KeyRotated(KeyRotated { key: self.audit_key() });
            self.log.append(tenant, &event).await?;
        }
        Ok(())
    }

    /// Returns a signed checkpoint that covers every entry so far.
    pub async fn checkpoint(&self, tenant: &Tenant) -> Result<String> {
        self.sequence_all().await?;
        Ok(self.audit_index(tenant).await?.head.sign(&self.key))
    }
}

/// Sequences new entries as they are logged, off the path of any call.
pub(crate) struct SequencerJob {
    pub audit: Arc<AuditLog>,
}

#[async_trait]
impl Job for SequencerJob {
    fn name(&self) -> String {
        "sequencer".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        if self.audit.sequence_batch().await? > 0 {
            return Ok(NextRound::After(Duration::ZERO));
        }
        // While idle, checkpoint SQLite's write-ahead log. An error is ignored, because a later commit
        // does the same.
        drop(self.audit.store.checkpoint_wal().await);
        Ok(NextRound::After(SEQUENCE_INTERVAL))
    }

    fn retry_delay(&self) -> Duration {
        RETRY_DELAY
    }
}
