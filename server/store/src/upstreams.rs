//! The tool definitions of upstream MCP servers.

use countersign_core::json;
use countersign_core::policy::ToolDefinitions;
use countersign_types::Tenant;

use crate::columns::RowExt;
use crate::connection::Connection;
use crate::{Result, Store};

/// The tools of one MCP connector.
#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub connector: String,
    /// The definitions as the server last listed them.
    pub offered: ToolDefinitions,
    /// The definitions that the gate has accepted, and pinned.
    pub accepted: ToolDefinitions,
}

pub(crate) async fn save(db: &mut Connection, tenant: &str, upstream: &Upstream) -> Result<()> {
    let upsert = "INSERT INTO upstreams (tenant, connector, offered, accepted) VALUES ($1, $2, $3, $4) \
        ON CONFLICT (tenant, connector) DO UPDATE SET offered = $3, accepted = $4";
    let query = sqlx::query(upsert).bind(tenant).bind(upstream.connector.as_str());
    let [offered, accepted] = [&upstream.offered, &upstream.accepted]
        .map(|definitions| json::text(definitions).to_string());
    query.bind(offered).bind(accepted).execute(db).await?;
    Ok(())
}

impl Store {
    pub async fn list_upstreams(&self, tenant: &Tenant) -> Result<Vec<Upstream>> {
        let select = "SELECT connector, offered, accepted FROM upstreams WHERE tenant = $1 ORDER BY connector";
        let rows = sqlx::query(select).bind(tenant.as_str()).fetch_all(&self.pool).await?;
        let upstream = |row: &sqlx::any::AnyRow| {
            let offered = row.get_json("offered")?;
            let accepted = row.get_json("accepted")?;
            Ok(Upstream { connector: row.get_parsed("connector")?, offered, accepted })
        };
        rows.iter().map(upstream).collect()
    }
}
