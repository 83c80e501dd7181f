//! Agents, and the hashes of their tokens.

use countersign_core::event::LoggedAgent;
use countersign_types::view::Person;
use countersign_types::{AgentId, Digest, Tenant, Timestamp};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::columns::{RowExt, uuid_bytes};
use crate::connection::Connection;
use crate::{Result, Store};

/// An agent that has not been revoked.
#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    pub tenant: Tenant,
    pub id: AgentId,
    pub name: String,
    pub role: String,
    pub owner: Option<String>,
    /// Whether the agent's owner has been revoked. If so, the agent is frozen until it has a new
    /// owner.
    pub needs_owner: bool,
}

impl Agent {
    /// Returns whether `person` owns this agent. Names are compared without regard to case.
    pub fn is_owned_by(&self, person: &Person) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.to_lowercase() == person.name.to_lowercase())
    }
}

impl From<&Agent> for LoggedAgent {
    fn from(agent: &Agent) -> Self {
        let Agent { tenant, id, name, role, owner, needs_owner } = agent.clone();
        Self { tenant, id, name, role, owner, needs_owner }
    }
}

/// Builds a query for agents that have not been revoked, with `$rest` as its further conditions.
macro_rules! select_agents {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT tenant, id, name, role, owner, needs_owner FROM agents WHERE revoked_at IS NULL AND ",
            $rest
        ))
    };
}

fn agent_from_row(row: AnyRow) -> Result<Agent> {
    Ok(Agent {
        tenant: Tenant::new(&row.try_get::<String, _>("tenant")?),
        id: AgentId(row.get_uuid("id")?),
        name: row.try_get("name")?,
        role: row.try_get("role")?,
        owner: row.try_get("owner")?,
        needs_owner: row.try_get::<i64, _>("needs_owner")? != 0,
    })
}

pub(crate) async fn insert(db: &mut Connection, agent: &Agent, token_hash: Digest) -> Result<()> {
    sqlx::query("INSERT INTO agents (id, tenant, name, role, owner, token_hash) VALUES ($1, $2, $3, $4, $5, $6)")
        .bind(uuid_bytes(&agent.id.0))
        .bind(agent.tenant.as_str())
        .bind(agent.name.as_str())
        .bind(agent.role.as_str())
        .bind(agent.owner.as_deref())
        .bind(token_hash.0.as_slice())
        .execute(db)
        .await?;
    Ok(())
}

pub(crate) async fn revoke(db: &mut Connection, agent: &Agent, at: Timestamp) -> Result<()> {
    sqlx::query("UPDATE agents SET revoked_at = $1 WHERE id = $2 AND tenant = $3")
        .bind(at.0)
        .bind(uuid_bytes(&agent.id.0))
        .bind(agent.tenant.as_str())
        .execute(db)
        .await?;
    Ok(())
}

pub(crate) async fn save_owner(db: &mut Connection, agent: &Agent) -> Result<()> {
    sqlx::query("UPDATE agents SET owner = $1, needs_owner = $2 WHERE id = $3 AND tenant = $4")
        .bind(agent.owner.as_deref())
        .bind(i64::from(agent.needs_owner))
        .bind(uuid_bytes(&agent.id.0))
        .bind(agent.tenant.as_str())
        .execute(db)
        .await?;
    Ok(())
}

/// Replaces an agent's token. Also ends the agent's child runs, because whoever had the old token
/// may have started them.
pub(crate) async fn rotate_token(
    db: &mut Connection,
    id: AgentId,
    token_hash: Digest,
) -> Result<()> {
    let update = sqlx::query("UPDATE agents SET token_hash = $1 WHERE id = $2");
    update.bind(token_hash.0.as_slice()).bind(uuid_bytes(&id.0)).execute(&mut *db).await?;
    sqlx::query("DELETE FROM child_runs WHERE origin = $1")
        .bind(uuid_bytes(&id.0))
        .execute(db)
        .await?;
    Ok(())
}

impl Store {
    pub async fn load_agent(&self, tenant: &Tenant, id: AgentId) -> Result<Option<Agent>> {
        let query =
            select_agents!("tenant = $1 AND id = $2").bind(tenant.as_str()).bind(uuid_bytes(&id.0));
        self.pool.optional_row(query).await?.map(agent_from_row).transpose()
    }

    pub async fn list_agents(&self, tenant: &Tenant) -> Result<Vec<Agent>> {
        let query = select_agents!("tenant = $1 ORDER BY name").bind(tenant.as_str());
        query.fetch_all(&self.pool).await?.into_iter().map(agent_from_row).collect()
    }
}
