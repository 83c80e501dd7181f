//! Notices that have yet to be sent.

use countersign_core::log::Entry;
use countersign_types::{Status, Timestamp};
use sqlx::Row;

use crate::columns::{Columns, blob};
use crate::connection::Connection;
use crate::{Result, Store};

/// In place of a lease, it marks a notice whose receiver wants nothing more until the notice is due.
const ASKED_TO_WAIT: i64 = -1;

#[derive(Debug)]
pub struct Notice {
    /// The queue that it waits in: a channel, or one address of a channel.
    pub channel: String,
    pub body: String,
}

pub struct Outgoing {
    /// The same on each try.
    pub id: String,
    pub at: Timestamp,
    pub body: String,
    /// Its action's, as it is now.
    pub status: Option<Status>,
}

pub(crate) async fn add(db: &mut Connection, entry: &Entry, notices: &[Notice]) -> Result<()> {
    for Notice { channel, body } in notices {
        let own = entry.payload_hash.0.split_at(16).0;
        let (subject, step) =
            entry.step.as_ref().map_or((own, 0), |(id, step)| (blob(&id.0), *step));
        let insert = "INSERT INTO outbox (channel, subject, step, at, due, body) VALUES ($1, $2, $3, $4, $4, $5)";
        let query = sqlx::query(insert).bind(channel.as_str()).bind(subject).bind(step);
        query.bind(entry.at.0).bind(body.as_str()).execute(&mut *db).await?;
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
        let asked =
            "SELECT step FROM outbox WHERE channel = $1 AND due > $2 AND lease = $3 LIMIT 1";
        let asked = sqlx::query(asked).bind(channel).bind(now.0).bind(ASKED_TO_WAIT);
        if asked.fetch_optional(&self.pool).await?.is_some() {
            return Ok(Vec::new());
        }
        let take = "UPDATE outbox SET due = $3, lease = $3 WHERE channel = $1 AND due <= $2 AND (subject, step) IN \
            (SELECT subject, step FROM outbox WHERE channel = $1 AND due <= $2 ORDER BY due, subject, step LIMIT $4) \
            RETURNING subject, step, at, body, (SELECT status FROM actions WHERE id = subject) AS status";
        let rows = sqlx::query(take)
            .bind(channel)
            .bind(now.0)
            .bind(lease.0)
            .bind(limit)
            .fetch_all(&self.pool)
            .await?;
        let read = |row: &sqlx::any::AnyRow| {
            Ok(Outgoing {
                id: format!("{}_{}", row.uuid("subject")?, row.try_get::<i64, _>("step")?),
                at: Timestamp(row.try_get("at")?),
                body: row.try_get("body")?,
                status: row.word("status").ok(),
            })
        };
        let mut taken = rows.iter().map(read).collect::<Result<Vec<_>>>()?;
        taken.sort_by(|a, b| (a.at, &a.id).cmp(&(b.at, &b.id)));
        Ok(taken)
    }

    /// Has those taken with `lease` tried again at `due`, unless they are from before `since`.
    /// A notice of an action that still waits for people is tried again however old it is.
    pub async fn retry_notices(
        &self,
        channel: &str,
        lease: Timestamp,
        (since, due): (Timestamp, Timestamp),
    ) -> Result<()> {
        let update = "UPDATE outbox SET due = $1, lease = NULL \
            WHERE channel = $2 AND due = $3 AND lease = $3 AND (at >= $4 OR EXISTS \
            (SELECT 1 FROM actions WHERE id = subject AND status IN ('needs_approval', 'unknown')))";
        let query = sqlx::query(update).bind(due.0).bind(channel).bind(lease.0).bind(since.0);
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Has those taken with `lease` tried again at `due`. No gate takes any of the channel's before then.
    pub async fn pause_channel(
        &self,
        channel: &str,
        lease: Timestamp,
        due: Timestamp,
    ) -> Result<()> {
        let update =
            "UPDATE outbox SET due = $1, lease = $4 WHERE channel = $2 AND due = $3 AND lease = $3";
        let query = sqlx::query(update).bind(due.0).bind(channel).bind(lease.0).bind(ASKED_TO_WAIT);
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Deletes those that still have `lease`, and returns how many there were.
    pub async fn delete_notices(&self, channel: &str, lease: Timestamp) -> Result<u64> {
        let delete =
            sqlx::query("DELETE FROM outbox WHERE channel = $1 AND due = $2 AND lease = $2");
        Ok(delete.bind(channel).bind(lease.0).execute(&self.pool).await?.rows_affected())
    }

    /// They are of channels that are no longer configured.
    pub async fn delete_old_notices(&self, before: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM outbox WHERE at < $1").bind(before.0).execute(&self.pool).await?;
        Ok(())
    }
}
