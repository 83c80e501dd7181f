//! The outbox: notices that are saved with their log entry, and deleted once they have been sent.

use countersign_core::log::LogEntry;
use countersign_types::{Status, Timestamp};
use sqlx::Row;

use crate::columns::{RowExt, uuid_bytes};
use crate::connection::Connection;
use crate::{Result, Store};

/// A special value of the column `lease`. It marks a notice whose receiver has asked for nothing
/// more until the notice is due.
const PAUSED_LEASE: i64 = -1;

/// A notification to add to the outbox.
#[derive(Debug)]
pub struct Notice {
    /// The queue that the notice waits in: a channel, or one address of a channel.
    pub channel: String,
    pub body: String,
}

/// A notice that has been leased from the outbox to be sent.
pub struct OutgoingNotice {
    /// An id that stays the same on every attempt to send the notice.
    pub id: String,
    pub at: Timestamp,
    pub body: String,
    /// The current status of the action that the notice is about, if any.
    pub status: Option<Status>,
}

/// When to try again to send some notices.
pub struct NoticeRetry {
    pub due: Timestamp,
    /// Notices created before this time are not tried again, unless they are about an action that
    /// still waits for people.
    pub give_up_before: Timestamp,
}

/// Adds the notices for `entry` to the outbox.
pub(crate) async fn add(db: &mut Connection, entry: &LogEntry, notices: &[Notice]) -> Result<()> {
    for Notice { channel, body } in notices {
        let hash_prefix = entry.payload_hash.0.split_at(16).0;
        let (subject, step) =
            entry.step.as_ref().map_or((hash_prefix, 0), |(id, step)| (uuid_bytes(&id.0), *step));
        let insert = "INSERT INTO outbox (channel, subject, step, at, due, body) VALUES ($1, $2, $3, $4, $4, $5)";
        let query = sqlx::query(insert).bind(channel.as_str()).bind(subject).bind(step);
        query.bind(entry.at.0).bind(body.as_str()).execute(&mut *db).await?;
    }
    Ok(())
}

impl Store {
    /// Leases up to `limit` of the channel's due notices, oldest first. Unless they are deleted or
    /// rescheduled, they become due again at `lease`.
    pub async fn lease_notices(
        &self,
        channel: &str,
        now: Timestamp,
        lease: Timestamp,
        limit: i64,
    ) -> Result<Vec<OutgoingNotice>> {
        // Most polls find nothing, so check with a read first, which does not wait for the writer.
        let any = sqlx::query("SELECT step FROM outbox WHERE channel = $1 AND due <= $2 LIMIT 1");
        if any.bind(channel).bind(now.0).fetch_optional(&self.pool).await?.is_none() {
            return Ok(Vec::new());
        }
        let select_paused =
            "SELECT step FROM outbox WHERE channel = $1 AND due > $2 AND lease = $3 LIMIT 1";
        let paused = sqlx::query(select_paused).bind(channel).bind(now.0).bind(PAUSED_LEASE);
        if paused.fetch_optional(&self.pool).await?.is_some() {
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
            Ok(OutgoingNotice {
                id: format!("{}_{}", row.get_uuid("subject")?, row.try_get::<i64, _>("step")?),
                at: Timestamp(row.try_get("at")?),
                body: row.try_get("body")?,
                status: row.get_parsed("status").ok(),
            })
        };
        let mut leased = rows.iter().map(read).collect::<Result<Vec<_>>>()?;
        leased.sort_by(|a, b| (a.at, &a.id).cmp(&(b.at, &b.id)));
        Ok(leased)
    }

    /// Reschedules the notices that were leased with `lease`, except those that are too old.
    pub async fn retry_notices(
        &self,
        channel: &str,
        lease: Timestamp,
        retry: NoticeRetry,
    ) -> Result<()> {
        let update = "UPDATE outbox SET due = $1, lease = NULL \
            WHERE channel = $2 AND due = $3 AND lease = $3 AND (at >= $4 OR EXISTS \
            (SELECT 1 FROM actions WHERE id = subject AND status IN ('needs_approval', 'unknown')))";
        let query = sqlx::query(update).bind(retry.due.0).bind(channel).bind(lease.0);
        query.bind(retry.give_up_before.0).execute(&self.pool).await?;
        Ok(())
    }

    /// Reschedules the notices that were leased with `lease` for `due`. Until then, no gate leases
    /// any notice of this channel.
    pub async fn pause_channel(
        &self,
        channel: &str,
        lease: Timestamp,
        due: Timestamp,
    ) -> Result<()> {
        let update =
            "UPDATE outbox SET due = $1, lease = $4 WHERE channel = $2 AND due = $3 AND lease = $3";
        let query = sqlx::query(update).bind(due.0).bind(channel).bind(lease.0).bind(PAUSED_LEASE);
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Deletes the notices that are still leased with `lease`, and returns how many there were.
    pub async fn delete_notices(&self, channel: &str, lease: Timestamp) -> Result<u64> {
        let delete =
            sqlx::query("DELETE FROM outbox WHERE channel = $1 AND due = $2 AND lease = $2");
        Ok(delete.bind(channel).bind(lease.0).execute(&self.pool).await?.rows_affected())
    }

    /// Deletes the notices created before `before`. Notices this old belong to channels that are no
    /// longer configured.
    pub async fn delete_old_notices(&self, before: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM outbox WHERE at < $1").bind(before.0).execute(&self.pool).await?;
        Ok(())
    }
}
