//! Finds grants and their uses. What a grant covers is recorded in the log entries of the action
//! that created it.

use countersign_types::{ActionId, Digest, Tenant, Timestamp};
use sqlx::Row;

use crate::actions::ActionWrite;
use crate::columns::{RowExt, uuid_bytes};
use crate::connection::Connection;
use crate::{Result, Store};

/// How many of one run's grants are loaded.
const MAX_GRANTS_PER_RUN: i64 = 200;

/// Saves the grant that a step creates, and the step's use of other grants.
pub(crate) async fn save(db: &mut Connection, write: &ActionWrite) -> Result<()> {
    let tenant = write.entry.tenant.as_str();
    let action = uuid_bytes(&write.id.0);
    if let Some((holder, until)) = &write.new_grant {
        let insert = "INSERT INTO grants (action_id, tenant, holder, until) VALUES ($1, $2, $3, $4) \
            ON CONFLICT DO NOTHING";
        let query = sqlx::query(insert).bind(action).bind(tenant);
        query.bind(holder.0.as_slice()).bind(until.0).execute(&mut *db).await?;
    }
    for grant in &write.used_grants {
        let insert = "INSERT INTO grant_uses (tenant, grant_id, action_id) VALUES ($1, $2, $3)";
        sqlx::query(insert)
            .bind(tenant)
            .bind(uuid_bytes(&grant.0))
            .bind(action)
            .execute(&mut *db)
            .await?;
    }
    Ok(())
}

pub(crate) async fn revoke(db: &mut Connection, tenant: &str, id: ActionId) -> Result<()> {
    let delete = sqlx::query("DELETE FROM grants WHERE tenant = $1 AND action_id = $2");
    delete.bind(tenant).bind(uuid_bytes(&id.0)).execute(db).await?;
    Ok(())
}

impl Store {
    /// Returns the grants that have not expired or been revoked, newest first. With a `holder`,
    /// returns only that run's newest grants.
    pub async fn list_grants(
        &self,
        tenant: &Tenant,
        holder: Option<Digest>,
        now: Timestamp,
    ) -> Result<Vec<ActionId>> {
        let query = match &holder {
            Some(holder) => sqlx::query(
                "SELECT action_id FROM grants WHERE holder = $1 AND tenant = $2 AND until > $3 ORDER BY action_id DESC LIMIT $4",
            )
            .bind(holder.0.as_slice()),
            None => sqlx::query("SELECT action_id FROM grants WHERE tenant = $1 AND until > $2 ORDER BY action_id DESC"),
        };
        let mut query = query.bind(tenant.as_str()).bind(now.0);
        if holder.is_some() {
            query = query.bind(MAX_GRANTS_PER_RUN);
        }
        let rows = self.pool.all_rows(query).await?;
        rows.iter().map(|row| row.get_uuid("action_id").map(ActionId)).collect()
    }

    /// Returns how often `grant` has been used, and the latest `limit` actions that used it.
    pub async fn list_grant_uses(
        &self,
        tenant: &Tenant,
        grant: ActionId,
        limit: i64,
    ) -> Result<(u64, Vec<ActionId>)> {
        let select = "SELECT action_id, COUNT(*) OVER () AS total FROM grant_uses \
            WHERE tenant = $1 AND grant_id = $2 ORDER BY action_id DESC LIMIT $3";
        let query = sqlx::query(select).bind(tenant.as_str()).bind(uuid_bytes(&grant.0));
        let rows = query.bind(limit).fetch_all(&self.pool).await?;
        let total = rows.first().map_or(Ok(0), |row| row.try_get::<i64, _>("total"))?;
        let uses = rows.iter().map(|row| row.get_uuid("action_id").map(ActionId));
        Ok((total.unsigned_abs(), uses.collect::<Result<_>>()?))
    }

    pub async fn delete_expired_grants(&self, now: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM grants WHERE until <= $1").bind(now.0).execute(&self.pool).await?;
        Ok(())
    }
}
