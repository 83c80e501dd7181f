//! Ties a database to one signing key.

use countersign_core::manifest::GateKey;

use crate::{Result, Store};

impl Store {
    /// Whether `key` is this database's. The first to ask makes it so.
    pub async fn fits(&self, key: &GateKey) -> Result<bool> {
        let own = key.derive("fingerprint").0;
        if self.fingerprint().await?.is_none() {
            let claim =
                sqlx::query("UPDATE keyhole SET fingerprint = $1 WHERE fingerprint IS NULL");
            claim.bind(own.as_slice()).execute(&self.pool).await?;
        }
        Ok(self.fingerprint().await?.is_some_and(|it| it == own))
    }

    pub async fn fingerprint(&self) -> Result<Option<Vec<u8>>> {
        Ok(sqlx::query_scalar("SELECT fingerprint FROM keyhole").fetch_one(&self.pool).await?)
    }
}
