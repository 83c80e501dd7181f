//! The actions that wait for people.

use std::collections::HashMap;

use countersign_types::Tenant;
use countersign_types::view::Queue;
use sqlx::AssertSqlSafe;

use crate::columns::RowExt;
use crate::{Result, Store};

const FROM_WAITING: &str =
    "FROM actions WHERE tenant = $1 AND status IN ('needs_approval', 'unknown')";

impl Store {
    /// Returns how many waiting actions each agent has.
    pub async fn count_waiting_by_agent(&self, tenant: &Tenant) -> Result<HashMap<String, u64>> {
        self.count_matching_by_agent(tenant, &[]).await
    }

    async fn count_matching_by_agent(
        &self,
        tenant: &Tenant,
        patterns: &[String],
    ) -> Result<HashMap<String, u64>> {
        let select = format!(
            "SELECT COALESCE(queue_agent, ''), COUNT(*) {FROM_WAITING}{} GROUP BY queue_agent",
            like_conditions(patterns, 2)
        );
        let query = patterns
            .iter()
            .fold(sqlx::query_as(AssertSqlSafe(select)).bind(tenant.as_str()), |query, pattern| {
                query.bind(pattern)
            });
        let counts: Vec<(String, i64)> = query.fetch_all(&self.pool).await?;
        Ok(counts.into_iter().map(|(agent, count)| (agent, count.unsigned_abs())).collect())
    }

    /// Returns the waiting actions whose search text contains all of `terms`. If there are more
    /// than `limit`, the agents take turns, so that one agent's actions cannot push out another's.
    pub async fn load_queue(&self, tenant: &Tenant, terms: &[String], limit: u64) -> Result<Queue> {
        let pattern = |term: &String| {
            format!("%{}%", term.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
        };
        let patterns: Vec<_> = terms.iter().map(pattern).collect();
        let counts = self.count_matching_by_agent(tenant, &patterns).await?;
        let found = counts.values().sum();
        let total = if terms.is_empty() {
            found
        } else {
            self.count_waiting_by_agent(tenant).await?.values().sum()
        };
        let conditions = like_conditions(&patterns, 3);
        let select = if found > limit && counts.len() > 1 {
            format!(
                "SELECT queue_item FROM actions JOIN (SELECT id AS chosen, ROW_NUMBER() OVER (PARTITION BY queue_agent ORDER BY id) AS turn \
                 {FROM_WAITING}{conditions} ORDER BY turn, id LIMIT $2) AS turns ON id = chosen ORDER BY turn, id"
            )
        } else {
            format!("SELECT queue_item {FROM_WAITING}{conditions} ORDER BY status, id LIMIT $2")
        };
        let query =
            sqlx::query(AssertSqlSafe(select)).bind(tenant.as_str()).bind(limit.cast_signed());
        let rows = patterns
            .iter()
            .fold(query, |query, escaped| query.bind(escaped))
            .fetch_all(&self.pool)
            .await?;
        Ok(Queue {
            items: rows.iter().map(|row| row.get_json("queue_item")).collect::<Result<_>>()?,
            total,
            found,
        })
    }
}

/// Returns one `LIKE` condition for each pattern. The placeholders are numbered from `first`.
fn like_conditions(patterns: &[String], first: usize) -> String {
    (first..first + patterns.len())
        .map(|number| format!(" AND queue_words LIKE ${number} ESCAPE '!'"))
        .collect()
}
