//! The diff, the arguments and all else that a card offers to read.

use countersign_types::view::{Card, Field};
use countersign_types::words::grouped;
use countersign_types::{List, Preview, Source};
use leptos::prelude::*;

use super::card::Setting;
use super::paging::{drawn_size, page_of, row_sized};
use super::{Pages, command, diff, records};
use crate::marks::{card_address, text};

/// A piece of a field's name and of its value.
struct Row<'a> {
    name: Option<&'a str>,
    value: &'a str,
    is_quoted: bool,
}

struct Section<'a> {
    card: &'a Card,
    pages: &'a Pages,
    title: &'a str,
    /// Its name in the address.
    key: &'static str,
    has_anchor: bool,
    page: Option<usize>,
    is_open: bool,
}

pub fn sections(card: &Card, setting: Setting, pages: &Pages) -> AnyView {
    let changes = card.preview.as_ref().map_or(&[][..], |preview| &preview.changes);
    // Where the gate measured, the diff is the evidence. Elsewhere the arguments are.
    let is_supplied = card.preview.as_ref().is_some_and(|it| it.source != Source::Measured);
    let lists = card.preview.as_ref().map_or(&[][..], |preview| &preview.lists);
    let is_unmeasured = (changes.is_empty() && lists.is_empty()) || is_supplied;
    let is_unmeasured =
        is_unmeasured || card.preview.as_ref().is_some_and(Preview::asks_for_go_ahead);
    // A secret can blot out evidence, and never another argument.
    let is_unmeasured = is_unmeasured || card.may_reveal.is_some();
    let title = if is_supplied { "What changes, as the caller has it" } else { "What changes" };
    let has_anchor = setting != Setting::Among;
    let section =
        |title, key, page, is_open| Section { card, pages, title, key, has_anchor, page, is_open };
    let list = |list: &List| {
        let items = list.items.iter().flat_map(|(name, value)| field_rows(name, value, false));
        Section { title: &list.title, has_anchor: false, ..section("", "lists", pages.lists, true) }
            .fields(items, &[])
    };
    let other_view = (has_anchor && changes.iter().any(|it| it.added > 0 && it.removed > 0)).then(|| {
        let other = Pages { split: !pages.split, ..pages.clone() };
        let href = card_address(card.id, &other.carried());
        view! { <a class="layout" href=href>{if pages.split { "Unified" } else { "Side by side" }}</a> }
    });
    let rows = changes.iter().flat_map(|change| diff::rows(change, pages.split));
    let diff = section(title, "changes", pages.changes, true)
        .draw(rows, diff::Row::size, |rows| (other_view, diff::draw(rows)).into_any());
    [
        section("What needs approval", "asks", pages.asks, true)
            .fields(resources(&card.at_issue), &[]),
        section("Facts, worked out by the gate", "facts", pages.facts, true)
            .fields(fields(&card.facts), &[]),
        Some(lists.iter().filter_map(list).collect_view().into_any()),
        Some(records::sections(card)),
        diff,
        section("The target, looked up by the gate", "lookup", pages.lookup, card.facts.is_empty())
            .fields(fields(&card.lookup), &[]),
        section("Arguments", "arguments", pages.arguments, is_unmeasured)
            .fields(fields(&card.arguments), &card.commands),
        section("Resources", "resources", pages.resources, false)
            .fields(resources(&card.resources), &[]),
        section("Preview supplied by the caller, unverified", "supplied", pages.supplied, true)
            .fields(fields(&card.supplied), &[]),
        section("Result", "result", pages.result, false).fields(fields(&card.result), &[]),
    ]
    .into_iter()
    .flatten()
    .collect_view()
    .into_any()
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
        name.or(piece).map(|_| Row { name, value: piece.unwrap_or_default(), is_quoted })
    })
}

impl Section<'_> {
    /// Any of `commands` is marked where a value has it.
    fn fields<'a>(
        &self,
        rows: impl Iterator<Item = Row<'a>>,
        commands: &[String],
    ) -> Option<AnyView> {
        let draw = |Row { name, value, is_quoted }: &Row<'_>| {
            let value = diff::marking(value, &command::stretches(value, commands), &['\n', '\t']);
            view! { <div class="field"><span>{name.map(text)}</span><code class:quoted=*is_quoted>{value}</code></div> }
        };
        let size = |row: &Row<'_>| row.name.map_or(0, drawn_size) + drawn_size(row.value);
        self.draw(rows, size, |rows| rows.iter().map(draw).collect_view().into_any())
    }

    fn draw<T>(
        &self,
        rows: impl Iterator<Item = T>,
        size: impl Fn(&T) -> usize,
        draw: impl FnOnce(&[T]) -> AnyView,
    ) -> Option<AnyView> {
        let mut rows = rows.peekable();
        rows.peek()?;
        let (key, page) = (self.key, self.page.unwrap_or(1));
        let (shown, last) = page_of(rows, size, page);
        // Lists share a number, and a short one has only its first page.
        let page = page.clamp(1, last);
        let link = |label: &'static str, to: usize| {
            let carried =
                Some(self.pages.carried()).filter(|it| !it.is_empty()).map(|it| format!("&{it}"));
            let href = format!(
                "/actions/{}?{key}={to}{}#{key}",
                self.card.id,
                carried.unwrap_or_default()
            );
            ((1..=last).contains(&to) && to != page).then(|| view! { <a href=href>{label}</a> })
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
        let section = view! {
            <details class="evidence" id=self.has_anchor.then_some(key) open=self.is_open || self.page.is_some()>
                <summary>{self.title.to_owned()}</summary>
                {draw(&shown)}
                {pager}
            </details>
        };
        Some(section.into_any())
    }
}
