use countersign_core::json;
use countersign_types::view::Person;
use countersign_types::{Digest, PersonId, Tenant, Timestamp};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::columns::{Columns, blob};
use crate::{Result, Store};

/// A one-time enrolment link.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub hash: Digest,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug)]
pub struct StoredPasskey {
    pub credential_id: Vec<u8>,
    pub tenant: Tenant,
    pub person: PersonId,
    /// The public key and its attributes, as JSON.
    pub passkey: String,
}

macro_rules! select_people {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT tenant, id, name, role, group_names, state FROM people WHERE ",
            $rest
        ))
    };
}

macro_rules! select_passkeys {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT credential_id, tenant, person_id, passkey FROM passkeys WHERE ",
            $rest
        ))
    };
}

fn person(row: AnyRow) -> Result<Person> {
    Ok(Person {
        tenant: Tenant::new(&row.try_get::<String, _>("tenant")?),
        id: PersonId(row.uuid("id")?),
        name: row.try_get("name")?,
        role: row.word("role")?,
        groups: row.json("group_names")?,
        state: row.word("state")?,
    })
}

fn passkey(row: AnyRow) -> Result<StoredPasskey> {
    Ok(StoredPasskey {
        credential_id: row.try_get("credential_id")?,
        tenant: Tenant::new(&row.try_get::<String, _>("tenant")?),
        person: PersonId(row.uuid("person_id")?),
        passkey: row.try_get("passkey")?,
    })
}

/// Saves a person. Any earlier link of theirs stops working.
pub(crate) async fn save(
    db: &mut AnyConnection,
    person: &Person,
    link: Option<Link>,
) -> Result<()> {
    let upsert = "INSERT INTO people (id, tenant, name, role, group_names, state, link_hash, link_expires_at) \
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
        ON CONFLICT (id) DO UPDATE SET role = $4, group_names = $5, state = $6, \
            link_hash = $7, link_expires_at = $8";
    sqlx::query(upsert)
        .bind(blob(&person.id.0))
        .bind(person.tenant.as_str())
        .bind(person.name.as_str())
        .bind(person.role.as_str())
        .bind(json::text(&person.groups).to_string())
        .bind(person.state.as_str())
        .bind(link.map(|link| link.hash.0.to_vec()))
        .bind(link.map(|link| link.expires_at.0))
        .execute(db)
        .await?;
    Ok(())
}

pub(crate) async fn insert_passkey(db: &mut AnyConnection, passkey: &StoredPasskey) -> Result<()> {
    sqlx::query("INSERT INTO passkeys (credential_id, tenant, person_id, passkey, counter) VALUES ($1, $2, $3, $4, 0)")
        .bind(passkey.credential_id.as_slice())
        .bind(passkey.tenant.as_str())
        .bind(blob(&passkey.person.0))
        .bind(passkey.passkey.as_str())
        .execute(db)
        .await?;
    Ok(())
}

impl Store {
    pub async fn person(&self, tenant: &Tenant, id: PersonId) -> Result<Option<Person>> {
        let query =
            select_people!("tenant = $1 AND id = $2").bind(tenant.as_str()).bind(blob(&id.0));
        query.fetch_optional(&self.pool).await?.map(person).transpose()
    }

    /// Everyone who has not been revoked.
    pub async fn people(&self, tenant: &Tenant) -> Result<Vec<Person>> {
        let query = select_people!("tenant = $1 AND state <> 'revoked' ORDER BY name");
        query.bind(tenant.as_str()).fetch_all(&self.pool).await?.into_iter().map(person).collect()
    }

    /// The link decides the tenant, so this query takes none.
    pub async fn person_with_link(&self, hash: Digest, now: Timestamp) -> Result<Option<Person>> {
        let query = select_people!("link_hash = $1 AND link_expires_at > $2");
        let query = query.bind(hash.0.as_slice()).bind(now.0);
        query.fetch_optional(&self.pool).await?.map(person).transpose()
    }

    /// The passkey decides the tenant, so this query takes none.
    pub async fn passkey(&self, credential_id: &[u8]) -> Result<Option<StoredPasskey>> {
        let query = select_passkeys!("credential_id = $1").bind(credential_id);
        query.fetch_optional(&self.pool).await?.map(passkey).transpose()
    }

    pub async fn passkeys_of(&self, person: &Person) -> Result<Vec<StoredPasskey>> {
        let query = select_passkeys!("tenant = $1 AND person_id = $2");
        let query = query.bind(person.tenant.as_str()).bind(blob(&person.id.0));
        query.fetch_all(&self.pool).await?.into_iter().map(passkey).collect()
    }

    /// Records a passkey's counter. False if it did not rise, which points to a copied key.
    /// Synced passkeys always report zero.
    pub async fn advance_counter(&self, passkey: &StoredPasskey, counter: u32) -> Result<bool> {
        let update = "UPDATE passkeys SET counter = $1 \
            WHERE credential_id = $2 AND tenant = $3 AND (counter < $1 OR counter = 0)";
        let query = sqlx::query(update)
            .bind(i64::from(counter))
            .bind(passkey.credential_id.as_slice())
            .bind(passkey.tenant.as_str());
        Ok(query.execute(&self.pool).await?.rows_affected() == 1)
    }
}
