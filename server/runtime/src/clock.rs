//! The gate's clock. No other code reads the system time.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use countersign_types::Timestamp;

/// One reading of a time source, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    /// The time since the Unix epoch. This can jump forwards or backwards.
    pub wall: i64,
    /// The time since an arbitrary fixed moment. This never jumps.
    pub monotonic: i64,
}

/// A clock that follows the wall clock forwards, and goes back only when it is reset.
///
/// If the wall clock jumps back, this clock keeps running from where it was, so that deadlines
/// still arrive.
///
/// All clones tell the same time.
#[derive(Clone)]
pub struct Clock {
    source: Arc<dyn Fn() -> ClockReading + Send + Sync>,
    /// The largest difference so far between the wall clock and the monotonic clock.
    max_offset: Arc<AtomicI64>,
}

impl Clock {
    /// How far the gate's time may be ahead of the system time. A smaller difference is not worth
    /// ending everyone's approvals.
    pub const MAX_LEAD: Duration = Duration::from_secs(10 * 60);

    pub fn new(source: Arc<dyn Fn() -> ClockReading + Send + Sync>) -> Self {
        Self { source, max_offset: Arc::new(AtomicI64::new(i64::MIN)) }
    }

    #[expect(clippy::disallowed_methods, reason = "the one place that reads the system's clock")]
    pub fn system() -> Self {
        let start = Instant::now();
        Self::new(Arc::new(move || ClockReading {
            wall: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
                as i64,
            monotonic: start.elapsed().as_millis() as i64,
        }))
    }

    pub fn now(&self) -> Timestamp {
        let ClockReading { wall, monotonic: steady } = (self.source)();
        let offset = wall - steady;
        Timestamp(steady + self.max_offset.fetch_max(offset, Ordering::Relaxed).max(offset))
    }

    /// Returns the wall clock's time, which is never later than [`Self::now`].
    pub fn wall(&self) -> Timestamp {
        Timestamp((self.source)().wall)
    }

    /// Sets this clock to the wall clock's time, even if that moves it back.
    pub fn reset_to_wall(&self) {
        let ClockReading { wall, monotonic: steady } = (self.source)();
        self.max_offset.store(wall - steady, Ordering::Relaxed);
    }

    /// Moves this clock forwards to `time`, unless it is already later.
    pub fn advance_to(&self, time: Timestamp) {
        self.max_offset.fetch_max(time.0 - (self.source)().monotonic, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn time_runs_on_after_the_wall_clock_jumps_back() {
        let reading = Arc::new(Mutex::new(ClockReading { wall: 5_000, monotonic: 0 }));
        let source = Arc::clone(&reading);
        let clock = Clock::new(Arc::new(move || *source.lock()));
        clock.advance_to(Timestamp(9_000));
        assert_eq!(clock.now(), Timestamp(9_000));
        *reading.lock() = ClockReading { wall: 1_000, monotonic: 30 };
        assert_eq!(clock.now(), Timestamp(9_030));
        *reading.lock() = ClockReading { wall: 20_000, monotonic: 40 };
        assert_eq!(clock.now(), Timestamp(20_000));
    }
}
