//! Undoes a change to files, for the `files` and `mcp` connectors alike.

use countersign_disk::restore::{FileTree, RestoreError, RestorePlan, Snapshots};
use serde_json::json;
use tokio::task::block_in_place;

use crate::{ConnectorError, ExecutedAction, Outcome, Plan};

/// Plans restoring the `saved` files. Fails if they have changed since the action ran.
pub(super) async fn plan(
    shelf: impl FileTree + Send + Sync + 'static,
    saved: Snapshots,
    executed: &ExecutedAction<'_>,
) -> Result<Plan, ConnectorError> {
    let saved = executed.load_contents(saved).await?;
    let versions_after = executed.versions_after()?;
    let restoration =
        block_in_place(|| RestorePlan::new(&shelf, saved, versions_after)).map_err(|refusal| {
            match refusal {
                RestoreError::Changed(_) => ConnectorError::TargetChanged(refusal.to_string()),
                _ => ConnectorError::failed(refusal),
            }
        })?;
    let preview = Some(block_in_place(|| restoration.preview()));
    let versions = restoration.versions();
    let restore = move || match restoration.apply(&shelf) {
        Ok(()) => Outcome::success(&json!({})),
        Err(RestoreError::Changed(_)) => Outcome::TargetChanged,
        Err(refusal @ RestoreError::Unreadable(..)) => Outcome::Failed(refusal.to_string()),
        Err(refusal @ RestoreError::Partial(..)) => Outcome::Unknown(refusal.to_string()),
    };
    Ok(Plan { preview, versions, ..Plan::from_blocking_effect(restore) })
}
