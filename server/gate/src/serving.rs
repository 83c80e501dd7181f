//! What a gate does only while it serves: recover at its start, run background jobs, answer health
//! checks, and finish its work before it stops. The command line opens a gate without any of this.

use std::time::Duration;

use countersign_runtime::{Error, Job, Result, Supervisor};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::GateParts;
use crate::clock_correction::ClockJob;

const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a passed health check is reused. Anyone may request a check, and each one writes to the
/// database.
const HEALTH_CACHE_LIFETIME: Duration = Duration::from_millis(250);

/// The gate's background jobs, and what the health check remembers.
pub(crate) struct Background {
    /// The jobs, until they are started.
    jobs: Mutex<Vec<Box<dyn Job>>>,
    /// This job's first round must finish before the gate answers any call.
    clock_job: ClockJob,
    supervisor: Supervisor,
    /// When the database last passed a health check.
    last_healthy: tokio::sync::Mutex<Option<Instant>>,
}

impl Background {
    pub fn new(jobs: Vec<Box<dyn Job>>, clock_job: ClockJob) -> Self {
        Self {
            jobs: Mutex::new(jobs),
            clock_job,
            supervisor: Supervisor::default(),
            last_healthy: tokio::sync::Mutex::default(),
        }
    }
}

impl GateParts {
    /// Prepares the gate to serve after a start. Checks for a database rollback and a wrong clock,
    /// and marks the actions that this instance was running when it stopped as `unknown`.
    pub async fn recover_after_restart(&self) -> Result<()> {
        self.rollback_guard.record_high_water_mark().await?;
        self.background.clock_job.correct_clock().await?;
        self.pipeline.mark_interrupted_actions().await
    }

    /// Runs every background job until the gate closes. Call this once.
    pub async fn run_jobs(&self) {
        let jobs = std::mem::take(&mut *self.background.jobs.lock());
        self.background.supervisor.run(jobs, self.signals.closed()).await;
    }

    /// Fails unless the database can be read and written, its disk has free space, and every
    /// background job is running.
    pub async fn check_health(&self) -> Result<()> {
        if let Some(name) = self.background.supervisor.failing_job() {
            return Err(Error::internal(format!("the background job `{name}` has panicked")));
        }
        let check = async {
            let mut last_healthy = self.background.last_healthy.lock().await;
            if last_healthy.is_none_or(|at| at.elapsed() > HEALTH_CACHE_LIFETIME) {
                self.store.check_health().await?;
                *last_healthy = Some(Instant::now());
            }
            Ok(())
        };
        let timed_out =
            |_| Err(Error::internal("the database did not answer a health check in time"));
        timeout(HEALTH_CHECK_TIMEOUT, check).await.unwrap_or_else(timed_out)
    }

    /// Waits until the connectors have finished every action that they started, even for callers
    /// who have disconnected. Then sends the remaining spans.
    pub async fn wait_for_executions(&self) {
        self.pipeline.executions.close();
        self.pipeline.executions.wait().await;
        if let Some(telemetry) = &self.telemetry {
            telemetry.send_queued().await;
        }
    }
}
