//! The evidence on a card: the diff, the arguments, and the other collapsible sections.

use countersign_types::format::format_number;
use countersign_types::view::{Card, Field};
use countersign_types::{Preview, PreviewList, PreviewSource, ResourceKind, ResourceName};
use leptos::prelude::*;

use super::card::CardPlacement;
use super::paging::{paginate, rendered_size, split_into_rows};
use super::{CardQuery, command_ranges, diff, table_changes};
use crate::widgets::{card_url, text};

/// One displayed row of a field. A very long name or value takes several rows.
struct FieldRow<'a> {
    name: Option<&'a str>,
    value: &'a str,
    is_quoted: bool,
}

/// One collapsible section of evidence, which is split into pages if it is long.
struct EvidenceSection<'a> {
    card: &'a Card,
    query: &'a CardQuery,
    title: &'a str,
    /// The section's name in the URL, as a query parameter and as an anchor.
    key: &'static str,
    has_anchor: bool,
    /// The page that the URL asks for, counted from 1.
    page: Option<usize>,
    is_open: bool,
}

/// Renders every section of evidence that the card has content for.
pub fn sections(card: &Card, placement: CardPlacement, query: &CardQuery) -> AnyView {
    let changes = card.preview.as_ref().map_or(&[][..], |preview| &preview.changes);
    // If the gate measured the change, the diff is the evidence. Otherwise the arguments are, so
    // their section starts open.
    let is_supplied =
        card.preview.as_ref().is_some_and(|preview| preview.source != PreviewSource::Measured);
    let lists = card.preview.as_ref().map_or(&[][..], |preview| &preview.lists);
    let opens_arguments = (changes.is_empty() && lists.is_empty())
        || is_supplied
        || card.preview.as_ref().is_some_and(Preview::asks_for_go_ahead)
        // Redacting a secret can hide part of the evidence, but never another argument.
        || card.may_reveal.is_some();
    let title = if is_supplied { "What changes, according to the caller" } else { "What changes" };
    let has_anchor = placement != CardPlacement::InBatch;
    let section = |title, key, page, is_open| EvidenceSection {
        card,
        query,
        title,
        key,
        has_anchor,
        page,
        is_open,
    };
    let list = |list: &PreviewList| {
        let items = list.items.iter().flat_map(|(name, value)| field_rows(name, value, false));
        EvidenceSection {
            title: &list.title,
            has_anchor: false,
            ..section("", "lists", query.lists, true)
        }
        .render_fields(items, &[])
    };
    let layout_link = (has_anchor && changes.iter().any(|change| change.added > 0 && change.removed > 0)).then(|| {
        let other = CardQuery { split: !query.split, ..query.clone() };
        let href = card_url(card.id, &other.shared_query());
        view! { <a class="layout" href=href>{if query.split { "Unified" } else { "Side by side" }}</a> }
    });
    let rows = changes.iter().flat_map(|change| diff::rows(change, query.split));
    let diff = section(title, "changes", query.changes, true).render(
        rows,
        diff::DiffRow::rendered_size,
        |rows| (layout_link, diff::render(rows)).into_any(),
    );
    [
        section("What needs approval", "asks", query.asks, true)
            .render_fields(resource_rows(&card.needing_approval), &[]),
        section("Facts, worked out by the gate", "facts", query.facts, true)
            .render_fields(rows_of_fields(&card.facts), &[]),
        Some(lists.iter().filter_map(list).collect_view().into_any()),
        Some(table_changes::sections(card)),
        diff,
        section("The target, looked up by the gate", "lookup", query.lookup, card.facts.is_empty())
            .render_fields(rows_of_fields(&card.lookup), &[]),
        section("Arguments", "arguments", query.arguments, opens_arguments)
            .render_fields(rows_of_fields(&card.arguments), &card.commands),
        section("Resources", "resources", query.resources, false)
            .render_fields(resource_rows(&card.resources), &[]),
        section("Preview supplied by the caller, unverified", "supplied", query.supplied, true)
            .render_fields(rows_of_fields(&card.supplied), &[]),
        section("Result", "result", query.result, false)
            .render_fields(rows_of_fields(&card.result), &[]),
    ]
    .into_iter()
    .flatten()
    .collect_view()
    .into_any()
}

fn resource_rows(names: &[ResourceName]) -> impl Iterator<Item = FieldRow<'_>> {
    names.iter().flat_map(|name| {
        let kind = name.kind().map_or("", ResourceKind::as_str);
        field_rows(kind, name.text(), false)
    })
}

fn rows_of_fields(fields: &[Field]) -> impl Iterator<Item = FieldRow<'_>> {
    fields.iter().flat_map(|field| field_rows(&field.name, &field.value, field.is_text))
}

/// Splits one field into rows that each fit the size limit.
fn field_rows<'a>(
    name: &'a str,
    value: &'a str,
    is_text: bool,
) -> impl Iterator<Item = FieldRow<'a>> {
    let mut names = split_into_rows(name);
    let mut values = split_into_rows(value);
    std::iter::from_fn(move || {
        let name = names.next();
        let piece = values.next();
        // Quotes distinguish `"5"` from `5`, and make leading and trailing spaces visible.
        let is_quoted = is_text && piece.is_some_and(|piece| piece.len() == value.len());
        name.or(piece).map(|_| FieldRow { name, value: piece.unwrap_or_default(), is_quoted })
    })
}

impl EvidenceSection<'_> {
    /// Renders the section as a list of fields. Any of `commands` that occurs in a value is
    /// highlighted.
    fn render_fields<'a>(
        &self,
        rows: impl Iterator<Item = FieldRow<'a>>,
        commands: &[String],
    ) -> Option<AnyView> {
        let render_row = |FieldRow { name, value, is_quoted }: &FieldRow<'_>| {
            let value = diff::highlight(
                value,
                &command_ranges::find_ranges(value, commands),
                &['\n', '\t'],
            );
            view! { <div class="field"><span>{name.map(text)}</span><code class:quoted=*is_quoted>{value}</code></div> }
        };
        let size =
            |row: &FieldRow<'_>| row.name.map_or(0, rendered_size) + rendered_size(row.value);
        self.render(rows, size, |rows| rows.iter().map(render_row).collect_view().into_any())
    }

    /// Renders the requested page of `rows`, with links to the other pages. Returns `None` if there
    /// are no rows.
    fn render<T>(
        &self,
        rows: impl Iterator<Item = T>,
        size: impl Fn(&T) -> usize,
        render_rows: impl FnOnce(&[T]) -> AnyView,
    ) -> Option<AnyView> {
        let mut rows = rows.peekable();
        rows.peek()?;
        let key = self.key;
        let page = self.page.unwrap_or(1);
        let (shown, last) = paginate(rows, size, page);
        // All of the preview's lists share one page number, so a short list may not have the
        // requested page.
        let page = page.clamp(1, last);
        let link = |label: &'static str, to: usize| {
            let shared = Some(self.query.shared_query())
                .filter(|query| !query.is_empty())
                .map(|query| format!("&{query}"));
            let href =
                format!("/actions/{}?{key}={to}{}#{key}", self.card.id, shared.unwrap_or_default());
            ((1..=last).contains(&to) && to != page).then(|| view! { <a href=href>{label}</a> })
        };
        let pager = (last > 1).then(|| {
            view! {
                <p class="pager">
                    <strong>{format!("This is page {} of {}.", format_number(page as u64), format_number(last as u64))}</strong>
                    {link("First", 1)} {link("Previous", page.saturating_sub(1))}
                    {link("Next", page.saturating_add(1))} {link("Last", last)}
                </p>
            }
        });
        let section = view! {
            <details class="evidence" id=self.has_anchor.then_some(key) open=self.is_open || self.page.is_some()>
                <summary>{self.title.to_owned()}</summary>
                {render_rows(&shown)}
                {pager}
            </details>
        };
        Some(section.into_any())
    }
}
