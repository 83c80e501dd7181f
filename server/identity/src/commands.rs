//! Executes the commands that change a tenant's people and agents.
//!
//! The operator gives commands on the command line. In the web app, each command is signed with a
//! passkey. Either way, a command is first turned into a [`TeamUpdate`] against a [`TeamSnapshot`],
//! and the update is stored only if the tenant has not changed meanwhile.

use async_trait::async_trait;
use countersign_core::event::AdminSignature;
use countersign_core::statement::Signature;
use countersign_runtime::{Attempt, Error, Result, retry_on_conflict};
use countersign_store::TenantChange;
use countersign_types::team::{AdminCommand, FreezeTarget, OneTimeSecret};
use countersign_types::view::Person;
use countersign_types::{ActionId, PersonId, Tenant};

use crate::Identity;
use crate::team::{TeamSnapshot, TeamUpdate};

/// What a command needs to know about the policy and about grants.
#[async_trait]
pub trait AccessRules: Sync {
    /// Returns the names of the roles in the tenant's policy.
    async fn role_names(&self, tenant: &Tenant) -> Result<Vec<String>>;

    /// Returns the grants in force that a freeze of `target` would stop.
    async fn grants_stopped_by(
        &self,
        tenant: &Tenant,
        target: &FreezeTarget,
    ) -> Result<Vec<ActionId>>;
}

/// The person who signed a command, and their signature, which has been verified.
#[derive(Clone, Copy)]
pub struct SignedBy<'a> {
    pub person: PersonId,
    pub signature: &'a Signature,
}

/// What a command has done.
pub struct CommandOutcome {
    /// The link or token to show once to whoever gave the command.
    pub secret: Option<OneTimeSecret>,
    /// Whether the command froze any agents, by revoking their owner.
    pub has_frozen_agents: bool,
}

impl Identity {
    /// Checks that a command would succeed, so that nobody is asked to sign one that cannot. Stores
    /// nothing.
    pub async fn check_command(
        &self,
        by: &Person,
        command: &AdminCommand,
        rules: &dyn AccessRules,
    ) -> Result<()> {
        self.load_team(&by.tenant, Some(by.id)).await?.plan(command, rules).await.map(drop)
    }

    /// Executes a command. `signed` is `None` for the operator.
    pub async fn execute_command(
        &self,
        tenant: &Tenant,
        signed: Option<SignedBy<'_>>,
        command: &AdminCommand,
        rules: &dyn AccessRules,
    ) -> Result<CommandOutcome> {
        retry_on_conflict(|| async {
            let mut team = self.load_team(tenant, signed.map(|signed| signed.person)).await?;
            if let (Some(signer), Some(signed)) = (&team.signer, signed) {
                team.signature = Some(AdminSignature::new(signer, signed.signature));
            }
            let update = team.plan(command, rules).await?;
            let is_saved = team.apply(&update).await?;
            let has_frozen_agents = update.changes.iter().any(
                |change| matches!(change, TenantChange::SaveOwner(agent) if agent.needs_owner),
            );
            Ok(Attempt::done_if(
                is_saved,
                CommandOutcome { secret: update.secret, has_frozen_agents },
            ))
        })
        .await
    }
}

impl TeamSnapshot<'_> {
    /// Checks that the signer may give `command`, and returns the update that it leads to.
    async fn plan(&self, command: &AdminCommand, rules: &dyn AccessRules) -> Result<TeamUpdate> {
        // Everyone may manage their own passkeys and sessions. Everything else needs an admin.
        let signer_id = self.signer.as_ref().map(|by| by.id);
        let is_own = match command {
            AdminCommand::AddPasskey => true,
            AdminCommand::RemovePasskey { passkey } => {
                Some(self.passkey(*passkey)?.person) == signer_id
            }
            AdminCommand::EndSession { session } => {
                Some(self.session(*session)?.person) == signer_id
            }
            _ => false,
        };
        if !is_own && self.signer.as_ref().is_some_and(|by| !by.is_admin()) {
            return Err(Error::Forbidden(
                "only an admin may change other people or agents".to_owned(),
            ));
        }
        match command {
            AdminCommand::Invite { name, permissions } => self.invite(name, permissions),
            AdminCommand::SetPermissions { person, permissions } => {
                self.set_permissions(*person, permissions)
            }
            AdminCommand::Confirm { person, permissions } => self.confirm(*person, permissions),
            AdminCommand::RevokePerson { person } => self.revoke_person(*person),
            AdminCommand::Recover { person } => self.start_recovery(*person),
            AdminCommand::AddPasskey => self.add_passkey(),
            AdminCommand::ConfirmPasskey { passkey } => self.confirm_passkey(*passkey),
            AdminCommand::RemovePasskey { passkey } => self.remove_passkey(*passkey),
            AdminCommand::EndSession { session } => self.end_session(*session),
            AdminCommand::AddAgent { name, role, owner } => {
                self.add_agent(name, role, owner, rules).await
            }
            AdminCommand::RotateAgent { agent } => self.rotate_agent(*agent),
            AdminCommand::RevokeAgent { agent } => self.revoke_agent(*agent),
            AdminCommand::SetOwner { agent, owner } => self.set_owner(*agent, owner, rules).await,
            AdminCommand::Thaw(target) => self.thaw(target, rules).await,
        }
    }
}
