//! `countersign notify`: tests a notification channel.

use anyhow::Result;
use clap::Subcommand;

use super::TenantOptions;

#[derive(Subcommand)]
pub enum Command {
    /// Send one message to a channel now, and say if it fails
    Test {
        /// The channel's name, as in [notify.NAME]
        name: String,
    },
}

pub(super) async fn run(target: &TenantOptions, Command::Test { name }: Command) -> Result<()> {
    let (config, gate, _) = target.open().await?;
    config.check_connectors()?;
    gate.notifier.test_channel(&name).await?;
    eprintln!("Channel `{name}` accepted the test message.");
    Ok(())
}
