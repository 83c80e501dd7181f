//! Saves the files that a released call is about to overwrite. They stay on this machine, for
//! `countersign undo`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use countersign_core::envelope::Versions;
use countersign_core::hash::sha256;
use countersign_disk::restore::{FileTree, RestorePlan, Snapshots, WholeDisk};
use countersign_disk::text_file;
use countersign_types::ActionId;
use serde::{Deserialize, Serialize};

use crate::client::ConnectionOptions;
use crate::folders;

const RECORD_FILE: &str = "record.json";

/// The state of a call's files before it ran. Each blob is a file beside the record, named by its
/// hash.
#[derive(Serialize, Deserialize)]
pub struct UndoSnapshot {
    /// How to reach the gate that released the call.
    pub connection: ConnectionOptions,
    saved: Snapshots,
    /// The versions of the files after the call. `None` until the call has run.
    #[serde(rename = "leaves")]
    versions_after: Option<Versions>,
}

fn snapshot_folder(action: ActionId) -> Result<PathBuf> {
    Ok(folders::state("undo")?.join(action.to_string()))
}

impl UndoSnapshot {
    /// Writes the snapshot of `action` to disk.
    pub fn create(
        action: ActionId,
        connection: &ConnectionOptions,
        mut saved: Snapshots,
    ) -> Result<()> {
        let folder = snapshot_folder(action)?;
        let mut write = || {
            folders::create_private(&folder)?;
            for (hash, bytes) in saved.values_mut().flat_map(|snapshot| snapshot.take_blobs()) {
                let mut file = fs::File::create(folder.join(hash.to_string()))?;
                file.write_all(&bytes).and_then(|()| file.sync_data())?;
            }
            std::io::Result::Ok(())
        };
        write().with_context(|| {
            format!("the files that the call overwrites cannot be saved in {}", folder.display())
        })?;
        if let Some(parent) = folder.parent() {
            folders::delete_old_entries(parent);
        }
        Self { connection: connection.clone(), saved, versions_after: None }.save(action)
    }

    /// Records the versions that the call left behind, if `action` has a snapshot.
    pub fn record_versions_after(action: ActionId) -> Result<()> {
        let Some(snapshot) = Self::load(action)? else { return Ok(()) };
        Self { versions_after: Some(WholeDisk.versions(snapshot.saved.keys())), ..snapshot }
            .save(action)
    }

    /// Reads the snapshot of `action`, if this machine has one.
    pub fn load(action: ActionId) -> Result<Option<Self>> {
        let path = snapshot_folder(action)?.join(RECORD_FILE);
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        path.exists()
            .then(read)
            .transpose()
            .with_context(|| format!("cannot read {}", path.display()))
    }

    fn save(&self, action: ActionId) -> Result<()> {
        text_file::write_atomically(
            &snapshot_folder(action)?.join(RECORD_FILE),
            &serde_json::to_string(self)?,
        )
    }

    /// Loads and verifies the blobs, and plans their restoration.
    pub fn into_restore_plan(mut self, action: ActionId) -> Result<RestorePlan> {
        let versions_after = self.versions_after.context(
            "the files' state after the call was not recorded, so a later change could be lost",
        )?;
        for (hash, bytes) in self.saved.values_mut().flat_map(|snapshot| snapshot.contents_mut()) {
            let blob = fs::read(snapshot_folder(action)?.join(hash.to_string()))
                .context("a saved file is missing")?;
            ensure!(sha256(&blob) == hash, "a saved file has been altered");
            *bytes = Some(blob);
        }
        Ok(RestorePlan::new(&WholeDisk, self.saved, &versions_after)?)
    }
}
