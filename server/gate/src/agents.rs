//! Agents and their tokens.

use countersign_core::hash::sha256;
use countersign_core::mistake::nearest;
use countersign_store::{Agent, Change};
use countersign_types::escape::{is_hidden, visible};
use countersign_types::{AgentId, Tenant};

use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, random};

/// Lets secret scanners, and people, tell a token on sight.
const TOKEN_PREFIX: &str = "csa_";

impl Gate {
    /// Returns the token. Only its hash is stored.
    pub async fn add_agent(
        &self,
        tenant: &Tenant,
        name: &str,
        role: &str,
        owner: Option<&str>,
    ) -> Result<String> {
        [name].into_iter().chain(owner).try_for_each(check_name)?;
        let token = format!("{TOKEN_PREFIX}{}", random::secret());
        let agent = Agent {
            tenant: tenant.clone(),
            id: AgentId(random::id(self.now())),
            name: name.to_owned(),
            role: role.to_owned(),
            owner: owner.map(str::to_owned),
        };
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(tenant).await?;
            if self.store().agents(tenant).await?.iter().any(|other| other.name == name) {
                let taken =
                    format!("there is already an agent `{name}`; revoke it to replace its token");
                return Err(Error::Conflict(taken));
            }
            let change = Change::AddAgent { agent: agent.clone(), token_hash: sha256(&token) };
            if self.change((tenant, epoch), change, "agent.added", &agent).await? {
                return Ok(token);
            }
        }
        Err(Error::Contended)
    }

    pub async fn agents(&self, tenant: &Tenant) -> Result<Vec<Agent>> {
        self.tenancy(tenant)?;
        Ok(self.store().agents(tenant).await?)
    }

    pub async fn revoke_agent(&self, tenant: &Tenant, name: &str) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let epoch = self.epoch(tenant).await?;
            let agents = self.store().agents(tenant).await?;
            let agent = named("agent", name, &agents, |agent| &agent.name)?;
            let change = Change::RevokeAgent(agent.clone());
            if self.change((tenant, epoch), change, "agent.revoked", agent).await? {
                return Ok(());
            }
        }
        Err(Error::Contended)
    }
}

/// The names of agents, people and groups stand in policies, pages and terminals as they are.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_plain = !name.contains(|c| is_hidden(c) || c == ':') && name.trim() == name;
    if is_plain && (1..=100).contains(&name.chars().count()) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "`{}` is not a name: use 1 to 100 visible characters, without `:` or spaces at the ends",
        visible(name)
    )))
}

pub(crate) fn named<'a, T>(
    kind: &str,
    name: &str,
    among: &'a [T],
    name_of: fn(&T) -> &String,
) -> Result<&'a T> {
    among.iter().find(|item| name_of(item) == name).ok_or_else(|| {
        let near = nearest(name, among.iter().map(|item| name_of(item).as_str()));
        let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        Error::NotFound(format!("there is no {kind} `{name}`{hint}"))
    })
}
