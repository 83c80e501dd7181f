//! Browser sessions, by the hash of their cookie, so that reading the table signs nobody in.

use countersign_types::{Digest, Tenant, Timestamp};

use crate::{Result, Store};

pub struct SessionRow {
    pub id_hash: Digest,
    pub tenant: Option<Tenant>,
    pub data: String,
    pub expires_at: Timestamp,
}

impl Store {
    pub async fn create_session(&self, row: &SessionRow) -> Result<()> {
        let insert =
            "INSERT INTO sessions (id_hash, tenant, data, expires_at) VALUES ($1, $2, $3, $4)";
        self.write_session(insert, row).await
    }

    /// A session that has ended stays ended, even if a request that used it is still under way.
    pub async fn update_session(&self, row: &SessionRow) -> Result<()> {
        let update =
            "UPDATE sessions SET tenant = $2, data = $3, expires_at = $4 WHERE id_hash = $1";
        self.write_session(update, row).await
    }

    async fn write_session(&self, sql: &'static str, row: &SessionRow) -> Result<()> {
        let query = sqlx::query(sql)
            .bind(row.id_hash.0.as_slice())
            .bind(row.tenant.as_ref().map(Tenant::as_str));
        query.bind(row.data.as_str()).bind(row.expires_at.0).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn session(&self, id_hash: Digest, now: Timestamp) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("SELECT data FROM sessions WHERE id_hash = $1 AND expires_at > $2");
        Ok(query.bind(id_hash.0.as_slice()).bind(now.0).fetch_optional(&self.pool).await?)
    }

    pub async fn delete_session(&self, id_hash: Digest) -> Result<()> {
        let query = sqlx::query("DELETE FROM sessions WHERE id_hash = $1");
        query.bind(id_hash.0.as_slice()).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn delete_expired_sessions(&self, now: Timestamp) -> Result<()> {
        let query = sqlx::query("DELETE FROM sessions WHERE expires_at <= $1");
        query.bind(now.0).execute(&self.pool).await?;
        Ok(())
    }
}
