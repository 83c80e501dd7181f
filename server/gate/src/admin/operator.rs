//! The commands that the operator gives on the command line. They name people and agents, and need
//! no signature.

use countersign_runtime::Result;
use countersign_types::team::{AdminCommand, Permissions};
use countersign_types::{PersonRole, Tenant};

use crate::admin::Admin;

impl Admin {
    /// Executes a command as the operator. Returns the link or token that it made, or an empty
    /// string.
    async fn execute_as_operator(&self, tenant: &Tenant, command: AdminCommand) -> Result<String> {
        let issued = self.execute(tenant, None, &command).await?;
        // Record the change outside the database now, because no gate may be running to do it.
        if let Err(error) = Box::pin(self.rollback_guard.record_credentials()).await {
            tracing::warn!("a restore may not repeat this change: {error}");
        }
        Ok(issued.and_then(|issued| issued.secret).unwrap_or_default())
    }

    /// Invites a person, and returns a one-time enrolment link. Inviting someone again replaces
    /// their link.
    pub async fn invite(
        &self,
        tenant: &Tenant,
        name: &str,
        role: PersonRole,
        groups: &[String],
    ) -> Result<String> {
        let permissions = Permissions { role, groups: groups.to_vec() };
        self.execute_as_operator(
            tenant,
            AdminCommand::Invite { name: name.to_owned(), permissions },
        )
        .await
    }

    pub async fn revoke_person(&self, tenant: &Tenant, name: &str) -> Result<()> {
        let person = self.identity.find_person(tenant, name).await?;
        self.execute_as_operator(tenant, AdminCommand::RevokePerson { person }).await.map(drop)
    }

    /// Starts a recovery, and returns a one-time link. The passkey that is enrolled with it
    /// replaces those that the person has lost.
    pub async fn recover_person(&self, tenant: &Tenant, name: &str) -> Result<String> {
        let person = self.identity.find_person(tenant, name).await?;
        self.execute_as_operator(tenant, AdminCommand::Recover { person }).await
    }

    /// Adds an agent, and returns its token. Only the token's hash is stored.
    pub async fn add_agent(
        &self,
        tenant: &Tenant,
        name: &str,
        role: &str,
        owner: Option<&str>,
    ) -> Result<String> {
        let name = name.to_owned();
        let role = role.to_owned();
        let owner = owner.map(str::to_owned);
        self.execute_as_operator(tenant, AdminCommand::AddAgent { name, role, owner }).await
    }

    /// Replaces an agent's token, and returns the new one.
    pub async fn rotate_agent(&self, tenant: &Tenant, name: &str) -> Result<String> {
        let agent = self.identity.find_agent(tenant, name).await?;
        self.execute_as_operator(tenant, AdminCommand::RotateAgent { agent }).await
    }

    pub async fn set_owner(&self, tenant: &Tenant, name: &str, owner: &str) -> Result<()> {
        let agent = self.identity.find_agent(tenant, name).await?;
        self.execute_as_operator(tenant, AdminCommand::SetOwner { agent, owner: owner.to_owned() })
            .await
            .map(drop)
    }

    pub async fn revoke_agent(&self, tenant: &Tenant, name: &str) -> Result<()> {
        let agent = self.identity.find_agent(tenant, name).await?;
        self.execute_as_operator(tenant, AdminCommand::RevokeAgent { agent }).await.map(drop)
    }
}
