//! Gives committed entries their places in their tenants' trees, indexes them, and seals the new heads.
//!
//! Any gate may do it. All is worked out first; of two that do it at once, the second saves nothing.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use countersign_core::manifest::GateKey;
use countersign_core::term;
use countersign_types::Tenant;
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row};

use tokio::task::coop::consume_budget;

use crate::connection::Connection;
use crate::log::STREAMED_COLUMNS;
use crate::postings::{self, Postings};
use crate::tree::Growth;
use crate::{Result, Store, log};

/// Each of their terms is read and written once, so more at once is cheaper. The writer waits while they are saved.
const AT_ONCE: i64 = 16_384;
const TERMS_AT_ONCE: usize = 400_000;

/// False if the index has changed since `turn` was read.
pub(crate) async fn take_turn(
    db: &mut Connection,
    turn: i64,
    last_id: Option<i64>,
) -> Result<bool> {
    let update =
        "UPDATE sequencer SET turn = turn + 1, last_id = COALESCE($1, last_id) WHERE turn = $2";
    Ok(sqlx::query(update).bind(last_id).bind(turn).execute(db).await?.rows_affected() == 1)
}

impl Store {
    pub async fn latest_id(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT COALESCE(MAX(id), 0) FROM log").fetch_one(&self.pool).await?)
    }

    pub async fn sequenced_id(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT last_id FROM sequencer").fetch_one(&self.pool).await?)
    }

    /// Places the next entries. Returns how many ids the log has beyond them.
    pub async fn sequence(&self, key: &GateKey) -> Result<u64> {
        let select = "SELECT last_id, turn, (SELECT COALESCE(MAX(id), 0) FROM log) FROM sequencer";
        let (from, turn, latest): (i64, i64, i64) =
            sqlx::query_as(select).fetch_one(&self.pool).await?;
        if latest <= from {
            return Ok(0);
        }
        // Whoever has taken an id below the latest may not have committed yet.
        if let Some(lock) = self.dialect.await_appends() {
            sqlx::query(lock).execute(&self.pool).await?;
        }
        let select = format!(
            "SELECT {STREAMED_COLUMNS}, first.id AS first_id \
            FROM log LEFT JOIN log AS first ON log.step > 0 AND first.action_id = log.action_id AND first.step = 0 \
            WHERE log.id > $1 AND log.id <= $2 ORDER BY log.id LIMIT $3"
        );
        let query = sqlx::query(AssertSqlSafe(select)).bind(from).bind(latest).bind(AT_ONCE);
        let mut rows = query.fetch(&self.pool);
        let (mut entries, mut to, mut room) = (Vec::new(), latest, TERMS_AT_ONCE);
        while room > 0
            && let Some(row) = rows.try_next().await?
        {
            let entry = log::streamed_entry(&self.pool, &row).await?;
            let first: Option<i64> = row.try_get("first_id")?;
            to = row.try_get("id")?;
            let terms = term::terms(&entry);
            room = room.saturating_sub(terms.len());
            entries.push((to, first, entry.leaf(), terms, entry.tenant));
            consume_budget().await;
        }
        drop(rows);

        let mut tenants: HashMap<Tenant, (Growth, Postings)> = HashMap::new();
        for (id, first, leaf, terms, tenant) in entries {
            let (growth, postings) = match tenants.entry(tenant) {
                Occupied(known) => known.into_mut(),
                Vacant(new) => {
                    let growth = self.growth(new.key(), key).await?;
                    new.insert((growth, Postings::default()))
                }
            };
            let own = growth.push(id, leaf);
            let place = match first {
                Some(first) => growth.place_of(self, first).await?.unwrap_or(own),
                None => own,
            };
            postings.add(place, terms);
            consume_budget().await;
        }
        let mut rows = Vec::new();
        for (tenant, (growth, postings)) in tenants {
            rows.push((
                growth,
                postings.combined(self, &tenant, |new, stored| *new |= stored).await?,
                tenant,
            ));
        }

        let mut db = self.begin().await?;
        if !take_turn(&mut db, turn, Some(to)).await? {
            db.roll_back().await;
            return Ok((latest - from).unsigned_abs());
        }
        for (growth, postings, tenant) in rows {
            growth.save(&mut db, key).await?;
            postings::save(&mut db, self.dialect, &tenant, &postings).await?;
        }
        db.commit().await?;
        Ok((latest - to).unsigned_abs())
    }
}
