//! The page `/audit`: a search of the audit log.

use countersign_types::audit::{AuditFilter, AuditPage, AuditRow};
use countersign_types::format::format_number;
use countersign_types::{ExportFormat, Facet, Status};
use leptos::prelude::*;

use super::elements::{
    hidden_input, query_string, select, status_badge, table, text_input, text_with_code,
};
use crate::widgets::{status_label, text, url_with_query};

const SEARCH_FIELDS: [(Facet, &str); 6] = [
    (Facet::Run, "Run"),
    (Facet::Agent, "Agent"),
    (Facet::Role, "Role"),
    (Facet::Person, "Person"),
    (Facet::Tool, "Tool"),
    (Facet::Resource, "Resource"),
];
const EVENT_OPTIONS: [(&str, &str); 13] = [
    ("", "Anything"),
    ("call", "Any call"),
    ("write", "Any write"),
    ("allowed", "Allowed without approval"),
    ("granted", "Under a grant"),
    ("refuted", "Sent back by a validator"),
    ("overruled", "Overruled"),
    ("quarantined", "Quarantined"),
    ("hasty", "Approved too quickly to read"),
    ("policy", "Policy versions"),
    ("person", "People"),
    ("freeze", "Freezes"),
    ("alert", "Alerts"),
];
const EXPORT_FORMATS: [(ExportFormat, &str); 4] = [
    (ExportFormat::Csv, "CSV"),
    (ExportFormat::Jsonl, "JSON Lines"),
    (ExportFormat::Ocsf, "OCSF"),
    (ExportFormat::Receipts, "Receipts"),
];

/// Returns the URL of `path` with `filter` and `extra` as its query string.
pub fn search_url(path: &str, filter: &AuditFilter, extra: &[(&str, &str)]) -> String {
    let terms = filter.terms.iter().map(|(facet, value)| (facet.as_str(), value.as_str()));
    let period = [("since", &*filter.since), ("until", &filter.until), ("tz", &filter.zone)];
    url_with_query(path, &query_string(terms.chain(period).chain(extra.iter().copied())))
}

pub fn page(AuditPage { filter, period, found, rows, next_page, error }: &AuditPage) -> AnyView {
    let exports = EXPORT_FORMATS.map(|(format, name)| view! { <a href=search_url("/audit/export", filter, &[("format", format.as_str())]) download>{name}</a> });
    let older = next_page.map(|leaf_index| view! { <a class="button" href=search_url("/audit", filter, &[("before", &leaf_index.to_string())])>"Older"</a> });
    let results = match (error, rows.is_empty()) {
        (Some(why), _) => view! { <p class="alert" role="alert">{text_with_code(why)}</p> }.into_any(),
        (None, true) => view! { <p class="empty">"Nothing matches. A name must match in full. A resource may be a folder or a glob. " <a href="/audit">"Clear the search"</a></p> }.into_any(),
        (None, false) => view! {
            <div class="line-up">
                <span><strong>{format!("{} found", format_number(*found))}</strong> <span class="note">{period.clone()}</span></span>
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
            {search_form(filter)}
            <section class="panel box events" aria-label="Results">{results}</section>
        </main>
    }
    .into_any()
}

/// Renders the search form. A term that has no field of its own stays in the search, and is shown
/// as a link that removes it.
fn search_form(filter: &AuditFilter) -> AnyView {
    let statuses = Status::ALL.iter().map(|status| (status.as_str(), status_label(*status)));
    let events: Vec<_> = EVENT_OPTIONS.into_iter().chain(statuses).collect();
    let mut rest = filter.terms.clone();
    let mut take = |wanted: Facet| {
        let has_field =
            |value: &str| wanted != Facet::Event || events.iter().any(|(event, _)| *event == value);
        let index = rest.iter().position(|(facet, value)| *facet == wanted && has_field(value));
        index.map(|index| rest.remove(index).1).unwrap_or_default()
    };
    let fields =
        SEARCH_FIELDS.map(|(facet, label)| text_input(label, facet.as_str(), &take(facet), false));
    let event = take(Facet::Event);
    let rest = rest.iter().map(|term @ (facet, value)| {
        let without = AuditFilter { terms: filter.terms.iter().filter(|other| *other != term).cloned().collect(), ..filter.clone() };
        view! { <a class="badge" href=search_url("/audit", &without, &[]) title="Remove this filter">{format!("{}: ", facet.as_str().replace('_', " "))} {text(value)} " ×"</a> {hidden_input(facet.as_str(), value)} }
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
                {text_input("Time zone", "tz", &filter.zone, false)}
                <button class="primary">"Search"</button>
            </div>
            <div class="links">{rest.collect_view()}</div>
        </form>
    }
    .into_any()
}

fn row(AuditRow { when, action, title, agent, decided_by }: &AuditRow) -> AnyView {
    let title = match action {
        Some((id, _)) => view! { <a href=format!("/audit/{id}")>{text(title)}</a> }.into_any(),
        None => text(title),
    };
    view! {
        <tr>
            <td class="note when">{text(when)}</td>
            <td>{action.map(|(_, status)| status_badge(status))}</td>
            <td class="what">{title}</td>
            <td class="note">{text(agent)}</td>
            <td>{text(&decided_by.join(", "))}</td>
        </tr>
    }
    .into_any()
}
