//! The undo of a change to files, whichever connector made it.

use countersign_disk::restore::{Refusal, Restoration, Saved, Shelf};
use serde_json::json;
use tokio::task::block_in_place;

use super::{Fault, Outcome, Past, Plan};

pub(super) async fn plan(
    shelf: impl Shelf + Send + Sync + 'static,
    saved: Saved,
    past: &Past<'_>,
) -> Result<Plan, Fault> {
    let (saved, leaves) = (past.filled(saved).await?, past.leaves()?);
    let restoration = block_in_place(|| Restoration::new(&shelf, saved, leaves)).map_err(
        |refusal| match refusal {
            Refusal::Moved(_) => Fault::Moved(refusal.to_string()),
            _ => Fault::failed(refusal),
        },
    )?;
    let (preview, versions) =
        (Some(block_in_place(|| restoration.preview())), restoration.versions());
    let restore = move || match restoration.apply(&shelf) {
        Ok(()) => Outcome::success(&json!({})),
        Err(Refusal::Moved(_)) => Outcome::TargetChanged,
        Err(refusal @ Refusal::Unreadable(..)) => Outcome::Failed(refusal.to_string()),
        Err(refusal @ Refusal::Partial(..)) => Outcome::Unknown(refusal.to_string()),
    };
    Ok(Plan { preview, versions, ..Plan::blocking(restore) })
}
