//! `countersign agents`: adds, lists, rotates and revokes agents.

use anyhow::{Result, bail};
use clap::Subcommand;
use countersign_core::diagnostic::closest_match;
use countersign_gate::Gate;
use countersign_types::Tenant;

use super::{TenantOptions, output};
use crate::config::Config;

#[derive(Subcommand)]
pub enum Command {
    /// Add an agent, and print its token
    Add {
        /// The agent's name
        name: String,
        /// A role of the policy
        #[arg(long)]
        role: String,
        /// The person who is responsible for this agent
        #[arg(long, value_name = "PERSON")]
        owner: Option<String>,
    },
    /// List the agents
    List,
    /// Replace an agent's token, and print the new one
    Rotate {
        /// The agent's name
        name: String,
    },
    /// Give an agent a new owner
    SetOwner {
        /// The agent's name
        name: String,
        #[arg(value_name = "PERSON")]
        owner: String,
    },
    /// Revoke an agent's token, and end its open actions
    Revoke {
        /// The agent's name
        name: String,
    },
}

pub(super) async fn run(target: &TenantOptions, command: Command) -> Result<()> {
    let (config, gate, tenant) = target.open().await?;
    match command {
        Command::Add { name, role, owner } => {
            check_role(&config, &gate, &tenant, &role).await?;
            println!("{}", gate.admin.add_agent(&tenant, &name, &role, owner.as_deref()).await?);
            let people = gate.identity.people(&tenant).await?;
            if let Some(owner) =
                owner.filter(|owner| people.iter().all(|person| person.name != *owner))
            {
                eprintln!("note: nobody named `{owner}` has been invited yet");
            }
        }
        Command::List => {
            let agents = gate.identity.agents(&tenant).await?.into_iter();
            let rows = agents.map(|agent| {
                let note =
                    if agent.needs_owner { " (revoked, so the agent is frozen)" } else { "" };
                [agent.name, agent.role, agent.owner.unwrap_or_default() + note]
            });
            output::print_table(["NAME", "ROLE", "OWNER"], rows)?;
        }
        Command::Rotate { name } => println!("{}", gate.admin.rotate_agent(&tenant, &name).await?),
        Command::SetOwner { name, owner } => {
            gate.admin.set_owner(&tenant, &name, &owner).await?;
            eprintln!("`{owner}` now owns `{name}`.");
            eprintln!(
                "If the former owner has the agent's token, run `countersign agents rotate {name}`."
            );
        }
        Command::Revoke { name } => {
            gate.admin.revoke_agent(&tenant, &name).await?;
            eprintln!("Revoked `{name}`.");
        }
    }
    Ok(())
}

/// Fails unless `role` is in the policy in force, or in the policy file that is yet to be
/// installed.
async fn check_role(config: &Config, gate: &Gate, tenant: &Tenant, role: &str) -> Result<()> {
    let mut roles = gate.tenants.installed_roles(tenant).await?.unwrap_or_default();
    if !roles.iter().any(|known| known == role) {
        roles.extend(config.load_policy(tenant)?.1.role_names().map(str::to_owned));
    }
    roles.sort_unstable();
    roles.dedup();
    match closest_match(role, roles.iter().map(String::as_str)) {
        _ if roles.iter().any(|known| known == role) => Ok(()),
        Some(near) => bail!("the policy has no role `{role}`\n  help: did you mean `{near}`?"),
        None => {
            bail!("the policy has no role `{role}`\n  help: its roles are: {}", roles.join(", "))
        }
    }
}
