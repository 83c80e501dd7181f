//! The database rows that an action changes, as a preview describes them.

use serde::{Deserialize, Serialize};

use crate::Digest;

/// The rows of one table that change in the same way. Their values are stored separately, as blobs
/// of one page each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableChange {
    pub table: String,
    pub verb: RowVerb,
    /// Whether a cascade or a trigger writes this table, which the call does not name.
    pub is_indirect: bool,
    pub columns: Vec<Column>,
    pub count: u64,
    /// Each page's hash, and how many rows it has.
    pub pages: Vec<(Digest, u64)>,
}

/// What happens to the rows of a [`TableChange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowVerb {
    Delete,
    Update,
    Insert,
}

/// One column of a [`TableChange`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub is_key: bool,
    /// Whether the column changes. If so, each row has two values for it: the old one, then the new
    /// one.
    pub changes: bool,
    /// The expression that computes the value at commit. If this is set, the preview's value is
    /// only an example.
    pub formula: Option<String>,
}

/// The values of one row, as SQL literals, so that `NULL` and `'NULL'` differ.
pub type Row = Vec<String>;

impl TableChange {
    /// Returns each column with its old and new value in `row`. The two are the same unless the
    /// column `changes`.
    pub fn cells<'a>(
        &'a self,
        row: &'a Row,
    ) -> impl Iterator<Item = (&'a Column, &'a str, &'a str)> {
        let mut values = row.iter();
        self.columns.iter().map_while(move |column| {
            let before = values.next()?;
            let after = if column.changes { values.next()? } else { before };
            Some((column, before.as_str(), after.as_str()))
        })
    }
}
