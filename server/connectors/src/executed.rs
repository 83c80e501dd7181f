//! What a connector is given to undo, reconcile or compare an action that has already run.

use std::sync::Arc;
use std::time::Duration;

use countersign_core::action::Action;
use countersign_core::envelope::Versions;
use countersign_disk::restore::Snapshots;
use countersign_types::{Digest, TableChange};
use serde::de::DeserializeOwned;

use crate::{Blobs, ConnectorError, Storage};

/// How long a request may still reach its target after its sender has gone.
const MAX_TIME_IN_FLIGHT: Duration = Duration::from_secs(60);

/// An action that has been executed, with access to what it stored.
pub struct ExecutedAction<'a> {
    pub action: &'a Action,
    /// The action's arguments, with secrets in clear.
    pub args: &'a serde_json::Value,
    pub storage: &'a Arc<dyn Storage>,
    /// The time since the action's last step.
    pub age: Duration,
}

/// The rows that a new call would change, and the pages that hold them.
pub struct ProposedRows<'a> {
    /// `None` if the call could not be measured.
    pub records: Option<&'a [TableChange]>,
    pub pages: &'a Blobs,
}

/// The state of a target after an action succeeded. Decides whether an identical call is a retry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetState {
    /// The action's change is still there, so the call is a retry.
    Unchanged,
    /// The change is gone, and making it again is a new action.
    Overwritten,
    /// The target has changed so that the call could be either, and a person must decide.
    Ambiguous,
}

impl ExecutedAction<'_> {
    /// Returns the undo recipe that the action recorded.
    pub fn undo_recipe<T: DeserializeOwned>(&self) -> Result<T, ConnectorError> {
        let recipe = self.action.find_latest(|detail| detail.undo.as_ref());
        let recipe = recipe.ok_or_else(|| ConnectorError::failed("the action kept no undo"))?;
        serde_json::from_str(recipe.get())
            .map_err(|_| ConnectorError::failed("the action's undo cannot be read"))
    }

    /// Returns the versions that the action left its target at.
    pub fn versions_after(&self) -> Result<&Versions, ConnectorError> {
        let versions = self.action.find_latest(|detail| detail.versions_after.as_ref());
        versions.ok_or_else(|| {
            ConnectorError::failed("the target's state after the action was not recorded")
        })
    }

    /// Loads one of the blobs that the action stored.
    pub async fn load_blob(&self, hash: Digest) -> Result<Vec<u8>, ConnectorError> {
        let blob = self.storage.load_blob(self.action, hash).await;
        blob.ok().flatten().ok_or_else(|| {
            ConnectorError::failed("the contents stored for the undo cannot be read")
        })
    }

    /// Loads the contents of the files in `saved` from the action's blobs.
    pub async fn load_contents(&self, mut saved: Snapshots) -> Result<Snapshots, ConnectorError> {
        for (hash, bytes) in saved.values_mut().flat_map(|snapshot| snapshot.contents_mut()) {
            *bytes = Some(self.load_blob(hash).await?);
        }
        Ok(saved)
    }

    /// Returns whether the action is old enough that its request can no longer reach a remote
    /// target.
    pub fn is_no_longer_in_flight(&self) -> bool {
        self.age >= MAX_TIME_IN_FLIGHT
    }
}
