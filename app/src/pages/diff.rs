//! A diff's rows, unified or side by side.

use std::ops::Range;

use countersign_types::words::{counted, grouped};
use countersign_types::{Change, Hunk, Line, Mark};
use leptos::prelude::*;

use super::paging::{drawn_size, row_sized};
use super::words;
use crate::marks::{escaped, text};

/// The style sheet has the height of so many.
const ROWS_PER_BLOCK: usize = 50;
/// A browser takes longer over these than over the text.
const MARKUP_BYTES_PER_LINE: usize = 170;

/// A line or a piece of one, with the bytes that differ from its counterpart.
type Cell<'a> = (Line<'a>, Range<usize>);

pub struct Row<'a> {
    change: &'a Change,
    part: Part<'a>,
}

enum Part<'a> {
    /// So that a file with no lines has a row.
    Start,
    /// So many unchanged lines are left out.
    Gap(u64),
    Line(Cell<'a>),
    Pair(Option<Cell<'a>>, Option<Cell<'a>>),
}

pub fn rows(change: &Change, is_split: bool) -> impl Iterator<Item = Row<'_>> {
    let mut next = 1;
    let parts = change.hunks.iter().flat_map(move |hunk| {
        let (cells, gap) = (cells(hunk), hunk.old_start.saturating_sub(next));
        next = cells
            .iter()
            .rev()
            .find_map(|(line, _)| line.old)
            .map_or(hunk.old_start, |last| last + 1);
        let parts =
            if is_split { paired(cells) } else { cells.into_iter().map(Part::Line).collect() };
        (gap > 0).then_some(Part::Gap(gap)).into_iter().chain(parts)
    });
    [Part::Start].into_iter().chain(parts).map(move |part| Row { change, part })
}

fn cells(hunk: &Hunk) -> Vec<Cell<'_>> {
    let lines: Vec<_> = hunk.lines().collect();
    let marks = words::changed(&lines);
    let pieces = lines.into_iter().zip(marks).flat_map(
        |(Line { mark, mut old, mut new, text: whole }, changed)| {
            row_sized(whole).map(move |text| {
                let changed = if text.len() == whole.len() { changed.clone() } else { 0..0 };
                (Line { mark, old: old.take(), new: new.take(), text }, changed)
            })
        },
    );
    pieces.collect()
}

fn paired(cells: Vec<Cell<'_>>) -> Vec<Part<'_>> {
    let (mut left, mut right, mut side) = (Vec::new(), Vec::new(), Mark::Same);
    for cell in cells {
        side = if cell.0.mark == Mark::Unterminated { side } else { cell.0.mark };
        if side == Mark::Same {
            let level = left.len().max(right.len());
            left.resize(level, None);
            right.resize(level, None);
        }
        left.extend((side != Mark::Added).then(|| Some(cell.clone())));
        right.extend((side != Mark::Removed).then_some(Some(cell)));
    }
    let (level, mut left, mut right) =
        (left.len().max(right.len()), left.into_iter(), right.into_iter());
    (0..level).map(|_| Part::Pair(left.next().flatten(), right.next().flatten())).collect()
}

impl Row<'_> {
    pub fn size(&self) -> usize {
        let size = |(line, _): &Cell<'_>| MARKUP_BYTES_PER_LINE + drawn_size(line.text);
        match &self.part {
            Part::Start => drawn_size(&self.change.path),
            Part::Gap(_) => 0,
            Part::Line(cell) => size(cell),
            Part::Pair(left, right) => left.iter().chain(right).map(size).sum(),
        }
    }

    fn draw(&self) -> Option<AnyView> {
        let side = |cell: &Option<Cell<'_>>, is_old: bool| match cell {
            Some(cell) => line(cell, &[if is_old { cell.0.old } else { cell.0.new }]),
            None => view! { <div></div> }.into_any(),
        };
        Some(match &self.part {
            Part::Start => return None,
            Part::Gap(lines) => {
                view! { <div class="line gap">{counted(*lines, "unchanged line")}</div> }.into_any()
            }
            Part::Line(cell) => line(cell, &[cell.0.old, cell.0.new]),
            Part::Pair(left, right) => {
                view! { <div class="pair">{side(left, true)} {side(right, false)}</div> }.into_any()
            }
        })
    }
}

/// Each file folds under its name.
pub fn draw(rows: &[Row<'_>]) -> AnyView {
    let block = |rows: &[Row<'_>]| {
        let is_full = rows.len() == ROWS_PER_BLOCK;
        view! { <div class:block=is_full>{rows.iter().filter_map(Row::draw).collect_view()}</div> }
    };
    let file = |rows: &[Row<'_>]| {
        let Change { path, notes, added, removed, .. } = rows.first()?.change;
        let size =
            (added + removed > 0).then(|| format!("+{} −{}", grouped(*added), grouped(*removed)));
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
    rows.chunk_by(|_, next| !matches!(next.part, Part::Start))
        .filter_map(file)
        .collect_view()
        .into_any()
}

fn line((line, changed): &Cell<'_>, numbers: &[Option<u64>]) -> AnyView {
    let (class, sign) = match line.mark {
        Mark::Same => ("line", " "),
        Mark::Added => ("line added", "+"),
        Mark::Removed => ("line removed", "−"),
        Mark::Unterminated => {
            return view! { <div class="line gap">"No line feed at the end of the file"</div> }
                .into_any();
        }
    };
    let body =
        if line.mark == Mark::Same { line.text } else { line.text.trim_end_matches([' ', '\t']) };
    let trailing = line.text.strip_prefix(body).filter(|blank| !blank.is_empty());
    let trailing = trailing.map(|blank| view! { <span class="trailing">{blank.to_owned()}</span> });
    let marked = changed.start.min(body.len())..changed.end.min(body.len());
    let numbers = numbers.iter().map(|number| view! { <span class="number">{*number}</span> });
    view! {
        <div class=class>
            {numbers.collect_view()}
            <span class="mark">{sign}</span>
            <code>{marking(body, &[marked], &['\t'])} {trailing}</code>
        </div>
    }
    .into_any()
}

/// `whole`, with `stretches` of it marked.
pub fn marking(whole: &str, stretches: &[Range<usize>], keep: &[char]) -> AnyView {
    let (mut pieces, mut done) = (Vec::new(), 0);
    let piece = |range| escaped(whole.get(range).unwrap_or_default(), keep);
    for stretch in stretches.iter().filter(|it| !it.is_empty()) {
        pieces.extend([
            piece(done..stretch.start),
            view! { <mark>{piece(stretch.clone())}</mark> }.into_any(),
        ]);
        done = stretch.end;
    }
    let rest = piece(done..whole.len());
    if pieces.is_empty() { rest } else { (pieces, rest).into_any() }
}
