//! A query's answer, up to its cap.

use serde::Serialize;
use serde_json::Value;

const MAX_BYTES: usize = 8 << 20;

#[derive(Serialize)]
pub(super) struct Rows {
    pub columns: Vec<String>,
    rows: Vec<Vec<Value>>,
    max_rows: u64,
    /// The query has more rows than these.
    truncated: bool,
    #[serde(skip)]
    bytes: usize,
}

impl Rows {
    pub fn new(max_rows: u64) -> Self {
        Self { columns: Vec::new(), rows: Vec::new(), max_rows, truncated: false, bytes: 0 }
    }

    /// About how many bytes its values have.
    pub fn size(&self) -> usize {
        self.bytes.min(MAX_BYTES)
    }

    /// False if there is no room for it.
    pub fn push(&mut self, row: Vec<Value>) -> bool {
        self.bytes += row
            .iter()
            .map(|value| value.as_str().map_or_else(|| value.to_string().len(), str::len))
            .sum::<usize>();
        self.truncated = self.rows.len() as u64 == self.max_rows || self.bytes > MAX_BYTES;
        self.rows.extend((!self.truncated).then_some(row));
        !self.truncated
    }
}
