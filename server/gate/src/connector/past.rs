//! An action that has run, as its connector gets it back.

use std::time::Duration;

use countersign_core::action::Action;
use countersign_core::envelope::Versions;
use countersign_disk::restore::Saved;
use countersign_store::Store;
use countersign_types::{Digest, Records};
use serde::de::DeserializeOwned;

use super::{Fault, Kept};
use crate::vault::Vault;

/// A request whose sender has gone may still arrive for a while.
const IN_FLIGHT_FOR: Duration = Duration::from_secs(60);

pub(crate) struct Past<'a> {
    pub action: &'a Action,
    /// With their secrets.
    pub args: &'a serde_json::Value,
    pub store: &'a Store,
    pub vault: &'a Vault,
    /// Since its last step.
    pub age: Duration,
}

/// The rows that a new call would change, and the pages that hold them.
pub(crate) struct Proposed<'a> {
    /// `None` if the call could not be measured.
    pub records: Option<&'a [Records]>,
    pub pages: &'a Kept,
}

/// How a target stands after an action that succeeded. It decides what an identical call is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TargetState {
    /// The action's change is still there, so the call is a retry.
    AsLeft,
    /// The change is gone, and making it again is a new action.
    Overwritten,
    /// The target has changed in a way that leaves both possible, so a person must decide.
    Changed,
}

impl Past<'_> {
    /// The recipe that it recorded for putting things back.
    pub fn recipe<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let recipe = self.action.latest(|detail| detail.undo.as_ref());
        let recipe = recipe.ok_or_else(|| Fault::failed("it kept no undo"))?;
        serde_json::from_str(recipe.get()).map_err(|_| Fault::failed("its undo cannot be read"))
    }

    pub fn leaves(&self) -> Result<&Versions, Fault> {
        let leaves = self.action.latest(|detail| detail.leaves.as_ref());
        leaves.ok_or_else(|| Fault::failed("what it left was not recorded"))
    }

    pub async fn kept(&self, hash: Digest) -> Result<Vec<u8>, Fault> {
        let kept = self.vault.kept(self.action, hash).await;
        kept.ok().flatten().ok_or_else(|| Fault::failed("what it kept for its undo cannot be read"))
    }

    /// `saved` with the contents of its files.
    pub async fn filled(&self, mut saved: Saved) -> Result<Saved, Fault> {
        for (hash, bytes) in saved.values_mut().flat_map(|snapshot| snapshot.contents_mut()) {
            *bytes = Some(self.kept(hash).await?);
        }
        Ok(saved)
    }

    /// Whether a remote target that shows no change by now never will.
    pub fn has_landed(&self) -> bool {
        self.age >= IN_FLIGHT_FOR
    }
}
