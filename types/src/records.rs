//! Rows of a database, before and after a change.

use serde::{Deserialize, Serialize};

use crate::Digest;

/// The rows of one table that change in the same way. Their values are stored apart, in pages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Records {
    pub table: String,
    pub verb: RowVerb,
    /// The call does not name this table: a cascade or a trigger writes it.
    pub is_indirect: bool,
    pub columns: Vec<Column>,
    pub count: u64,
    /// Each page's hash, and how many rows it has.
    pub pages: Vec<(Digest, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowVerb {
    Delete,
    Update,
    Insert,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub is_key: bool,
    /// A row has two values for it: before, then after.
    pub changes: bool,
    /// What makes its value at commit, so that the preview's is only an example.
    pub formula: Option<String>,
}

/// Values as SQL literals, so that `NULL` and `'NULL'` differ.
pub type Row = Vec<String>;

impl Records {
    /// Each column with its value before and after. They are the same unless it `changes`.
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
