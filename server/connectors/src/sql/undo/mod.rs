//! What a commit records about its rows, so that it can be undone or recognised later.

mod script;
mod statements;

use std::collections::BTreeMap;

use countersign_core::resource::sql::RelationDefinition;
use countersign_types::{Column, Row, TableChange};
use serde::{Deserialize, Serialize};

use super::trial::{ChangedTable, Trial};
use crate::{Blobs, ConnectorError, ExecutedAction, row_pages};

/// The error for an undo that does not restore the rows exactly. A preview's caution may quote it.
fn cannot_restore() -> ConnectorError {
    ConnectorError::failed("the rows cannot be put back as they were")
}

/// How to undo a change to rows. Stored in the action's log, with the rows themselves in blobs.
#[derive(Serialize, Deserialize)]
pub(super) struct UndoRecipe {
    tables: BTreeMap<String, TableShape>,
    records: Vec<TableChange>,
    /// The time zone of the rows' values. Absent on SQLite, and in recipes from 0.1.0, which used
    /// UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    time_zone: Option<String>,
}

/// What an undo needs to know of a table's definition.
#[derive(Clone, Default, Serialize, Deserialize)]
struct TableShape {
    sql: String,
    bare: String,
    /// The names of all columns except computed ones.
    columns: Vec<String>,
    /// The columns that triggers set, whose values an undo cannot choose.
    set_by_triggers: Vec<String>,
}

impl TableShape {
    fn of(table: &ChangedTable) -> Self {
        let RelationDefinition { bare_name, columns, .. } = &table.definition;
        Self {
            sql: table.sql.clone(),
            bare: bare_name.clone(),
            columns: (columns.iter().filter(|column| !column.is_computed))
                .map(|column| column.name.clone())
                .collect(),
            set_by_triggers: table.definition.columns_set_by_triggers(),
        }
    }
}

/// An undo recipe with its rows loaded.
pub(super) struct RecordedChanges {
    groups: Vec<RecordedGroup>,
    is_sqlite: bool,
    time_zone: String,
}

/// Rows of one table that changed in the same way.
struct RecordedGroup {
    table: TableShape,
    records: TableChange,
    rows: Vec<Row>,
}

impl UndoRecipe {
    pub fn of(trial: &Trial) -> Self {
        let names = trial.rows.tables.iter().map(|changes| &changes.table);
        let tables = names.map(|table| (table.name.clone(), TableShape::of(table))).collect();
        Self { tables, records: trial.rows.records.clone(), time_zone: trial.time_zone.clone() }
    }

    /// Loads the recipe's rows from the action's blobs.
    pub async fn load(
        self,
        executed: &ExecutedAction<'_>,
        is_sqlite: bool,
    ) -> Result<RecordedChanges, ConnectorError> {
        let mut pages = Blobs::new();
        for (hash, _) in self.records.iter().flat_map(|records| &records.pages) {
            pages.push((*hash, executed.load_blob(*hash).await?));
        }
        self.with_rows(&pages, is_sqlite)
    }

    /// Reads the recipe's rows from `pages`.
    pub fn with_rows(
        self,
        pages: &Blobs,
        is_sqlite: bool,
    ) -> Result<RecordedChanges, ConnectorError> {
        let mut groups = Vec::new();
        for records in self.records {
            let mut rows = Vec::new();
            for (hash, _) in &records.pages {
                let page = pages
                    .iter()
                    .find(|(page_hash, _)| page_hash == hash)
                    .ok_or_else(cannot_restore)?;
                rows.extend(row_pages::decode_rows(&page.1).map_err(ConnectorError::failed)?);
            }
            let table = self.tables.get(&records.table).cloned().unwrap_or_default();
            groups.push(RecordedGroup { table, records, rows }.without_computed_columns());
        }
        let time_zone = self.time_zone.unwrap_or_else(|| "UTC".to_owned());
        Ok(RecordedChanges { groups, is_sqlite, time_zone })
    }
}

impl RecordedGroup {
    fn has_key(&self) -> bool {
        self.records.columns.iter().any(|column| column.is_key)
    }

    /// Removes computed columns, which the database computes again from the restored values.
    fn without_computed_columns(mut self) -> Self {
        let is_stored = |column: &Column| self.table.columns.contains(&column.name);
        let cells = |column: &Column| vec![is_stored(column); 1 + usize::from(column.changes)];
        let is_kept: Vec<_> = self.records.columns.iter().flat_map(cells).collect();
        for row in &mut self.rows {
            let mut is_kept = is_kept.iter();
            row.retain(|_| is_kept.next() == Some(&true));
        }
        self.records.columns.retain(is_stored);
        self
    }
}

impl RecordedChanges {
    /// Returns every row that the action changed, with its table.
    pub fn rows(&self) -> impl Iterator<Item = (&TableChange, &Row)> {
        self.groups.iter().flat_map(|group| group.rows.iter().map(|row| (&group.records, row)))
    }
}
