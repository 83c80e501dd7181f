//! Notices that have yet to be sent.

use countersign_types::{ActionId, Status, Timestamp};
use sqlx::{AnyConnection, Row};

use crate::actions::ActionWrite;
use crate::columns::{Columns, blob};
use crate::{Result, Store};

#[derive(Debug)]
pub struct Notice {
    pub channel: String,
    pub body: String,
}

pub struct Outgoing {
    pub action: ActionId,
    pub step: i64,
    pub at: Timestamp,
    pub body: String,
    /// The action's, as it is now.
    pub status: Status,
}

pub(crate) async fn add(db: &mut AnyConnection, write: &ActionWrite) -> Result<()> {
    for Notice { channel, body } in &write.notices {
        let insert = "INSERT INTO outbox (channel, action_id, step, at, due, body) VALUES ($1, $2, $3, $4, $4, $5)";
        let query =
            sqlx::query(insert).bind(channel.as_str()).bind(blob(&write.id.0)).bind(write.step);
        query.bind(write.entry.at.0).bind(body.as_str()).execute(&mut *db).await?;
    }
    Ok(())
}

impl Store {
    /// Takes those that are due, oldest first. Unless they are settled, they are due again at `lease`.
    pub async fn take_notices(
        &self,
        channel: &str,
        now: Timestamp,
        lease: Timestamp,
        limit: i64,
    ) -> Result<Vec<Outgoing>> {
        // Most looks find nothing, and must not wait for the writer.
        let any = sqlx::query("SELECT step FROM outbox WHERE channel = $1 AND due <= $2 LIMIT 1");
        if any.bind(channel).bind(now.0).fetch_optional(&self.pool).await?.is_none() {
            return Ok(Vec::new());
        }
        let take = "UPDATE outbox SET due = $3, lease = $3 WHERE channel = $1 AND due <= $2 AND (action_id, step) IN \
            (SELECT action_id, step FROM outbox WHERE channel = $1 AND due <= $2 ORDER BY due, action_id, step LIMIT $4) \
            RETURNING action_id, step, at, body, (SELECT status FROM actions WHERE id = action_id) AS status";
        let rows = sqlx::query(take)
            .bind(channel)
            .bind(now.0)
            .bind(lease.0)
            .bind(limit)
            .fetch_all(&self.pool)
            .await?;
        let read = |row: &sqlx::any::AnyRow| {
            Ok(Outgoing {
                action: ActionId(row.uuid("action_id")?),
                step: row.try_get("step")?,
                at: Timestamp(row.try_get("at")?),
                body: row.try_get("body")?,
                status: row.word("status")?,
            })
        };
        let mut taken = rows.iter().map(read).collect::<Result<Vec<_>>>()?;
        taken.sort_by_key(|it| (it.at, it.step));
        Ok(taken)
    }

    /// Deletes those taken with `lease`, or has them tried `again`.
    pub async fn settle_notices(
        &self,
        channel: &str,
        lease: Timestamp,
        again: Option<Timestamp>,
    ) -> Result<()> {
        let query = match again {
            Some(due) => sqlx::query("UPDATE outbox SET due = $1, lease = NULL WHERE channel = $2 AND due = $3 AND lease = $3").bind(due.0),
            None => sqlx::query("DELETE FROM outbox WHERE channel = $1 AND due = $2 AND lease = $2"),
        };
        query.bind(channel).bind(lease.0).execute(&self.pool).await?;
        Ok(())
    }

    /// They are of channels that are no longer configured.
    pub async fn delete_old_notices(&self, before: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM outbox WHERE at < $1").bind(before.0).execute(&self.pool).await?;
        Ok(())
    }
}
