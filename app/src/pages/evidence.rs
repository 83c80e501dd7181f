//! The diff, the arguments and all else that a card offers to read.

use std::ops::Range;

use countersign_types::view::{Card, Field};
use countersign_types::words::grouped;
use countersign_types::{ActionId, Change, Line, List, Mark, Source};
use leptos::prelude::*;

use super::paging::{drawn_size, page_of, row_sized};
use super::{Pages, records, words};
use crate::marks::{escaped, text};

enum Row<'a> {
    File(&'a Change),
    /// Unchanged lines that are left out.
    Gap,
    /// With the bytes that differ from its counterpart.
    Line(Line<'a>, Range<usize>),
    /// A piece of a field's name and of its value.
    Field {
        name: Option<&'a str>,
        value: &'a str,
        is_quoted: bool,
    },
}

struct Section<'a> {
    title: &'a str,
    /// Its name in the address.
    key: &'static str,
    page: Option<usize>,
    is_open: bool,
}

pub fn sections(card: &Card, pages: &Pages) -> AnyView {
    let changes = card.preview.as_ref().map_or(&[][..], |preview| &preview.changes);
    // Where the gate measured, the diff is the evidence. Elsewhere the arguments are.
    let is_supplied = card.preview.as_ref().is_some_and(|it| it.source != Source::Measured);
    let lists = card.preview.as_ref().map_or(&[][..], |preview| &preview.lists);
    let is_unmeasured = (changes.is_empty() && lists.is_empty()) || is_supplied;
    let title = if is_supplied { "What changes, as the caller has it" } else { "What changes" };
    let section = |title, key, page, is_open| Section { title, key, page, is_open };
    let list = |list: &List| {
        let items = list.items.iter().flat_map(|(name, value)| field_rows(name, value, false));
        Section { title: &list.title, key: "lists", page: pages.lists, is_open: true }
            .draw(card.id, items)
    };
    [
        section("What needs approval", "asks", pages.asks, true)
            .draw(card.id, resources(&card.at_issue)),
        section("Facts, worked out by the gate", "facts", pages.facts, true)
            .draw(card.id, fields(&card.facts)),
        Some(lists.iter().filter_map(list).collect_view().into_any()),
        Some(records::sections(card)),
        section(title, "changes", pages.changes, true)
            .draw(card.id, changes.iter().flat_map(change_rows)),
        section("The target, looked up by the gate", "lookup", pages.lookup, card.facts.is_empty())
            .draw(card.id, fields(&card.lookup)),
        section("Arguments", "arguments", pages.arguments, is_unmeasured)
            .draw(card.id, fields(&card.arguments)),
        section("Resources", "resources", pages.resources, false)
            .draw(card.id, resources(&card.resources)),
        section("Preview supplied by the caller, unverified", "supplied", pages.supplied, true)
            .draw(card.id, fields(&card.supplied)),
        section("Result", "result", pages.result, false).draw(card.id, fields(&card.result)),
    ]
    .into_iter()
    .flatten()
    .collect_view()
    .into_any()
}

fn change_rows(change: &Change) -> impl Iterator<Item = Row<'_>> {
    let hunks = change.hunks.iter().flat_map(|hunk| {
        let lines: Vec<_> = hunk.lines().collect();
        let marks = words::changed(&lines);
        let lines = lines.into_iter().zip(marks).flat_map(
            |(Line { mark, mut old, mut new, text: whole }, changed)| {
                row_sized(whole).map(move |text| {
                    let changed = if text.len() == whole.len() { changed.clone() } else { 0..0 };
                    Row::Line(Line { mark, old: old.take(), new: new.take(), text }, changed)
                })
            },
        );
        (hunk.old_start > 1).then_some(Row::Gap).into_iter().chain(lines)
    });
    [Row::File(change)].into_iter().chain(hunks)
}

fn resources(names: &[String]) -> impl Iterator<Item = Row<'_>> {
    let named = names.iter().map(|name| name.split_once(':').unwrap_or_default());
    named.flat_map(|(kind, name)| field_rows(kind, name, false))
}

fn fields(fields: &[Field]) -> impl Iterator<Item = Row<'_>> {
    fields.iter().flat_map(|field| field_rows(&field.name, &field.value, field.is_text))
}

fn field_rows<'a>(name: &'a str, value: &'a str, is_text: bool) -> impl Iterator<Item = Row<'a>> {
    let (mut names, mut values) = (row_sized(name), row_sized(value));
    std::iter::from_fn(move || {
        let (name, piece) = (names.next(), values.next());
        // Quotes tell `"5"` from `5`, and show spaces at the ends.
        let is_quoted = is_text && piece.is_some_and(|piece| piece.len() == value.len());
        name.or(piece).map(|_| Row::Field { name, value: piece.unwrap_or_default(), is_quoted })
    })
}

impl Section<'_> {
    fn draw<'a>(&self, id: ActionId, rows: impl Iterator<Item = Row<'a>>) -> Option<AnyView> {
        let mut rows = rows.peekable();
        rows.peek()?;
        let (key, page) = (self.key, self.page.unwrap_or(1));
        let (shown, last) = page_of(rows, Row::size, page);
        // Lists share a number, and a short one has only its first page.
        let page = page.clamp(1, last);
        let link = |label: &'static str, to: usize| {
            ((1..=last).contains(&to) && to != page)
                .then(|| view! { <a href=format!("/actions/{id}?{key}={to}#{key}")>{label}</a> })
        };
        let pager = (last > 1).then(|| {
            view! {
                <p class="pager">
                    <strong>{format!("This is page {} of {}.", grouped(page as u64), grouped(last as u64))}</strong>
                    {link("First", 1)} {link("Previous", page.saturating_sub(1))}
                    {link("Next", page.saturating_add(1))} {link("Last", last)}
                </p>
            }
        });
        let rows = shown.iter().map(Row::draw).collect_view();
        let section = view! {
            <details class="evidence" id=(key != "lists").then_some(key) open=self.is_open || self.page.is_some()>
                <summary>{self.title.to_owned()}</summary>
                {rows}
                {pager}
            </details>
        };
        Some(section.into_any())
    }
}

impl Row<'_> {
    fn size(&self) -> usize {
        match self {
            Self::File(change) => drawn_size(&change.path),
            Self::Gap => 0,
            Self::Line(line, _) => drawn_size(line.text),
            Self::Field { name, value, .. } => name.map_or(0, drawn_size) + drawn_size(value),
        }
    }

    fn draw(&self) -> AnyView {
        match self {
            Self::File(change) => {
                let notes = change
                    .notes
                    .iter()
                    .map(|note| view! { <span class="note">{text(note)}</span> });
                view! { <div class="file"><code>{text(&change.path)}</code> {notes.collect_view()}</div> }.into_any()
            }
            Self::Gap => view! { <div class="line gap">"Unchanged lines"</div> }.into_any(),
            Self::Line(line, changed) => draw_line(line, changed),
            Self::Field { name, value, is_quoted } => view! {
                <div class="field">
                    <span>{name.map(text)}</span>
                    <code class:quoted=*is_quoted>{escaped(value, &['\n', '\t'])}</code>
                </div>
            }
            .into_any(),
        }
    }
}

fn draw_line(line: &Line<'_>, changed: &Range<usize>) -> AnyView {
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
    let (rest, after) = body.split_at(changed.end.min(body.len()));
    let (before, words) = rest.split_at(changed.start.min(rest.len()));
    let body = match words {
        "" => escaped(body, &['\t']),
        _ => view! { {escaped(before, &['\t'])}<mark>{escaped(words, &['\t'])}</mark>{escaped(after, &['\t'])} }.into_any(),
    };
    view! {
        <div class=class>
            <span class="number">{line.old}</span>
            <span class="number">{line.new}</span>
            <span class="mark">{sign}</span>
            <code>{body} {trailing}</code>
        </div>
    }
    .into_any()
}
