//! Trials, and the interface that each database implements to run them.
//!
//! A trial runs SQL in a transaction, measures everything that it changed, and leaves the
//! transaction open.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::claim::Hold;
use countersign_core::envelope::Versions;
use countersign_core::hash::canonical;
use countersign_core::resource::sql::{RelationDefinition, SqlOutline, StoredFunction};
use countersign_types::{ResourceKind, ResourceName};

use super::collector::RowChanges;
use super::estimate::PreviewEstimate;
use super::query::QueryResult;
use crate::{ConnectorError, Outcome};

/// How long a preview may spend on trying its undo. An undo that takes longer is assumed to work.
pub(super) const UNDO_TRIAL_TIMEOUT: Duration = Duration::from_secs(1);

/// The operations that differ between PostgreSQL and SQLite.
#[async_trait]
pub(super) trait TargetDatabase: Send + Sync {
    /// Runs one read-only query, which names the tables and views in `relations`.
    async fn query(&self, sql: String, relations: &[String])
    -> Result<QueryResult, ConnectorError>;

    /// Runs `script`, and returns its changes and its open transaction.
    ///
    /// With `keeps_rows`, the trial has the rows' values as well as their hash.
    async fn run_trial(
        &self,
        script: Arc<SqlScript>,
        keeps_rows: bool,
    ) -> Result<(Trial, Box<dyn OpenTransaction>), ConnectorError>;

    /// Estimates the cost of previewing `script`, on a database where a preview can harm other
    /// users.
    async fn estimate(&self, _script: &SqlScript) -> Result<PreviewEstimate, ConnectorError> {
        Ok(PreviewEstimate::default())
    }

    /// Does the same as `run_trial`, but gives up as soon as a table lock conflicts with another
    /// session.
    async fn run_trial_if_idle(
        &self,
        script: Arc<SqlScript>,
    ) -> Result<TrialAttempt, ConnectorError> {
        let (trial, open) = self.run_trial(script, true).await?;
        Ok(TrialAttempt::Completed(Box::new(trial), open))
    }

    /// Returns whether a transaction was committed, or `None` if the database cannot tell.
    async fn was_committed(&self, _transaction_id: &str) -> Option<bool> {
        None
    }
}

/// The result of a trial that gives way to other sessions.
pub(super) enum TrialAttempt {
    Completed(Box<Trial>, Box<dyn OpenTransaction>),
    /// The trial was stopped, because this table is in use.
    TableInUse(String),
}

/// The open transaction of a trial. Dropping it rolls it back.
#[async_trait]
pub(super) trait OpenTransaction: Send {
    /// Returns the text to record before the commit, which is the transaction's id where the
    /// database has one.
    fn id(&self) -> String;

    /// Rolls back, and returns once the locks are released.
    async fn roll_back(self: Box<Self>);

    /// Rolls back a preview, and fails if a commit would have failed.
    ///
    /// First tries `undos` in order, and returns the first one's error if none of them works.
    async fn end_preview(
        self: Box<Self>,
        undos: Vec<SqlScript>,
    ) -> Result<Option<ConnectorError>, ConnectorError>;

    /// Commits. The error is the action's outcome, which is unknown if the commit may have
    /// happened.
    async fn commit(self: Box<Self>) -> Result<(), Outcome>;
}

/// The SQL to run in one transaction: either an agent's statements, or the gate's own for an undo
/// or a check.
#[derive(Default)]
pub(super) struct SqlScript {
    pub steps: Vec<ScriptStep>,
    pub outline: SqlOutline,
    /// Present if the gate wrote the script. Has the bare names of the tables that an undo
    /// restores.
    pub undoes: Option<Vec<String>>,
    /// The time zone in which an undo's literals are written.
    pub time_zone: Option<String>,
    /// Cautions to add to the preview.
    pub cautions: Vec<String>,
}

/// One step of a script.
pub(super) enum ScriptStep {
    Run(String),
    /// A query that must return a row, and the error if it does not.
    Check(String, fn() -> ConnectorError),
}

impl SqlScript {
    pub fn from_agent_sql(sql: String, outline: SqlOutline) -> Self {
        Self { steps: vec![ScriptStep::Run(sql)], outline, ..Self::default() }
    }

    /// Returns the bare names of the tables that the script writes directly, in order.
    pub fn targets(&self) -> Vec<&str> {
        let named = self
            .outline
            .written_tables
            .iter()
            .chain(&self.outline.filled_tables)
            .map(|name| name.bare_name.as_str());
        named.chain(self.undoes.iter().flatten().map(String::as_str)).collect()
    }
}

/// The definitions that affect the changed tables' values, besides those of the tables themselves.
#[derive(Default)]
pub(super) struct RelatedDefinitions {
    /// The views and partitions that are written, and the tables whose triggers ran although no row
    /// of theirs changed.
    pub relations: Vec<RelationDefinition>,
    pub functions: Vec<StoredFunction>,
}

/// A table whose rows change.
#[derive(Default)]
pub(super) struct ChangedTable {
    /// The name as a policy spells it.
    pub name: String,
    /// The name as SQL spells it.
    pub sql: String,
    pub definition: RelationDefinition,
    /// Whether each column is part of the primary key. All false if the table has none.
    pub is_key: Vec<bool>,
    /// The table's columns, constraints, indexes and triggers, as text.
    pub schema: String,
}

/// The rows of a table that is dropped, emptied or converted. They are lost without a write to any
/// one row.
#[derive(serde::Serialize)]
pub(super) struct TableLoss {
    pub table: String,
    /// What happens to the table, in words for the card.
    pub how: String,
    pub rows: u64,
    /// A hash of the rows.
    pub fingerprint: String,
}

/// The definitions of tables and views, by name.
pub(super) type SchemaDefinitions = BTreeMap<String, String>;

/// Everything that one run of a script changed.
#[derive(Default)]
pub(super) struct Trial {
    pub rows: RowChanges,
    pub losses: Vec<TableLoss>,
    /// Each definition that changes, before and after.
    pub schema: BTreeMap<String, (String, String)>,
    /// The tables that may have been written, but whose changes cannot be observed.
    pub uncounted: Vec<String>,
    /// The time zone in which the rows' values are written, on PostgreSQL.
    pub time_zone: Option<String>,
    /// Whether the undo was tried and did not work.
    pub lacks_undo: bool,
    pub cautions: Vec<String>,
}

impl Trial {
    /// Records each definition that differs between `before` and `after`.
    pub fn record_schema_changes(&mut self, before: &SchemaDefinitions, after: &SchemaDefinitions) {
        for name in
            before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name))
        {
            let text = |schema: &SchemaDefinitions| schema.get(name).cloned().unwrap_or_default();
            self.schema.insert(name.clone(), (text(before), text(after)));
        }
    }

    /// Returns the number of rows that are changed or lost.
    pub fn count(&self) -> u64 {
        let lost = self.losses.iter().map(|loss| loss.rows);
        self.rows.records.iter().map(|records| records.count).chain(lost).sum()
    }

    /// Returns a hash for each table that the trial reached, which covers its definition and all
    /// changes to it.
    pub fn versions(&self) -> Versions {
        let rows =
            |name: &String| self.rows.tables.iter().find(|changes| changes.table.name == *name);
        let version = |name: &String| {
            let losses: Vec<_> = self.losses.iter().filter(|loss| loss.table == *name).collect();
            let rows = rows(name).map(|changes| (&changes.table.schema, changes.digest));
            let hash = canonical(&(rows, losses, self.schema.get(name)));
            (String::from(ResourceName::new(ResourceKind::Table, name)), hash.to_string())
        };
        self.rows
            .tables
            .iter()
            .map(|changes| &changes.table.name)
            .chain(self.wholly_changed_tables())
            .chain(&self.uncounted)
            .map(version)
            .collect()
    }

    /// Returns the holds on the changed rows and tables. Moves the rows' keys out of the trial.
    pub fn take_holds(&mut self, database: &str) -> Vec<Hold> {
        let mut holds: Vec<_> =
            self.wholly_changed_tables().map(|name| Hold::on_record(database, name)).collect();
        for changes in &mut self.rows.tables {
            let hold = Hold::on_record(database, &changes.table.name);
            match changes.keys.take() {
                Some(members) if members.is_empty() => {}
                members => holds.push(Hold { row_keys: members.unwrap_or_default(), ..hold }),
            }
        }
        holds
    }

    /// Returns the tables that change as a whole.
    fn wholly_changed_tables(&self) -> impl Iterator<Item = &String> {
        self.losses.iter().map(|loss| &loss.table).chain(self.schema.keys())
    }
}

pub(super) fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn text_literal(text: &str) -> String {
    ["'", &text.replace('\'', "''"), "'"].concat()
}

pub(super) fn too_many_rows(limit: u64) -> ConnectorError {
    let limit = countersign_types::format::format_number(limit);
    ConnectorError::Failed(format!("the SQL changes more than {limit} rows; send it in parts"))
}
