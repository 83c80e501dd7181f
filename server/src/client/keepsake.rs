//! What a released call is about to overwrite. It stays on this machine, for `countersign undo`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use countersign_core::envelope::Versions;
use countersign_core::hash::sha256;
use countersign_disk::restore::{Restoration, Saved, Shelf, WholeDisk};
use countersign_types::ActionId;
use serde::{Deserialize, Serialize};

use super::{Connection, folders};

const RECORD: &str = "record.json";

#[derive(Serialize, Deserialize)]
pub struct Keepsake {
    /// The way to the gate that released it.
    pub connection: Connection,
    saved: Saved,
    /// Present once the call has run.
    leaves: Option<Versions>,
}

fn folder(action: ActionId) -> Result<PathBuf> {
    Ok(folders::state("undo")?.join(action.to_string()))
}

impl Keepsake {
    pub fn keep(action: ActionId, connection: &Connection, mut saved: Saved) -> Result<()> {
        let folder = folder(action)?;
        let mut write = || {
            folders::create_private(&folder)?;
            for (hash, bytes) in saved.values_mut().flat_map(|snapshot| snapshot.take_kept()) {
                let mut file = fs::File::create(folder.join(hash.to_string()))?;
                file.write_all(&bytes).and_then(|()| file.sync_data())?;
            }
            std::io::Result::Ok(())
        };
        write().with_context(|| {
            format!("what it overwrites cannot be kept in {}", folder.display())
        })?;
        folder.parent().into_iter().for_each(folders::forget_old);
        Self { connection: connection.clone(), saved, leaves: None }.save(action)
    }

    /// Notes what the call has left, if it has a keepsake.
    pub fn close(action: ActionId) -> Result<()> {
        let Some(keepsake) = Self::of(action)? else { return Ok(()) };
        Self { leaves: Some(WholeDisk.versions(keepsake.saved.keys())), ..keepsake }.save(action)
    }

    pub fn of(action: ActionId) -> Result<Option<Self>> {
        let path = folder(action)?.join(RECORD);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        path.exists()
            .then(read)
            .transpose()
            .with_context(|| format!("cannot read {}", path.display()))
    }

    fn save(&self, action: ActionId) -> Result<()> {
        crate::text_file::replace(&folder(action)?.join(RECORD), &serde_json::to_string(self)?)
    }

    pub fn restoration(mut self, action: ActionId) -> Result<Restoration> {
        let leaves = self
            .leaves
            .context("what it left was not recorded, so a later change could be lost")?;
        for (hash, bytes) in self.saved.values_mut().flat_map(|snapshot| snapshot.contents_mut()) {
            let kept =
                fs::read(folder(action)?.join(hash.to_string())).context("what it kept is gone")?;
            ensure!(sha256(&kept) == hash, "what it kept has been altered");
            *bytes = Some(kept);
        }
        Ok(Restoration::new(&WholeDisk, self.saved, &leaves)?)
    }
}
