//! The gate's background jobs. Each has a task of its own, and starts again if it panics.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::Gate;

type Start = fn(&Gate) -> BoxFuture<'_, ()>;

/// Each job's name, and how to start it. A job runs until the gate closes, or returns at once if
/// the configuration gives it nothing to do. It logs its own errors and carries on.
const JOBS: &[(&str, Start)] = &[
    ("upkeep", |gate| gate.keep_tidy().boxed()),
    ("upstreams", |gate| gate.watch_upstreams().boxed()),
    ("reconciliation", |gate| gate.keep_reconciling().boxed()),
    ("notifications", |gate| gate.keep_notifying().boxed()),
    ("sequencer", |gate| gate.keep_sequencing().boxed()),
    ("alerts", |gate| gate.keep_watch().boxed()),
    ("erasure", |gate| gate.keep_erasing().boxed()),
    ("traces", |gate| gate.keep_tracing().boxed()),
    ("other gates", |gate| gate.keep_listening().boxed()),
    ("clock", |gate| gate.keep_clock_correct().boxed()),
    ("rollback check", |gate| gate.keep_witnessing().boxed()),
];

const RESTART_AFTER: Duration = Duration::from_secs(1);
/// A job counts as failing for this long after a panic.
const FAILING_FOR: Duration = Duration::from_secs(30);

/// When each job last panicked.
#[derive(Default)]
pub(crate) struct Panics(Mutex<BTreeMap<&'static str, Instant>>);

impl Panics {
    /// The name of a job that has panicked lately.
    pub fn failing_job(&self) -> Option<&'static str> {
        self.0.lock().iter().find(|(_, at)| at.elapsed() < FAILING_FOR).map(|(name, _)| *name)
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

    async fn supervise(self, name: &'static str, start: Start) {
        while AssertUnwindSafe(start(&self)).catch_unwind().await.is_err() {
            tracing::error!("the background job `{name}` panicked, and will start again");
            self.0.panics.0.lock().insert(name, Instant::now());
            tokio::time::sleep(RESTART_AFTER).await;
        }
    }
}
