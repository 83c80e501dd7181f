//! The basics that the gate's services share: the clock, randomness, the error type, the writer of
//! audit events, retries and background jobs.

mod clock;
mod error;
mod jobs;
mod log_writer;
mod public_url;
pub mod random;
mod retry;
mod tenant_names;

use countersign_types::view::Person;

pub use self::clock::{Clock, ClockReading};
pub use self::error::{Error, Result};
pub use self::jobs::{Job, NextRound, Supervisor};
pub use self::log_writer::{AlertChannels, LogWriter, Notification, TenantUpdate};
pub use self::public_url::PublicUrl;
pub use self::retry::{Attempt, Attempts, retry_on_conflict};
pub use self::tenant_names::TenantNames;

/// Fails unless `viewer` may read their tenant's actions, audit log and policy.
pub fn check_may_read(viewer: &Person) -> Result<()> {
    if viewer.is_active() {
        Ok(())
    } else {
        Err(Error::Forbidden("an admin has not confirmed your account yet".to_owned()))
    }
}
