//! The alerts that `/denies` shows.

use countersign_core::hash::canonical;
use countersign_core::json;
use countersign_core::log::LogEntry;
use countersign_types::audit::Alert;
use countersign_types::{Tenant, Timestamp};

use crate::columns::RowExt;
use crate::{Notice, Result, Store, log, outbox};

/// Returns the id of an alert, which stays the same when only its text changes.
fn alert_id(alert: &Alert) -> [u8; 32] {
    canonical(&(&alert.kind, &alert.terms)).0
}

impl Store {
    /// Returns the alerts that have not ended.
    pub async fn list_open_alerts(&self, tenant: &Tenant) -> Result<Vec<Alert>> {
        let query = sqlx::query(
            "SELECT alert FROM alerts WHERE tenant = $1 AND ended_at IS NULL ORDER BY alert",
        );
        query
            .bind(tenant.as_str())
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(|row| row.get_json("alert"))
            .collect()
    }

    /// Saves an alert, logs `entry` and queues `notices`. If any gate has raised the alert already
    /// and it is still open, only its text is updated.
    pub async fn raise_alert(
        &self,
        alert: &Alert,
        entry: &LogEntry,
        notices: &[Notice],
    ) -> Result<()> {
        let id = alert_id(alert);
        let text = json::text(alert).to_string();
        let mut db = self.begin().await?;
        let query = |sql| {
            sqlx::query(sql).bind(entry.tenant.as_str()).bind(id.as_slice()).bind(text.as_str())
        };
        let insert = query(
            "INSERT INTO alerts (tenant, id, alert) VALUES ($1, $2, $3) \
            ON CONFLICT (tenant, id) DO UPDATE SET ended_at = NULL WHERE alerts.ended_at IS NOT NULL",
        );
        if insert.execute(&mut *db).await?.rows_affected() == 1 {
            outbox::add(&mut db, entry, notices).await?;
            log::append(&mut db, self.dialect, &[entry]).await?;
        }
        query("UPDATE alerts SET alert = $3 WHERE tenant = $1 AND id = $2")
            .execute(&mut *db)
            .await?;
        db.commit().await
    }

    pub async fn end_alert(&self, tenant: &Tenant, alert: &Alert, now: Timestamp) -> Result<()> {
        let update = sqlx::query("UPDATE alerts SET ended_at = $1 WHERE tenant = $2 AND id = $3");
        update
            .bind(now.0)
            .bind(tenant.as_str())
            .bind(alert_id(alert).as_slice())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn delete_ended_alerts(&self) -> Result<()> {
        sqlx::query("DELETE FROM alerts WHERE ended_at IS NOT NULL").execute(&self.pool).await?;
        Ok(())
    }
}
