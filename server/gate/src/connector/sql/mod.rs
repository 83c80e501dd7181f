//! The `sql` connector. A preview runs the SQL and rolls it back. A commit runs it again, and
//! keeps it only if it changed the very same rows in the very same way.

mod digest;
mod estimate;
mod measure;
mod postgres;
mod preview;
mod query;
mod repeat;
mod reverse;
mod sqlite;
mod tally;
mod trial;
mod turns;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::envelope::Versions;
use countersign_core::json;
use countersign_core::policy::{BuiltIn, Offer, Tools};
use countersign_core::resource::sql::{is_idempotent, outline};
use countersign_core::resource::{Access, Kind, Touch};
use countersign_types::{Class, GoAhead, Preview, Undo};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use self::query::Rows;
use self::repeat::Overlap;
use self::reverse::Recipe;
use self::trial::{Database, Script, Trial};
use self::turns::{Asker, Turns};
use super::{
    Connector, Execution, Fault, Intent, Order, Outcome, Past, Plan, Proposed, TargetState,
};

/// How many changes, and how many queries, run at once. A change takes up to three connections.
const AT_ONCE: usize = 8;
/// How many of those one agent may have.
const AT_ONCE_PER_AGENT: usize = 3;

#[derive(Clone, Debug)]
pub struct SqlSettings {
    pub target: SqlTarget,
    pub lock_timeout: Duration,
    pub statement_timeout: Duration,
    /// For a query's answer.
    pub max_rows: u64,
    /// For one change.
    pub max_changes: u64,
}

#[derive(Clone, Debug)]
pub enum SqlTarget {
    Sqlite(PathBuf),
    Postgres(SecretString),
}

#[derive(Clone)]
pub(crate) struct Sql {
    settings: SqlSettings,
    database: Arc<dyn Database>,
    changes: Arc<Turns>,
    queries: Arc<Turns>,
}

impl Sql {
    pub fn new(settings: SqlSettings) -> Self {
        let shared = || Turns::new(AT_ONCE, AT_ONCE_PER_AGENT);
        // SQLite has one writer, and those that wait for it here do not time out.
        let (database, changes): (Arc<dyn Database>, _) = match &settings.target {
            SqlTarget::Sqlite(path) => {
                (Arc::new(sqlite::Sqlite::new(path, &settings)), Turns::new(1, 1))
            }
            SqlTarget::Postgres(url) => {
                (Arc::new(postgres::Postgres::new(url, &settings)), shared())
            }
        };
        Self { settings, database, changes: Arc::new(changes), queries: Arc::new(shared()) }
    }

    fn target(&self) -> String {
        match &self.settings.target {
            SqlTarget::Sqlite(path) => format!("sqlite:{}", path.display()),
            SqlTarget::Postgres(url) => url.expose_secret().to_owned(),
        }
    }

    fn is_sqlite(&self) -> bool {
        matches!(self.settings.target, SqlTarget::Sqlite(_))
    }

    async fn query(&self, asker: &Asker, sql: String) -> Result<Rows, Fault> {
        // A query keeps its turn while it waits for memory, so that rows do not pile up. Whoever
        // waits for a turn must then hold none of that memory.
        crate::memory::release_result();
        let _turn = self.queries.take(Some(asker)).await?;
        let rows = self.database.query(sql).await?;
        crate::memory::reserve_result(rows.size()).await;
        Ok(rows)
    }

    /// Runs `script` and rolls it back.
    async fn rehearse(&self, asker: Option<&Asker>, script: &Arc<Script>) -> Result<Trial, Fault> {
        let _turn = self.changes.take(asker).await?;
        let (trial, open) = self.database.attempt(Arc::clone(script), true).await?;
        open.end_preview(Vec::new()).await?;
        Ok(trial)
    }

    /// Runs a script of checks, and returns whether they all pass. `None` if it cannot be run.
    async fn passes(&self, checks: Script) -> Option<bool> {
        match self.rehearse(None, &Arc::new(checks)).await {
            Ok(_) => Some(true),
            Err(Fault::Moved(_)) => Some(false),
            Err(_) => None,
        }
    }

    fn plan(
        &self,
        order: &mut Order<'_>,
        script: Arc<Script>,
        trial: Option<Trial>,
    ) -> Result<Plan, Fault> {
        let (preview, versions, holds, pages) = match (order.sealed, trial) {
            (None, None) => return Err(Fault::failed("it has not been measured")),
            (Some(sealed), _) => (
                sealed.proposal.preview.clone(),
                sealed.envelope().versions.clone(),
                vec![],
                vec![],
            ),
            (None, Some(mut trial)) => {
                let (versions, holds) = (trial.versions(), trial.holds(&self.target()));
                let pages = std::mem::take(&mut trial.rows.pages);
                (
                    Some(Preview {
                        go_ahead: order.go_ahead.map(GoAhead::Given),
                        ..preview::of(trial, &script)
                    }),
                    versions,
                    holds,
                    pages,
                )
            }
        };
        // SQLite's names ignore case even in quotes, so a table that the call names is judged as it does.
        let named = order.reading.resources();
        let is_named = |name: &&String| {
            named.iter().any(|it| self.is_sqlite() && it.eq_ignore_ascii_case(name))
        };
        let tables = versions
            .keys()
            .filter(|name| !is_named(name))
            .filter_map(|name| name.strip_prefix("table:"));
        let touches =
            tables.map(|name| Touch::new(Kind::Table, name.to_owned(), Access::Write)).collect();
        order.reaches(|reading| reading.also_touches(touches))?;
        if preview.as_ref().is_some_and(|preview| preview.go_ahead.is_some()) {
            order.reading.insists = Some("its go-ahead was only for the preview".to_owned());
        }
        if script.outline.changes_schema {
            order.reading.insists = Some("a change of schema always needs a person".to_owned());
        }
        if preview.as_ref().is_some_and(|preview| preview.count.is_none()) {
            order.reading.insists = Some("its rows cannot be counted".to_owned());
            order.reading.count = Some(i64::MAX.unsigned_abs());
        }
        let keeps_undo = preview.as_ref().is_some_and(|preview| preview.undo == Undo::Kept);
        let (sql, approved, asker) = (self.clone(), versions.clone(), Asker::of(order));
        let commit = move |execution| async move {
            let committing = async {
                let _turn = sql.changes.take(Some(&asker)).await?;
                sql.commit(execution, script, &approved, keeps_undo).await
            };
            committing.await.unwrap_or_else(Outcome::from)
        };
        Ok(Plan { preview, versions, holds, pages, ..Plan::unmeasured(commit) })
    }

    async fn commit(
        &self,
        execution: Execution,
        script: Arc<Script>,
        approved: &Versions,
        keeps_undo: bool,
    ) -> Result<Outcome, Fault> {
        let (mut trial, open) = self.database.attempt(script, keeps_undo).await?;
        let is_same = trial.versions() == *approved;
        let intent = Intent {
            undo: keeps_undo.then(|| json::text(&Recipe::of(&trial))),
            kept: std::mem::take(&mut trial.rows.pages),
            trace: Some(open.trace()),
            leaves: None,
        };
        if !is_same || !execution.record(intent).await {
            open.roll_back().await;
            let unrecorded =
                || Outcome::Failed("it could not be recorded, so it was rolled back".to_owned());
            return Ok(if is_same { unrecorded() } else { Outcome::TargetChanged });
        }
        let counts = trial
            .rows
            .records
            .iter()
            .map(|it| json!({ "table": it.table, "verb": it.verb, "count": it.count }));
        let result = json!({ "count": trial.count(), "changes": counts.collect::<Vec<_>>() });
        Ok(open.commit().await.map_or_else(|outcome| outcome, |()| Outcome::success(&result)))
    }
}

#[async_trait]
impl Connector for Sql {
    fn describe(&self) -> Offer {
        let (sql, rows) = ([("sql", Some("sql"))], self.settings.max_rows);
        let dialect = if self.is_sqlite() { "SQLite" } else { "PostgreSQL" };
        let query = format!("Runs one read-only {dialect} query, and returns at most {rows} rows.");
        let execute = format!(
            "Runs {dialect} statements that change rows or tables, all or none. Leave out BEGIN and COMMIT."
        );
        let tools = [
            BuiltIn::of_texts("query", Class::Read, &sql, &query),
            BuiltIn::of_texts("execute", Class::IrreversibleWrite, &sql, &execute),
        ];
        Offer {
            target: format!("sql:{}", self.target()),
            root: None,
            tools: Tools::BuiltIn(tools.into()),
        }
    }

    async fn preview(&self, order: &mut Order<'_>) -> Result<Plan, Fault> {
        let text = order.text("sql")?.to_owned();
        let outline = outline(&text, self.is_sqlite()).map_err(Fault::invalid)?;
        match (order.verb(), outline.is_query) {
            ("query", true) if outline.statements == 1 => {
                let (sql, asker) = (self.clone(), Asker::of(order));
                let answer = |rows| Outcome::success(&rows);
                Ok(Plan::unmeasured(move |_| async move {
                    sql.query(&asker, text).await.map_or_else(Outcome::from, answer)
                }))
            }
            ("query", _) => Err(Fault::invalid("a query is one statement that only reads")),
            (_, true) => Err(Fault::invalid("this only reads, so send it as a query")),
            (_, false) => self.plan_change(order, Arc::new(Script::of(text, outline))).await,
        }
    }

    async fn compensate(&self, order: &mut Order<'_>, past: &Past<'_>) -> Result<Plan, Fault> {
        let rows = past.recipe::<Recipe>()?.load(past, self.is_sqlite()).await?;
        let asker = Asker::of(order);
        let attempt = async |restores_first| {
            let script = Arc::new(rows.undo(restores_first));
            let trial = self.rehearse(Some(&asker), &script).await?;
            rows.bound(&trial).map(|()| (script, trial))
        };
        let (script, trial) = match attempt(false).await {
            Ok(first) => first,
            Err(fault) => attempt(true).await.map_err(|_| fault)?,
        };
        self.plan(order, script, Some(trial))
    }

    async fn ping(&self) -> Result<(), Fault> {
        self.database.query("SELECT 1".to_owned()).await.map(drop)
    }

    async fn reconcile(&self, past: &Past<'_>) -> Option<bool> {
        // Nothing is committed until this is recorded, and that is refused once an action is `unknown`.
        let Some(trace) = past.action.latest(|detail| detail.trace.as_ref()) else {
            return Some(false);
        };
        if !self.is_sqlite() {
            return self.database.was_committed(trace).await;
        }
        let rows = past.recipe::<Recipe>().ok()?.load(past, true).await.ok()?;
        let (is_after, is_before) =
            (self.passes(rows.check(true)).await?, self.passes(rows.check(false)).await?);
        (is_after != is_before).then_some(is_after)
    }

    async fn target_state(&self, past: &Past<'_>, proposed: &Proposed<'_>) -> Option<TargetState> {
        let changes = past.recipe::<Recipe>().ok()?.load(past, self.is_sqlite()).await.ok()?;
        if changes.rows().next().is_none() {
            let changes_nothing = proposed.records.is_some_and(<[_]>::is_empty);
            return Some(if changes_nothing {
                TargetState::AsLeft
            } else {
                TargetState::Overwritten
            });
        }
        // The checks leave out what triggers wrote, so they prove nothing if triggers wrote it all.
        changes.rows().find(|(records, _)| !records.is_indirect)?;
        let overlap = tokio::task::block_in_place(|| repeat::overlap(changes.rows(), proposed))?;
        let is_idempotent = is_idempotent(past.args.get("sql")?.as_str()?);
        Some(match (self.passes(changes.check(true)).await?, overlap) {
            (true, Overlap::Nothing | Overlap::SameCells) => TargetState::AsLeft,
            (false, Overlap::Nothing) => TargetState::Overwritten,
            (_, Overlap::SameCells | Overlap::OtherColumns) if is_idempotent => {
                TargetState::Overwritten
            }
            _ => TargetState::Changed,
        })
    }
}
