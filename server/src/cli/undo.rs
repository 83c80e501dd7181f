//! Proposes the reverse of an action.

use anyhow::{Context, Result, bail, ensure};
use countersign_disk::restore::WholeDisk;
use countersign_gate::{Answer, Commit, Report, Reported, Reverse};
use countersign_types::escape::visible;
use countersign_types::{ActionId, Status};
use serde_json::json;

use super::Target;
use crate::client::{Keepsake, labels};

pub(super) async fn run(target: &Target, id: ActionId) -> Result<()> {
    if let Some(keepsake) = Keepsake::of(id)? {
        return restore_here(id, keepsake).await;
    }
    let (config, gate, tenant) = target
        .open()
        .await
        .context("no hook or `exec` kept an undo of it here, and this is not a gate's folder")?;
    config.check_connectors()?;
    let answer = gate.undo_as_operator(&tenant, id, None).await.context("it cannot be undone")?;
    check_waits(&answer)?;
    println!("{}", answer.url);
    eprintln!("The undo runs once it is approved there.");
    Ok(())
}

fn check_waits(answer: &Answer) -> Result<()> {
    match answer.status {
        Status::NeedsApproval | Status::Approved => Ok(()),
        Status::Succeeded => bail!("it has been undone already: {}", answer.url),
        status => bail!("the undo is {status}. {}", visible(&answer.message)),
    }
}

/// A hook or `exec` ran it on this machine, so this process waits for the approval, and does the undo.
async fn restore_here(id: ActionId, keepsake: Keepsake) -> Result<()> {
    let client = keepsake.connection.open()?;
    let restoration = keepsake.restoration(id).context("it cannot be undone")?;
    let (changes, versions) =
        (restoration.preview().changes, || Some(labels(&restoration.versions())));
    ensure!(!changes.is_empty(), "it changed no file, so there is nothing to undo");
    let request = Reverse {
        preview: Some(json!({ "changes": changes })),
        versions: versions(),
        ..Reverse::default()
    };
    let answer = client.ask(client.post(&format!("v1/actions/{id}/undo"), &request)).await?;
    check_waits(&answer)?;
    println!("{}", answer.url);
    eprintln!("Waiting for the undo to be approved there.");

    let now = || {
        Some(labels(&countersign_disk::restore::Shelf::versions(
            &WholeDisk,
            restoration.versions().keys(),
        )))
    };
    let commit =
        |hash| Commit { args: Some(json!({ "undo": id })), versions: now(), ..Commit::new(hash) };
    let answer = client.follow(answer, None, commit).await?;
    ensure!(answer.execute, "the undo is {}. {}", answer.status, visible(&answer.message));
    let restored = restoration.apply(&WholeDisk);
    let status = if restored.is_ok() { Reported::Succeeded } else { Reported::Failed };
    let result = restored.as_ref().err().map(|refusal| json!({ "error": refusal.to_string() }));
    client.report(answer.id, &Report { status, result }).await?;
    restored?;
    eprintln!("Undone.");
    Ok(())
}
