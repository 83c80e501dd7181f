//! `countersign undo`: proposes the reverse of an action.

use anyhow::{Context, Result, bail, ensure};
use countersign_disk::restore::WholeDisk;
use countersign_gate::{Answer, CommitRequest, ReportRequest, ReportedStatus, UndoRequest};
use countersign_types::escape::escape_hidden;
use countersign_types::{ActionId, Status};
use serde_json::json;

use super::TenantOptions;
use crate::client::{UndoSnapshot, version_labels};

pub(super) async fn run(target: &TenantOptions, id: ActionId) -> Result<()> {
    if let Some(snapshot) = UndoSnapshot::load(id)? {
        return restore_locally(id, snapshot).await;
    }
    let (config, gate, tenant) = target.open().await.context(
        "no hook or `exec` saved an undo of this action here, and this is not a gate's folder",
    )?;
    config.check_connectors()?;
    let answer =
        gate.undo_as_operator(&tenant, id, None).await.context("the action cannot be undone")?;
    ensure_pending(&answer)?;
    println!("{}", answer.url);
    eprintln!("The undo runs once it is approved there.");
    Ok(())
}

/// Fails unless the undo is waiting for approval, or is approved.
fn ensure_pending(answer: &Answer) -> Result<()> {
    match answer.status {
        Status::NeedsApproval | Status::Approved => Ok(()),
        Status::Succeeded => bail!("the action has been undone already: {}", answer.url),
        status => bail!("the undo is {status}. {}", escape_hidden(&answer.message)),
    }
}

/// Undoes an action that a hook or `exec` ran on this machine. This process waits for the approval,
/// and then restores the files itself.
async fn restore_locally(id: ActionId, snapshot: UndoSnapshot) -> Result<()> {
    let client = snapshot.connection.client()?;
    let restoration = snapshot.into_restoration(id).context("the action cannot be undone")?;
    let changes = restoration.preview().changes;
    let versions = || Some(version_labels(&restoration.versions()));
    ensure!(!changes.is_empty(), "the action changed no file, so there is nothing to undo");
    let request = UndoRequest {
        preview: Some(json!({ "changes": changes })),
        versions: versions(),
        ..UndoRequest::default()
    };
    let answer = client.fetch(client.post(&format!("v1/actions/{id}/undo"), &request)).await?;
    ensure_pending(&answer)?;
    println!("{}", answer.url);
    eprintln!("Waiting for the undo to be approved there.");

    let current_versions = || {
        Some(version_labels(&countersign_disk::restore::FileTree::versions(
            &WholeDisk,
            restoration.versions().keys(),
        )))
    };
    let commit = |hash| CommitRequest {
        args: Some(json!({ "undo": id })),
        versions: current_versions(),
        ..CommitRequest::new(hash)
    };
    let answer = client.wait_and_commit(answer, None, commit).await?;
    ensure!(answer.execute, "the undo is {}. {}", answer.status, escape_hidden(&answer.message));
    let restored = restoration.apply(&WholeDisk);
    let status = if restored.is_ok() { ReportedStatus::Succeeded } else { ReportedStatus::Failed };
    let result = restored.as_ref().err().map(|refusal| json!({ "error": refusal.to_string() }));
    client.report(answer.id, &ReportRequest { status, result }).await?;
    restored?;
    eprintln!("Undone.");
    Ok(())
}
