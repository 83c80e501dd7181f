//! Binds a database to one signing key, by storing the key's fingerprint.

use countersign_core::key::GateKey;

use crate::{Result, Store};

impl Store {
    /// Returns whether the database is bound to `key`. A database that has no key yet is first
    /// bound to this one.
    pub async fn bind_or_check_key(&self, key: &GateKey) -> Result<bool> {
        let expected = key.derive("fingerprint").0;
        if self.load_key_fingerprint().await?.is_none() {
            let claim =
                sqlx::query("UPDATE keyhole SET fingerprint = $1 WHERE fingerprint IS NULL");
            claim.bind(expected.as_slice()).execute(&self.pool).await?;
        }
        Ok(self.load_key_fingerprint().await?.is_some_and(|stored| stored == expected))
    }

    /// Returns the fingerprint of the database's key, or `None` if no key is bound yet.
    pub async fn load_key_fingerprint(&self) -> Result<Option<Vec<u8>>> {
        Ok(sqlx::query_scalar("SELECT fingerprint FROM keyhole").fetch_one(&self.pool).await?)
    }
}
