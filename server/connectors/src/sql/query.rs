//! The result of a read-only query, up to the limits on its size.

use serde::Serialize;
use serde_json::Value;

const MAX_RESULT_BYTES: usize = 8 << 20;

/// The columns and rows that a query returns to the agent.
#[derive(Serialize)]
pub(super) struct QueryResult {
    pub columns: Vec<String>,
    rows: Vec<Vec<Value>>,
    max_rows: u64,
    /// Whether the query has more rows than these.
    truncated: bool,
    #[serde(skip)]
    bytes: usize,
}

impl QueryResult {
    pub fn new(max_rows: u64) -> Self {
        Self { columns: Vec::new(), rows: Vec::new(), max_rows, truncated: false, bytes: 0 }
    }

    /// Returns the approximate size of the values, in bytes.
    pub fn size(&self) -> usize {
        self.bytes.min(MAX_RESULT_BYTES)
    }

    /// Adds a row. Returns false, and marks the result as truncated, if the row does not fit.
    pub fn push(&mut self, row: Vec<Value>) -> bool {
        self.bytes += row
            .iter()
            .map(|value| value.as_str().map_or_else(|| value.to_string().len(), str::len))
            .sum::<usize>();
        self.truncated = self.rows.len() as u64 == self.max_rows || self.bytes > MAX_RESULT_BYTES;
        self.rows.extend((!self.truncated).then_some(row));
        !self.truncated
    }
}
