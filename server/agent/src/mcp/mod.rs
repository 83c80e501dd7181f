//! `countersign mcp`: serves the gate's MCP endpoint over standard input and output.

pub mod json_rpc;
mod stdio;

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use countersign_protocol::MAX_MCP_WAIT;

use crate::client::ConnectionOptions;
use crate::duration::parse_duration;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    connection: ConnectionOptions,
    /// How long a call waits for a person before it is answered as pending
    #[arg(long, value_name = "TIME", default_value = "45s", value_parser = parse_hold)]
    hold: Duration,
}

/// Forwards messages until standard input ends.
pub async fn run(options: Options) -> Result<()> {
    stdio::run(options.connection.client()?, options.hold).await
}

/// Returns a random name for the run of one MCP session.
pub fn new_run_name() -> String {
    format!("mcp-{:032x}", rand::random::<u128>())
}

fn parse_hold(text: &str) -> Result<Duration, String> {
    let hold = parse_duration(text)?;
    if hold > MAX_MCP_WAIT {
        return Err("a call is held for at most 45s".to_owned());
    }
    Ok(hold)
}
