//! Long evidence comes in pages, so that nothing is cut off and no page is huge.

use countersign_types::escape::is_hidden;
use serde::Deserialize;

const ROWS_PER_PAGE: usize = 2000;
const BYTES_PER_PAGE: usize = 200_000;
const BYTES_PER_ROW: usize = 20_000;
const BYTES_PER_ESCAPE: usize = 32;

/// The queue's search, the layouts, and the page of each section from 1, as the address gives them.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Pages {
    #[serde(default)]
    pub q: String,
    #[serde(default)]
    pub grouped: bool,
    #[serde(default)]
    pub split: bool,
    pub asks: Option<usize>,
    pub facts: Option<usize>,
    pub changes: Option<usize>,
    pub rows: Option<usize>,
    /// The preview's lists share one number.
    pub lists: Option<usize>,
    pub lookup: Option<usize>,
    pub arguments: Option<usize>,
    pub resources: Option<usize>,
    pub supplied: Option<usize>,
    pub result: Option<usize>,
}

impl Pages {
    /// What goes along from one card to the next, as a query.
    pub fn carried(&self) -> String {
        let flag = |is_set| if is_set { "true" } else { "" };
        super::parts::query([
            ("q", self.q.as_str()),
            ("grouped", flag(self.grouped)),
            ("split", flag(self.split)),
        ])
    }
}

/// The rows of page `wanted` or, past the end, of the last, and how many pages there are.
pub fn page_of<T>(
    rows: impl Iterator<Item = T>,
    size: impl Fn(&T) -> usize,
    wanted: usize,
) -> (Vec<T>, usize) {
    let (mut shown, mut page, mut count, mut bytes) = (Vec::new(), 1, 0, 0);
    for row in rows {
        if count == ROWS_PER_PAGE || bytes >= BYTES_PER_PAGE {
            (page, count, bytes) = (page + 1, 0, 0);
            shown.truncate(if page <= wanted { 0 } else { usize::MAX });
        }
        (count, bytes) = (count + 1, bytes + size(&row));
        if page <= wanted.max(1) {
            shown.push(row);
        }
    }
    (shown, page)
}

/// `text` in pieces that each fit a row. There is always at least one.
pub fn row_sized(text: &str) -> impl Iterator<Item = &str> {
    let split = |text| str::split_at(text, str::floor_char_boundary(text, BYTES_PER_ROW));
    std::iter::successors(Some(split(text)), move |(_, rest)| {
        (!rest.is_empty()).then(|| split(rest))
    })
    .map(|(piece, _)| piece)
}

/// About how many bytes of the page `text` takes.
pub fn drawn_size(text: &str) -> usize {
    text.len() + BYTES_PER_ESCAPE * text.matches(|c| is_hidden(c) && c != '\n' && c != '\t').count()
}
