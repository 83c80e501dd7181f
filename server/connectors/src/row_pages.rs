//! Encodes and decodes the pages of rows in a preview. A page is stored as deflated JSON Lines,
//! under its SHA-256 hash.

use std::io::{self, Write};

use countersign_core::hash::sha256;
use countersign_types::{Digest, Preview, Row, RowVerb};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde_json::{Map, Value, json};

use crate::Blobs;

const MAX_ROWS_PER_PAGE: u64 = 500;
const MAX_VALIDATED_ROWS: u64 = 10_000;
/// A page is full once its text reaches this size.
const FULL_PAGE_BYTES: usize = 128 << 10;

/// A page of rows that is being filled.
#[derive(Default)]
pub struct PageBuilder {
    text: Vec<u8>,
    pub rows: u64,
}

impl PageBuilder {
    /// Adds a row, and returns whether the page is now full.
    pub fn push(&mut self, row: &[&str]) -> io::Result<bool> {
        serde_json::to_writer(&mut self.text, row)?;
        self.text.push(b'\n');
        self.rows += 1;
        Ok(self.rows == MAX_ROWS_PER_PAGE || self.text.len() >= FULL_PAGE_BYTES)
    }

    /// Compresses the page, and returns its hash and its bytes.
    pub fn finish(self) -> io::Result<(Digest, Vec<u8>)> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&self.text)?;
        let mut bytes = encoder.finish()?;
        bytes.shrink_to_fit();
        Ok((sha256(&bytes), bytes))
    }
}

pub fn decode_rows(stored: &[u8]) -> Result<Vec<Row>, serde_json::Error> {
    let text = io::BufReader::new(DeflateDecoder::new(stored));
    serde_json::Deserializer::from_reader(text).into_iter().collect()
}

/// Returns the JSON Lines of a stored page.
pub fn decode_text(stored: &[u8]) -> io::Result<String> {
    io::read_to_string(DeflateDecoder::new(stored))
}

/// Returns every changed row, in the form that validators get. Returns `None` if there are too many
/// rows, or if some are not known.
pub fn changed_rows(preview: &Preview, pages: &Blobs) -> Option<Value> {
    let count = preview.table_changes.iter().map(|records| records.count).sum::<u64>();
    preview.count.as_ref().filter(|_| count <= MAX_VALIDATED_ROWS)?;
    let mut all = Vec::new();
    for records in &preview.table_changes {
        for (hash, _) in &records.pages {
            for row in
                decode_rows(&pages.iter().find(|(page_hash, _)| page_hash == hash)?.1).ok()?
            {
                let cell = |name: &String, literal| (name.clone(), literal_to_json(literal));
                let (before, after): (Map<_, _>, Map<_, _>) = records
                    .cells(&row)
                    .map(|(column, before, after)| {
                        (cell(&column.name, before), cell(&column.name, after))
                    })
                    .unzip();
                let (before, after) = (
                    (records.verb != RowVerb::Insert).then_some(before),
                    (records.verb != RowVerb::Delete).then_some(after),
                );
                all.push(json!({ "table": records.table, "verb": records.verb, "before": before, "after": after }));
            }
        }
    }
    (all.len() as u64 == count).then_some(all.into())
}

/// Converts an SQL literal to JSON. A literal that is not null, a number or plain text stays a
/// string in SQL's notation.
fn literal_to_json(literal: &str) -> Value {
    match literal.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(text) => text.replace("''", "'").into(),
        None if literal == "NULL" => Value::Null,
        None => literal.parse().map_or(literal.into(), Value::Number),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_become_values() {
        let values =
            ["NULL", "'NULL'", "'it''s'", "-5", "2.5", "'7'", "X'00'"].map(literal_to_json);
        assert_eq!(json!(values), json!([null, "NULL", "it's", -5, 2.5, "7", "X'00'"]));
    }
}
