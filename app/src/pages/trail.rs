//! A search of the audit trail.

use countersign_types::audit::{Filter, Trail, TrailRow};
use countersign_types::words::grouped;
use countersign_types::{Facet, Format, Status};
use leptos::prelude::*;

use super::parts::{hidden, input, query, select, status, table, with_code};
use crate::marks::{address, status_name, text};

const FIELDS: [(Facet, &str); 6] = [
    (Facet::Run, "Run"),
    (Facet::Agent, "Agent"),
    (Facet::Role, "Role"),
    (Facet::Person, "Person"),
    (Facet::Tool, "Tool"),
    (Facet::Resource, "Resource"),
];
const EVENTS: [(&str, &str); 13] = [
    ("", "Anything"),
    ("call", "Any call"),
    ("write", "Any write"),
    ("allowed", "Allowed unasked"),
    ("granted", "Under a grant"),
    ("refuted", "Sent back by a validator"),
    ("overruled", "Overruled"),
    ("quarantined", "Quarantined"),
    ("hasty", "Approved hastily"),
    ("policy", "Policy versions"),
    ("person", "People"),
    ("freeze", "Freezes"),
    ("alert", "Alerts"),
];
const FORMATS: [(Format, &str); 4] = [
    (Format::Csv, "CSV"),
    (Format::Jsonl, "JSON Lines"),
    (Format::Ocsf, "OCSF"),
    (Format::Receipts, "Receipts"),
];

/// The address at `path` of what `filter` finds.
pub fn link(path: &str, filter: &Filter, more: &[(&str, &str)]) -> String {
    let terms = filter.terms.iter().map(|(facet, value)| (facet.as_str(), value.as_str()));
    let period = [("since", &*filter.since), ("until", &filter.until), ("tz", &filter.zone)];
    address(path, &query(terms.chain(period).chain(more.iter().copied())))
}

pub fn page(Trail { filter, period, found, rows, older, fault }: &Trail) -> AnyView {
    let exports = FORMATS.map(|(format, name)| view! { <a href=link("/audit/export", filter, &[("format", format.as_str())]) download>{name}</a> });
    let older = older.map(|place| view! { <a class="button" href=link("/audit", filter, &[("before", &place.to_string())])>"Older"</a> });
    let results = match (fault, rows.is_empty()) {
        (Some(why), _) => view! { <p class="alert" role="alert">{with_code(why)}</p> }.into_any(),
        (None, true) => view! { <p class="empty">"Nothing matches. Names must be whole, and a resource may be a folder or a glob. " <a href="/audit">"Clear the search"</a></p> }.into_any(),
        (None, false) => view! {
            <div class="line-up">
                <span><strong>{format!("{} found", grouped(*found))}</strong> <span class="note">{period.clone()}</span></span>
                <span class="links">"Export as " {exports}</span>
            </div>
            {table("Events", ["When", "Status", "What", "Agent and role", "Decided by"].map(text), rows.iter().map(row))}
            <p>{older}</p>
        }
        .into_any(),
    };
    view! {
        <main class="board">
            <h1>"Audit"</h1>
            {form(filter)}
            <section class="panel box events" aria-label="Results">{results}</section>
        </main>
    }
    .into_any()
}

/// A term that has no field stays in the search, beside a link that drops it.
fn form(filter: &Filter) -> AnyView {
    let statuses = Status::ALL.iter().map(|it| (it.as_str(), status_name(*it)));
    let events: Vec<_> = EVENTS.into_iter().chain(statuses).collect();
    let mut rest = filter.terms.clone();
    let mut take = |wanted: Facet| {
        let has_field =
            |value: &str| wanted != Facet::Event || events.iter().any(|it| it.0 == value);
        let place = rest.iter().position(|(facet, value)| *facet == wanted && has_field(value));
        place.map(|place| rest.remove(place).1).unwrap_or_default()
    };
    let (fields, event) = (
        FIELDS.map(|(facet, label)| input(label, facet.as_str(), &take(facet), false)),
        take(Facet::Event),
    );
    let rest = rest.iter().map(|term @ (facet, value)| {
        let without = Filter { terms: filter.terms.iter().filter(|it| *it != term).cloned().collect(), ..filter.clone() };
        view! { <a class="badge" href=link("/audit", &without, &[]) title="Drop this filter">{format!("{}: ", facet.as_str().replace('_', " "))} {text(value)} " ×"</a> {hidden(facet.as_str(), value)} }
    });
    let time = |label: &'static str, name: &'static str, value: &str, example: &'static str| {
        view! { <label>{label} <input type="text" name=name value=value.to_owned() placeholder=example autocomplete="off" /></label> }
    };
    view! {
        <form class="panel box" role="search" action="/audit">
            <div class="fields">{fields}</div>
            <div class="fields">
                {select("Event", "event", events.iter().copied(), &event)}
                {time("From", "since", &filter.since, "2027-03-01, or 7d")}
                {time("Before", "until", &filter.until, "2027-03-01 14:30")}
                {input("Time zone", "tz", &filter.zone, false)}
                <button class="primary">"Search"</button>
            </div>
            <div class="links">{rest.collect_view()}</div>
        </form>
    }
    .into_any()
}

fn row(TrailRow { when, action, title, agent, people }: &TrailRow) -> AnyView {
    let title = match action {
        Some((id, _)) => view! { <a href=format!("/audit/{id}")>{text(title)}</a> }.into_any(),
        None => text(title),
    };
    view! {
        <tr>
            <td class="note when">{text(when)}</td>
            <td>{action.map(|(_, it)| status(it))}</td>
            <td class="what">{title}</td>
            <td class="note">{text(agent)}</td>
            <td>{text(&people.join(", "))}</td>
        </tr>
    }
    .into_any()
}
