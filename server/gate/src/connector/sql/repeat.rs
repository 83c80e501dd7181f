//! Compares the rows that a statement would change now with those that it changed before.

use std::collections::HashMap;

use countersign_types::{Records, Row, RowVerb};

use crate::connector::Proposed;
use crate::records;

/// How the rows that a repeated statement would change relate to those that it changed before.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Overlap {
    /// It would change no value.
    Nothing,
    /// It would only set values that it set or found before, so running it again does no harm.
    SameValues,
    /// It would change the same values once more, or add rows under new keys.
    SameRows,
    /// It would also change something that it left alone before.
    OtherRows,
}

/// Returns `None` if the proposed rows cannot be read.
pub(super) fn overlap<'a>(
    earlier: impl Iterator<Item = (&'a Records, &'a Row)>,
    proposed: &Proposed<'_>,
) -> Option<Overlap> {
    let earlier: HashMap<_, _> =
        earlier.map(|(records, row)| (key(records, row), (records, row))).collect();
    let pages: HashMap<_, _> = proposed.pages.iter().map(|(hash, page)| (hash, page)).collect();
    let mut worst = Overlap::Nothing;
    for records in proposed.records.into_iter().flatten().filter(|records| !records.is_indirect) {
        let mut key_columns = records.columns.iter().filter(|column| column.is_key).peekable();
        let has_fixed_key =
            key_columns.peek().is_some() && key_columns.all(|column| column.formula.is_none());
        for (hash, _) in &records.pages {
            for row in records::rows(pages.get(hash)?).ok()? {
                let overlap = match earlier.get(&key(records, &row)) {
                    _ if !has_fixed_key => Overlap::SameRows,
                    None => Overlap::OtherRows,
                    Some(_) if records.verb != RowVerb::Update => Overlap::SameRows,
                    Some(before) => of_update(*before, (records, &row)),
                };
                worst = worst.max(overlap);
            }
        }
    }
    Some(worst)
}

fn key(records: &Records, row: &Row) -> Vec<String> {
    let keys = records.cells(row).filter(|(column, ..)| column.is_key);
    [records.table.clone()].into_iter().chain(keys.map(|(.., after)| after.to_owned())).collect()
}

/// Compares the update of one row with what the earlier action did to that row.
fn of_update(earlier: (&Records, &Row), (records, row): (&Records, &Row)) -> Overlap {
    let (mut restores, mut changes_again) = (false, false);
    for (column, before, after) in records.cells(row) {
        if before == after || column.formula.is_some() {
            continue;
        }
        let earlier_cell = earlier.0.cells(earlier.1).find(|(own, ..)| own.name == column.name);
        match earlier_cell {
            Some((_, was, became))
                if became != after && (was != became || earlier.0.verb == RowVerb::Insert) =>
            {
                changes_again = true;
            }
            _ => restores = true,
        }
    }
    match (restores, changes_again) {
        (false, false) => Overlap::Nothing,
        (true, false) => Overlap::SameValues,
        (false, true) => Overlap::SameRows,
        (true, true) => Overlap::OtherRows,
    }
}
