//! The rows that an action changes: a table for each way in which they do.

use countersign_types::view::{Card, Rows};
use countersign_types::words::{counted, grouped};
use countersign_types::{ActionId, Column, Records, RowVerb};
use leptos::prelude::*;

use crate::marks::{escaped, text};

pub fn sections(card: &Card) -> AnyView {
    let mut first = 1;
    let section = |(records, rows): (&Records, &Rows)| {
        first += records.pages.len();
        section(card.id, records, rows, first - records.pages.len())
    };
    let all = card.preview.iter().flat_map(|preview| &preview.records);
    all.zip(&card.rows).map(section).collect_view().into_any()
}

/// `first` is the number of its first page among all of the card's.
fn section(id: ActionId, records: &Records, rows: &Rows, first: usize) -> AnyView {
    let (verb, class) = match records.verb {
        RowVerb::Delete => ("deleted from ", "rows removed"),
        RowVerb::Update => ("updated in ", "rows"),
        RowVerb::Insert => ("inserted into ", "rows added"),
    };
    let changed: Vec<_> =
        records.columns.iter().filter(|it| it.changes).map(|it| it.name.as_str()).collect();
    let fields = (records.verb == RowVerb::Update).then(|| {
        if changed.is_empty() { "no value changes".to_owned() } else { changed.join(", ") }
    });
    let cause = records.is_indirect.then(|| "by a cascade or a trigger".to_owned());
    let notes: Vec<_> = fields.into_iter().chain(cause).collect();
    let line = |row| view! { <tr>{records.cells(row).map(cell).collect_view()}</tr> };
    let table = (!rows.shown.is_empty()).then(|| {
        view! {
            <div class=class role="group" tabindex="0" aria-label=format!("Rows {verb}{}", records.table)>
                <table>
                    <thead><tr>{records.columns.iter().map(heading).collect_view()}</tr></thead>
                    <tbody>{rows.shown.iter().map(line).collect_view()}</tbody>
                </table>
            </div>
        }
    });
    view! {
        <details class="evidence" id=format!("rows-{first}") open>
            <summary>
                {format!("{} {verb}", counted(records.count, "row"))} <code>{text(&records.table)}</code> " "
                <span class="note">{text(&notes.join(" · "))}</span>
            </summary>
            {table}
            {pager(id, records, rows, first)}
        </details>
    }
    .into_any()
}

fn heading(column: &Column) -> impl IntoView + use<> {
    let formula = column.formula.as_ref().map(|formula| view! { <span class="note">"made at commit by " <code>{text(formula)}</code></span> });
    view! { <th scope="col">{text(&column.name)} {formula}</th> }
}

fn cell((column, before, after): (&Column, &str, &str)) -> AnyView {
    let value = |literal| escaped(literal, &['\n', '\t']);
    let new = || match column.formula {
        Some(_) => view! { <i>"such as " {value(after)}</i> }.into_any(),
        None => value(after),
    };
    match column.changes && (before != after || column.formula.is_some()) {
        true => view! { <td><del>{value(before)}</del> " → " <ins>{new()}</ins></td> }.into_any(),
        false => view! { <td>{new()}</td> }.into_any(),
    }
}

fn pager(
    id: ActionId,
    records: &Records,
    rows: &Rows,
    first: usize,
) -> Option<impl IntoView + use<>> {
    let (shown, last) = (rows.shown.len() as u64, first + records.pages.len() - 1);
    let link = |label: &'static str, to: usize| {
        ((first..=last).contains(&to) && Some(to) != rows.page)
            .then(|| view! { <a href=format!("/actions/{id}?rows={to}#rows-{first}")>{label}</a> })
    };
    let before: u64 =
        records.pages.iter().take(rows.page.unwrap_or(first) - first).map(|(_, rows)| rows).sum();
    let links = match rows.page {
        None => vec![link("Read them all", first)],
        Some(page) => vec![
            link("First", first),
            link("Previous", page - 1),
            link("Next", page + 1),
            link("Last", last),
        ],
    };
    let place = match shown {
        0 => "These rows are not shown here.".to_owned(),
        _ => format!(
            "These are rows {} to {} of {}.",
            grouped(before + 1),
            grouped(before + shown),
            grouped(records.count)
        ),
    };
    (shown < records.count).then(|| view! { <p class="pager"><strong>{place}</strong> {links}</p> })
}
