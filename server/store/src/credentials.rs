//! Which tokens and passkeys work, in a form that can be remembered outside the database.

use countersign_core::hash::sha256;
use countersign_types::Digest;

use crate::{Result, Store};

/// One agent's token or one passkey.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Credential {
    /// The hash of the agent's or passkey's id.
    pub holder: Digest,
    /// A hash that changes when the token does. `None` once it has been revoked.
    pub proof: Option<Digest>,
}

impl Store {
    /// Those of every tenant.
    pub async fn credentials(&self) -> Result<Vec<Credential>> {
        let select = "SELECT id, CASE WHEN revoked_at IS NULL THEN token_hash END FROM agents \
            UNION ALL SELECT passkeys.id, \
                CASE WHEN passkeys.state <> 'removed' AND people.state <> 'revoked' THEN passkeys.id END \
            FROM passkeys JOIN people ON people.id = person_id";
        let rows: Vec<(Vec<u8>, Option<Vec<u8>>)> =
            sqlx::query_as(select).fetch_all(&self.pool).await?;
        let credential = |(id, proof): (Vec<u8>, Option<Vec<u8>>)| Credential {
            holder: sha256(id),
            proof: proof.map(sha256),
        };
        Ok(rows.into_iter().map(credential).collect())
    }

    /// A number that changes whenever any tenant's agents, people or policy do.
    pub async fn sum_of_epochs(&self) -> Result<i64> {
        let select = "SELECT CAST(COALESCE(SUM(epoch), 0) AS BIGINT) FROM tenants";
        Ok(sqlx::query_scalar(select).fetch_one(&self.pool).await?)
    }
}
