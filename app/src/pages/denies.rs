//! The page `/denies`: denials by role. Each figure links to its events in the audit log. Nothing
//! on this page changes the policy.

use countersign_types::Facet;
use countersign_types::audit::{
    Alert, AuditFilter, DeniesPage, DeniesQuery, PERIODS, RoleDenies, TimeBucket,
    VALIDATION_OUTCOMES, ValidatorRow,
};
use countersign_types::format::{format_count, format_number};
use leptos::prelude::*;

use super::elements::{hidden_input, panel, query_string, select, table, text_input};
use super::{audit, chart};
use crate::islands::AutoRefresh;
use crate::widgets::{text, url_with_query};

/// Returns the audit search for calls that have `terms` and match the page's filters. The search
/// covers `bucket`, or else the whole period.
fn audit_filter(
    denies: &DeniesPage,
    bucket: Option<&TimeBucket>,
    terms: &[(Facet, &str)],
) -> AuditFilter {
    let DeniesQuery { role, tool, tz, .. } = &denies.query;
    let mut all = Vec::new();
    for (facet, value) in terms.iter().copied().chain([
        (Facet::Role, role.as_str()),
        (Facet::Tool, tool),
        (Facet::Event, "call"),
    ]) {
        let term = (facet, value.to_owned());
        if !all.contains(&term) {
            all.push(term);
        }
    }
    AuditFilter {
        terms: all,
        since: bucket
            .or(denies.buckets.first())
            .map(|first| first.since.clone())
            .unwrap_or_default(),
        until: bucket.or(denies.buckets.last()).map(|last| last.until.clone()).unwrap_or_default(),
        zone: tz.clone(),
    }
}

/// Returns the URL of the audit search for the period's calls that have `terms`.
fn events_url(denies: &DeniesPage, terms: &[(Facet, &str)]) -> String {
    audit::search_url("/audit", &audit_filter(denies, None, terms), &[])
}

/// Returns the URL of the audit search for denials of `role`, or of all roles if `role` is empty.
pub fn denials_url(denies: &DeniesPage, bucket: Option<&TimeBucket>, role: &str) -> String {
    audit::search_url(
        "/audit",
        &audit_filter(denies, bucket, &[(Facet::Event, "denied"), (Facet::Role, role)]),
        &[],
    )
}

/// Returns the URL of this page with the given query.
pub fn denies_url(
    DeniesQuery { last, until, role, tool, tz, share, table }: &DeniesQuery,
) -> String {
    let flag = |is_set: &bool| if *is_set { "true" } else { "" };
    url_with_query(
        "/denies",
        &query_string([
            ("last", last.as_str()),
            ("until", until),
            ("role", role),
            ("tool", tool),
            ("tz", tz),
            ("share", flag(share)),
            ("table", flag(table)),
        ]),
    )
}

pub fn format_percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

fn event_count(denies: &DeniesPage, event: &str) -> u64 {
    denies.events.iter().find(|(name, _)| *name == event).map_or(0, |(_, count)| *count)
}

pub fn page(denies: &DeniesPage) -> AnyView {
    let query = &denies.query;
    let hidden_fields = [
        ("until", query.until.as_str()),
        ("tz", &query.tz),
        ("share", if query.share { "true" } else { "" }),
    ];
    let export = audit::search_url(
        "/audit/export",
        &audit_filter(denies, None, &[(Facet::Event, "denied")]),
        &[("format", "csv")],
    );
    let breakdowns = denies.breakdowns.iter().map(|(facet, values)| {
        let title = match facet {
            Facet::Reason => "By reason",
            Facet::DeniedTool => "By tool",
            _ => "By resource",
        };
        let link = |value| events_url(denies, &[(Facet::Event, "denied"), (*facet, value)]);
        panel(
            title,
            bar_list(
                values.iter().map(|(value, count)| {
                    (view! { <code>{text(value)}</code> }.into_any(), *count, link(value))
                }),
                event_count(denies, "denied"),
            ),
        )
    });
    view! {
        <main class="board">
            <header class="line-up">
                <span><h1>"Denies by role"</h1> <AutoRefresh /></span>
                <form class="fields" action="/denies">
                    {select("Last", "last", PERIODS.map(|(name, label, _)| (name, label)), &query.last)}
                    {text_input("Role", "role", &query.role, false)}
                    {text_input("Tool", "tool", &query.tool, false)}
                    {hidden_fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| hidden_input(name, value)).collect_view()}
                    <button>"Show"</button>
                    <a class="button" href=export download>"Export"</a>
                </form>
            </header>
            <div id="live">
                {tiles(denies)}
                {chart::section(denies)}
                <div class="duet">
                    <section class="panel box" id="roles"><h2>"Roles"</h2> {roles_table(denies)}</section>
                    {panel("Needs a look", alert_list(&denies.alerts))}
                </div>
                <div class="quartet">{breakdowns.collect_view()} {panel("People's attention", attention_summary(denies))}</div>
                {(!denies.validators.is_empty()).then(|| panel("Validators", validators_table(denies)))}
            </div>
        </main>
    }
    .into_any()
}

/// Renders the row of totals at the top of the page.
fn tiles(denies: &DeniesPage) -> AnyView {
    let count = |event| event_count(denies, event);
    let tiles = [
        (
            "Denied by policy",
            "denied",
            format!(
                "{} of {}",
                format_percent(count("denied"), count("call")),
                format_count(count("call"), "call")
            ),
        ),
        (
            "Rejected by a person",
            "rejected",
            format!(
                "of {} asked; {} sent back",
                format_number(count("needs_approval")),
                format_number(count("needs_revision") - count("refuted"))
            ),
        ),
        ("Blocked", "blocked", "a check failed or timed out".to_owned()),
        ("Failed", "failed", "allowed, but failed when run".to_owned()),
        ("Expired", "expired", "nobody acted in time".to_owned()),
        ("Stale", "stale", "the target, policy or permissions changed".to_owned()),
    ];
    let tile = |(label, event, note): (&'static str, &'static str, String)| {
        view! { <a href=events_url(denies, &[(Facet::Event, event)])><span class="note">{label}</span> " " <strong>{format_number(count(event))}</strong> " " <span class="note">{note}</span></a> }
    };
    view! { <div class="panel tiles">{tiles.map(tile)}</div> }.into_any()
}

fn roles_table(denies: &DeniesPage) -> AnyView {
    let row = |(rank, role): (usize, &RoleDenies)| {
        let (calls, denied): (u64, u64) = (role.calls.iter().sum(), role.denied.iter().sum());
        view! {
            <tr>
                <th scope="row"><a href=denies_url(&DeniesQuery { role: role.role.clone(), ..denies.query.clone() })>{text(&role.role)}</a></th>
                <td>{format_number(calls)}</td>
                <td><a href=denials_url(denies, None, &role.role)>{format_number(denied)}</a></td>
                <td>{format_percent(denied, calls)}</td>
                <td>{chart::sparkline(rank, &role.denied)}</td>
                <td class="what">{role.most_denied.as_ref().map(|name| view! { <code>{text(name)}</code> })}</td>
            </tr>
        }
        .into_any()
    };
    table(
        "Denies by role",
        ["Role", "Calls", "Denied", "Rate", "Trend", "Most denied"].map(text),
        denies.roles.iter().enumerate().map(row),
    )
}

fn validators_table(denies: &DeniesPage) -> AnyView {
    let row = |ValidatorRow { validator, role, counts }: &ValidatorRow| {
        let cell = |((outcome, _), count): (&(&str, &str), &u64)| {
            let link = events_url(
                denies,
                &[(Facet::Validation, &format!("{validator} {outcome}")), (Facet::Role, role)],
            );
            view! { <td><a href=link>{format_number(*count)}</a></td> }
        };
        let [.., rejected, _, overruled] = *counts;
        let rate = format_percent(overruled, rejected.max(overruled));
        view! {
            <tr>
                <th scope="row">{text(validator)}</th> <td>{text(role)}</td> {VALIDATION_OUTCOMES.iter().zip(counts).map(cell).collect_view()}
                <td class="bars">{rate.clone()} <svg aria-hidden="true"><rect width=rate height="100%" /></svg></td>
            </tr>
        }
        .into_any()
    };
    let headings = ["Validator", "Role"]
        .into_iter()
        .chain(VALIDATION_OUTCOMES.map(|(_, heading)| heading))
        .chain(["Rejections overruled"]);
    table("Validators by role", headings.map(text), denies.validators.iter().map(row))
}

fn alert_list(alerts: &[Alert]) -> AnyView {
    let alert = |Alert { kind, text: message, advice, terms }: &Alert| {
        let link = audit::search_url(
            "/audit",
            &AuditFilter { terms: terms.clone(), ..AuditFilter::default() },
            &[],
        );
        view! { <li><span class=format!("badge {}", kind.to_lowercase())>{kind.clone()}</span> " " <a href=link>{text(message)}</a> <p class="note">{advice.clone()}</p></li> }
    };
    match alerts {
        [] => view! { <p class="note">"There are no alerts. A spike in denials, an unknown role, a quarantine or an unusual silence would appear here, and be sent as a notification."</p> }.into_any(),
        _ => view! { <ul class="list">{alerts.iter().map(alert).collect_view()}</ul> }.into_any(),
    }
}

/// Renders a list of horizontal bars. Each item is a label, a count out of `total`, and a URL.
fn bar_list(items: impl Iterator<Item = (AnyView, u64, String)>, total: u64) -> AnyView {
    let bar = |(name, count, link): (AnyView, u64, String)| {
        view! { <li><a href=link>{name} " " <span>{format_number(count)}</span></a> <svg aria-hidden="true"><rect width=format_percent(count, total) height="100%" /></svg></li> }
    };
    match total {
        0 => view! { <p class="note">"None in this period."</p> }.into_any(),
        _ => view! { <ul class="bars">{items.map(bar).collect_view()}</ul> }.into_any(),
    }
}

/// Renders how often people were asked, and how long they took to decide.
fn attention_summary(denies: &DeniesPage) -> AnyView {
    let asked = event_count(denies, "needs_approval");
    let hasty = event_count(denies, "hasty");
    let wait = |&(name, count): &(&'static str, u64)| {
        let label = if name == "longer" { "longer".to_owned() } else { format!("up to {name}") };
        (label.into_any(), count, events_url(denies, &[(Facet::Wait, name)]))
    };
    view! {
        <p><a href=events_url(denies, &[(Facet::Event, "needs_approval")])>{format_percent(asked, event_count(denies, "call")).replace('%', " prompts")}</a> " per 100 calls"</p>
        <p><a href=events_url(denies, &[(Facet::Event, "hasty")])>{format_count(hasty, "approval")}</a> " too quick to have been read"</p>
        <h3>"Time to decide"</h3>
        {bar_list(denies.waits.iter().map(wait), denies.waits.iter().map(|(_, count)| *count).sum())}
    }
    .into_any()
}
