//! Writes the SQL that finds or restores recorded rows, in the dialect of their database.

use countersign_types::{Column, Row, RowVerb};

use super::{RecordedChanges, RecordedGroup};
use crate::sql::trial::{quote_identifier, text_literal};

impl RecordedChanges {
    /// Returns the `UPDATE` that restores one row, or `None` if none of its values changed.
    pub(super) fn update_statement(&self, group: &RecordedGroup, row: &Row) -> Option<String> {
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
    pub(super) fn insert_statements(&self, groups: &[&RecordedGroup]) -> Vec<String> {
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
    pub(super) fn select_row(&self, group: &RecordedGroup, row: &Row) -> String {
        if group.has_key() {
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
    pub(super) fn row_exists(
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
            let name = quote_identifier(&column.name);
            let value = if is_after { after } else { before };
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
