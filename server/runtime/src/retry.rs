//! Repeats a write that has lost a race with another.
//!
//! Every write names the step or the epoch that it was based on, and the store refuses it if that
//! has changed. The writer must then read again, decide again and write again.

use std::time::Duration;

use crate::{Error, Result};

/// The most attempts that are usually made before the caller gets [`Error::Contended`].
const MAX_ATTEMPTS: u32 = 16;
/// How many attempts follow each other at once. Most races are between two writers, and the loser
/// succeeds at its next attempt.
const ATTEMPTS_WITHOUT_PAUSE: u32 = 3;
const MAX_PAUSE: Duration = Duration::from_millis(10);

/// The result of one attempt to read, decide and write.
#[must_use]
pub enum Attempt<T> {
    Done(T),
    /// Another writer came first, so nothing was written.
    Conflict,
}

impl<T> Attempt<T> {
    /// Returns `Done(value)` if the write was saved, and `Conflict` otherwise.
    pub fn done_if(is_saved: bool, value: T) -> Self {
        if is_saved { Self::Done(value) } else { Self::Conflict }
    }
}

/// Calls `attempt` until it is done or fails. Returns [`Error::Contended`] if it keeps losing.
///
/// Each attempt must read afresh everything that its write depends on.
pub async fn retry_on_conflict<T, F>(mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Attempt<T>>>,
{
    let mut attempts = Attempts::default();
    loop {
        attempts.begin_next().await?;
        if let Attempt::Done(value) = attempt().await? {
            return Ok(value);
        }
    }
}

/// Counts and paces the attempts at one write.
///
/// Prefer [`retry_on_conflict`]. Use this directly where each attempt changes state that the next
/// one needs.
pub struct Attempts {
    begun: u32,
    limit: u32,
}

impl Default for Attempts {
    fn default() -> Self {
        Self::up_to(MAX_ATTEMPTS)
    }
}

impl Attempts {
    pub fn up_to(limit: u32) -> Self {
        Self { begun: 0, limit }
    }

    /// Returns when the next attempt may begin, or fails with [`Error::Contended`] at the limit.
    /// Later attempts wait for a random time, so that the same writers do not collide again.
    pub async fn begin_next(&mut self) -> Result<()> {
        if self.begun == self.limit {
            tracing::warn!("a write lost to other writes {} times in a row", self.limit);
            return Err(Error::Contended);
        }
        self.begun += 1;
        if self.begun > ATTEMPTS_WITHOUT_PAUSE {
            Box::pin(tokio::time::sleep(MAX_PAUSE.mul_f32(rand::random()))).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    /// Retries `outcome`, which gets the number of the attempt. Also returns the attempts made.
    async fn run(outcome: fn(u32) -> Result<Attempt<u32>>) -> (Result<u32>, u32) {
        let mut attempts = 0;
        let result = retry_on_conflict(|| {
            attempts += 1;
            ready(outcome(attempts))
        });
        (result.await, attempts)
    }

    #[tokio::test]
    async fn a_conflict_is_retried_until_the_write_is_saved() {
        assert!(matches!(run(|number| Ok(Attempt::done_if(number == 5, 7))).await, (Ok(7), 5)));
    }

    #[tokio::test]
    async fn endless_conflicts_become_an_error() {
        let result = run(|_| Ok(Attempt::Conflict)).await;
        assert!(matches!(result, (Err(Error::Contended), MAX_ATTEMPTS)));
    }

    /// A write that reports an error may have been saved, so repeating it could do it twice.
    #[tokio::test]
    async fn an_error_is_never_retried() {
        let result = run(|_| Err(Error::Contended)).await;
        assert!(matches!(result, (Err(Error::Contended), 1)));
    }
}
