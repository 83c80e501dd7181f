//! Builds the statements that undo a change to rows, from what its commit recorded.

use std::collections::BTreeMap;

use countersign_core::resource::sql::RelationDefinition;
use countersign_types::{Column, Row, RowVerb, TableChange};
use serde::{Deserialize, Serialize};

use super::trial::{ChangedTable, ScriptStep, SqlScript, Trial, quote_identifier, text_literal};
use crate::row_pages;
use crate::{Blobs, ConnectorError, ExecutedAction};

/// How many statements or conditions go into one step of a script.
const BATCH_SIZE: usize = 100;

fn row_changed() -> ConnectorError {
    ConnectorError::TargetChanged("a row has changed since the action ran".to_owned())
}

/// The error for an undo that does not restore the rows exactly. A preview's caution may quote it.
fn cannot_restore() -> ConnectorError {
    ConnectorError::failed("its rows cannot be put back as they were")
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
        let RelationDefinition { bare_name: bare, columns, .. } = &table.definition;
        Self {
            sql: table.sql.clone(),
            bare: bare.clone(),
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
        past: &ExecutedAction<'_>,
        is_sqlite: bool,
    ) -> Result<RecordedChanges, ConnectorError> {
        let mut pages = Blobs::new();
        for (hash, _) in self.records.iter().flat_map(|records| &records.pages) {
            pages.push((*hash, past.load_blob(*hash).await?));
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

    /// Returns a script that passes only if the rows are as the action left them or, if `is_after`
    /// is false, as it found them.
    pub fn check_script(&self, is_after: bool) -> SqlScript {
        let mut tests = Vec::new();
        for group in self.groups.iter().filter(|group| !group.records.is_indirect) {
            let is_absent =
                group.records.verb == if is_after { RowVerb::Delete } else { RowVerb::Insert };
            let not = if is_absent { "NOT " } else { "" };
            tests.extend(
                group.rows.iter().map(|row| {
                    format!("{not}{}", self.row_exists(group, row, is_after, &|_| true))
                }),
            );
        }
        SqlScript {
            steps: check_steps(&tests, row_changed).collect(),
            undoes: Some(Vec::new()),
            time_zone: Some(self.time_zone.clone()),
            ..SqlScript::default()
        }
    }

    /// Fails if the `trial` of an undo does more than reverse the action. Triggers may insert into
    /// other tables.
    pub fn check_undo_scope(&self, trial: &Trial) -> Result<(), ConnectorError> {
        for table in trial.rows.tables.iter().map(|changes| &changes.table) {
            let recorded = self.groups.iter().find(|group| group.records.table == table.name);
            if recorded.is_some_and(|group| group.table.columns != TableShape::of(table).columns) {
                return Err(ConnectorError::TargetChanged(format!(
                    "the columns of `{}` have changed since the action ran",
                    table.name
                )));
            }
            use RowVerb::*;
            for (verb, reverses) in [(Delete, Insert), (Update, Update), (Insert, Delete)] {
                let count = |all: &mut dyn Iterator<Item = &TableChange>, verb| -> u64 {
                    all.filter(|records| records.table == table.name && records.verb == verb)
                        .map(|records| records.count)
                        .sum()
                };
                let done = count(&mut self.groups.iter().map(|group| &group.records), reverses);
                if count(&mut trial.rows.records.iter(), verb) > done && (verb, done) != (Insert, 0)
                {
                    return Err(ConnectorError::TargetChanged(format!(
                        "the undo would change rows of `{}` that the action did not",
                        table.name
                    )));
                }
            }
        }
        Ok(())
    }

    /// Returns the script that undoes the changes. Rows that triggers inserted, such as audit
    /// records, stay.
    ///
    /// `restores_first` inserts the deleted rows before deleting the inserted ones. A foreign key
    /// may need that order, and a unique constraint the opposite one.
    pub fn undo_script(&self, restores_first: bool) -> SqlScript {
        let is_trigger_insert = |group: &&RecordedGroup| {
            group.records.is_indirect && group.records.verb == RowVerb::Insert
        };
        let (trigger_inserts, groups): (Vec<_>, Vec<_>) =
            self.groups.iter().partition(is_trigger_insert);
        let rows = |verb, is_indirect: Option<bool>| {
            let groups = groups.iter().filter(move |group| {
                group.records.verb == verb
                    && is_indirect.is_none_or(|wanted| wanted == group.records.is_indirect)
            });
            groups.flat_map(|group| group.rows.iter().map(move |row| (*group, row)))
        };
        let written = rows(RowVerb::Insert, None).chain(rows(RowVerb::Update, None));
        let is_unchanged: Vec<_> =
            written.map(|(group, row)| self.row_exists(group, row, true, &|_| true)).collect();
        let deleted = rows(RowVerb::Delete, None).filter(|(group, _)| self.is_only_deleted(group));
        let key_is_free: Vec<_> = deleted
            .map(|(group, row)| {
                format!("NOT {}", self.row_exists(group, row, false, &|column| column.is_key))
            })
            .collect();
        let replaced = rows(RowVerb::Update, None).chain(rows(RowVerb::Delete, None));
        let is_restored: Vec<_> = replaced
            .map(|(group, row)| {
                let is_restorable = |column: &Column| {
                    column.formula.is_none()
                        && !group.table.set_by_triggers.contains(&column.name.to_lowercase())
                };
                self.row_exists(group, row, false, &is_restorable)
            })
            .collect();

        let deletes = rows(RowVerb::Insert, None).rev().map(|(group, row)| {
            format!("DELETE FROM {} WHERE {}", group.table.sql, self.select_row(group, row))
        });
        let updates = |is_indirect| {
            rows(RowVerb::Update, Some(is_indirect))
                .rev()
                .filter_map(|(group, row)| self.update_statement(group, row))
        };
        // Rows that a cascade or a trigger changed are restored last, because restoring the others
        // fires those triggers again.
        let writes: Vec<_> = match restores_first {
            true => self
                .insert_statements(&groups)
                .into_iter()
                .chain(updates(false))
                .chain(deletes.rev())
                .chain(updates(true))
                .collect(),
            false => deletes
                .chain(updates(false))
                .chain(self.insert_statements(&groups))
                .chain(updates(true))
                .collect(),
        };

        let writes = writes.chunks(BATCH_SIZE).map(|writes| ScriptStep::Run(writes.join(";\n")));
        let steps = check_steps(&is_unchanged, row_changed)
            .chain(check_steps(&key_is_free, row_changed))
            .chain(writes)
            .chain(check_steps(&is_restored, cannot_restore));
        let stays = |group: &RecordedGroup| {
            format!("What triggers added to `{}` stays there.", group.records.table)
        };
        SqlScript {
            steps: steps.collect(),
            undoes: Some(
                groups
                    .iter()
                    .filter(|group| !group.records.is_indirect)
                    .map(|group| group.table.bare.clone())
                    .collect(),
            ),
            time_zone: Some(self.time_zone.clone()),
            cautions: trigger_inserts.into_iter().map(stays).collect(),
            ..SqlScript::default()
        }
    }

    /// Returns whether the group's table has a key, and the action only deleted from it. If so, the
    /// action cannot have reused a deleted key.
    fn is_only_deleted(&self, group: &RecordedGroup) -> bool {
        let mut others = self.groups.iter().filter(|other| other.table.sql == group.table.sql);
        has_key(group) && others.all(|other| other.records.verb == RowVerb::Delete)
    }

    /// Returns the `UPDATE` that restores one row, or `None` if none of its values changed.
    fn update_statement(&self, group: &RecordedGroup, row: &Row) -> Option<String> {
        let changed = group.records.cells(row).filter(|(_, before, after)| before != after);
        let set: Vec<_> = changed
            .map(|(column, before, _)| format!("{} = {before}", quote_identifier(&column.name)))
            .collect();
        (!set.is_empty()).then(|| {
            format!(
                "UPDATE {} SET {} WHERE {}",
                group.table.sql,
                set.join(", "),
                self.select_row(group, row)
            )
        })
    }

    /// Returns the `INSERT`s that restore the deleted rows.
    ///
    /// On PostgreSQL they are joined into one statement, because it checks foreign keys at the end
    /// of each.
    fn insert_statements(&self, groups: &[&RecordedGroup]) -> Vec<String> {
        let insert = |group: &&RecordedGroup| {
            let names: Vec<_> =
                group.records.columns.iter().map(|column| quote_identifier(&column.name)).collect();
            let values: Vec<_> =
                group.rows.iter().map(|row| format!("({})", row.join(", "))).collect();
            let overriding = if self.is_sqlite { "" } else { "OVERRIDING SYSTEM VALUE " };
            format!(
                "INSERT INTO {} ({}) {overriding}VALUES {}",
                group.table.sql,
                names.join(", "),
                values.join(", ")
            )
        };
        let inserts: Vec<_> = groups
            .iter()
            .filter(|group| group.records.verb == RowVerb::Delete)
            .map(insert)
            .collect();
        if self.is_sqlite || inserts.len() < 2 {
            return inserts;
        }
        let parts: Vec<_> = inserts
            .iter()
            .enumerate()
            .map(|(n, insert)| format!("undo_{n} AS ({insert})"))
            .collect();
        vec![format!("WITH {} SELECT 1", parts.join(", "))]
    }

    /// Returns a condition that selects the row as the action left it. In a table with no key, it
    /// selects any one of the equal rows.
    fn select_row(&self, group: &RecordedGroup, row: &Row) -> String {
        if has_key(group) {
            return self.match_row(group, row, true, &|column| column.is_key);
        }
        let id = if self.is_sqlite { "_rowid_" } else { "tableoid, ctid" };
        format!(
            "({id}) = (SELECT {id} FROM {} WHERE {} LIMIT 1)",
            group.table.sql,
            self.match_row(group, row, true, &|_| true)
        )
    }

    /// Returns a condition that holds if the table has a row that satisfies `match_row`.
    fn row_exists(
        &self,
        group: &RecordedGroup,
        row: &Row,
        is_after: bool,
        is_compared: &dyn Fn(&Column) -> bool,
    ) -> String {
        format!(
            "EXISTS (SELECT 1 FROM {} WHERE {})",
            group.table.sql,
            self.match_row(group, row, is_after, is_compared)
        )
    }

    /// Returns a condition that matches the row's values after the action or, if `is_after` is
    /// false, before it.
    ///
    /// Key columns are always compared, in a way that can use their index. Columns for which
    /// `is_compared` holds are compared exactly, whatever their type.
    fn match_row(
        &self,
        group: &RecordedGroup,
        row: &Row,
        is_after: bool,
        is_compared: &dyn Fn(&Column) -> bool,
    ) -> String {
        let test = |(column, before, after): (&Column, &str, &str)| {
            let (name, value) =
                (quote_identifier(&column.name), if is_after { after } else { before });
            let text =
                || if value.starts_with('\'') { value.to_owned() } else { text_literal(value) };
            match (value, self.is_sqlite, column.is_key) {
                ("NULL", ..) => format!("{name} IS NULL"),
                (_, true, true) => format!("{name} = {value}"),
                (_, true, false) => format!("{name} = {value} COLLATE BINARY"),
                (_, false, true) => format!("{name} = {}", text()),
                (_, false, false) => format!("CAST({name} AS text) = {}", text()),
            }
        };
        let cells =
            group.records.cells(row).filter(|(column, ..)| column.is_key || is_compared(column));
        cells.map(test).chain(["1 = 1".to_owned()]).collect::<Vec<_>>().join(" AND ")
    }
}

fn has_key(group: &RecordedGroup) -> bool {
    group.records.columns.iter().any(|column| column.is_key)
}

/// Returns steps that fail with `error` unless all the conditions in `tests` hold.
fn check_steps(
    tests: &[String],
    error: fn() -> ConnectorError,
) -> impl Iterator<Item = ScriptStep> {
    tests.chunks(BATCH_SIZE).map(move |tests| {
        ScriptStep::Check(format!("SELECT 1 WHERE {}", tests.join(" AND ")), error)
    })
}
