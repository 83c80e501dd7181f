//! `countersign undo`, for a call that a hook or `exec` ran on this machine.

use anyhow::{Context, Result, bail, ensure};
use countersign_disk::restore::{FileTree, WholeDisk};
use countersign_protocol::{Answer, CommitRequest, ReportRequest, ReportedStatus, UndoRequest};
use countersign_types::escape::escape_hidden;
use countersign_types::{ActionId, Status};
use serde_json::json;

use crate::guarded_call::version_labels;
pub use crate::undo_snapshot::UndoSnapshot;

/// Fails unless the undo is waiting for approval, or is approved.
pub fn ensure_pending(answer: &Answer) -> Result<()> {
    match answer.status {
        Status::NeedsApproval | Status::Approved => Ok(()),
        Status::Succeeded => bail!("the action has been undone already: {}", answer.url),
        status => bail!("the undo is {status}. {}", escape_hidden(&answer.message)),
    }
}

/// Proposes the undo of action `id`, waits for its approval, and restores the files in `snapshot`.
pub async fn restore_files(id: ActionId, snapshot: UndoSnapshot) -> Result<()> {
    let client = snapshot.connection.client()?;
    let plan = snapshot.into_restore_plan(id).context("the action cannot be undone")?;
    let changes = plan.preview().changes;
    ensure!(!changes.is_empty(), "the action changed no file, so there is nothing to undo");
    let request = UndoRequest {
        preview: Some(json!({ "changes": changes })),
        versions: Some(version_labels(&plan.versions())),
        ..UndoRequest::default()
    };
    let answer = client.fetch(client.post(&format!("v1/actions/{id}/undo"), &request)).await?;
    ensure_pending(&answer)?;
    println!("{}", answer.url);
    eprintln!("Waiting for the undo to be approved there.");

    let commit = |hash| CommitRequest {
        args: Some(json!({ "undo": id })),
        versions: Some(version_labels(&WholeDisk.versions(plan.versions().keys()))),
        ..CommitRequest::new(hash)
    };
    let answer = client.wait_and_commit(answer, None, commit).await?;
    ensure!(answer.execute, "the undo is {}. {}", answer.status, escape_hidden(&answer.message));
    let restored = plan.apply(&WholeDisk);
    let status = if restored.is_ok() { ReportedStatus::Succeeded } else { ReportedStatus::Failed };
    let result = restored.as_ref().err().map(|refusal| json!({ "error": refusal.to_string() }));
    client.report(answer.id, &ReportRequest { status, result }).await?;
    restored?;
    eprintln!("Undone.");
    Ok(())
}
