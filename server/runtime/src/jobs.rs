//! Background jobs, and the supervisor that runs them.
//!
//! A job describes one round of its work. The supervisor owns the loop: it waits between rounds,
//! logs errors, and keeps a job going after a panic.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::Result;

/// How long the supervisor reports a job as failing after it has panicked.
const FAILING_FOR: Duration = Duration::from_secs(30);

/// Work that the gate repeats for as long as it serves.
#[async_trait]
pub trait Job: Send + 'static {
    /// Returns the name that identifies the job in the server's log and in a failed health check.
    fn name(&self) -> String;

    /// Does one round of the work, and says when the next is due.
    ///
    /// A round can be dropped at any `await`, when the gate stops.
    async fn run_round(&mut self) -> Result<NextRound>;

    /// Returns how long to wait after a round that failed or panicked.
    fn retry_delay(&self) -> Duration {
        Duration::from_secs(1)
    }
}

/// When a job runs again.
pub enum NextRound {
    After(Duration),
    /// The job has nothing more to do until the gate restarts.
    Never,
}

/// Runs jobs, each in a task of its own, so that a slow job delays no other.
#[derive(Clone, Default)]
pub struct Supervisor {
    /// The name of the job that panicked last, and when it did.
    last_panic: Arc<Mutex<Option<(String, Instant)>>>,
}

impl Supervisor {
    /// Runs `jobs` until `stop` completes.
    pub async fn run(&self, jobs: Vec<Box<dyn Job>>, stop: impl Future<Output = ()>) {
        let mut tasks = JoinSet::new();
        for job in jobs {
            tasks.spawn(self.clone().supervise(job));
        }
        stop.await;
        tasks.shutdown().await;
    }

    /// Returns the name of a job that has panicked recently.
    pub fn failing_job(&self) -> Option<String> {
        let (name, panicked_at) = self.last_panic.lock().clone()?;
        (panicked_at.elapsed() < FAILING_FOR).then_some(name)
    }

    async fn supervise(self, mut job: Box<dyn Job>) {
        let name = job.name();
        loop {
            let pause = match AssertUnwindSafe(job.run_round()).catch_unwind().await {
                Ok(Ok(NextRound::After(pause))) => pause,
                Ok(Ok(NextRound::Never)) => return,
                Ok(Err(error)) => {
                    tracing::error!("the background job `{name}` failed: {error}");
                    job.retry_delay()
                }
                Err(_) => {
                    tracing::error!("the background job `{name}` panicked, and will start again");
                    *self.last_panic.lock() = Some((name.clone(), Instant::now()));
                    // A job that keeps panicking must stay reported as failing.
                    job.retry_delay().min(FAILING_FOR / 2)
                }
            };
            // Even a sleep of zero waits for the timer's next millisecond.
            if pause.is_zero() {
                tokio::task::yield_now().await;
            } else {
                sleep(pause).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::Error;

    /// Fails in its first round, panics in its second, and finishes in its fourth.
    struct Unreliable {
        round: u32,
        rounds: mpsc::UnboundedSender<u32>,
    }

    #[async_trait]
    impl Job for Unreliable {
        fn name(&self) -> String {
            "unreliable".to_owned()
        }

        async fn run_round(&mut self) -> Result<NextRound> {
            self.round += 1;
            self.rounds.send(self.round).unwrap();
            match self.round {
                1 => Err(Error::Contended),
                2 => panic!("an injected fault"),
                3 => Ok(NextRound::After(Duration::ZERO)),
                _ => Ok(NextRound::Never),
            }
        }

        fn retry_delay(&self) -> Duration {
            Duration::ZERO
        }
    }

    #[tokio::test]
    async fn a_job_outlives_an_error_and_a_panic_and_is_reported() {
        let supervisor = Supervisor::default();
        assert_eq!(supervisor.failing_job(), None);
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let mut rounds = Vec::new();
        let until_the_job_ends = async {
            while let Some(round) = receiver.recv().await {
                rounds.push(round);
            }
        };
        let job = Box::new(Unreliable { round: 0, rounds: sender });
        supervisor.run(vec![job], until_the_job_ends).await;
        assert_eq!(rounds, [1, 2, 3, 4]);
        assert_eq!(supervisor.failing_job().as_deref(), Some("unreliable"));
    }
}
