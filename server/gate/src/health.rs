//! The health check, which tells a load balancer whether this gate can take calls.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::{Error, Gate, Result};

const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a passed check is reused. Anyone may request a check, and each one writes to the
/// database.
const CHECK_CACHE_LIFETIME: Duration = Duration::from_millis(250);

/// The time at which the database last passed a health check.
#[derive(Default)]
pub(crate) struct LastHealthCheck(Mutex<Option<Instant>>);

impl Gate {
    /// Fails unless the database can be read and written, its disk has free space, and every
    /// background job is running.
    pub async fn check_health(&self) -> Result<()> {
        if let Some(name) = self.0.job_panics.failing_job() {
            return Err(Error::internal(format!("the background job `{name}` has panicked")));
        }
        let check = async {
            let mut last_passed = self.0.last_health_check.0.lock().await;
            if last_passed.is_none_or(|at| at.elapsed() > CHECK_CACHE_LIFETIME) {
                self.store().check_health().await?;
                *last_passed = Some(Instant::now());
            }
            Ok(())
        };
        let timed_out =
            |_| Err(Error::internal("the database did not answer a health check in time"));
        timeout(CHECK_TIMEOUT, check).await.unwrap_or_else(timed_out)
    }
}
