//! People, their permissions and their enrolment links.

use countersign_core::json;
use countersign_types::team::{PendingPermissions, Permissions};
use countersign_types::view::Person;
use countersign_types::{ActionId, Digest, PersonId, Tenant, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::columns::{RowExt, uuid_bytes};
use crate::connection::Connection;
use crate::{Result, Store};

/// A one-time link for creating a passkey.
#[derive(Clone, Copy, Debug)]
pub struct EnrolmentLink {
    pub hash: Digest,
    pub is_recovery: bool,
    pub expires_at: Timestamp,
}

/// The permissions that a person had before a change.
#[derive(Serialize, Deserialize)]
struct FormerPermissions {
    /// The id of the last log entry before the change.
    until: i64,
    #[serde(rename = "powers")]
    permissions: Permissions,
}

macro_rules! select_people {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT tenant, id, name, role, group_names, state, nomination FROM people WHERE ",
            $rest
        ))
    };
}

fn person_from_row(row: &AnyRow) -> Result<Person> {
    Ok(Person {
        tenant: Tenant::new(&row.try_get::<String, _>("tenant")?),
        id: PersonId(row.get_uuid("id")?),
        name: row.try_get("name")?,
        role: row.get_parsed("role")?,
        groups: row.get_json("group_names")?,
        state: row.get_parsed("state")?,
    })
}

/// Inserts or updates a person, with the permissions that wait for confirmation.
pub(crate) async fn save(
    db: &mut Connection,
    person: &Person,
    pending: &Option<PendingPermissions>,
) -> Result<()> {
    save_former_permissions(db, person).await?;
    let upsert = "INSERT INTO people (id, tenant, name, role, group_names, state, nomination) \
        VALUES ($1, $2, $3, $4, $5, $6, $7) \
        ON CONFLICT (id) DO UPDATE SET role = $4, group_names = $5, state = $6, nomination = $7";
    sqlx::query(upsert)
        .bind(uuid_bytes(&person.id.0))
        .bind(person.tenant.as_str())
        .bind(person.name.as_str())
        .bind(person.role.as_str())
        .bind(json::text(&person.groups).to_string())
        .bind(person.state.as_str())
        .bind(json::text(pending).to_string())
        .execute(db)
        .await?;
    Ok(())
}

/// Adds the person's stored permissions to their former ones, if `changed` has different
/// permissions.
async fn save_former_permissions(db: &mut Connection, changed: &Person) -> Result<()> {
    let select = "SELECT role, group_names, former_powers, \
        (SELECT COALESCE(MAX(id), 0) FROM log) AS last_entry FROM people WHERE id = $1";
    let row = sqlx::query(select).bind(uuid_bytes(&changed.id.0)).fetch_optional(&mut *db).await?;
    let Some(row) = row else { return Ok(()) };
    let permissions =
        Permissions { role: row.get_parsed("role")?, groups: row.get_json("group_names")? };
    if permissions != Permissions::of(changed) {
        let mut former: Vec<FormerPermissions> = row.get_json("former_powers")?;
        former.push(FormerPermissions { until: row.try_get("last_entry")?, permissions });
        let update = sqlx::query("UPDATE people SET former_powers = $1 WHERE id = $2");
        update
            .bind(json::text(&former).to_string())
            .bind(uuid_bytes(&changed.id.0))
            .execute(db)
            .await?;
    }
    Ok(())
}

/// Replaces or removes a person's enrolment link. Any earlier link stops working.
pub(crate) async fn set_link(
    db: &mut Connection,
    person: PersonId,
    link: Option<&EnrolmentLink>,
) -> Result<()> {
    let delete = sqlx::query("DELETE FROM links WHERE person_id = $1");
    delete.bind(uuid_bytes(&person.0)).execute(&mut *db).await?;
    if let Some(EnrolmentLink { hash, is_recovery, expires_at }) = link {
        let insert =
            "INSERT INTO links (person_id, hash, is_recovery, expires_at) VALUES ($1, $2, $3, $4)";
        let query = sqlx::query(insert).bind(uuid_bytes(&person.0)).bind(hash.0.as_slice());
        query.bind(i64::from(*is_recovery)).bind(expires_at.0).execute(db).await?;
    }
    Ok(())
}

impl Store {
    pub async fn load_person(&self, tenant: &Tenant, id: PersonId) -> Result<Option<Person>> {
        let query =
            select_people!("tenant = $1 AND id = $2").bind(tenant.as_str()).bind(uuid_bytes(&id.0));
        self.pool.optional_row(query).await?.as_ref().map(person_from_row).transpose()
    }

    /// Loads a person with only the permissions that they have had without a break since `step` of
    /// `action`.
    pub async fn load_person_since(
        &self,
        tenant: &Tenant,
        id: PersonId,
        action: ActionId,
        step: i64,
    ) -> Result<Option<Person>> {
        let select = "SELECT tenant, id, name, role, group_names, state, former_powers, \
            (SELECT COALESCE(MIN(log.id), 0) FROM log WHERE action_id = $3 AND step = $4) AS entry \
            FROM people WHERE tenant = $1 AND id = $2";
        let query = sqlx::query(select).bind(tenant.as_str()).bind(uuid_bytes(&id.0));
        let Some(row) =
            self.pool.optional_row(query.bind(uuid_bytes(&action.0)).bind(step)).await?
        else {
            return Ok(None);
        };
        let (person, entry) = (person_from_row(&row)?, row.try_get::<i64, _>("entry")?);
        let former: Vec<FormerPermissions> = row.get_json("former_powers")?;
        let since = former.iter().filter(|former| former.until >= entry);
        let Permissions { role, groups } = since
            .fold(Permissions::of(&person), |held, former| held.intersection(&former.permissions));
        Ok(Some(Person { role, groups, ..person }))
    }

    /// Returns the owner of a passkey, if the passkey is active under `host`. The passkey
    /// determines the tenant.
    pub async fn find_person_by_passkey(&self, id: Digest, host: &str) -> Result<Option<Person>> {
        let query = select_people!(
            "id = (SELECT person_id FROM passkeys WHERE id = $1 AND state = 'active' AND host = $2)"
        );
        self.pool
            .optional_row(query.bind(id.0.as_slice()).bind(host))
            .await?
            .as_ref()
            .map(person_from_row)
            .transpose()
    }

    /// Returns everyone who has not been revoked, each with any permissions that wait for
    /// confirmation.
    pub async fn list_people(
        &self,
        tenant: &Tenant,
    ) -> Result<Vec<(Person, Option<PendingPermissions>)>> {
        let query = select_people!("tenant = $1 AND state <> 'revoked' ORDER BY name");
        let rows = query.bind(tenant.as_str()).fetch_all(&self.pool).await?;
        rows.iter().map(|row| Ok((person_from_row(row)?, row.get_json("nomination")?))).collect()
    }

    /// Returns whether a person with this name has been revoked, ignoring case.
    pub async fn has_revoked_person(&self, tenant: &Tenant, name: &str) -> Result<bool> {
        let select = "SELECT id FROM people WHERE tenant = $1 AND state = 'revoked' AND lower(name) = lower($2)";
        let query = sqlx::query(select).bind(tenant.as_str()).bind(name);
        Ok(self.pool.optional_row(query).await?.is_some())
    }

    /// Returns the person whose unexpired link has this hash, and whether the link is for recovery.
    /// The link determines the tenant.
    pub async fn find_person_by_link(
        &self,
        hash: Digest,
        now: Timestamp,
    ) -> Result<Option<(Person, bool)>> {
        let select = "SELECT tenant, id, name, role, group_names, state, is_recovery \
            FROM people JOIN links ON person_id = id WHERE hash = $1 AND expires_at > $2";
        let query = sqlx::query(select).bind(hash.0.as_slice()).bind(now.0);
        let row = query.fetch_optional(&self.pool).await?;
        row.map(|row| Ok((person_from_row(&row)?, row.try_get::<i64, _>("is_recovery")? != 0)))
            .transpose()
    }
}
