//! The database rows that an action changes. Each table and kind of change has its own section.

use countersign_types::format::{format_count, format_number};
use countersign_types::view::{Card, VisibleRows};
use countersign_types::{ActionId, Column, RowVerb, TableChange};
use leptos::prelude::*;

use crate::widgets::{escaped, text};

pub fn sections(card: &Card) -> AnyView {
    let mut next_page = 1;
    let section = |(change, rows): (&TableChange, &VisibleRows)| {
        next_page += change.pages.len();
        table_section(card.id, change, rows, next_page - change.pages.len())
    };
    let all = card.preview.iter().flat_map(|preview| &preview.table_changes);
    all.zip(&card.rows).map(section).collect_view().into_any()
}

/// Renders the changed rows of one table. `first_page` is the number of its first page, counted
/// over all of the card's tables.
fn table_section(
    id: ActionId,
    change: &TableChange,
    rows: &VisibleRows,
    first_page: usize,
) -> AnyView {
    let (verb, class) = match change.verb {
        RowVerb::Delete => ("deleted from ", "rows removed"),
        RowVerb::Update => ("updated in ", "rows"),
        RowVerb::Insert => ("inserted into ", "rows added"),
    };
    let changed: Vec<_> = change
        .columns
        .iter()
        .filter(|column| column.changes)
        .map(|column| column.name.as_str())
        .collect();
    let fields = (change.verb == RowVerb::Update).then(|| {
        if changed.is_empty() { "no value changes".to_owned() } else { changed.join(", ") }
    });
    let cause = change.is_indirect.then(|| "by a cascade or a trigger".to_owned());
    let notes: Vec<_> = fields.into_iter().chain(cause).collect();
    let table_row = |row| view! { <tr>{change.cells(row).map(|(column, before, after)| cell(column, before, after)).collect_view()}</tr> };
    let table = (!rows.shown.is_empty()).then(|| {
        view! {
            <div class=class role="group" tabindex="0" aria-label=format!("Rows {verb}{}", change.table)>
                <table>
                    <thead><tr>{change.columns.iter().map(column_heading).collect_view()}</tr></thead>
                    <tbody>{rows.shown.iter().map(table_row).collect_view()}</tbody>
                </table>
            </div>
        }
    });
    view! {
        <details class="evidence" id=format!("rows-{first_page}") open>
            <summary>
                {format!("{} {verb}", format_count(change.count, "row"))} <code>{text(&change.table)}</code> " "
                <span class="note">{text(&notes.join(" · "))}</span>
            </summary>
            {table}
            {pager(id, change, rows, first_page)}
        </details>
    }
    .into_any()
}

fn column_heading(column: &Column) -> impl IntoView + use<> {
    let formula = column.formula.as_ref().map(|formula| view! { <span class="note">"computed at commit by " <code>{text(formula)}</code></span> });
    view! { <th scope="col">{text(&column.name)} {formula}</th> }
}

/// Renders one value, or the old and the new value if it changes.
fn cell(column: &Column, before: &str, after: &str) -> AnyView {
    let value = |literal| escaped(literal, &['\n', '\t']);
    let new = || match column.formula {
        Some(_) => view! { <i>"such as " {value(after)}</i> }.into_any(),
        None => value(after),
    };
    if column.changes && (before != after || column.formula.is_some()) {
        view! { <td><del>{value(before)}</del> " → " <ins>{new()}</ins></td> }.into_any()
    } else {
        view! { <td>{new()}</td> }.into_any()
    }
}

/// Renders which rows are in view, with links to the other pages. Returns `None` if all rows are
/// shown.
fn pager(
    id: ActionId,
    change: &TableChange,
    rows: &VisibleRows,
    first_page: usize,
) -> Option<impl IntoView + use<>> {
    let shown = rows.shown.len() as u64;
    let last = first_page + change.pages.len() - 1;
    let link = |label: &'static str, to: usize| {
        ((first_page..=last).contains(&to) && Some(to) != rows.page).then(
            || view! { <a href=format!("/actions/{id}?rows={to}#rows-{first_page}")>{label}</a> },
        )
    };
    let before: u64 = change
        .pages
        .iter()
        .take(rows.page.unwrap_or(first_page) - first_page)
        .map(|(_, rows)| rows)
        .sum();
    let links = match rows.page {
        None => vec![link("Read them all", first_page)],
        Some(page) => vec![
            link("First", first_page),
            link("Previous", page - 1),
            link("Next", page + 1),
            link("Last", last),
        ],
    };
    let position = match shown {
        0 => "These rows are not shown here.".to_owned(),
        _ => format!(
            "These are rows {} to {} of {}.",
            format_number(before + 1),
            format_number(before + shown),
            format_number(change.count)
        ),
    };
    (shown < change.count)
        .then(|| view! { <p class="pager"><strong>{position}</strong> {links}</p> })
}
