//! Compares the rows that a statement would change now with those that it changed before.

use std::collections::HashMap;

use countersign_types::{Column, Records, Row, RowVerb};

use crate::connector::Proposed;
use crate::records;

/// How the rows that a repeated statement would change relate to those that it changed before.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Overlap {
    /// It would give the same rows the same values, so running it twice does no harm.
    SameValues,
    /// It would change the same rows in another way, or add rows under new keys.
    SameRows,
    /// It would change a row that it left alone before.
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
    let mut worst = None;
    for records in proposed.records.iter().filter(|records| !records.is_indirect) {
        let mut key_columns = records.columns.iter().filter(|column| column.is_key).peekable();
        let has_fixed_key =
            key_columns.peek().is_some() && key_columns.all(|column| column.formula.is_none());
        for (hash, _) in &records.pages {
            for row in records::rows(pages.get(hash)?).ok()? {
                let overlap = match earlier.get(&key(records, &row)) {
                    _ if !has_fixed_key => Overlap::SameRows,
                    None => Overlap::OtherRows,
                    Some(before) if sets_same_values(*before, (records, &row)) => {
                        Overlap::SameValues
                    }
                    Some(_) => Overlap::SameRows,
                };
                worst = worst.max(Some(overlap));
            }
        }
    }
    Some(worst.unwrap_or(Overlap::SameRows))
}

fn key(records: &Records, row: &Row) -> Vec<String> {
    let keys = records.cells(row).filter(|(column, ..)| column.is_key);
    [records.table.clone()].into_iter().chain(keys.map(|(.., after)| after.to_owned())).collect()
}

fn sets_same_values(earlier: (&Records, &Row), (records, row): (&Records, &Row)) -> bool {
    let was_set = |column: &Column, value: &str| {
        earlier.0.cells(earlier.1).any(|(own, _, after)| own.name == column.name && after == value)
    };
    records.verb == RowVerb::Update
        && records.cells(row).all(|(column, before, after)| {
            before == after || column.formula.is_some() || was_set(column, after)
        })
}
