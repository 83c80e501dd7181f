//! Runs the gate's background jobs. Each job has its own task, and is restarted if it panics.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::Gate;

type StartJob = fn(&Gate) -> BoxFuture<'_, ()>;

/// The name of each job, and the function that starts it.
///
/// A job runs until the gate closes, or returns at once if the configuration gives it nothing to
/// do. A job logs its own errors and then continues.
const JOBS: &[(&str, StartJob)] = &[
    ("upkeep", |gate| gate.run_expiry_job().boxed()),
    ("upstreams", |gate| gate.watch_upstreams().boxed()),
    ("reconciliation", |gate| gate.run_reconciliation_job().boxed()),
    ("notifications", |gate| gate.run_notification_job().boxed()),
    ("sequencer", |gate| gate.run_sequencer_job().boxed()),
    ("alerts", |gate| gate.run_alert_job().boxed()),
    ("erasure", |gate| gate.run_erasure_job().boxed()),
    ("traces", |gate| gate.run_trace_job().boxed()),
    ("other gates", |gate| gate.run_listener_job().boxed()),
    ("clock", |gate| gate.run_clock_job().boxed()),
    ("rollback check", |gate| gate.run_rollback_check_job().boxed()),
];

const RESTART_DELAY: Duration = Duration::from_secs(1);
/// How long after a panic a job still counts as failing.
const UNHEALTHY_PERIOD: Duration = Duration::from_secs(30);

/// The time at which each job last panicked.
#[derive(Default)]
pub(crate) struct JobPanics(Mutex<BTreeMap<&'static str, Instant>>);

impl JobPanics {
    /// Returns the name of a job that has panicked recently, if there is one.
    pub fn failing_job(&self) -> Option<&'static str> {
        self.0.lock().iter().find(|(_, at)| at.elapsed() < UNHEALTHY_PERIOD).map(|(name, _)| *name)
    }
}

impl Gate {
    /// Runs every job until the gate closes.
    pub async fn run_jobs(&self) {
        let mut tasks = JoinSet::new();
        for (name, start) in JOBS {
            tasks.spawn(self.clone().supervise(name, *start));
        }
        self.closed().await;
        tasks.shutdown().await;
    }

    /// Runs one job, and restarts it whenever it panics.
    async fn supervise(self, name: &'static str, start: StartJob) {
        while AssertUnwindSafe(start(&self)).catch_unwind().await.is_err() {
            tracing::error!("the background job `{name}` panicked, and will start again");
            self.0.job_panics.0.lock().insert(name, Instant::now());
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }
}
