//! Splits long evidence into pages, so that nothing is cut off and no page is huge.

use countersign_types::escape::is_hidden;
use serde::Deserialize;

const MAX_ROWS_PER_PAGE: usize = 2000;
const MAX_BYTES_PER_PAGE: usize = 200_000;
const MAX_BYTES_PER_ROW: usize = 20_000;
/// The approximate size of the markup for one hidden character.
const BYTES_PER_ESCAPE: usize = 32;

/// The query string of the queue and of a card: the search, the layout, and which page of each
/// section to show. Pages are counted from 1.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct CardQuery {
    /// The text of the queue's search.
    #[serde(default)]
    pub q: String,
    /// Whether the queue is grouped by run.
    #[serde(default)]
    pub grouped: bool,
    /// Whether diffs are shown side by side.
    #[serde(default)]
    pub split: bool,
    /// The page of the section "What needs approval".
    pub asks: Option<usize>,
    pub facts: Option<usize>,
    pub changes: Option<usize>,
    pub rows: Option<usize>,
    /// The page of the preview's lists, which all share one page number.
    pub lists: Option<usize>,
    pub lookup: Option<usize>,
    pub arguments: Option<usize>,
    pub resources: Option<usize>,
    pub supplied: Option<usize>,
    pub result: Option<usize>,
}

impl CardQuery {
    /// Returns the part of the query string that carries over from one card to the next: the search
    /// and the layout.
    pub fn shared_query(&self) -> String {
        let flag = |is_set| if is_set { "true" } else { "" };
        super::elements::query_string([
            ("q", self.q.as_str()),
            ("grouped", flag(self.grouped)),
            ("split", flag(self.split)),
        ])
    }
}

/// Returns the rows of page `wanted`, and the number of pages. If `wanted` is past the end, the
/// rows are those of the last page.
pub fn paginate<T>(
    rows: impl Iterator<Item = T>,
    size: impl Fn(&T) -> usize,
    wanted: usize,
) -> (Vec<T>, usize) {
    let mut shown = Vec::new();
    let mut page = 1;
    let mut rows_on_page = 0;
    let mut bytes_on_page = 0;
    for row in rows {
        if rows_on_page == MAX_ROWS_PER_PAGE || bytes_on_page >= MAX_BYTES_PER_PAGE {
            page += 1;
            (rows_on_page, bytes_on_page) = (0, 0);
            if page <= wanted {
                shown.clear();
            }
        }
        rows_on_page += 1;
        bytes_on_page += size(&row);
        if page <= wanted.max(1) {
            shown.push(row);
        }
    }
    (shown, page)
}

/// Splits `text` into pieces that each fit in a row. There is always at least one piece.
pub fn split_into_rows(text: &str) -> impl Iterator<Item = &str> {
    let split = |text| str::split_at(text, str::floor_char_boundary(text, MAX_BYTES_PER_ROW));
    std::iter::successors(Some(split(text)), move |(_, rest)| {
        (!rest.is_empty()).then(|| split(rest))
    })
    .map(|(piece, _)| piece)
}

/// Returns about how many bytes of HTML `text` takes.
pub fn rendered_size(text: &str) -> usize {
    text.len() + BYTES_PER_ESCAPE * text.matches(|c| is_hidden(c) && c != '\n' && c != '\t').count()
}
