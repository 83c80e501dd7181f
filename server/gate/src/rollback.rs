//! Detects a database that has been rolled back. Such a database holds approvals and grants that
//! may since have been used.
//!
//! A file outside the database names a recent log entry, the high-water mark. If the audit log does
//! not have that entry, the gate freezes every tenant.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use countersign_core::action::Action;
use countersign_store::LogPosition;
use countersign_types::Digest;
use countersign_types::team::FreezeTarget;
use rustix::fs::OFlags;

use crate::{Error, Gate, Result};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

fn read_high_water_mark(file: &File) -> Option<LogPosition> {
    let mut bytes = [0; 40];
    file.read_exact_at(&mut bytes, 0).ok()?;
    Some((i64::from_be_bytes(*bytes.first_chunk()?), Digest(*bytes.last_chunk()?)))
}

/// Opens or creates a file in the data folder. A new file is readable only by its owner. Fails if
/// the path is a symbolic link.
pub(crate) fn open_private(path: &Path) -> Result<File> {
    let opened = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .custom_flags(OFlags::NOFOLLOW.bits().cast_signed())
        .open(path);
    opened.map_err(|error| Error::internal(format!("{}: {error}", path.display())))
}

impl Gate {
    /// Freezes every tenant until an admin thaws it, which voids every approval and grant. Also
    /// applies later revocations again, and ends every session, link and child run.
    pub async fn freeze_after_rollback(&self, why: &str) -> Result<()> {
        for tenant in self.0.tenants.keys() {
            self.freeze(tenant, &FreezeTarget::Tenant, why).await?;
            self.reapply_revocations(tenant).await?;
        }
        Ok(self.store().delete_short_lived_secrets().await?)
    }

    /// Checks that the audit log still has the recorded high-water mark, and freezes the gate if
    /// not. Then records the latest log entry as the new mark.
    ///
    /// The file is not synced to disk. After a crash it may have an older mark, which only detects
    /// fewer rollbacks.
    pub(crate) async fn record_high_water_mark(&self) -> Result<()> {
        let _guard = self.0.high_water_mark_lock.lock().await;
        let file = open_private(&self.0.high_water_mark_file)?;
        let earlier = read_high_water_mark(&file);
        let Some(((id, hash), has_earlier_mark)) =
            self.store().load_latest_position(earlier.unwrap_or_default()).await?
        else {
            return Ok(());
        };
        if earlier.is_some() && !has_earlier_mark {
            tracing::warn!(
                "the database has lost log entries, so every tenant is frozen until an admin thaws it"
            );
            Box::pin(self.freeze_after_rollback("a database that went back in time")).await?;
        }
        match earlier == Some((id, hash)) {
            true => Ok(()),
            false => file
                .write_all_at(&[&id.to_be_bytes()[..], &hash.0].concat(), 0)
                .map_err(Error::internal),
        }
    }

    /// Records the high-water mark if `action` used an approval or a grant. Call this once the step
    /// that starts its execution is durable.
    pub(crate) async fn record_mark_if_signed(&self, action: &Action) {
        if (action.last_step_number() > 0 || !action.last_step().detail.grants.is_empty())
            && let Err(error) = Box::pin(self.record_high_water_mark()).await
        {
            tracing::error!("cannot record the audit log's high-water mark: {error}");
        }
    }

    /// Runs the background job that checks for a rollback. The job also updates the revocations
    /// file whenever an epoch changes.
    pub(crate) async fn run_rollback_check_job(&self) {
        let mut recorded_epochs = None;
        loop {
            // Ignore an error here. Whatever causes it also stops other work, which reports it.
            drop(self.record_high_water_mark().await);
            if let Ok(epochs) = self.store().sum_of_epochs().await
                && recorded_epochs != Some(epochs)
                && self.record_credentials().await.is_ok()
            {
                recorded_epochs = Some(epochs);
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}
