//! The memory, files and inboxes of `store` connectors.

use countersign_types::{ActionId, Tenant};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, Row};

use crate::columns::{RowExt, invalid_column, uuid_bytes};
use crate::{Result, Store};

/// One of a role's spaces in a `store` connector: its memory, its files or its inbox.
#[derive(Clone, Debug)]
pub struct ItemSpace {
    pub tenant: Tenant,
    pub connector: String,
    /// The role that the space belongs to.
    pub owner: String,
    pub space: &'static str,
}

/// One version of a named item in an [`ItemSpace`].
#[derive(Debug)]
pub struct Item {
    pub version: i64,
    /// The content, or `None` if this version deletes the item.
    pub content: Option<Vec<u8>>,
    /// The action that wrote this version.
    pub action: ActionId,
}

impl ItemSpace {
    /// Builds a query on this space. `{space}` in `sql` becomes the condition that selects the
    /// space, using `$1` to `$4`. `$5` is `name`.
    fn query<'a>(&'a self, sql: &'static str, name: &'a str) -> Query<'a, Any, AnyArguments> {
        let sql =
            sql.replace("{space}", "tenant = $1 AND connector = $2 AND owner = $3 AND space = $4");
        sqlx::query(AssertSqlSafe(sql))
            .bind(self.tenant.as_str())
            .bind(self.connector.as_str())
            .bind(self.owner.as_str())
            .bind(self.space)
            .bind(name.as_bytes())
    }
}

fn name_from_bytes(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| invalid_column("item"))
}

impl Store {
    /// Loads the given version of an item, or by default its latest version.
    pub async fn load_item(
        &self,
        space: &ItemSpace,
        name: &str,
        version: Option<i64>,
    ) -> Result<Option<Item>> {
        let select = "SELECT version, content, action_id FROM items WHERE {space} AND name = $5 AND version BETWEEN $6 AND $7 ORDER BY version DESC LIMIT 1";
        let query =
            space.query(select, name).bind(version.unwrap_or(0)).bind(version.unwrap_or(i64::MAX));
        let Some(row) = query.fetch_optional(&self.pool).await? else { return Ok(None) };
        Ok(Some(Item {
            version: row.try_get("version")?,
            content: row.try_get("content")?,
            action: ActionId(row.get_uuid("action_id")?),
        }))
    }

    /// Returns up to `limit` item names that sort after `after`, each with its latest version.
    pub async fn list_items(
        &self,
        space: &ItemSpace,
        after: &str,
        limit: i64,
    ) -> Result<Vec<(String, i64)>> {
        let select = "SELECT name, MAX(version) AS version FROM items WHERE {space} AND name > $5 AND content IS NOT NULL GROUP BY name ORDER BY name LIMIT $6";
        let rows = space.query(select, after).bind(limit).fetch_all(&self.pool).await?;
        rows.iter()
            .map(|row| Ok((name_from_bytes(row.try_get("name")?)?, row.try_get("version")?)))
            .collect()
    }

    /// Saves a new version of an item, which replaces the previous one unless `keeps_earlier`.
    /// Returns false if that version, or a later one, exists already.
    pub async fn put_item(
        &self,
        space: &ItemSpace,
        name: &str,
        item: &Item,
        keeps_earlier: bool,
    ) -> Result<bool> {
        let mut db = self.begin().await?;
        let sql = if keeps_earlier || item.version == 1 {
            "INSERT INTO items (tenant, connector, owner, space, name, version, content, action_id) SELECT $1, $2, $3, $4, $5, $6, $7, $8 \
                WHERE NOT EXISTS (SELECT 1 FROM items WHERE {space} AND name = $5 AND version >= $6) ON CONFLICT DO NOTHING"
        } else {
            "UPDATE items SET version = $6, content = $7, action_id = $8 WHERE {space} AND name = $5 AND version = $6 - 1"
        };
        let query = space
            .query(sql, name)
            .bind(item.version)
            .bind(item.content.as_deref())
            .bind(uuid_bytes(&item.action.0));
        let is_done = query.execute(&mut *db).await?.rows_affected() == 1;
        db.commit().await.map(|()| is_done)
    }
}
