//! Changes to who may do what in a tenant. Each change raises the tenant's epoch.

use std::collections::HashSet;

use countersign_core::log::LogEntry;
use countersign_types::policy_editor::PolicyVersion;
use countersign_types::team::{FreezeTarget, PendingPermissions};
use countersign_types::view::Person;
use countersign_types::{ActionId, AgentId, Digest, PasskeyState, PersonId, Tenant, Timestamp};
use sqlx::FromRow;

use crate::columns::RowExt;
use crate::connection::Connection;
use crate::{
    Agent, EnrolmentLink, Notice, Result, Store, StoredPasskey, Upstream, WriteOutcome, agents,
    grants, log, outbox, passkeys, people, policies, sessions, upstreams,
};

/// One change to a tenant's agents, people, policy, tools, grants or freezes.
#[derive(Debug)]
pub enum TenantChange {
    AddAgent {
        agent: Agent,
        token_hash: Digest,
    },
    RevokeAgent(Agent),
    /// Replaces the hash of the agent's token.
    RotateAgent(AgentId, Digest),
    /// Saves the agent's `owner` and `needs_owner`.
    SaveOwner(Agent),
    RevokeGrant(ActionId),
    /// Records that a person created this call by editing another. Until `until`, the gate must
    /// look for the edited action even if the policy allows the call.
    RecordEdit {
        call_hash: Digest,
        until: Timestamp,
    },
    SavePerson(Person, Option<PendingPermissions>),
    /// Replaces or removes the person's enrolment link.
    SetLink(PersonId, Option<EnrolmentLink>),
    AddPasskey(StoredPasskey),
    SetPasskeyState(Digest, PasskeyState),
    EndSession(Digest),
    SaveUpstream(Upstream),
    /// Installs a new version of the policy, with its text.
    InstallPolicy(PolicyVersion, String),
    /// Freezes the target if true, and thaws it if false.
    SetFrozen(FreezeTarget, bool),
}

impl Store {
    pub async fn ensure_tenant(&self, tenant: &Tenant) -> Result<()> {
        let insert = "INSERT INTO tenants (tenant, epoch) VALUES ($1, 0) ON CONFLICT DO NOTHING";
        sqlx::query(insert).bind(tenant.as_str()).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns the tenant's epoch and the version of its policy. The version is 0 if no policy has
    /// been installed.
    pub async fn load_epoch(&self, tenant: &Tenant) -> Result<(i64, i64)> {
        let select = "SELECT epoch, (SELECT COALESCE(MAX(version), 0) FROM policies WHERE policies.tenant = tenants.tenant) \
            FROM tenants WHERE tenant = $1";
        let row = self.pool.optional_row(sqlx::query(select).bind(tenant.as_str())).await?;
        Ok(FromRow::from_row(&row.ok_or(sqlx::Error::RowNotFound)?)?)
    }

    /// Returns everything that is frozen: what people have frozen, and the agents that need an
    /// owner.
    pub async fn list_freezes(&self, tenant: &Tenant) -> Result<Vec<FreezeTarget>> {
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
            .map(|row| row.get_parsed("target"))
            .collect()
    }

    /// Returns the hashes of the calls that people have recently created by editing other calls.
    pub async fn list_edited_calls(&self, tenant: &Tenant) -> Result<HashSet<Digest>> {
        let query =
            sqlx::query("SELECT call_hash FROM edits WHERE tenant = $1").bind(tenant.as_str());
        query
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(|row| row.get_bytes("call_hash").map(Digest))
            .collect()
    }

    pub async fn delete_expired_edits(&self, now: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM edits WHERE until <= $1").bind(now.0).execute(&self.pool).await?;
        Ok(())
    }

    /// Applies `changes`, logs `entry` and queues `notices` in one transaction, and raises the
    /// epoch.
    ///
    /// Nothing is saved if the tenant's epoch is no longer `epoch`, because what the caller read
    /// may then be out of date.
    pub async fn apply_changes(
        &self,
        epoch: i64,
        changes: &[TenantChange],
        entry: &LogEntry,
        notices: &[Notice],
    ) -> Result<WriteOutcome> {
        self.reserve.release(crate::reserve::COMMAND_BYTES);
        let mut db = self.begin().await?;
        let raise =
            sqlx::query("UPDATE tenants SET epoch = epoch + 1 WHERE tenant = $1 AND epoch = $2");
        let raised = raise.bind(entry.tenant.as_str()).bind(epoch).execute(&mut *db).await?;
        if raised.rows_affected() == 0 {
            return Ok(WriteOutcome::StaleEpoch);
        }
        for change in changes {
            apply_change(&mut db, change, entry).await?;
        }
        outbox::add(&mut db, entry, notices).await?;
        log::append(&mut db, self.dialect, &[entry]).await?;
        db.commit().await?;
        Ok(WriteOutcome::Saved)
    }
}

async fn apply_change(db: &mut Connection, change: &TenantChange, entry: &LogEntry) -> Result<()> {
    let tenant = entry.tenant.as_str();
    match change {
        TenantChange::AddAgent { agent, token_hash } => {
            agents::insert(db, agent, *token_hash).await
        }
        TenantChange::RevokeAgent(agent) => agents::revoke(db, agent, entry.at).await,
        TenantChange::RotateAgent(id, token_hash) => {
            agents::rotate_token(db, *id, *token_hash).await
        }
        TenantChange::SaveOwner(agent) => agents::save_owner(db, agent).await,
        TenantChange::RevokeGrant(id) => grants::revoke(db, tenant, *id).await,
        TenantChange::RecordEdit { call_hash, until } => {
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
        TenantChange::SavePerson(person, pending) => people::save(db, person, pending).await,
        TenantChange::SetLink(person, link) => people::set_link(db, *person, link.as_ref()).await,
        TenantChange::AddPasskey(passkey) => passkeys::insert(db, passkey).await,
        TenantChange::SetPasskeyState(id, state) => {
            passkeys::set_state(db, tenant, *id, *state).await
        }
        TenantChange::EndSession(id) => sessions::delete(db, *id).await,
        TenantChange::SaveUpstream(upstream) => upstreams::save(db, tenant, upstream).await,
        TenantChange::InstallPolicy(version, source) => {
            policies::insert(db, tenant, version, source).await
        }
        TenantChange::SetFrozen(target, is_frozen) => {
            let query = sqlx::query(if *is_frozen {
                "INSERT INTO freezes (tenant, target) VALUES ($1, $2) ON CONFLICT DO NOTHING"
            } else {
                "DELETE FROM freezes WHERE tenant = $1 AND target = $2"
            });
            Ok(query.bind(tenant).bind(target.to_string()).execute(db).await.map(drop)?)
        }
    }
}
