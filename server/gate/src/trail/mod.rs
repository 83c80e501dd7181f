//! The audit trail: the log in its order, and all that is read from it.

mod index;

use std::time::Duration;

use crate::{Gate, Result};

const SEQUENCE_EVERY: Duration = Duration::from_millis(250);
const AFTER_A_FAULT: Duration = Duration::from_secs(10);

impl Gate {
    /// Returns about how many entries are left.
    async fn sequence(&self) -> Result<u64> {
        let _alone = self.0.sequencing.lock().await;
        Ok(self.store().sequence(&self.0.key).await?)
    }

    /// It never returns.
    pub(crate) async fn keep_sequencing(&self) {
        loop {
            match self.sequence().await {
                Ok(0) => tokio::time::sleep(SEQUENCE_EVERY).await,
                Ok(_) => {}
                Err(error) => {
                    tracing::error!("signing the log: {error}");
                    tokio::time::sleep(AFTER_A_FAULT).await;
                }
            }
        }
    }
}
