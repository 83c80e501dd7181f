//! Pages of rows, as they are stored: JSON Lines, deflated, under their SHA-256.

use std::io::{self, Write};

use countersign_core::hash::sha256;
use countersign_types::{Digest, Preview, Row, RowVerb};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde_json::{Map, Value, json};

use crate::connector::Kept;

const ROWS_PER_PAGE: u64 = 500;
const MAX_VALIDATED_ROWS: u64 = 10_000;
const BYTES_PER_PAGE: usize = 128 << 10;

#[derive(Default)]
pub(crate) struct Page {
    text: Vec<u8>,
    pub rows: u64,
}

impl Page {
    /// Returns whether the page is now full.
    pub fn push(&mut self, row: &[&str]) -> io::Result<bool> {
        serde_json::to_writer(&mut self.text, row)?;
        self.text.push(b'\n');
        self.rows += 1;
        Ok(self.rows == ROWS_PER_PAGE || self.text.len() >= BYTES_PER_PAGE)
    }

    pub fn seal(self) -> io::Result<(Digest, Vec<u8>)> {
        let mut packer = DeflateEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&self.text)?;
        let mut bytes = packer.finish()?;
        bytes.shrink_to_fit();
        Ok((sha256(&bytes), bytes))
    }
}

pub(crate) fn rows(stored: &[u8]) -> Result<Vec<Row>, serde_json::Error> {
    let text = io::BufReader::new(DeflateDecoder::new(stored));
    serde_json::Deserializer::from_reader(text).into_iter().collect()
}

/// Returns a page's JSON Lines.
pub(crate) fn text(stored: &[u8]) -> io::Result<String> {
    io::read_to_string(DeflateDecoder::new(stored))
}

/// Every changed row, as validators get them. `None` if they are too many, or are not all known.
pub(crate) fn changed(preview: &Preview, pages: &Kept) -> Option<Value> {
    let count = preview.records.iter().map(|it| it.count).sum::<u64>();
    preview.count.as_ref().filter(|_| count <= MAX_VALIDATED_ROWS)?;
    let mut all = Vec::new();
    for records in &preview.records {
        for (hash, _) in &records.pages {
            for row in rows(&pages.iter().find(|(own, _)| own == hash)?.1).ok()? {
                let cell = |name: &String, literal| (name.clone(), value(literal));
                let (before, after): (Map<_, _>, Map<_, _>) = records
                    .cells(&row)
                    .map(|(it, before, after)| (cell(&it.name, before), cell(&it.name, after)))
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

/// What is neither null, a number nor plain text stays as SQL writes it.
fn value(literal: &str) -> Value {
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
        let values = ["NULL", "'NULL'", "'it''s'", "-5", "2.5", "'7'", "X'00'"].map(value);
        assert_eq!(json!(values), json!([null, "NULL", "it's", -5, 2.5, "7", "X'00'"]));
    }
}
