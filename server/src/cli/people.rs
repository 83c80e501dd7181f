//! `countersign people`: invites, lists, revokes and recovers people.

use anyhow::Result;
use clap::Subcommand;
use countersign_types::PersonRole;
use countersign_types::view::Person;

use super::{TenantOptions, output};

#[derive(Subcommand)]
pub enum Command {
    /// Print a one-time link with which a person creates their passkey
    Invite {
        /// The person's name
        name: String,
        /// admin, approver or auditor
        #[arg(long)]
        role: PersonRole,
        /// A group that routes can name; may be repeated
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
    },
    /// List the people
    List,
    /// End a person's sessions, passkeys, unused approvals and invitations, and freeze their agents
    Revoke {
        /// The person's name
        name: String,
    },
    /// Print a one-time link with which a person replaces their lost passkeys
    Recover {
        /// The person's name
        name: String,
    },
}

pub(super) async fn run(target: &TenantOptions, command: Command) -> Result<()> {
    let (_, gate, tenant) = target.open().await?;
    match command {
        Command::Invite { name, role, groups } => {
            println!("{}", gate.admin.invite(&tenant, &name, role, &groups).await?);
            eprintln!("The link works once, for 24 hours.");
            if gate.identity.people(&tenant).await?.iter().any(Person::is_admin) {
                eprintln!("An admin must then confirm `{name}` on the People page.");
            }
        }
        Command::Recover { name } => {
            println!("{}", gate.admin.recover_person(&tenant, &name).await?);
            eprintln!("The link works once, for 24 hours.");
            if !gate.identity.locked_out_admins(&tenant).await?.contains(&name) {
                eprintln!(
                    "The new passkey works once another admin confirms it, or else 24 hours after it is made."
                );
            }
        }
        Command::List => {
            let people = gate.identity.people(&tenant).await?.into_iter();
            let rows = people.map(|person| {
                [
                    person.name,
                    person.role.to_string(),
                    person.state.to_string(),
                    person.groups.join(", "),
                ]
            });
            output::print_table(["NAME", "ROLE", "STATE", "GROUPS"], rows)?;
        }
        Command::Revoke { name } => {
            gate.admin.revoke_person(&tenant, &name).await?;
            eprintln!("Revoked `{name}`.");
            for agent in
                gate.identity.agents(&tenant).await?.iter().filter(|agent| agent.needs_owner)
            {
                eprintln!(
                    "Agent `{0}` is frozen until it has a new owner: countersign agents set-owner {0} PERSON",
                    agent.name
                );
            }
        }
    }
    Ok(())
}
