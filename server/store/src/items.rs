//! The memory, files and inboxes of `store` connectors.

use countersign_types::{ActionId, Tenant};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, Row};

use crate::columns::{Columns, blob, unreadable};
use crate::{Result, Store};

/// One of a role's spaces.
#[derive(Clone, Debug)]
pub struct Shelf {
    pub tenant: Tenant,
    pub connector: String,
    pub owner: String,
    pub space: &'static str,
}

#[derive(Debug)]
pub struct Item {
    pub version: i64,
    /// `None` once it has been deleted.
    pub content: Option<Vec<u8>>,
    /// The action that wrote it.
    pub action: ActionId,
}

impl Shelf {
    /// `$5` is `name`.
    fn query<'a>(&'a self, sql: &'static str, name: &'a str) -> Query<'a, Any, AnyArguments> {
        let sql =
            sql.replace("{shelf}", "tenant = $1 AND connector = $2 AND owner = $3 AND space = $4");
        sqlx::query(AssertSqlSafe(sql))
            .bind(self.tenant.as_str())
            .bind(self.connector.as_str())
            .bind(self.owner.as_str())
            .bind(self.space)
            .bind(name.as_bytes())
    }
}

fn text(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| unreadable("item"))
}

impl Store {
    /// By default, its latest version.
    pub async fn item(
        &self,
        shelf: &Shelf,
        name: &str,
        version: Option<i64>,
    ) -> Result<Option<Item>> {
        let select = "SELECT version, content, action_id FROM items WHERE {shelf} AND name = $5 AND version BETWEEN $6 AND $7 ORDER BY version DESC LIMIT 1";
        let query =
            shelf.query(select, name).bind(version.unwrap_or(0)).bind(version.unwrap_or(i64::MAX));
        let Some(row) = query.fetch_optional(&self.pool).await? else { return Ok(None) };
        Ok(Some(Item {
            version: row.try_get("version")?,
            content: row.try_get("content")?,
            action: ActionId(row.uuid("action_id")?),
        }))
    }

    /// The names that follow `after`, each with its latest version.
    pub async fn item_names(
        &self,
        shelf: &Shelf,
        after: &str,
        most: i64,
    ) -> Result<Vec<(String, i64)>> {
        let select = "SELECT name, MAX(version) AS version FROM items WHERE {shelf} AND name > $5 AND content IS NOT NULL GROUP BY name ORDER BY name LIMIT $6";
        let rows = shelf.query(select, after).bind(most).fetch_all(&self.pool).await?;
        rows.iter().map(|row| Ok((text(row.try_get("name")?)?, row.try_get("version")?))).collect()
    }

    /// False if that version, or a later one, is there already.
    pub async fn put_item(
        &self,
        shelf: &Shelf,
        name: &str,
        item: &Item,
        keeps_earlier: bool,
    ) -> Result<bool> {
        let mut db = self.begin().await?;
        let query = match keeps_earlier || item.version == 1 {
            true => {
                "INSERT INTO items (tenant, connector, owner, space, name, version, content, action_id) SELECT $1, $2, $3, $4, $5, $6, $7, $8 \
                WHERE NOT EXISTS (SELECT 1 FROM items WHERE {shelf} AND name = $5 AND version >= $6) ON CONFLICT DO NOTHING"
            }
            false => {
                "UPDATE items SET version = $6, content = $7, action_id = $8 WHERE {shelf} AND name = $5 AND version = $6 - 1"
            }
        };
        let query = shelf
            .query(query, name)
            .bind(item.version)
            .bind(item.content.as_deref())
            .bind(blob(&item.action.0));
        let is_done = query.execute(&mut *db).await?.rows_affected() == 1;
        db.commit().await.map(|()| is_done)
    }
}
