//! The times in the database, for a gate whose clock has been wrong.

use countersign_core::log::Entry;
use countersign_types::Timestamp;

use crate::{Notice, Result, Store, log, outbox};

/// The kind of the entry from which the log's time goes on after the clock was set back.
pub const CLOCK_SET_BACK: &str = "clock.set_back";

impl Store {
    /// The latest time in the log since the clock was last set back. Entries commit a little out of
    /// order, so it reads the last few.
    pub async fn latest_time(&self) -> Result<Timestamp> {
        let select = "WITH recent AS (SELECT id, at, kind FROM log ORDER BY id DESC LIMIT 1024) \
            SELECT COALESCE(MAX(at), 0) FROM recent \
            WHERE id >= (SELECT COALESCE(MAX(id), 0) FROM recent WHERE kind = $1)";
        let query = sqlx::query_scalar(select).bind(CLOCK_SET_BACK);
        Ok(Timestamp(query.fetch_one(&self.pool).await?))
    }

    /// Prepares for the gate's time to go back from `before` to `now`, and logs `entries`.
    ///
    /// Whatever permits something for a time ends, since it would otherwise last too long or work
    /// again. Whatever makes someone wait keeps only the wait that it had left, or starts anew.
    pub async fn set_time_back(
        &self,
        before: Timestamp,
        now: Timestamp,
        entries: &[(Entry, Vec<Notice>)],
    ) -> Result<()> {
        let mut db = self.begin().await?;
        db.timeout = crate::LONG_TIMEOUT;
        for statement in [
            "UPDATE tenants SET epoch = epoch + 1",
            "DELETE FROM grants",
            "DELETE FROM sessions",
            "DELETE FROM links",
            "DELETE FROM child_runs",
            "DELETE FROM holds",
        ] {
            sqlx::query(statement).execute(&mut *db).await?;
        }
        for shift in [
            "UPDATE actions SET retry_until = retry_until - ($2 - $1) \
                WHERE call_hash IS NOT NULL AND retry_until > $1 AND retry_until < $3",
            "UPDATE secret_values SET until = until - ($2 - $1) WHERE until > $2 AND until < $3",
            "UPDATE edits SET until = until - ($2 - $1) WHERE until > $1 AND until < $3",
        ] {
            let query = sqlx::query(shift).bind(now.0).bind(before.0).bind(Timestamp::END.0);
            query.execute(&mut *db).await?;
        }
        for clamp in [
            "INSERT INTO spends (tenant, account, slot, amount) \
                SELECT tenant, account, $1, CAST(SUM(amount) AS BIGINT) FROM spends WHERE slot > $1 \
                GROUP BY tenant, account \
                ON CONFLICT (tenant, account, slot) DO UPDATE SET amount = spends.amount + excluded.amount",
            "DELETE FROM spends WHERE slot > $1",
            "UPDATE passkeys SET added_at = $1 WHERE added_at > $1",
            "UPDATE outbox SET at = $1, due = $1, lease = NULL WHERE due > $1",
        ] {
            sqlx::query(clamp).bind(now.0).execute(&mut *db).await?;
        }
        for (entry, notices) in entries {
            outbox::add(&mut db, entry, notices).await?;
            log::append(&mut db, self.dialect, &[entry]).await?;
        }
        db.commit().await
    }
}
