use countersign_core::log::Entry;
use countersign_types::{Digest, Tenant};

use crate::{Result, Store, log};

impl Store {
    pub async fn run_root(&self, tenant: &Tenant, run_hash: Digest) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("SELECT root FROM run_roots WHERE tenant = $1 AND run_hash = $2");
        Ok(query
            .bind(tenant.as_str())
            .bind(run_hash.0.as_slice())
            .fetch_optional(&self.pool)
            .await?)
    }

    /// Does nothing if the run has a root already.
    pub async fn fix_run_root(&self, run_hash: Digest, root: &str, entry: &Entry) -> Result<()> {
        let insert = "INSERT INTO run_roots (tenant, run_hash, root) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        let insert =
            sqlx::query(insert).bind(entry.tenant.as_str()).bind(run_hash.0.as_slice()).bind(root);
        let mut db = self.pool.begin_with(self.dialect.begin()).await?;
        if insert.execute(&mut *db).await?.rows_affected() == 1 {
            log::append(&mut db, self.dialect, &[entry]).await?;
        }
        Ok(db.commit().await?)
    }
}
