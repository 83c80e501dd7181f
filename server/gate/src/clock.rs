use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use countersign_types::Timestamp;

/// What a source of time reports, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Since the Unix epoch. It may jump either way.
    pub wall: i64,
    /// Since any fixed moment. It never jumps.
    pub steady: i64,
}

/// Time that follows the wall clock forwards, and goes back only when it is told to.
///
/// After the wall clock jumps back it runs on from where it was, so that deadlines still come.
pub struct Clock {
    source: Arc<dyn Fn() -> Reading + Send + Sync>,
    /// The greatest lead of the wall clock over the steady one so far.
    lead: AtomicI64,
}

impl Clock {
    pub fn new(source: Arc<dyn Fn() -> Reading + Send + Sync>) -> Self {
        Self { source, lead: AtomicI64::new(i64::MIN) }
    }

    #[expect(clippy::disallowed_methods, reason = "the one place that reads the system's clock")]
    pub fn system() -> Self {
        let start = Instant::now();
        Self::new(Arc::new(move || Reading {
            wall: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
                as i64,
            steady: start.elapsed().as_millis() as i64,
        }))
    }

    pub fn now(&self) -> Timestamp {
        let Reading { wall, steady } = (self.source)();
        let lead = wall - steady;
        Timestamp(steady + self.lead.fetch_max(lead, Ordering::Relaxed).max(lead))
    }

    /// What the wall clock says, which is never later than [`Self::now`].
    pub(crate) fn wall(&self) -> Timestamp {
        Timestamp((self.source)().wall)
    }

    pub(crate) fn go_back_to_wall(&self) {
        let Reading { wall, steady } = (self.source)();
        self.lead.store(wall - steady, Ordering::Relaxed);
    }

    pub(crate) fn not_before(&self, time: Timestamp) {
        self.lead.fetch_max(time.0 - (self.source)().steady, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn time_runs_on_after_the_wall_clock_jumps_back() {
        let reading = Arc::new(Mutex::new(Reading { wall: 5_000, steady: 0 }));
        let source = Arc::clone(&reading);
        let clock = Clock::new(Arc::new(move || *source.lock()));
        clock.not_before(Timestamp(9_000));
        assert_eq!(clock.now(), Timestamp(9_000));
        *reading.lock() = Reading { wall: 1_000, steady: 30 };
        assert_eq!(clock.now(), Timestamp(9_030));
        *reading.lock() = Reading { wall: 20_000, steady: 40 };
        assert_eq!(clock.now(), Timestamp(20_000));
    }
}
