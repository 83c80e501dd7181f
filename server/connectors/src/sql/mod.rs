//! The `sql` connector, for PostgreSQL and SQLite.
//!
//! A preview runs the SQL and rolls it back. A commit runs the SQL again, and keeps the result only
//! if it changed the same rows in the same way.

mod collector;
mod dry_run;
mod estimate;
mod limiter;
mod overlap;
mod postgres;
mod preview;
mod query;
mod row_hash;
mod sqlite;
mod trial;
mod undo;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_core::policy::{BuiltInTool, ConnectorInfo, ConnectorTools};
use countersign_core::resource::sql::{is_idempotent, outline};
use countersign_core::resource::{Access, ResourceKind, TouchedResource};
use countersign_types::{Class, GoAhead, Preview, UndoSupport};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use self::limiter::{AgentKey, ConnectionLimiter};
use self::overlap::Overlap;
use self::query::QueryResult;
use self::trial::{SqlScript, TargetDatabase, Trial};
use self::undo::UndoRecipe;
use crate::{
    Connector, ConnectorError, ExecutedAction, ExecutionContext, MemoryBudget, Outcome, Plan,
    PreviewContext, ProposedRows, RecoveryData, TargetState,
};

/// How many changes run at once, and also how many queries. A change uses up to three connections.
const MAX_CONCURRENT_CALLS: usize = 8;
/// How many of those changes, and of those queries, may belong to one agent.
const MAX_CONCURRENT_CALLS_PER_AGENT: usize = 3;

/// The configuration of an `sql` connector.
#[derive(Clone, Debug)]
pub struct SqlSettings {
    pub target: SqlTarget,
    pub lock_timeout: Duration,
    pub statement_timeout: Duration,
    /// The most rows that a query returns.
    pub max_rows: u64,
    /// The most rows that one call may change.
    pub max_changes: u64,
}

/// The database of an `sql` connector: an SQLite file or a PostgreSQL URL.
#[derive(Clone, Debug)]
pub enum SqlTarget {
    Sqlite(PathBuf),
    Postgres(SecretString),
}

/// The connector for one SQL database.
#[derive(Clone)]
pub(crate) struct SqlConnector {
    settings: SqlSettings,
    database: Arc<dyn TargetDatabase>,
    change_limiter: Arc<ConnectionLimiter>,
    query_limiter: Arc<ConnectionLimiter>,
    memory: &'static dyn MemoryBudget,
}

impl SqlConnector {
    pub fn new(settings: SqlSettings, memory: &'static dyn MemoryBudget) -> Self {
        let shared =
            || ConnectionLimiter::new(MAX_CONCURRENT_CALLS, MAX_CONCURRENT_CALLS_PER_AGENT);
        // SQLite has only one writer. Calls that wait for it in the limiter do not hit the lock
        // time-out.
        let (database, changes): (Arc<dyn TargetDatabase>, _) = match &settings.target {
            SqlTarget::Sqlite(path) => {
                (Arc::new(sqlite::Sqlite::new(path, &settings)), ConnectionLimiter::new(1, 1))
            }
            SqlTarget::Postgres(url) => {
                (Arc::new(postgres::Postgres::new(url, &settings)), shared())
            }
        };
        Self {
            settings,
            database,
            change_limiter: Arc::new(changes),
            query_limiter: Arc::new(shared()),
            memory,
        }
    }

    /// Returns text that identifies the database. The text may contain a password.
    fn target(&self) -> String {
        match &self.settings.target {
            SqlTarget::Sqlite(path) => format!("sqlite:{}", path.display()),
            SqlTarget::Postgres(url) => url.expose_secret().to_owned(),
        }
    }

    fn is_sqlite(&self) -> bool {
        matches!(self.settings.target, SqlTarget::Sqlite(_))
    }

    async fn query(
        &self,
        agent: &AgentKey,
        sql: String,
        relations: &[String],
    ) -> Result<QueryResult, ConnectorError> {
        // A query keeps its permit while it waits for memory, so that unsent rows do not pile up.
        // To avoid a deadlock, a query that waits for a permit must hold none of that memory.
        self.memory.release_result();
        let _permit = self.query_limiter.acquire(Some(agent)).await?;
        let rows = self.database.query(sql, relations).await?;
        self.memory.reserve_result(rows.size()).await;
        Ok(rows)
    }

    /// Runs `script` and rolls it back.
    async fn run_and_roll_back(
        &self,
        agent: Option<&AgentKey>,
        script: &Arc<SqlScript>,
    ) -> Result<Trial, ConnectorError> {
        let _permit = self.change_limiter.acquire(agent).await?;
        let (trial, transaction) = self.database.run_trial(Arc::clone(script), true).await?;
        transaction.end_preview(Vec::new()).await?;
        Ok(trial)
    }

    /// Runs a script of checks, and returns whether they all pass. Returns `None` if the script
    /// cannot be run.
    async fn checks_pass(&self, checks: SqlScript) -> Option<bool> {
        match self.run_and_roll_back(None, &Arc::new(checks)).await {
            Ok(_) => Some(true),
            Err(ConnectorError::TargetChanged(_)) => Some(false),
            Err(_) => None,
        }
    }

    /// Authorizes the tables that `script` changes, and plans its commit.
    ///
    /// At a recheck the preview and the versions come from the approved action. Otherwise they come
    /// from `trial`.
    fn plan(
        &self,
        context: &mut PreviewContext<'_>,
        script: Arc<SqlScript>,
        trial: Option<Trial>,
    ) -> Result<Plan, ConnectorError> {
        let (preview, versions, holds, pages) = match (context.approved, trial) {
            (None, None) => return Err(ConnectorError::failed("the change has not been measured")),
            (Some(approved), _) => (
                approved.proposal.preview.clone(),
                approved.envelope().versions.clone(),
                vec![],
                vec![],
            ),
            (None, Some(mut trial)) => {
                let versions = trial.versions();
                let holds = trial.take_holds(&self.target());
                let pages = std::mem::take(&mut trial.rows.pages);
                (
                    Some(Preview {
                        go_ahead: context.go_ahead.map(GoAhead::Given),
                        ..preview::build(trial, &script)
                    }),
                    versions,
                    holds,
                    pages,
                )
            }
        };
        // SQLite ignores the case of names, even in quotes. A table that the call names has been
        // authorized already, as the call spells it.
        let named = context.analysis.resources();
        let is_named = |name: &&String| {
            named.iter().any(|resource| self.is_sqlite() && resource.eq_ignore_ascii_case(name))
        };
        let tables = versions
            .keys()
            .filter(|name| !is_named(name))
            .filter_map(|name| ResourceKind::split(name))
            .filter(|(kind, _)| *kind == ResourceKind::Table);
        let touches = tables
            .map(|(kind, name)| TouchedResource::new(kind, name.to_owned(), Access::Write))
            .collect();
        context.authorize_resources(|analysis| analysis.add_touches(touches))?;
        if preview.as_ref().is_some_and(|preview| preview.go_ahead.is_some()) {
            context.evidence.forced_approval_reason =
                Some("the go-ahead was only for the preview".to_owned());
        }
        if script.outline.changes_schema {
            context.evidence.forced_approval_reason =
                Some("a change of schema always needs a person".to_owned());
        }
        if preview.as_ref().is_some_and(|preview| preview.count.is_none()) {
            context.evidence.forced_approval_reason = Some("the rows cannot be counted".to_owned());
            context.evidence.count = Some(i64::MAX.unsigned_abs());
        }
        let keeps_undo =
            preview.as_ref().is_some_and(|preview| preview.undo == UndoSupport::Restorable);
        let sql = self.clone();
        let approved = versions.clone();
        let agent = AgentKey::of(context);
        let commit = move |execution| async move {
            let committing = async {
                let _permit = sql.change_limiter.acquire(Some(&agent)).await?;
                sql.commit(execution, script, &approved, keeps_undo).await
            };
            committing.await.unwrap_or_else(Outcome::from)
        };
        Ok(Plan { preview, versions, holds, pages, ..Plan::from_effect(commit) })
    }

    /// Runs `script` again, and commits only if its changes match the `approved` versions and its
    /// recovery data is in the log.
    async fn commit(
        &self,
        execution: ExecutionContext,
        script: Arc<SqlScript>,
        approved: &Versions,
        keeps_undo: bool,
    ) -> Result<Outcome, ConnectorError> {
        let (mut trial, transaction) = self.database.run_trial(script, keeps_undo).await?;
        let is_same = trial.versions() == *approved;
        let recovery = RecoveryData {
            undo: keeps_undo.then(|| json::text(&UndoRecipe::of(&trial))),
            blobs: std::mem::take(&mut trial.rows.pages),
            target_change_id: Some(transaction.id()),
            versions_after: None,
        };
        if !is_same || !execution.record(recovery).await {
            transaction.roll_back().await;
            let unrecorded = || {
                Outcome::Failed(
                    "the change could not be recorded, so it was rolled back".to_owned(),
                )
            };
            return Ok(if is_same { unrecorded() } else { Outcome::TargetChanged });
        }
        let counts = trial
            .rows
            .records
            .iter()
            .map(|records| json!({ "table": records.table, "verb": records.verb, "count": records.count }));
        let result = json!({ "count": trial.count(), "changes": counts.collect::<Vec<_>>() });
        Ok(transaction
            .commit()
            .await
            .map_or_else(|outcome| outcome, |()| Outcome::success(&result)))
    }
}

#[async_trait]
impl Connector for SqlConnector {
    fn describe(&self) -> ConnectorInfo {
        let sql = [("sql", Some("sql"))];
        let rows = self.settings.max_rows;
        let dialect = if self.is_sqlite() { "SQLite" } else { "PostgreSQL" };
        let query = format!("Runs one read-only {dialect} query, and returns at most {rows} rows.");
        let execute = format!(
            "Runs {dialect} statements that change rows or tables, all or none. Leave out BEGIN and COMMIT."
        );
        let tools = [
            BuiltInTool::with_string_arguments("query", Class::Read, &sql, &query),
            BuiltInTool::with_string_arguments("execute", Class::IrreversibleWrite, &sql, &execute),
        ];
        ConnectorInfo {
            target: format!("sql:{}", self.target()),
            root: None,
            tools: ConnectorTools::BuiltIn(tools.into()),
        }
    }

    async fn preview(&self, context: &mut PreviewContext<'_>) -> Result<Plan, ConnectorError> {
        let text = context.string_arg("sql")?.to_owned();
        let outline =
            outline(&text, self.is_sqlite()).map_err(ConnectorError::invalid_arguments)?;
        match (context.verb(), outline.is_read_only) {
            ("query", true) if outline.statement_count == 1 => {
                let sql = self.clone();
                let agent = AgentKey::of(context);
                let answer = |rows| Outcome::success(&rows);
                Ok(Plan::from_effect(move |_| async move {
                    let rows = sql.query(&agent, text, &outline.named_relations).await;
                    rows.map_or_else(Outcome::from, answer)
                }))
            }
            ("query", _) => Err(ConnectorError::invalid_arguments(
                "a query must be one statement that only reads",
            )),
            (_, true) => {
                Err(ConnectorError::invalid_arguments("this SQL only reads, so send it as a query"))
            }
            (_, false) => {
                self.plan_change(context, Arc::new(SqlScript::from_agent_sql(text, outline))).await
            }
        }
    }

    async fn preview_undo(
        &self,
        context: &mut PreviewContext<'_>,
        executed: &ExecutedAction<'_>,
    ) -> Result<Plan, ConnectorError> {
        let rows = executed.undo_recipe::<UndoRecipe>()?.load(executed, self.is_sqlite()).await?;
        let agent = AgentKey::of(context);
        let attempt = async |restores_first| {
            let script = Arc::new(rows.undo_script(restores_first));
            let trial = self.run_and_roll_back(Some(&agent), &script).await?;
            rows.check_undo_scope(&trial).map(|()| (script, trial))
        };
        let (script, trial) = match attempt(false).await {
            Ok(first) => first,
            Err(error) => attempt(true).await.map_err(|_| error)?,
        };
        self.plan(context, script, Some(trial))
    }

    async fn ping(&self) -> Result<(), ConnectorError> {
        self.database.query("SELECT 1".to_owned(), &[]).await.map(drop)
    }

    async fn reconcile(&self, executed: &ExecutedAction<'_>) -> Option<bool> {
        // The connector commits only after recording the transaction id, and the gate refuses to
        // record it once the action is `unknown`. So without an id, nothing was committed.
        let Some(transaction_id) =
            executed.action.find_latest(|detail| detail.target_change_id.as_ref())
        else {
            return Some(false);
        };
        if !self.is_sqlite() {
            return self.database.was_committed(transaction_id).await;
        }
        let rows = executed.undo_recipe::<UndoRecipe>().ok()?.load(executed, true).await.ok()?;
        let is_after = self.checks_pass(rows.check_script(true)).await?;
        let is_before = self.checks_pass(rows.check_script(false)).await?;
        (is_after != is_before).then_some(is_after)
    }

    async fn target_state(
        &self,
        executed: &ExecutedAction<'_>,
        proposed: &ProposedRows<'_>,
    ) -> Option<TargetState> {
        let changes = executed
            .undo_recipe::<UndoRecipe>()
            .ok()?
            .load(executed, self.is_sqlite())
            .await
            .ok()?;
        if changes.rows().next().is_none() {
            let changes_nothing = proposed.records.is_some_and(<[_]>::is_empty);
            return Some(if changes_nothing {
                TargetState::Unchanged
            } else {
                TargetState::Overwritten
            });
        }
        // The checks skip rows that triggers wrote, so they prove nothing if triggers wrote every
        // row.
        changes.rows().find(|(records, _)| !records.is_indirect)?;
        let overlap = tokio::task::block_in_place(|| overlap::overlap(changes.rows(), proposed))?;
        let is_idempotent = is_idempotent(executed.args.get("sql")?.as_str()?);
        Some(match (self.checks_pass(changes.check_script(true)).await?, overlap) {
            (true, Overlap::Nothing | Overlap::SameCells) => TargetState::Unchanged,
            (false, Overlap::Nothing) => TargetState::Overwritten,
            (_, Overlap::SameCells | Overlap::OtherColumns) if is_idempotent => {
                TargetState::Overwritten
            }
            _ => TargetState::Ambiguous,
        })
    }
}
