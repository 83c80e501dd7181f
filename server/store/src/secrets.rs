//! The secrets of actions. The gate encrypts them first, so this code never sees one in clear.

use countersign_types::{ActionId, Digest, Tenant, Timestamp};
use sqlx::Row;

use crate::actions::ActionWrite;
use crate::columns::{RowExt, uuid_bytes};
use crate::connection::Connection;
use crate::{Result, Store};

/// One encrypted secret of an action.
#[derive(Debug)]
pub struct SecretValue {
    /// Identifies the value among the action's secrets, and reveals nothing about it.
    pub name: Digest,
    pub ciphertext: Vec<u8>,
}

/// The encrypted replacement for a blob that holds an action's secrets in clear.
pub struct MovedSecrets {
    /// The hash of the blob to delete.
    pub blob_hash: Digest,
    pub value: SecretValue,
    /// When the value expires.
    pub until: Timestamp,
}

/// Saves a step's secrets, and sets how long the action's earlier secrets are stored. Secrets that
/// the new status does not need are deleted.
pub(crate) async fn save(db: &mut Connection, write: &ActionWrite) -> Result<()> {
    let now = write.entry.at;
    let until = write.secrets_until;
    let earlier = (write.has_secrets && !write.is_first()).then_some(write.id);
    for action in earlier.into_iter().chain(write.undone_action) {
        let query = if until > now {
            sqlx::query("UPDATE secret_values SET until = $1 WHERE action_id = $2").bind(until.0)
        } else {
            sqlx::query("DELETE FROM secret_values WHERE action_id = $1")
        };
        query.bind(uuid_bytes(&action.0)).execute(&mut *db).await?;
    }
    for value in write.secrets.iter().filter(|_| until > now) {
        insert(db, write.id, value, until).await?;
    }
    Ok(())
}

async fn insert(
    db: &mut Connection,
    action: ActionId,
    value: &SecretValue,
    until: Timestamp,
) -> Result<()> {
    let insert = "INSERT INTO secret_values (action_id, name, ciphertext, until) \
        VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    let query = sqlx::query(insert).bind(uuid_bytes(&action.0)).bind(value.name.0.as_slice());
    query.bind(value.ciphertext.as_slice()).bind(until.0).execute(db).await?;
    Ok(())
}

impl Store {
    pub async fn load_secret_value(
        &self,
        action: ActionId,
        name: Digest,
    ) -> Result<Option<Vec<u8>>> {
        let select = "SELECT ciphertext FROM secret_values WHERE action_id = $1 AND name = $2";
        let query = sqlx::query_scalar(select).bind(uuid_bytes(&action.0)).bind(name.0.as_slice());
        Ok(query.fetch_optional(&self.pool).await?)
    }

    pub async fn delete_expired_secrets(&self, now: Timestamp) -> Result<()> {
        let delete = sqlx::query("DELETE FROM secret_values WHERE until <= $1");
        delete.bind(now.0).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns the actions whose marked secrets release 0.1.0 may have stored in clear.
    pub async fn list_unencrypted_secrets(&self) -> Result<Vec<(Tenant, ActionId)>> {
        let select = "SELECT tenant, id FROM unencrypted_secrets JOIN actions ON id = action_id";
        let rows = self.pool.all_rows(sqlx::query(select)).await?;
        let action = |row: &sqlx::any::AnyRow| {
            Ok((Tenant::new(row.try_get("tenant")?), ActionId(row.get_uuid("id")?)))
        };
        rows.iter().map(action).collect()
    }

    /// Removes `action` from the list of [`Self::list_unencrypted_secrets`]. If the action has
    /// secrets in clear, `moved` replaces them.
    pub async fn move_to_vault(&self, action: ActionId, moved: Option<MovedSecrets>) -> Result<()> {
        let mut db = self.begin().await?;
        if let Some(MovedSecrets { blob_hash, value, until }) = &moved {
            insert(&mut db, action, value, *until).await?;
            let delete = sqlx::query("DELETE FROM kept WHERE action_id = $1 AND hash = $2");
            delete
                .bind(uuid_bytes(&action.0))
                .bind(blob_hash.0.as_slice())
                .execute(&mut *db)
                .await?;
        }
        let delete = sqlx::query("DELETE FROM unencrypted_secrets WHERE action_id = $1");
        delete.bind(uuid_bytes(&action.0)).execute(&mut *db).await?;
        db.commit().await
    }
}
