//! Reads and corrects the times in the database, for a gate whose clock has been wrong.

use countersign_core::event::EventKind;
use countersign_core::log::LogEntry;
use countersign_types::Timestamp;

use crate::{Notice, Result, Store, log, outbox};

impl Store {
    /// Returns the latest time in the log since the clock was last set back. Entries commit
    /// slightly out of order, so this reads several recent entries and not only the last.
    pub async fn load_latest_time(&self) -> Result<Timestamp> {
        let select = "WITH recent AS (SELECT id, at, kind FROM log ORDER BY id DESC LIMIT 1024) \
            SELECT COALESCE(MAX(at), 0) FROM recent \
            WHERE id >= (SELECT COALESCE(MAX(id), 0) FROM recent WHERE kind = $1)";
        let query = sqlx::query_scalar(select).bind(EventKind::ClockSetBack.as_str());
        Ok(Timestamp(query.fetch_one(&self.pool).await?))
    }

    /// Prepares the database for the gate's time to go back from `before` to `now`, and logs
    /// `entries`.
    ///
    /// Everything that permits something for a limited time is ended, because it would otherwise
    /// last too long or become valid again. Everything that makes someone wait keeps only its
    /// remaining wait, or starts again.
    pub async fn set_time_back(
        &self,
        before: Timestamp,
        now: Timestamp,
        entries: &[(LogEntry, Vec<Notice>)],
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
            let query = sqlx::query(shift).bind(now.0).bind(before.0).bind(Timestamp::MAX.0);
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
