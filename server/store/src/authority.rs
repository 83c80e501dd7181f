//! Changes to who may do what. Each raises the tenant's epoch.

use countersign_core::log::Entry;
use countersign_types::team::Nomination;
use countersign_types::view::Person;
use countersign_types::{ActionId, AgentId, Digest, PasskeyState, PersonId, Tenant};
use sqlx::{AnyConnection, Row};

use crate::{
    Agent, Link, Notice, Result, Store, StoredPasskey, Upstream, Written, agents, grants, log,
    outbox, passkeys, people, sessions, upstreams,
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
    RotateAgent(AgentId, Digest),
    RevokeGrant(ActionId),
    SavePerson(Person, Option<Nomination>),
    SetLink(PersonId, Option<Link>),
    AddPasskey(StoredPasskey),
    SetPasskey(Digest, PasskeyState),
    EndSession(Digest),
    SaveUpstream(Upstream),
    InstallPolicy(InstalledPolicy),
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

    /// Makes `changes` if nothing has changed since `epoch`, so what was read then still holds.
    pub async fn change(
        &self,
        epoch: i64,
        changes: &[Change],
        entry: &Entry,
        notices: &[Notice],
    ) -> Result<Written> {
        let mut db = self.begin().await?;
        let raise =
            sqlx::query("UPDATE tenants SET epoch = epoch + 1 WHERE tenant = $1 AND epoch = $2");
        let raised = raise.bind(entry.tenant.as_str()).bind(epoch).execute(&mut *db).await?;
        if raised.rows_affected() == 0 {
            return Ok(Written::OldEpoch);
        }
        for change in changes {
            apply(&mut db, change, entry).await?;
        }
        outbox::add(&mut db, entry, notices).await?;
        log::append(&mut db, self.dialect, &[entry]).await?;
        db.commit().await?;
        Ok(Written::Done)
    }
}

async fn apply(db: &mut AnyConnection, change: &Change, entry: &Entry) -> Result<()> {
    let tenant = entry.tenant.as_str();
    match change {
        Change::AddAgent { agent, token_hash } => agents::insert(db, agent, *token_hash).await,
        Change::RevokeAgent(agent) => agents::revoke(db, agent, entry.at).await,
        Change::RotateAgent(id, token_hash) => agents::rotate(db, *id, *token_hash).await,
        Change::RevokeGrant(id) => grants::revoke(db, tenant, *id).await,
        Change::SavePerson(person, nomination) => people::save(db, person, nomination).await,
        Change::SetLink(person, link) => people::set_link(db, *person, link.as_ref()).await,
        Change::AddPasskey(passkey) => passkeys::insert(db, passkey).await,
        Change::SetPasskey(id, state) => passkeys::set_state(db, tenant, *id, *state).await,
        Change::EndSession(id) => sessions::delete(db, *id).await,
        Change::SaveUpstream(upstream) => upstreams::save(db, tenant, upstream).await,
        Change::InstallPolicy(InstalledPolicy { version, source }) => {
            let insert =
                sqlx::query("INSERT INTO policies (tenant, version, source) VALUES ($1, $2, $3)");
            insert.bind(tenant).bind(version).bind(source.as_str()).execute(db).await?;
            Ok(())
        }
    }
}
