//! A database that has gone back in time holds approvals and grants that may since have been spent.
//!
//! A file outside it names a recent entry. If the log lacks that entry, every tenant is frozen.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use countersign_core::action::Action;
use countersign_store::Mark;
use countersign_types::Digest;
use countersign_types::team::Target;
use rustix::fs::OFlags;

use crate::{Error, Gate, Result};

const EVERY: Duration = Duration::from_millis(250);

fn read(file: &File) -> Option<Mark> {
    let mut bytes = [0; 40];
    file.read_exact_at(&mut bytes, 0).ok()?;
    Some((i64::from_be_bytes(*bytes.first_chunk()?), Digest(*bytes.last_chunk()?)))
}

/// Opens a file of the data folder, or makes it. It follows no link.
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
    /// Repeats later revocations, voids every approval and grant, ends every session, link and child
    /// run, and leaves a thaw to an admin.
    pub async fn distrust_the_past(&self, why: &str) -> Result<()> {
        for tenant in self.0.tenants.keys() {
            self.freeze(tenant, &Target::Tenant, why).await?;
            self.revoke_again(tenant).await?;
        }
        Ok(self.store().end_passes().await?)
    }

    /// The file is not synced: an older mark only misses what a newer one would catch.
    pub(crate) async fn witness(&self) -> Result<()> {
        let _alone = self.0.witnessing.lock().await;
        let file = open_private(&self.0.witness)?;
        let earlier = read(&file);
        let Some(((id, hash), is_kept)) =
            self.store().latest_mark(earlier.unwrap_or_default()).await?
        else {
            return Ok(());
        };
        if earlier.is_some() && !is_kept {
            tracing::warn!(
                "the database has lost entries that it had, so it is frozen until an admin thaws it"
            );
            Box::pin(self.distrust_the_past("a database that went back in time")).await?;
        }
        match earlier == Some((id, hash)) {
            true => Ok(()),
            false => file
                .write_all_at(&[&id.to_be_bytes()[..], &hash.0].concat(), 0)
                .map_err(Error::internal),
        }
    }

    /// Call it once an action's last step, which spends it, is durable.
    pub(crate) async fn witness_if_signed(&self, action: &Action) {
        if (action.version() > 0 || !action.last().detail.grants.is_empty())
            && let Err(error) = Box::pin(self.witness()).await
        {
            tracing::error!("noting the log's latest entry: {error}");
        }
    }

    /// It never returns.
    pub(crate) async fn keep_witnessing(&self) {
        let mut remembered_epochs = None;
        loop {
            // Whatever stops this also stops other work, which says so.
            drop(self.witness().await);
            if let Ok(epochs) = self.store().sum_of_epochs().await
                && remembered_epochs != Some(epochs)
                && self.remember_credentials().await.is_ok()
            {
                remembered_epochs = Some(epochs);
            }
            tokio::time::sleep(EVERY).await;
        }
    }
}
