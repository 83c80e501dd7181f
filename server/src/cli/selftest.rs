//! `countersign selftest`: runs the self-test, and prints its results as a table.

use anyhow::{Result, ensure};
use countersign_types::escape::escape_hidden;

use super::check::{self, PolicyOptions};
use super::output;
use crate::selftest;

pub(super) async fn run(source: &PolicyOptions) -> Result<()> {
    let user_policy = source
        .policy
        .as_ref()
        .or(source.config.as_ref())
        .map(|_| check::load_policy(source))
        .transpose()?;
    let mut rows = Box::pin(selftest::run_boundary_trials()).await?;
    if let Some((file, policy, platform)) = user_policy {
        rows.extend(Box::pin(selftest::try_forbidden_calls(&file.text, &policy, platform)).await?);
    }
    let failures = rows.iter().filter(|(_, outcome)| outcome.is_err()).count();
    let row = |(name, outcome): selftest::TrialResult| match outcome {
        Ok(summary) => [name, "passed".to_owned(), summary],
        Err(why) => [name, "FAILED".to_owned(), format!("{why:#}")],
    };
    output::print_table(
        ["TRIAL", "RESULT", "WHAT THE GATE DID"],
        rows.into_iter().map(row).map(|cells| cells.map(|cell| escape_hidden(&cell))),
    )?;
    ensure!(failures == 0, "{failures} of the trials failed");
    Ok(())
}
