//! People's passkeys.

use countersign_types::{Digest, PasskeyState, PersonId, Tenant, Timestamp};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::columns::{RowExt, uuid_bytes};
use crate::connection::Connection;
use crate::{Result, Store};

/// A passkey as the database holds it.
#[derive(Clone, Debug)]
pub struct StoredPasskey {
    /// The SHA-256 of the WebAuthn credential id.
    pub id: Digest,
    pub tenant: Tenant,
    pub person: PersonId,
    /// The public key and its attributes, as JSON.
    pub passkey: String,
    /// The host name that the passkey was created for. It works under no other.
    pub host: String,
    pub device: String,
    pub state: PasskeyState,
    pub added_at: Timestamp,
}

macro_rules! select_passkeys {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT id, tenant, person_id, passkey, host, device, state, added_at FROM passkeys WHERE ",
            $rest
        ))
    };
}

fn passkey_from_row(row: AnyRow) -> Result<StoredPasskey> {
    Ok(StoredPasskey {
        id: Digest(row.get_bytes("id")?),
        tenant: Tenant::new(&row.try_get::<String, _>("tenant")?),
        person: PersonId(row.get_uuid("person_id")?),
        passkey: row.try_get("passkey")?,
        host: row.try_get("host")?,
        device: row.try_get("device")?,
        state: row.get_parsed("state")?,
        added_at: Timestamp(row.try_get("added_at")?),
    })
}

pub(crate) async fn insert(db: &mut Connection, passkey: &StoredPasskey) -> Result<()> {
    let insert = "INSERT INTO passkeys (id, tenant, person_id, passkey, host, device, state, added_at, counter) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0)";
    sqlx::query(insert)
        .bind(passkey.id.0.as_slice())
        .bind(passkey.tenant.as_str())
        .bind(uuid_bytes(&passkey.person.0))
        .bind(passkey.passkey.as_str())
        .bind(passkey.host.as_str())
        .bind(passkey.device.as_str())
        .bind(passkey.state.as_str())
        .bind(passkey.added_at.0)
        .execute(db)
        .await?;
    Ok(())
}

pub(crate) async fn set_state(
    db: &mut Connection,
    tenant: &str,
    id: Digest,
    state: PasskeyState,
) -> Result<()> {
    let update = sqlx::query("UPDATE passkeys SET state = $1 WHERE id = $2 AND tenant = $3");
    update.bind(state.as_str()).bind(id.0.as_slice()).bind(tenant).execute(db).await?;
    Ok(())
}

impl Store {
    /// Loads a passkey, whatever its state. This takes no tenant, because the passkey determines
    /// it.
    pub async fn load_passkey(&self, id: Digest) -> Result<Option<StoredPasskey>> {
        let query = select_passkeys!("id = $1").bind(id.0.as_slice());
        self.pool.optional_row(query).await?.map(passkey_from_row).transpose()
    }

    /// Returns the passkeys that have not been removed, oldest first.
    pub async fn list_passkeys(&self, tenant: &Tenant) -> Result<Vec<StoredPasskey>> {
        let query = select_passkeys!("tenant = $1 AND state <> 'removed' ORDER BY added_at");
        self.pool
            .all_rows(query.bind(tenant.as_str()))
            .await?
            .into_iter()
            .map(passkey_from_row)
            .collect()
    }

    /// Returns the recovery passkeys that are not active yet, each with its person's name and when
    /// it was created.
    pub async fn list_pending_recoveries(
        &self,
        tenant: &Tenant,
    ) -> Result<Vec<(Digest, String, Timestamp)>> {
        let select = "SELECT passkeys.id, name, added_at FROM passkeys JOIN people ON people.id = person_id \
            WHERE passkeys.tenant = $1 AND passkeys.state = 'waiting' AND people.state = 'active'";
        let rows = sqlx::query(select).bind(tenant.as_str()).fetch_all(&self.pool).await?;
        rows.iter()
            .map(|row| {
                Ok((
                    Digest(row.get_bytes("id")?),
                    row.try_get("name")?,
                    Timestamp(row.try_get("added_at")?),
                ))
            })
            .collect()
    }

    /// Saves a passkey's signature counter. Returns false if the counter did not rise, which
    /// suggests that the key was copied. An authenticator that has no counter always reports zero,
    /// and is accepted.
    pub async fn advance_counter(&self, passkey: &StoredPasskey, counter: u32) -> Result<bool> {
        let update =
            "UPDATE passkeys SET counter = $1 WHERE id = $2 AND (counter < $1 OR counter = 0)";
        let query = sqlx::query(update).bind(i64::from(counter)).bind(passkey.id.0.as_slice());
        Ok(self.write_unsynced(query).await? == 1)
    }
}
