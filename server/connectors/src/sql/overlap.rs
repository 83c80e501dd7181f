//! Compares the rows that a repeated statement would change now with those that it changed before.

use std::collections::HashMap;

use countersign_types::{Row, RowVerb, TableChange};

use crate::{ProposedRows, row_pages};

/// How the rows that a repeated statement would change relate to those that it changed before.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Overlap {
    /// The statement would change no value.
    Nothing,
    /// The statement would change the same cells once more, or add rows under new keys.
    SameCells,
    /// The statement would change a column that it left as it was, in a row that it matched before.
    OtherColumns,
    /// The statement would change a row that it did not match before.
    OtherRows,
}

/// Returns the greatest `Overlap` of any proposed row with the `earlier` rows, or `None` if the
/// proposed rows cannot be read.
pub(super) fn overlap<'a>(
    earlier: impl Iterator<Item = (&'a TableChange, &'a Row)>,
    proposed: &ProposedRows<'_>,
) -> Option<Overlap> {
    let earlier: HashMap<_, _> =
        earlier.map(|(records, row)| (row_key(records, row), (records, row))).collect();
    let pages: HashMap<_, _> = proposed.pages.iter().map(|(hash, page)| (hash, page)).collect();
    let mut worst = Overlap::Nothing;
    for records in proposed.records.into_iter().flatten().filter(|records| !records.is_indirect) {
        let mut key_columns = records.columns.iter().filter(|column| column.is_key).peekable();
        let has_fixed_key =
            key_columns.peek().is_some() && key_columns.all(|column| column.formula.is_none());
        for (hash, _) in &records.pages {
            for row in row_pages::decode_rows(pages.get(hash)?).ok()? {
                let overlap = match earlier.get(&row_key(records, &row)) {
                    _ if !has_fixed_key => Overlap::SameCells,
                    None => Overlap::OtherRows,
                    Some(_) if records.verb != RowVerb::Update => Overlap::SameCells,
                    Some((earlier, earlier_row)) => {
                        update_overlap(earlier, earlier_row, records, &row)
                    }
                };
                worst = worst.max(overlap);
            }
        }
    }
    Some(worst)
}

/// Returns what identifies a row: its table and the values of its key.
fn row_key(records: &TableChange, row: &Row) -> Vec<String> {
    let keys = records.cells(row).filter(|(column, ..)| column.is_key);
    [records.table.clone()].into_iter().chain(keys.map(|(.., after)| after.to_owned())).collect()
}

/// Compares the update of one row with what the earlier action did to that row.
fn update_overlap(
    earlier: &TableChange,
    earlier_row: &Row,
    records: &TableChange,
    row: &Row,
) -> Overlap {
    let was_written = |name: &str| {
        earlier.verb == RowVerb::Insert
            || earlier
                .cells(earlier_row)
                .any(|(column, before, after)| column.name == name && before != after)
    };
    let changed = records
        .cells(row)
        .filter(|(column, before, after)| before != after && column.formula.is_none());
    let overlaps = changed.map(|(column, ..)| match was_written(&column.name) {
        true => Overlap::SameCells,
        false => Overlap::OtherColumns,
    });
    overlaps.max().unwrap_or(Overlap::Nothing)
}
