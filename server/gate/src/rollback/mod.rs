//! Detects a database that has been rolled back. Such a database holds approvals and grants that
//! may since have been used.
//!
//! A file outside the database names a recent log entry, the high-water mark. If the audit log does
//! not have that entry, the gate freezes every tenant.

mod revocations;

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::action::Action;
use countersign_runtime::{Error, Job, LogWriter, NextRound, Result};
use countersign_store::{LogPosition, Store};
use countersign_types::Digest;
use countersign_types::team::FreezeTarget;
use rustix::fs::OFlags;

use crate::admin::Freezes;
use crate::tenants::Tenants;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Keeps the two files that detect a rollback of the database, and repair it.
pub struct RollbackGuard {
    pub(crate) store: Store,
    pub(crate) log: LogWriter,
    pub(crate) tenants: Arc<Tenants>,
    pub(crate) freezes: Arc<Freezes>,
    pub(crate) high_water_mark_file: PathBuf,
    pub(crate) high_water_mark_lock: tokio::sync::Mutex<()>,
    pub(crate) revocations_file: PathBuf,
    pub(crate) revocations_lock: tokio::sync::Mutex<()>,
}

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

impl RollbackGuard {
    /// Freezes every tenant until an admin thaws it, which voids every approval and grant. Also
    /// applies later revocations again, and ends every session, link and child run.
    pub async fn freeze_after_rollback(&self, why: &str) -> Result<()> {
        for tenant in self.tenants.names() {
            self.freezes.freeze(tenant, &FreezeTarget::Tenant, why).await?;
            self.reapply_revocations(tenant).await?;
        }
        Ok(self.store.delete_short_lived_secrets().await?)
    }

    /// Checks that the audit log still has the recorded high-water mark, and freezes the gate if
    /// not. Then records the latest log entry as the new mark.
    ///
    /// The file is not synced to disk. After a crash it may have an older mark, which only detects
    /// fewer rollbacks.
    pub(crate) async fn record_high_water_mark(&self) -> Result<()> {
        let _guard = self.high_water_mark_lock.lock().await;
        let file = open_private(&self.high_water_mark_file)?;
        let earlier = read_high_water_mark(&file);
        let Some(((id, hash), has_earlier_mark)) =
            self.store.load_latest_position(earlier.unwrap_or_default()).await?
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
}

/// Checks for a rollback, and updates the revocations file whenever an epoch changes.
pub(crate) struct RollbackCheckJob {
    pub guard: Arc<RollbackGuard>,
    /// The sum of all epochs when the revocations file was last updated.
    pub recorded_epochs: Option<i64>,
}

#[async_trait]
impl Job for RollbackCheckJob {
    fn name(&self) -> String {
        "rollback check".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        // Errors are ignored here. Whatever causes one also stops other work, which reports it.
        drop(self.guard.record_high_water_mark().await);
        if let Ok(epochs) = self.guard.store.sum_of_epochs().await
            && self.recorded_epochs != Some(epochs)
            && self.guard.record_credentials().await.is_ok()
        {
            self.recorded_epochs = Some(epochs);
        }
        Ok(NextRound::After(CHECK_INTERVAL))
    }
}
