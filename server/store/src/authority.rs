//! Changes to who may do what. Each raises the tenant's epoch.

use std::collections::HashSet;

use countersign_core::log::Entry;
use countersign_types::governing::Version;
use countersign_types::team::{Nomination, Target};
use countersign_types::view::Person;
use countersign_types::{ActionId, AgentId, Digest, PasskeyState, PersonId, Tenant, Timestamp};
use sqlx::FromRow;

use crate::columns::Columns;
use crate::connection::Connection;
use crate::{
    Agent, Link, Notice, Result, Store, StoredPasskey, Upstream, Written, agents, grants, log,
    outbox, passkeys, people, policies, sessions, upstreams,
};

#[derive(Debug)]
pub enum Change {
    AddAgent {
        agent: Agent,
        token_hash: Digest,
    },
    RevokeAgent(Agent),
    RotateAgent(AgentId, Digest),
    /// Saves the agent's `owner` and `needs_owner`.
    SaveOwner(Agent),
    RevokeGrant(ActionId),
    NoteEdit {
        call_hash: Digest,
        until: Timestamp,
    },
    SavePerson(Person, Option<Nomination>),
    SetLink(PersonId, Option<Link>),
    AddPasskey(StoredPasskey),
    SetPasskey(Digest, PasskeyState),
    EndSession(Digest),
    SaveUpstream(Upstream),
    InstallPolicy(Version, String),
    /// Whether the target is now frozen.
    SetFrozen(Target, bool),
}

impl Store {
    pub async fn ensure_tenant(&self, tenant: &Tenant) -> Result<()> {
        let insert = "INSERT INTO tenants (tenant, epoch) VALUES ($1, 0) ON CONFLICT DO NOTHING";
        sqlx::query(insert).bind(tenant.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    /// The tenant's epoch, and its policy's version, which is 0 before the first.
    pub async fn epoch(&self, tenant: &Tenant) -> Result<(i64, i64)> {
        let select = "SELECT epoch, (SELECT COALESCE(MAX(version), 0) FROM policies WHERE policies.tenant = tenants.tenant) \
            FROM tenants WHERE tenant = $1";
        let row = self.pool.row(sqlx::query(select).bind(tenant.as_str())).await?;
        Ok(FromRow::from_row(&row.ok_or(sqlx::Error::RowNotFound)?)?)
    }

    /// Returns what people have frozen, and the agents that need an owner.
    pub async fn freezes(&self, tenant: &Tenant) -> Result<Vec<Target>> {
        let query = sqlx::query(
            "SELECT target FROM freezes WHERE tenant = $1 \
             UNION SELECT 'agent ' || name FROM agents \
             WHERE tenant = $1 AND needs_owner = 1 AND revoked_at IS NULL ORDER BY target",
        );
        query
            .bind(tenant.as_str())
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(|row| row.word("target"))
            .collect()
    }

    pub async fn edits(&self, tenant: &Tenant) -> Result<HashSet<Digest>> {
        let query =
            sqlx::query("SELECT call_hash FROM edits WHERE tenant = $1").bind(tenant.as_str());
        query
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(|row| row.bytes("call_hash").map(Digest))
            .collect()
    }

    pub async fn delete_old_edits(&self, now: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM edits WHERE until <= $1").bind(now.0).execute(&self.pool).await?;
        Ok(())
    }

    /// Makes `changes` if nothing has changed since `epoch`, so what was read then still holds.
    pub async fn change(
        &self,
        epoch: i64,
        changes: &[Change],
        entry: &Entry,
        notices: &[Notice],
    ) -> Result<Written> {
        self.reserve.release(crate::reserve::COMMAND_BYTES);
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

async fn apply(db: &mut Connection, change: &Change, entry: &Entry) -> Result<()> {
    let tenant = entry.tenant.as_str();
    match change {
        Change::AddAgent { agent, token_hash } => agents::insert(db, agent, *token_hash).await,
        Change::RevokeAgent(agent) => agents::revoke(db, agent, entry.at).await,
        Change::RotateAgent(id, token_hash) => agents::rotate(db, *id, *token_hash).await,
        Change::SaveOwner(agent) => agents::save_owner(db, agent).await,
        Change::RevokeGrant(id) => grants::revoke(db, tenant, *id).await,
        Change::NoteEdit { call_hash, until } => {
            let upsert = "INSERT INTO edits (tenant, call_hash, until) VALUES ($1, $2, $3) \
                ON CONFLICT (tenant, call_hash) DO UPDATE SET until = $3";
            Ok(sqlx::query(upsert)
                .bind(tenant)
                .bind(call_hash.0.as_slice())
                .bind(until.0)
                .execute(db)
                .await
                .map(drop)?)
        }
        Change::SavePerson(person, nomination) => people::save(db, person, nomination).await,
        Change::SetLink(person, link) => people::set_link(db, *person, link.as_ref()).await,
        Change::AddPasskey(passkey) => passkeys::insert(db, passkey).await,
        Change::SetPasskey(id, state) => passkeys::set_state(db, tenant, *id, *state).await,
        Change::EndSession(id) => sessions::delete(db, *id).await,
        Change::SaveUpstream(upstream) => upstreams::save(db, tenant, upstream).await,
        Change::InstallPolicy(version, source) => {
            policies::insert(db, tenant, version, source).await
        }
        Change::SetFrozen(target, is_frozen) => {
            let query = sqlx::query(match is_frozen {
                true => {
                    "INSERT INTO freezes (tenant, target) VALUES ($1, $2) ON CONFLICT DO NOTHING"
                }
                false => "DELETE FROM freezes WHERE tenant = $1 AND target = $2",
            });
            Ok(query.bind(tenant).bind(target.to_string()).execute(db).await.map(drop)?)
        }
    }
}
