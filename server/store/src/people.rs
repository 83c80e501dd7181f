use countersign_core::json;
use countersign_types::team::{Nomination, Powers};
use countersign_types::view::Person;
use countersign_types::{ActionId, Digest, PersonId, Tenant, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::columns::{Columns, blob};
use crate::connection::Connection;
use crate::{Result, Store};

/// A one-time link for making a passkey.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub hash: Digest,
    pub is_recovery: bool,
    pub expires_at: Timestamp,
}

/// Powers that a person held until some change.
#[derive(Serialize, Deserialize)]
struct FormerPowers {
    /// The id of the last log entry before the change.
    until: i64,
    powers: Powers,
}

macro_rules! select_people {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT tenant, id, name, role, group_names, state, nomination FROM people WHERE ",
            $rest
        ))
    };
}

fn person(row: &AnyRow) -> Result<Person> {
    Ok(Person {
        tenant: Tenant::new(&row.try_get::<String, _>("tenant")?),
        id: PersonId(row.uuid("id")?),
        name: row.try_get("name")?,
        role: row.word("role")?,
        groups: row.json("group_names")?,
        state: row.word("state")?,
    })
}

pub(crate) async fn save(
    db: &mut Connection,
    person: &Person,
    nomination: &Option<Nomination>,
) -> Result<()> {
    remember_powers(db, person).await?;
    let upsert = "INSERT INTO people (id, tenant, name, role, group_names, state, nomination) \
        VALUES ($1, $2, $3, $4, $5, $6, $7) \
        ON CONFLICT (id) DO UPDATE SET role = $4, group_names = $5, state = $6, nomination = $7";
    sqlx::query(upsert)
        .bind(blob(&person.id.0))
        .bind(person.tenant.as_str())
        .bind(person.name.as_str())
        .bind(person.role.as_str())
        .bind(json::text(&person.groups).to_string())
        .bind(person.state.as_str())
        .bind(json::text(nomination).to_string())
        .execute(db)
        .await?;
    Ok(())
}

/// Adds the stored powers of `changed` to their former ones, if it has others.
async fn remember_powers(db: &mut Connection, changed: &Person) -> Result<()> {
    let select = "SELECT role, group_names, former_powers, \
        (SELECT COALESCE(MAX(id), 0) FROM log) AS last_entry FROM people WHERE id = $1";
    let row = sqlx::query(select).bind(blob(&changed.id.0)).fetch_optional(&mut *db).await?;
    let Some(row) = row else { return Ok(()) };
    let powers = Powers { role: row.word("role")?, groups: row.json("group_names")? };
    if powers != Powers::of(changed) {
        let mut former: Vec<FormerPowers> = row.json("former_powers")?;
        former.push(FormerPowers { until: row.try_get("last_entry")?, powers });
        let update = sqlx::query("UPDATE people SET former_powers = $1 WHERE id = $2");
        update.bind(json::text(&former).to_string()).bind(blob(&changed.id.0)).execute(db).await?;
    }
    Ok(())
}

/// Any earlier link of theirs stops working.
pub(crate) async fn set_link(
    db: &mut Connection,
    person: PersonId,
    link: Option<&Link>,
) -> Result<()> {
    let delete = sqlx::query("DELETE FROM links WHERE person_id = $1");
    delete.bind(blob(&person.0)).execute(&mut *db).await?;
    if let Some(Link { hash, is_recovery, expires_at }) = link {
        let insert =
            "INSERT INTO links (person_id, hash, is_recovery, expires_at) VALUES ($1, $2, $3, $4)";
        let query = sqlx::query(insert).bind(blob(&person.0)).bind(hash.0.as_slice());
        query.bind(i64::from(*is_recovery)).bind(expires_at.0).execute(db).await?;
    }
    Ok(())
}

impl Store {
    pub async fn person(&self, tenant: &Tenant, id: PersonId) -> Result<Option<Person>> {
        let query =
            select_people!("tenant = $1 AND id = $2").bind(tenant.as_str()).bind(blob(&id.0));
        self.pool.row(query).await?.as_ref().map(person).transpose()
    }

    /// Returns a person with only the powers that they have held without a break since `step` of `action`.
    pub async fn person_since(
        &self,
        tenant: &Tenant,
        id: PersonId,
        action: ActionId,
        step: i64,
    ) -> Result<Option<Person>> {
        let select = "SELECT tenant, id, name, role, group_names, state, former_powers, \
            (SELECT COALESCE(MIN(log.id), 0) FROM log WHERE action_id = $3 AND step = $4) AS entry \
            FROM people WHERE tenant = $1 AND id = $2";
        let query = sqlx::query(select).bind(tenant.as_str()).bind(blob(&id.0));
        let Some(row) = self.pool.row(query.bind(blob(&action.0)).bind(step)).await? else {
            return Ok(None);
        };
        let (person, entry) = (person(&row)?, row.try_get::<i64, _>("entry")?);
        let former: Vec<FormerPowers> = row.json("former_powers")?;
        let since = former.iter().filter(|former| former.until >= entry);
        let Powers { role, groups } =
            since.fold(Powers::of(&person), |held, former| held.shared_with(&former.powers));
        Ok(Some(Person { role, groups, ..person }))
    }

    /// Whose passkey it is, if it is active under `host`. The passkey decides the tenant.
    pub async fn person_with_passkey(&self, id: Digest, host: &str) -> Result<Option<Person>> {
        let query = select_people!(
            "id = (SELECT person_id FROM passkeys WHERE id = $1 AND state = 'active' AND host = $2)"
        );
        self.pool
            .row(query.bind(id.0.as_slice()).bind(host))
            .await?
            .as_ref()
            .map(person)
            .transpose()
    }

    /// Everyone who has not been revoked.
    pub async fn people(&self, tenant: &Tenant) -> Result<Vec<(Person, Option<Nomination>)>> {
        let query = select_people!("tenant = $1 AND state <> 'revoked' ORDER BY name");
        let rows = query.bind(tenant.as_str()).fetch_all(&self.pool).await?;
        rows.iter().map(|row| Ok((person(row)?, row.json("nomination")?))).collect()
    }

    /// Whether someone of this name has been revoked, in any spelling of its case.
    pub async fn has_revoked(&self, tenant: &Tenant, name: &str) -> Result<bool> {
        let select = "SELECT id FROM people WHERE tenant = $1 AND state = 'revoked' AND lower(name) = lower($2)";
        let query = sqlx::query(select).bind(tenant.as_str()).bind(name);
        Ok(self.pool.row(query).await?.is_some())
    }

    /// Whose link it is, and whether it is for recovery. The link decides the tenant.
    pub async fn person_with_link(
        &self,
        hash: Digest,
        now: Timestamp,
    ) -> Result<Option<(Person, bool)>> {
        let select = "SELECT tenant, id, name, role, group_names, state, is_recovery \
            FROM people JOIN links ON person_id = id WHERE hash = $1 AND expires_at > $2";
        let query = sqlx::query(select).bind(hash.0.as_slice()).bind(now.0);
        let row = query.fetch_optional(&self.pool).await?;
        row.map(|row| Ok((person(&row)?, row.try_get::<i64, _>("is_recovery")? != 0))).transpose()
    }
}
