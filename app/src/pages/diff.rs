//! Renders a diff, unified or side by side.

use std::ops::Range;

use countersign_types::format::{format_count, format_number};
use countersign_types::{DiffLine, DiffLineKind, FileChange, Hunk};
use leptos::prelude::*;

use super::paging::{rendered_size, split_into_rows};
use super::word_diff;
use crate::widgets::{escaped, text};

/// How many rows make up one block. The style sheet assumes this number for a block's height.
const ROWS_PER_BLOCK: usize = 50;
/// The approximate size of the markup around one line. The markup costs a browser more time than
/// the text does.
const MARKUP_BYTES_PER_LINE: usize = 170;

/// A line, or a piece of a long line, with the byte range that differs from the matching old or new
/// line.
type DiffCell<'a> = (DiffLine<'a>, Range<usize>);

/// One displayed row of a diff. A long diff is split into pages by rows.
pub struct DiffRow<'a> {
    change: &'a FileChange,
    content: RowContent<'a>,
}

enum RowContent<'a> {
    /// The start of a file. This ensures that even a file with no lines has a row.
    FileStart,
    /// The number of unchanged lines that are left out here.
    Gap(u64),
    /// A line of a unified diff.
    Line(DiffCell<'a>),
    /// The old and the new side of a side-by-side diff.
    Pair(Option<DiffCell<'a>>, Option<DiffCell<'a>>),
}

/// Returns the rows for one file's change, side by side if `is_split`.
pub fn rows(change: &FileChange, is_split: bool) -> impl Iterator<Item = DiffRow<'_>> {
    let mut next_old_line = 1;
    let contents = change.hunks.iter().flat_map(move |hunk| {
        let cells = hunk_cells(hunk);
        let gap = hunk.old_start.saturating_sub(next_old_line);
        next_old_line = cells
            .iter()
            .rev()
            .find_map(|(line, _)| line.old_number)
            .map_or(hunk.old_start, |last| last + 1);
        let contents = if is_split {
            pair_cells(cells)
        } else {
            cells.into_iter().map(RowContent::Line).collect()
        };
        (gap > 0).then_some(RowContent::Gap(gap)).into_iter().chain(contents)
    });
    [RowContent::FileStart]
        .into_iter()
        .chain(contents)
        .map(move |content| DiffRow { change, content })
}

/// Returns the lines of `hunk` with their changed ranges. A very long line becomes several cells,
/// with no highlight.
fn hunk_cells(hunk: &Hunk) -> Vec<DiffCell<'_>> {
    let lines: Vec<_> = hunk.lines().collect();
    let changed_ranges = word_diff::changed_ranges(&lines);
    let mut cells = Vec::new();
    for (mut line, changed) in lines.into_iter().zip(changed_ranges) {
        for text in split_into_rows(line.text) {
            let changed = if text.len() == line.text.len() { changed.clone() } else { 0..0 };
            // Only the first piece of a line shows its numbers.
            let (old_number, new_number) = (line.old_number.take(), line.new_number.take());
            cells.push((DiffLine { kind: line.kind, old_number, new_number, text }, changed));
        }
    }
    cells
}

/// Arranges cells in two columns, with removed lines on the left and added lines on the right.
fn pair_cells(cells: Vec<DiffCell<'_>>) -> Vec<RowContent<'_>> {
    let (mut left, mut right) = (Vec::new(), Vec::new());
    let mut side = DiffLineKind::Unchanged;
    for cell in cells {
        side = if cell.0.kind == DiffLineKind::NoNewline { side } else { cell.0.kind };
        if side == DiffLineKind::Unchanged {
            let height = left.len().max(right.len());
            left.resize(height, None);
            right.resize(height, None);
        }
        left.extend((side != DiffLineKind::Added).then(|| Some(cell.clone())));
        right.extend((side != DiffLineKind::Removed).then_some(Some(cell)));
    }
    let height = left.len().max(right.len());
    let (mut left, mut right) = (left.into_iter(), right.into_iter());
    (0..height).map(|_| RowContent::Pair(left.next().flatten(), right.next().flatten())).collect()
}

impl DiffRow<'_> {
    /// Returns about how many bytes of HTML this row takes.
    pub fn rendered_size(&self) -> usize {
        let size = |(line, _): &DiffCell<'_>| MARKUP_BYTES_PER_LINE + rendered_size(line.text);
        match &self.content {
            RowContent::FileStart => rendered_size(&self.change.path),
            RowContent::Gap(_) => 0,
            RowContent::Line(cell) => size(cell),
            RowContent::Pair(left, right) => left.iter().chain(right).map(size).sum(),
        }
    }

    fn render(&self) -> Option<AnyView> {
        let side = |cell: &Option<DiffCell<'_>>, is_old: bool| match cell {
            Some(cell) => {
                render_line(cell, &[if is_old { cell.0.old_number } else { cell.0.new_number }])
            }
            None => view! { <div></div> }.into_any(),
        };
        Some(match &self.content {
            RowContent::FileStart => return None,
            RowContent::Gap(lines) => {
                view! { <div class="line gap">{format_count(*lines, "unchanged line")}</div> }
                    .into_any()
            }
            RowContent::Line(cell) => render_line(cell, &[cell.0.old_number, cell.0.new_number]),
            RowContent::Pair(left, right) => {
                view! { <div class="pair">{side(left, true)} {side(right, false)}</div> }.into_any()
            }
        })
    }
}

/// Renders `rows`, with each file in a collapsible section under its path.
pub fn render(rows: &[DiffRow<'_>]) -> AnyView {
    let block = |rows: &[DiffRow<'_>]| {
        let is_full = rows.len() == ROWS_PER_BLOCK;
        view! { <div class:block=is_full>{rows.iter().filter_map(DiffRow::render).collect_view()}</div> }
    };
    let file = |rows: &[DiffRow<'_>]| {
        let FileChange { path, notes, added, removed, .. } = rows.first()?.change;
        let size = (added + removed > 0)
            .then(|| format!("+{} −{}", format_number(*added), format_number(*removed)));
        let notes = size
            .iter()
            .chain(notes)
            .map(|note| view! { " " <span class="note">{text(note)}</span> });
        Some(view! {
            <details open>
                <summary class="file"><code>{text(path)}</code> {notes.collect_view()}</summary>
                {rows.chunks(ROWS_PER_BLOCK).map(block).collect_view()}
            </details>
        })
    };
    rows.chunk_by(|_, next| !matches!(next.content, RowContent::FileStart))
        .filter_map(file)
        .collect_view()
        .into_any()
}

fn render_line((line, changed): &DiffCell<'_>, numbers: &[Option<u64>]) -> AnyView {
    let (class, sign) = match line.kind {
        DiffLineKind::Unchanged => ("line", " "),
        DiffLineKind::Added => ("line added", "+"),
        DiffLineKind::Removed => ("line removed", "−"),
        DiffLineKind::NoNewline => {
            return view! { <div class="line gap">"No line feed at the end of the file"</div> }
                .into_any();
        }
    };
    let body = if line.kind == DiffLineKind::Unchanged {
        line.text
    } else {
        line.text.trim_end_matches([' ', '\t'])
    };
    let trailing = line.text.strip_prefix(body).filter(|blank| !blank.is_empty());
    let trailing = trailing.map(|blank| view! { <span class="trailing">{blank.to_owned()}</span> });
    let marked = changed.start.min(body.len())..changed.end.min(body.len());
    let numbers = numbers.iter().map(|number| view! { <span class="number">{*number}</span> });
    view! {
        <div class=class>
            {numbers.collect_view()}
            <span class="mark">{sign}</span>
            <code>{highlight(body, &[marked], &['\t'])} {trailing}</code>
        </div>
    }
    .into_any()
}

/// Renders `text` with `ranges` highlighted. Hidden characters are shown as escapes, except those
/// in `keep`.
pub fn highlight(text: &str, ranges: &[Range<usize>], keep: &[char]) -> AnyView {
    let mut pieces = Vec::new();
    let mut rendered_to = 0;
    let piece = |range| escaped(text.get(range).unwrap_or_default(), keep);
    for range in ranges.iter().filter(|range| !range.is_empty()) {
        pieces.extend([
            piece(rendered_to..range.start),
            view! { <mark>{piece(range.clone())}</mark> }.into_any(),
        ]);
        rendered_to = range.end;
    }
    let rest = piece(rendered_to..text.len());
    if pieces.is_empty() { rest } else { (pieces, rest).into_any() }
}
