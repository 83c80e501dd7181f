//! `countersign freeze`: stops an agent, a role, a connector or a whole tenant.

use anyhow::Result;
use clap::Args;
use countersign_types::team;

use super::{OPERATOR, TenantOptions};

#[derive(Args)]
#[group(multiple = false)]
pub struct Options {
    /// Only this agent, and its child runs
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only agents and runs with this role, and their child runs
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
    /// Only this connector's tools
    #[arg(long, value_name = "NAME")]
    connector: Option<String>,
}

pub(super) async fn run(
    target: &TenantOptions,
    Options { agent, role, connector }: Options,
) -> Result<()> {
    use team::FreezeTarget::{Agent, Connector, Role, Tenant};

    let (config, gate, tenant) = target.open().await?;
    let frozen = agent.map(Agent).or(role.map(Role)).or(connector.map(Connector)).unwrap_or(Tenant);
    gate.freezes.freeze(&tenant, &frozen, OPERATOR).await?;
    eprintln!(
        "Frozen: {frozen}. An admin thaws it with a passkey at {}agents",
        config.settings.public_url
    );
    Ok(())
}
