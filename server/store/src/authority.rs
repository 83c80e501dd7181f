//! Changes to who may do what. Each raises the tenant's epoch.

use countersign_core::log::Entry;
use countersign_types::view::Person;
use countersign_types::{ActionId, Digest, Tenant};
use sqlx::Row;

use crate::{
    Agent, Link, Result, Store, StoredPasskey, Upstream, Written, agents, grants, log, people,
    upstreams,
};

#[derive(Clone, Debug)]
pub struct InstalledPolicy {
    pub version: i64,
    pub source: String,
}

#[derive(Debug)]
pub enum Change {
    AddAgent { agent: Agent, token_hash: Digest },
    RevokeAgent(Agent),
    RevokeGrant(ActionId),
    SavePerson { person: Person, link: Option<Link> },
    Enrol { person: Person, passkey: StoredPasskey },
    Amend { policy: Option<InstalledPolicy>, upstreams: Vec<Upstream> },
}

impl Store {
    pub async fn ensure_tenant(&self, tenant: &Tenant) -> Result<()> {
        let insert = "INSERT INTO tenants (tenant, epoch) VALUES ($1, 0) ON CONFLICT DO NOTHING";
        sqlx::query(insert).bind(tenant.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    /// The tenant's epoch, and its policy's version, which is 0 before the first.
    pub async fn epoch(&self, tenant: &Tenant) -> Result<(i64, i64)> {
        let select = "SELECT epoch, (SELECT COALESCE(MAX(version), 0) FROM policies WHERE tenant = $1) \
            FROM tenants WHERE tenant = $1";
        Ok(sqlx::query_as(select).bind(tenant.as_str()).fetch_one(&self.pool).await?)
    }

    pub async fn policy(&self, tenant: &Tenant, version: i64) -> Result<Option<InstalledPolicy>> {
        let query = sqlx::query("SELECT source FROM policies WHERE tenant = $1 AND version = $2");
        let row = query.bind(tenant.as_str()).bind(version).fetch_optional(&self.pool).await?;
        row.map(|row| Ok(InstalledPolicy { version, source: row.try_get("source")? })).transpose()
    }

    /// Makes `change` if nothing has changed since `epoch`, so what was read then still holds.
    pub async fn change(&self, epoch: i64, change: &Change, entry: &Entry) -> Result<Written> {
        let tenant = entry.tenant.as_str();
        let mut db = self.pool.begin_with(self.dialect.begin()).await?;
        let raise =
            sqlx::query("UPDATE tenants SET epoch = epoch + 1 WHERE tenant = $1 AND epoch = $2");
        if raise.bind(tenant).bind(epoch).execute(&mut *db).await?.rows_affected() == 0 {
            return Ok(Written::OldEpoch);
        }
        match change {
            Change::AddAgent { agent, token_hash } => {
                agents::insert(&mut db, agent, *token_hash).await?
            }
            Change::RevokeAgent(agent) => agents::revoke(&mut db, agent, entry.at).await?,
            Change::RevokeGrant(id) => grants::revoke(&mut db, tenant, *id).await?,
            Change::SavePerson { person, link } => people::save(&mut db, person, *link).await?,
            Change::Enrol { person, passkey } => {
                people::save(&mut db, person, None).await?;
                people::insert_passkey(&mut db, passkey).await?;
            }
            Change::Amend { policy, upstreams } => {
                for upstream in upstreams {
                    upstreams::save(&mut db, tenant, upstream).await?;
                }
                if let Some(policy) = policy {
                    let insert = sqlx::query(
                        "INSERT INTO policies (tenant, version, source) VALUES ($1, $2, $3)",
                    );
                    let insert =
                        insert.bind(tenant).bind(policy.version).bind(policy.source.as_str());
                    insert.execute(&mut *db).await?;
                }
            }
        }
        log::append(&mut db, self.dialect, &[entry]).await?;
        db.commit().await?;
        Ok(Written::Done)
    }
}
