//! Child runs, and the project folder of each run.

use countersign_core::json;
use countersign_core::log::LogEntry;
use countersign_core::manifest::{ChildRun, SignedManifest};
use countersign_types::{AgentId, Digest, Tenant, Timestamp};

use crate::columns::{RowExt, uuid_bytes};
use crate::{Result, Store, log};

impl Store {
    pub async fn add_child_run(
        &self,
        run: &ChildRun,
        manifest: &SignedManifest,
        token_hash: Digest,
        entry: &LogEntry,
    ) -> Result<()> {
        let insert = "INSERT INTO child_runs (id, tenant, origin, token_hash, expires_at, manifest) \
            VALUES ($1, $2, $3, $4, $5, $6)";
        self.check_disk_space().await?;
        let mut db = self.begin().await?;
        sqlx::query(insert)
            .bind(uuid_bytes(&run.id.0))
            .bind(entry.tenant.as_str())
            .bind(uuid_bytes(&run.origin.0))
            .bind(token_hash.0.as_slice())
            .bind(run.expires_at.0)
            .bind(json::text(manifest).to_string())
            .execute(&mut *db)
            .await?;
        log::append(&mut db, self.dialect, &[entry]).await?;
        db.commit().await
    }

    /// Returns the tenant and id of the agent or child run that has this token, even if it has been
    /// revoked or has expired.
    pub async fn find_token_holder(&self, token_hash: Digest) -> Result<Option<(Tenant, AgentId)>> {
        let select = "SELECT tenant, id FROM agents WHERE token_hash = $1 \
            UNION ALL SELECT tenant, id FROM child_runs WHERE token_hash = $1";
        let row =
            sqlx::query(select).bind(token_hash.0.as_slice()).fetch_optional(&self.pool).await?;
        row.map(|row| {
            Ok((Tenant::new(&row.get_parsed::<String>("tenant")?), AgentId(row.get_uuid("id")?)))
        })
        .transpose()
    }

    pub async fn load_child_run(
        &self,
        tenant: &Tenant,
        id: AgentId,
    ) -> Result<Option<SignedManifest>> {
        let query = sqlx::query("SELECT manifest FROM child_runs WHERE tenant = $1 AND id = $2");
        let row =
            query.bind(tenant.as_str()).bind(uuid_bytes(&id.0)).fetch_optional(&self.pool).await?;
        row.map(|row| row.get_json("manifest")).transpose()
    }

    /// Deletes the child runs that have expired. Their manifests remain in the log.
    pub async fn delete_expired_runs(&self, now: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM child_runs WHERE expires_at <= $1")
            .bind(now.0)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Returns the project folder that the run's first call named.
    pub async fn load_run_root(&self, tenant: &Tenant, run_hash: Digest) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("SELECT root FROM run_roots WHERE tenant = $1 AND run_hash = $2");
        Ok(query
            .bind(tenant.as_str())
            .bind(run_hash.0.as_slice())
            .fetch_optional(&self.pool)
            .await?)
    }

    /// Saves a run's project folder and logs `entry`. Does nothing if the run has a project folder
    /// already.
    pub async fn set_run_root_once(
        &self,
        run_hash: Digest,
        root: &str,
        entry: &LogEntry,
    ) -> Result<()> {
        let insert = "INSERT INTO run_roots (tenant, run_hash, root) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        let insert =
            sqlx::query(insert).bind(entry.tenant.as_str()).bind(run_hash.0.as_slice()).bind(root);
        self.check_disk_space().await?;
        let mut db = self.begin().await?;
        if insert.execute(&mut *db).await?.rows_affected() == 1 {
            log::append(&mut db, self.dialect, &[entry]).await?;
        }
        db.commit().await
    }
}
