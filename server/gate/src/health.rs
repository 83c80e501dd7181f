//! Whether this gate can take calls, for a load balancer to ask.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::{Error, Gate, Result};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// Anyone may ask, and each check is a write, so a check that passed stands for this long.
const PASSED_FOR: Duration = Duration::from_millis(250);

/// When the database last passed a check.
#[derive(Default)]
pub(crate) struct LastPassed(Mutex<Option<Instant>>);

impl Gate {
    /// Fails unless the database reads and writes, its disk has room, and every job is running.
    pub async fn check_health(&self) -> Result<()> {
        if let Some(name) = self.0.panics.failing_job() {
            return Err(Error::internal(format!("the background job `{name}` has panicked")));
        }
        let check = async {
            let mut last_passed = self.0.last_passed.0.lock().await;
            if last_passed.is_none_or(|at| at.elapsed() > PASSED_FOR) {
                self.store().check_health().await?;
                *last_passed = Some(Instant::now());
            }
            Ok(())
        };
        let silent = |_| Err(Error::internal("the database did not answer a health check in time"));
        timeout(ANSWER_WITHIN, check).await.unwrap_or_else(silent)
    }
}
