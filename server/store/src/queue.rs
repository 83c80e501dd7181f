//! The actions that wait for people.

use std::collections::HashMap;

use countersign_types::Tenant;
use countersign_types::view::Queue;
use sqlx::AssertSqlSafe;

use crate::columns::Columns;
use crate::{Result, Store};

const WAITING: &str = "FROM actions WHERE tenant = $1 AND status IN ('needs_approval', 'unknown')";

impl Store {
    /// How many each agent has.
    pub async fn waiting(&self, tenant: &Tenant) -> Result<HashMap<String, u64>> {
        self.count_waiting(tenant, &[]).await
    }

    async fn count_waiting(
        &self,
        tenant: &Tenant,
        patterns: &[String],
    ) -> Result<HashMap<String, u64>> {
        let select = format!(
            "SELECT COALESCE(queue_agent, ''), COUNT(*) {WAITING}{} GROUP BY queue_agent",
            tests(patterns, 2)
        );
        let query = patterns
            .iter()
            .fold(sqlx::query_as(AssertSqlSafe(select)).bind(tenant.as_str()), |query, it| {
                query.bind(it)
            });
        let counts: Vec<(String, i64)> = query.fetch_all(&self.pool).await?;
        Ok(counts.into_iter().map(|(agent, count)| (agent, count.unsigned_abs())).collect())
    }

    /// Those whose words have every one of `terms` in them. Where there are more than `limit`, the
    /// agents take turns, so that none can bury another's.
    pub async fn queue(&self, tenant: &Tenant, terms: &[String], limit: u64) -> Result<Queue> {
        let pattern = |term: &String| {
            format!("%{}%", term.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
        };
        let patterns: Vec<_> = terms.iter().map(pattern).collect();
        let counts = self.count_waiting(tenant, &patterns).await?;
        let found = counts.values().sum();
        let total =
            if terms.is_empty() { found } else { self.waiting(tenant).await?.values().sum() };
        let tests = tests(&patterns, 3);
        let select = match found > limit && counts.len() > 1 {
            false => format!("SELECT queue_item {WAITING}{tests} ORDER BY status, id LIMIT $2"),
            true => format!(
                "SELECT queue_item FROM actions JOIN (SELECT id AS chosen, ROW_NUMBER() OVER (PARTITION BY queue_agent ORDER BY id) AS turn \
                 {WAITING}{tests} ORDER BY turn, id LIMIT $2) AS turns ON id = chosen ORDER BY turn, id"
            ),
        };
        let query =
            sqlx::query(AssertSqlSafe(select)).bind(tenant.as_str()).bind(limit.cast_signed());
        let rows =
            patterns.iter().fold(query, |query, it| query.bind(it)).fetch_all(&self.pool).await?;
        Ok(Queue {
            items: rows.iter().map(|row| row.json("queue_item")).collect::<Result<_>>()?,
            total,
            found,
        })
    }
}

/// Their placeholders are numbered from `first`.
fn tests(patterns: &[String], first: usize) -> String {
    (first..first + patterns.len())
        .map(|number| format!(" AND queue_words LIKE ${number} ESCAPE '!'"))
        .collect()
}
