//! A database that has gone back in time holds approvals and grants that may since have been spent.
//!
//! A file outside it names a recent entry. If the log lacks that entry, every tenant is frozen.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use countersign_core::action::Action;
use countersign_store::{Change, Credentials, Mark};
use countersign_types::team::Target;
use countersign_types::{Digest, PasskeyState, Tenant};
use rustix::fs::OFlags;
use serde_json::json;

use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result};

const EVERY: Duration = Duration::from_millis(250);

fn read(file: &File) -> Option<Mark> {
    let mut bytes = [0; 40];
    file.read_exact_at(&mut bytes, 0).ok()?;
    Some((i64::from_be_bytes(*bytes.first_chunk()?), Digest(*bytes.last_chunk()?)))
}

impl Gate {
    /// Voids every approval and grant, ends every session, link and child run, and leaves a thaw to an admin.
    pub async fn distrust_the_past(&self, why: &str) -> Result<()> {
        for tenant in self.0.tenants.keys() {
            self.freeze(tenant, &Target::Tenant, why).await?;
        }
        Ok(self.store().end_passes().await?)
    }

    /// Revokes the agents and passkeys that had been revoked or rotated in `later`.
    pub async fn revoke_again(&self, tenant: &Tenant, later: &Credentials) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let (epoch, now) = (self.epoch(tenant).await?, self.store().credentials(tenant).await?);
            let (mut agents, mut passkeys) =
                (self.store().agents(tenant).await?, self.store().passkeys(tenant).await?);
            agents.retain(|it| now.has_ended(it.id.0.as_bytes(), later));
            passkeys
                .retain(|it| now.has_ended(&it.id.0, later) && it.state != PasskeyState::Removed);
            let payload = json!({ "agents": agents, "removed_passkeys": Vec::from_iter(passkeys.iter().map(|it| it.id)) });
            let removals =
                passkeys.iter().map(|it| Change::SetPasskey(it.id, PasskeyState::Removed));
            let changes =
                Vec::from_iter(agents.into_iter().map(Change::RevokeAgent).chain(removals));
            if changes.is_empty()
                || self.change((tenant, epoch), &changes, "restore.revoked", &payload).await?
            {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }

    /// The file is not synced: an older mark only misses what a newer one would catch.
    pub(crate) async fn witness(&self) -> Result<()> {
        let _alone = self.0.witnessing.lock().await;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .custom_flags(OFlags::NOFOLLOW.bits().cast_signed())
            .open(&self.0.witness);
        let file =
            file.map_err(|it| Error::internal(format!("{}: {it}", self.0.witness.display())))?;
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
        loop {
            tokio::time::sleep(EVERY).await;
            // Whatever stops this also stops other work, which says so.
            drop(self.witness().await);
        }
    }
}
