//! SQL that has run in a transaction which is still open, and all that it changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::claim::Hold;
use countersign_core::envelope::Versions;
use countersign_core::hash::canonical;
use countersign_core::resource::sql::{Definition, Function, Outline};

use super::estimate::Estimate;
use super::query::Rows;
use super::tally::Tallied;
use crate::connector::{Fault, Outcome};

/// How long a preview may spend on trying its undo. One that takes longer is taken to work.
pub(super) const TRY_UNDO_WITHIN: Duration = Duration::from_secs(1);

#[async_trait]
pub(super) trait Database: Send + Sync {
    async fn query(&self, sql: String) -> Result<Rows, Fault>;

    /// With `keeps_rows`, the trial has the rows' values as well as their hash.
    async fn attempt(
        &self,
        script: Arc<Script>,
        keeps_rows: bool,
    ) -> Result<(Trial, Box<dyn Open>), Fault>;

    /// Returns what a preview of `script` would cost, where that can harm the database's other users.
    async fn estimate(&self, _script: &Script) -> Result<Estimate, Fault> {
        Ok(Estimate::default())
    }

    /// Does as `attempt`, and gives up as soon as a lock on a table is in another session's way.
    async fn attempt_if_idle(&self, script: Arc<Script>) -> Result<Attempt, Fault> {
        let (trial, open) = self.attempt(script, true).await?;
        Ok(Attempt::Made(Box::new(trial), open))
    }

    async fn was_committed(&self, _trace: &str) -> Option<bool> {
        None
    }
}

pub(super) enum Attempt {
    Made(Box<Trial>, Box<dyn Open>),
    /// This table turned out to be in use.
    GaveWay(String),
}

/// A transaction. It is rolled back if it is dropped.
#[async_trait]
pub(super) trait Open: Send {
    fn trace(&self) -> String;

    /// Returns once its locks are free.
    async fn roll_back(self: Box<Self>);

    /// Ends a preview, and fails if a commit would. It first tries `undos` in turn, and returns
    /// the first one's error if none of them works.
    async fn end_preview(self: Box<Self>, undos: Vec<Script>) -> Result<Option<Fault>, Fault>;

    async fn commit(self: Box<Self>) -> Result<(), Outcome>;
}

#[derive(Default)]
pub(super) struct Script {
    pub steps: Vec<Step>,
    pub outline: Outline,
    /// It is the gate's own, and is about these tables, by their bare names.
    pub undoes: Option<Vec<String>>,
    /// The time zone in which an undo's literals are written.
    pub time_zone: Option<String>,
    pub cautions: Vec<String>,
}

pub(super) enum Step {
    Run(String),
    /// A query that must give a row, and what it means if it does not.
    Check(String, fn() -> Fault),
}

impl Script {
    pub fn of(sql: String, outline: Outline) -> Self {
        Self { steps: vec![Step::Run(sql)], outline, ..Self::default() }
    }

    /// The bare names of the tables that it writes itself, in order.
    pub fn targets(&self) -> Vec<&str> {
        let named =
            self.outline.written.iter().chain(&self.outline.filled).map(|name| name.bare.as_str());
        named.chain(self.undoes.iter().flatten().map(String::as_str)).collect()
    }
}

/// What decides the values in the tables that change, besides those tables' own definitions.
#[derive(Default)]
pub(super) struct Surroundings {
    /// The views and partitions that are written, and tables whose triggers ran without a change to them.
    pub relations: Vec<Definition>,
    pub functions: Vec<Function>,
}

/// A table whose rows change.
#[derive(Default)]
pub(super) struct Table {
    /// As a policy names it.
    pub name: String,
    /// As SQL does.
    pub sql: String,
    pub definition: Definition,
    /// One flag for each column. None is set where it has no primary key.
    pub is_key: Vec<bool>,
    /// Its columns, constraints, indexes and triggers, as text.
    pub schema: String,
}

/// Rows that go, or lose values, with no write to any one of them.
#[derive(serde::Serialize)]
pub(super) struct Loss {
    pub table: String,
    pub how: String,
    pub rows: u64,
    pub fingerprint: String,
}

/// The definitions of tables and views, by name.
pub(super) type Schema = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Trial {
    pub rows: Tallied,
    pub losses: Vec<Loss>,
    /// Each definition that changes, before and after.
    pub schema: BTreeMap<String, (String, String)>,
    /// Tables that may be written, and whose rows cannot be seen to change.
    pub uncounted: Vec<String>,
    /// The time zone in which the rows' values are written, on PostgreSQL.
    pub time_zone: Option<String>,
    /// The undo was tried, and does not work.
    pub lacks_undo: bool,
    pub cautions: Vec<String>,
}

impl Trial {
    pub fn compare(&mut self, before: &Schema, after: &Schema) {
        for name in
            before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name))
        {
            let text = |schema: &Schema| schema.get(name).cloned().unwrap_or_default();
            self.schema.insert(name.clone(), (text(before), text(after)));
        }
    }

    pub fn count(&self) -> u64 {
        let lost = self.losses.iter().map(|loss| loss.rows);
        self.rows.records.iter().map(|records| records.count).chain(lost).sum()
    }

    /// For each table that it reaches, a hash of its definition and of all that happens to it.
    pub fn versions(&self) -> Versions {
        let rows = |name: &String| self.rows.tables.iter().find(|it| it.table.name == *name);
        let version = |name: &String| {
            let losses: Vec<_> = self.losses.iter().filter(|loss| loss.table == *name).collect();
            let rows = rows(name).map(|it| (&it.table.schema, it.digest));
            (format!("table:{name}"), canonical(&(rows, losses, self.schema.get(name))).to_string())
        };
        self.rows
            .tables
            .iter()
            .map(|it| &it.table.name)
            .chain(self.whole())
            .chain(&self.uncounted)
            .map(version)
            .collect()
    }

    pub fn holds(&mut self, database: &str) -> Vec<Hold> {
        let mut holds: Vec<_> = self.whole().map(|name| Hold::on(database, name)).collect();
        for counted in &mut self.rows.tables {
            let hold = Hold::on(database, &counted.table.name);
            match counted.keys.take() {
                Some(members) if members.is_empty() => {}
                members => holds.push(Hold { members: members.unwrap_or_default(), ..hold }),
            }
        }
        holds
    }

    /// The tables that change as a whole.
    fn whole(&self) -> impl Iterator<Item = &String> {
        self.losses.iter().map(|loss| &loss.table).chain(self.schema.keys())
    }
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn text_literal(text: &str) -> String {
    ["'", &text.replace('\'', "''"), "'"].concat()
}

pub(super) fn too_many(limit: u64) -> Fault {
    let limit = countersign_types::words::grouped(limit);
    Fault::Failed(format!("it changes more than {limit} rows; send it in parts"))
}
