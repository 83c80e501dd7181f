//! `countersign undo`: proposes the reverse of an action.

use anyhow::{Context, Result};
use countersign_agent::undo::{self, UndoSnapshot};
use countersign_types::ActionId;

use super::TenantOptions;

pub(super) async fn run(target: &TenantOptions, id: ActionId) -> Result<()> {
    if let Some(snapshot) = UndoSnapshot::load(id)? {
        return undo::restore_files(id, snapshot).await;
    }
    let (config, gate, tenant) = target.open().await.context(
        "no hook or `exec` saved an undo of this action here, and this is not a gate's folder",
    )?;
    config.check_connectors()?;
    let answer = gate
        .pipeline
        .undo_as_operator(&tenant, id, None)
        .await
        .context("the action cannot be undone")?;
    undo::ensure_pending(&answer)?;
    println!("{}", answer.url);
    eprintln!("The undo runs once it is approved there.");
    Ok(())
}
