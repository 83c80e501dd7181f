//! Lists which tokens, passkeys and people are valid, in a form that can be stored outside the
//! database.

use countersign_core::hash::sha256;
use countersign_types::Digest;

use crate::{Result, Store};

/// The state of one agent's token, one passkey or one person.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CredentialState {
    /// The hash of the agent's, passkey's or person's id.
    pub id_hash: Digest,
    /// A hash that changes when the token changes, or `None` once the credential has been revoked.
    pub fingerprint: Option<Digest>,
}

impl Store {
    /// Returns the state of every token, passkey and person, in all tenants.
    pub async fn list_credentials(&self) -> Result<Vec<CredentialState>> {
        let select = "SELECT id, CASE WHEN revoked_at IS NULL THEN token_hash END FROM agents \
            UNION ALL SELECT passkeys.id, \
                CASE WHEN passkeys.state <> 'removed' AND people.state <> 'revoked' THEN passkeys.id END \
            FROM passkeys JOIN people ON people.id = person_id \
            UNION ALL SELECT id, CASE WHEN state <> 'revoked' THEN id END FROM people";
        let rows: Vec<(Vec<u8>, Option<Vec<u8>>)> =
            sqlx::query_as(select).fetch_all(&self.pool).await?;
        let credential = |(id, secret_hash): (Vec<u8>, Option<Vec<u8>>)| CredentialState {
            id_hash: sha256(id),
            fingerprint: secret_hash.map(sha256),
        };
        Ok(rows.into_iter().map(credential).collect())
    }

    /// Returns a number that changes whenever any tenant's agents, people or policy change.
    pub async fn sum_of_epochs(&self) -> Result<i64> {
        let select = "SELECT CAST(COALESCE(SUM(epoch), 0) AS BIGINT) FROM tenants";
        Ok(sqlx::query_scalar(select).fetch_one(&self.pool).await?)
    }
}
