//! Browser sessions. Each is stored under the hash of its cookie, so reading the table does not let
//! anyone sign in.

use countersign_types::team::SessionInfo;
use countersign_types::{Digest, PersonId, Tenant, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::Row;

use crate::columns::RowExt;
use crate::connection::Connection;
use crate::{Result, Store};

/// A browser session as the database holds it.
pub struct SessionRow {
    pub id_hash: Digest,
    /// The sign-in, or `None` until someone has signed in with this session.
    pub signed_in: Option<SignedIn>,
    pub data: String,
    pub expires_at: Timestamp,
}

/// How and when a session was signed in. The session ends if that passkey is removed.
#[derive(Serialize, Deserialize)]
pub struct SignedIn {
    pub passkey: Digest,
    pub device: String,
    pub at: Timestamp,
}

pub(crate) async fn delete(db: &mut Connection, id_hash: Digest) -> Result<()> {
    let query = sqlx::query("DELETE FROM sessions WHERE id_hash = $1");
    query.bind(id_hash.0.as_slice()).execute(db).await?;
    Ok(())
}

impl Store {
    pub async fn create_session(&self, row: &SessionRow) -> Result<()> {
        let insert = "INSERT INTO sessions (id_hash, passkey_id, device, started_at, data, expires_at) \
            VALUES ($1, $2, $3, $4, $5, $6)";
        self.write_session(insert, row).await
    }

    /// Updates a session if it still exists. A session that has ended stays ended, even if a
    /// request that used it is still running.
    pub async fn update_session(&self, row: &SessionRow) -> Result<()> {
        let update = "UPDATE sessions SET passkey_id = $2, device = $3, started_at = $4, data = $5, \
            expires_at = $6 WHERE id_hash = $1";
        self.write_session(update, row).await
    }

    async fn write_session(&self, sql: &'static str, row: &SessionRow) -> Result<()> {
        let signed_in = row.signed_in.as_ref();
        let query = sqlx::query(sql)
            .bind(row.id_hash.0.as_slice())
            .bind(signed_in.map(|sign_in| sign_in.passkey.0.as_slice()))
            .bind(signed_in.map(|sign_in| sign_in.device.as_str()))
            .bind(signed_in.map(|sign_in| sign_in.at.0));
        self.write_unsynced(query.bind(row.data.as_str()).bind(row.expires_at.0)).await.map(drop)
    }

    /// Returns the data of a session that has not expired.
    pub async fn load_session_data(
        &self,
        id_hash: Digest,
        now: Timestamp,
    ) -> Result<Option<String>> {
        let query = sqlx::query("SELECT data FROM sessions WHERE id_hash = $1 AND expires_at > $2");
        let row = self.pool.optional_row(query.bind(id_hash.0.as_slice()).bind(now.0)).await?;
        Ok(row.map(|row| row.try_get("data")).transpose()?)
    }

    /// Returns the sessions that someone is signed in with, newest first.
    pub async fn list_sessions(
        &self,
        tenant: &Tenant,
        host: &str,
        now: Timestamp,
    ) -> Result<Vec<SessionInfo>> {
        let select = "SELECT id_hash, person_id, passkey_id, sessions.device, started_at \
            FROM passkeys JOIN sessions ON passkey_id = passkeys.id \
            WHERE tenant = $1 AND state = 'active' AND expires_at > $2 AND host = $3 ORDER BY started_at DESC";
        let rows = sqlx::query(select)
            .bind(tenant.as_str())
            .bind(now.0)
            .bind(host)
            .fetch_all(&self.pool)
            .await?;
        let session = |row: &sqlx::any::AnyRow| {
            Ok(SessionInfo {
                id: Digest(row.get_bytes("id_hash")?),
                person: PersonId(row.get_uuid("person_id")?),
                passkey: Digest(row.get_bytes("passkey_id")?),
                device: row.try_get("device")?,
                started_at: Timestamp(row.try_get("started_at")?),
            })
        };
        rows.iter().map(session).collect()
    }

    pub async fn delete_session(&self, id_hash: Digest) -> Result<()> {
        let mut db = self.begin().await?;
        delete(&mut db, id_hash).await?;
        db.commit().await
    }

    pub async fn delete_expired_sessions(&self, now: Timestamp) -> Result<()> {
        let query = sqlx::query("DELETE FROM sessions WHERE expires_at <= $1");
        query.bind(now.0).execute(&self.pool).await?;
        // Anyone can create a session by opening the sign-in prompt, so limit how many of those are
        // stored.
        let surplus = "DELETE FROM sessions WHERE passkey_id IS NULL AND expires_at < \
            (SELECT expires_at FROM sessions WHERE passkey_id IS NULL ORDER BY expires_at DESC LIMIT 1 OFFSET 10000)";
        Ok(sqlx::query(surplus).execute(&self.pool).await.map(drop)?)
    }
}
