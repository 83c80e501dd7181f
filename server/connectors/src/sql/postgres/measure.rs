//! Runs a script on PostgreSQL, and measures everything that it changes.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::time::timeout;

use super::capture::ChangeReader;
use super::catalogue::{self, WrittenRelations};
use super::transaction::PostgresTransaction;
use super::{Postgres, execute_batch, timed_out};
use crate::ConnectorError;
use crate::sql::collector::RowCollector;
use crate::sql::trial::{
    RelatedDefinitions, ScriptStep, SqlScript, Trial, text_literal, too_many_rows,
};

/// Selects the formats in which every value can be read back exactly. The gate reads rows and
/// definitions in these formats.
const EXACT_FORMATS: &str =
    "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex;";
/// Restores the formats that the database and its user have configured. An agent's SQL runs in
/// these formats.
const DEFAULT_FORMATS: &str = "SET LOCAL DateStyle TO DEFAULT; SET LOCAL extra_float_digits TO DEFAULT; \
    SET LOCAL bytea_output TO DEFAULT;";

impl Postgres {
    /// Runs `script` and collects its changes. The returned transaction is still open.
    pub(super) async fn execute_and_measure(
        &self,
        script: &SqlScript,
        keeps_rows: bool,
        session_name: Option<&str>,
    ) -> Result<(Trial, PostgresTransaction), ConnectorError> {
        let (mut writer, mut observer) = tokio::try_join!(self.connect(), self.connect())?;
        let outline = &script.outline;
        let mut trial = Trial::default();
        let mut losing = Vec::new();
        for (name, how) in &outline.losses {
            losing
                .extend(catalogue::find(&mut observer, &name.sql).await?.map(|table| (table, how)));
        }
        // Lock before taking the snapshot, so that no row can be added between the count and the
        // loss.
        let locks = losing
            .iter()
            .filter(|(table, _)| table.can_lock)
            .map(|(table, _)| format!("LOCK TABLE {} IN SHARE MODE;", table.sql));
        let name = session_name
            .map(|name| format!("SET LOCAL application_name = {};", text_literal(name)));
        let setup: String = name.into_iter().chain(locks).collect();
        execute_batch(&mut writer, self.begin_sql("") + EXACT_FORMATS + &setup).await?;
        let select = "SELECT pg_export_snapshot(), current_setting('track_counts') = 'on', current_setting('TimeZone')";
        let (snapshot, tracks_counts, time_zone): (String, bool, String) =
            sqlx::query_as(select).fetch_one(&mut writer).await?;
        if !tracks_counts {
            return Err(ConnectorError::failed(
                "the database has `track_counts` off, so no change can be measured",
            ));
        }
        let time_zone = trial.time_zone.insert(script.time_zone.clone().unwrap_or(time_zone));
        let join = format!(
            "SET TRANSACTION SNAPSHOT {}; SET LOCAL row_security = off; SET LOCAL TimeZone = {}; {EXACT_FORMATS}",
            text_literal(&snapshot),
            text_literal(time_zone),
        );
        execute_batch(&mut observer, self.begin_sql("READ ONLY") + &join).await?;
        let functions = catalogue::reachable_functions(&mut writer, script).await?;
        for (table, how) in losing {
            trial.losses.push(table.measure_loss(&mut writer, how).await?);
        }
        let before = match outline.changes_schema {
            true => Some(catalogue::schema(&mut writer).await?),
            false => None,
        };

        timeout(
            self.settings.statement_timeout + Duration::from_secs(1),
            run_script(&mut writer, script),
        )
        .await
        .map_err(timed_out)??;
        // Run deferred triggers now, or they would run unmeasured at the commit. With row security
        // off, a hidden row causes an error and not a wrong count.
        execute_batch(
            &mut writer,
            format!("SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL row_security = off; {EXACT_FORMATS}"),
        )
        .await?;
        if let Some(before) = before {
            trial.record_schema_changes(&before, &catalogue::schema(&mut writer).await?);
        }

        let WrittenRelations { tables, physical_tables, others } =
            catalogue::written_relations(&mut writer, outline.changes_schema, &mut trial).await?;
        if physical_tables
            .iter()
            .map(|table| table.inserted + table.updated + table.deleted)
            .sum::<u64>()
            > self.settings.max_changes
        {
            return Err(too_many_rows(self.settings.max_changes));
        }
        let related = RelatedDefinitions { relations: others, functions };
        let mut collector =
            RowCollector::new(tables, &related, script, keeps_rows, self.settings.max_changes);
        let mut reader = ChangeReader {
            writer: &mut writer,
            observer: &mut observer,
            collector: &mut collector,
        };
        for table in &physical_tables {
            reader.read(table, outline).await?;
        }
        drop(observer.close().await);
        let id = sqlx::query_scalar("SELECT CAST(pg_current_xact_id() AS text)")
            .fetch_one(&mut writer)
            .await?;
        let transaction =
            PostgresTransaction { db: writer, id, commit_timeout: self.trial_timeout() };
        Ok((Trial { rows: collector.finish()?, ..trial }, transaction))
    }
}

/// Fails if `sql` has a backslash that the database's other clients would read differently from the
/// gate.
pub(super) async fn check_backslashes(
    db: &mut PgConnection,
    sql: &str,
) -> Result<(), ConnectorError> {
    let select =
        "SELECT reset_val = 'off' FROM pg_settings WHERE name = 'standard_conforming_strings'";
    if sql.contains('\\') && sqlx::query_scalar(select).fetch_one(db).await? {
        return Err(ConnectorError::failed(
            "the database has `standard_conforming_strings` off, so a backslash is ambiguous; write `chr(92)`",
        ));
    }
    Ok(())
}

/// Runs the steps of `script`, in the formats and the time zone that it expects.
pub(super) async fn run_script(
    db: &mut PgConnection,
    script: &SqlScript,
) -> Result<(), ConnectorError> {
    match &script.time_zone {
        // An undo finds rows by their text, so it needs the original time zone. It restores them
        // one by one, and may break a constraint until it has finished.
        Some(zone) => {
            let zone = text_literal(zone);
            execute_batch(db, format!("SET LOCAL TimeZone = {zone}; SET CONSTRAINTS ALL DEFERRED"))
                .await?;
        }
        None => execute_batch(db, DEFAULT_FORMATS).await?,
    }
    for step in &script.steps {
        match step {
            ScriptStep::Run(sql) if script.undoes.is_some() => execute_batch(db, sql).await?,
            ScriptStep::Run(sql) => {
                check_backslashes(db, sql).await?;
                execute_batch(db, sql).await?;
            }
            ScriptStep::Check(query, error) => {
                if sqlx::raw_sql(AssertSqlSafe(query.as_str()))
                    .fetch_all(&mut *db)
                    .await?
                    .is_empty()
                {
                    return Err(error());
                }
            }
        }
    }
    Ok(())
}
