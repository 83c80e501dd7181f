//! The audit trail: the log in its order, and all that is read from it.

mod alerts;
mod citations;
mod denies;
mod erasure;
mod export;
mod index;
mod leftovers;
mod line;
mod period;
mod rows;
mod search;
mod story;
mod verify;

use std::time::Duration;

use countersign_core::checkpoint;
use countersign_types::Tenant;

pub use self::citations::{Citation, Cite};
pub use self::erasure::Erased;
pub use self::export::Export;
pub(crate) use self::index::latest;
pub use self::period::is_time_zone;
pub(crate) use self::search::replay;
pub use self::verify::{Verified, verify};
use crate::{Gate, Result, random};
use countersign_core::log::Entry;
use serde_json::json;

const SEQUENCE_EVERY: Duration = Duration::from_millis(500);
const AFTER_A_FAULT: Duration = Duration::from_secs(10);

impl Gate {
    /// Returns about how many entries are left.
    async fn sequence(&self) -> Result<u64> {
        let _alone = self.0.sequencing.lock().await;
        Ok(self.store().sequence(&self.0.key).await?)
    }

    /// Places every entry that the log has now.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let goal = self.store().latest_id().await?;
        while self.store().sequenced_id().await? < goal {
            self.sequence().await?;
        }
        Ok(())
    }

    /// What checkpoints verify against.
    pub fn audit_key(&self) -> String {
        checkpoint::public_key(&self.0.key)
    }

    pub async fn log_new_key(&self) -> Result<()> {
        for tenant in self.0.tenants.keys() {
            let payload = json!({ "key": self.audit_key() });
            self.store()
                .record(&Entry::new(tenant, self.now(), "key.rotated", &payload, random::salt()))
                .await?;
        }
        Ok(())
    }

    /// It covers every entry so far.
    pub async fn checkpoint(&self, tenant: &Tenant) -> Result<String> {
        self.catch_up().await?;
        Ok(self.index(tenant).await?.head.sign(&self.0.key))
    }

    /// It never returns.
    pub(crate) async fn keep_sequencing(&self) {
        loop {
            match self.sequence().await {
                // A checkpoint that fails is made by a later commit.
                Ok(0) => drop(tokio::join!(
                    self.store().checkpoint(),
                    tokio::time::sleep(SEQUENCE_EVERY)
                )),
                Ok(_) => {}
                Err(error) => {
                    tracing::error!("signing the log: {error}");
                    tokio::time::sleep(AFTER_A_FAULT).await;
                }
            }
        }
    }
}
