use anyhow::{Result, ensure};
use countersign_types::escape::visible;

use super::check::{self, Source};
use super::output;
use crate::selftest;

pub(super) async fn run(source: &Source) -> Result<()> {
    let own = source
        .policy
        .as_ref()
        .or(source.config.as_ref())
        .map(|_| check::load(source))
        .transpose()?;
    let mut rows = Box::pin(selftest::boundary()).await?;
    if let Some((file, policy, platform)) = own {
        rows.extend(Box::pin(selftest::forbidden_calls(&file.text, &policy, platform)).await?);
    }
    let failures = rows.iter().filter(|(_, outcome)| outcome.is_err()).count();
    let row = |(name, outcome): selftest::Row| match outcome {
        Ok(said) => [name, "holds".to_owned(), said],
        Err(why) => [name, "FAILS".to_owned(), format!("{why:#}")],
    };
    output::table(
        ["TRIAL", "RESULT", "WHAT THE GATE DID"],
        rows.into_iter().map(row).map(|cells| cells.map(|it| visible(&it))),
    )?;
    ensure!(failures == 0, "{failures} of the trials did not hold");
    Ok(())
}
