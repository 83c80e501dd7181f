use anyhow::Result;
use clap::Subcommand;

use super::Target;

#[derive(Subcommand)]
pub enum Command {
    /// Send one message to a channel now, and say if it fails
    Test {
        /// As in [notify.NAME]
        name: String,
    },
}

pub(super) async fn run(target: &Target, Command::Test { name }: Command) -> Result<()> {
    let (config, gate, _) = target.open().await?;
    config.check_connectors()?;
    gate.test_channel(&name).await?;
    eprintln!("`{name}` took it.");
    Ok(())
}
