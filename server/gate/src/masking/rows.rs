//! Masks database rows, where a column's name can show that a value is a credential.

use std::collections::HashMap;
use std::io;

use countersign_connectors::Blobs;
use countersign_connectors::row_pages::{self, PageBuilder};
use countersign_core::resource::sql::inserted_texts;
use countersign_types::{Digest, TableChange};
use serde::Deserialize;
use serde_json::Value;

use super::{Masker, find_by_rules};

/// A sample value that the rules treat as a credential only under a name such as `password`.
/// Searching it under a column's name shows whether that name suggests a credential.
const SAMPLE_VALUE: &str = "Zx81kQp0Lm3vB7nT";

#[derive(Deserialize)]
struct QueryResult {
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
}

impl Masker {
    /// Learns the credentials in `text`, if it is an SQL `INSERT` statement.
    pub(super) fn learn_from_insert(&mut self, text: &str) {
        if text.trim_start().get(..6).is_some_and(|start| start.eq_ignore_ascii_case("insert")) {
            let texts = inserted_texts(text);
            self.learn_cells(texts.iter().map(|(column, text)| (column.as_str(), text.as_str())));
        }
    }

    /// Learns the credentials in `json`, if it is the result of an SQL query.
    pub(super) fn learn_from_query_result(&mut self, json: &str) {
        if json.starts_with(r#"{"columns":"#)
            && let Ok(QueryResult { columns, rows }) = serde_json::from_str(json)
        {
            let cells = rows.iter().flat_map(|row| columns.iter().zip(row));
            self.learn_cells(
                cells.filter_map(|(column, value)| Some((column.as_str(), value.as_str()?))),
            );
        }
    }

    fn learn_cells<'a>(&mut self, cells: impl Iterator<Item = (&'a str, &'a str)>) {
        self.learn_values(cells.flat_map(|(column, text)| {
            find_by_rules(Some(column), text).into_iter().filter_map(|span| text.get(span))
        }));
    }

    /// Masks each page of rows that contains a credential, and updates that page's hash in
    /// `tables`.
    pub fn mask_rows(&mut self, tables: &mut [TableChange], pages: &mut Blobs) -> io::Result<()> {
        let mut by_hash: HashMap<_, _> = pages.iter_mut().map(|page| (page.0, page)).collect();
        let mut replaced = HashMap::new();
        for table in tables {
            // A row has two values for each column that changes: the old one and the new one.
            let names = table.columns.iter().flat_map(|column| {
                let suggests_credential =
                    !find_by_rules(Some(&column.name), SAMPLE_VALUE).is_empty();
                let name = suggests_credential.then_some(column.name.as_str());
                std::iter::repeat_n(name, 1 + usize::from(column.changes))
            });
            let names: Vec<_> = names.collect();
            for (hash, _) in &mut table.pages {
                if let Some(page) = by_hash.remove(hash)
                    && let Some(masked) = self.mask_page(&page.1, &names)?
                {
                    replaced.insert(*hash, masked.0);
                    *page = masked;
                }
                *hash = replaced.get(hash).copied().unwrap_or(*hash);
            }
        }
        Ok(())
    }

    /// Returns the masked page with its hash, or `None` if there is nothing to mask. `names` has
    /// one item for each value of a row: the column's name, if it suggests a credential.
    fn mask_page(
        &mut self,
        stored: &[u8],
        names: &[Option<&str>],
    ) -> io::Result<Option<(Digest, Vec<u8>)>> {
        // One search of the whole text is much faster than one search per value, and usually finds
        // nothing.
        if names.iter().all(Option::is_none) {
            let text = row_pages::decode_text(stored)?.replace("\\\"", "\"");
            if self.find_spans(None, &text).is_empty() {
                return Ok(None);
            }
        }
        let mut page = PageBuilder::default();
        let mut is_changed = false;
        for mut row in row_pages::decode_rows(stored)? {
            for (literal, name) in row.iter_mut().zip(names) {
                let Some(text) =
                    literal.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''))
                else {
                    continue;
                };
                if let Some(masked) = self.replace(text, self.find_spans(*name, text)) {
                    (*literal, is_changed) = (format!("'{masked}'"), true);
                }
            }
            page.push(&row.iter().map(String::as_str).collect::<Vec<_>>())?;
        }
        is_changed.then(|| page.finish()).transpose()
    }
}
