//! Pages of rows, as they are stored: JSON Lines, deflated, under their SHA-256.

use std::io::{self, Write};

use countersign_core::hash::sha256;
use countersign_types::{Digest, Row};
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

const ROWS_PER_PAGE: u64 = 500;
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
