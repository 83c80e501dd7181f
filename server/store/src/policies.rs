//! Every version of each tenant's policy.

use countersign_types::policy_editor::PolicyVersion;
use countersign_types::{ActionId, Tenant, Timestamp};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::columns::{RowExt, uuid_bytes};
use crate::connection::Connection;
use crate::{Result, Store};

pub(crate) async fn insert(
    db: &mut Connection,
    tenant: &str,
    version: &PolicyVersion,
    source: &str,
) -> Result<()> {
    let insert = "INSERT INTO policies (tenant, version, source, at, author, action_id) VALUES ($1, $2, $3, $4, $5, $6)";
    let query =
        sqlx::query(insert).bind(tenant).bind(version.number).bind(source).bind(version.at.0);
    query
        .bind(version.author.as_str())
        .bind(version.action.as_ref().map(|id| uuid_bytes(&id.0)))
        .execute(db)
        .await?;
    Ok(())
}

impl Store {
    /// Returns the text of one version of the policy.
    pub async fn load_policy(&self, tenant: &Tenant, version: i64) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("SELECT source FROM policies WHERE tenant = $1 AND version = $2");
        Ok(query.bind(tenant.as_str()).bind(version).fetch_optional(&self.pool).await?)
    }

    /// Returns whether any version of the policy has had exactly this text.
    pub async fn has_had_policy(&self, tenant: &Tenant, source: &str) -> Result<bool> {
        let query =
            sqlx::query("SELECT version FROM policies WHERE tenant = $1 AND source = $2 LIMIT 1");
        Ok(query.bind(tenant.as_str()).bind(source).fetch_optional(&self.pool).await?.is_some())
    }

    /// Returns the policy's versions, newest first.
    pub async fn list_policy_versions(&self, tenant: &Tenant) -> Result<Vec<PolicyVersion>> {
        let select = "SELECT version, at, author, action_id FROM policies WHERE tenant = $1 ORDER BY version DESC";
        let version = |row: &AnyRow| {
            Ok(PolicyVersion {
                number: row.try_get("version")?,
                at: Timestamp(row.try_get("at")?),
                author: row.try_get("author")?,
                action: row.get_uuid("action_id").ok().map(ActionId),
            })
        };
        sqlx::query(select)
            .bind(tenant.as_str())
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(version)
            .collect()
    }
}
