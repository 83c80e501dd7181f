//! Builds the scripts that undo recorded changes, or that check whether those changes are in place.

use countersign_types::{Column, RowVerb, TableChange};

use super::{RecordedChanges, RecordedGroup, TableShape, cannot_restore};
use crate::ConnectorError;
use crate::sql::trial::{ScriptStep, SqlScript, Trial};

/// How many statements or conditions go into one step of a script.
const BATCH_SIZE: usize = 100;

fn row_changed() -> ConnectorError {
    ConnectorError::TargetChanged("a row has changed since the action ran".to_owned())
}

impl RecordedChanges {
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
        group.has_key() && others.all(|other| other.records.verb == RowVerb::Delete)
    }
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
