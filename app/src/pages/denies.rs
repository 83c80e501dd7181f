//! Denials by role. Each figure leads to its events, and nothing here changes the policy.

use countersign_types::Facet;
use countersign_types::audit::{
    Alert, Bucket, Denies, Filter, OUTCOMES, Outlook, PERIODS, RoleDenies, ValidatorRow,
};
use countersign_types::words::{counted, grouped};
use leptos::prelude::*;

use super::parts::{hidden, input, panel, query, select, table};
use super::{chart, trail};
use crate::islands::Refresh;
use crate::marks::{address, text};

/// The calls with `terms`, in one bucket or in all.
fn filter(denies: &Denies, bucket: Option<&Bucket>, terms: &[(Facet, &str)]) -> Filter {
    let Outlook { role, tool, tz, .. } = &denies.outlook;
    let mut all = Vec::new();
    for (facet, value) in terms.iter().copied().chain([
        (Facet::Role, role.as_str()),
        (Facet::Tool, tool),
        (Facet::Event, "call"),
    ]) {
        let term = (facet, value.to_owned());
        all.extend((!all.contains(&term)).then_some(term));
    }
    Filter {
        terms: all,
        since: bucket.or(denies.buckets.first()).map(|it| it.since.clone()).unwrap_or_default(),
        until: bucket.or(denies.buckets.last()).map(|it| it.until.clone()).unwrap_or_default(),
        zone: tz.clone(),
    }
}

fn events(denies: &Denies, terms: &[(Facet, &str)]) -> String {
    trail::link("/audit", &filter(denies, None, terms), &[])
}

pub fn denials(denies: &Denies, bucket: Option<&Bucket>, role: &str) -> String {
    trail::link(
        "/audit",
        &filter(denies, bucket, &[(Facet::Event, "denied"), (Facet::Role, role)]),
        &[],
    )
}

pub fn here(Outlook { last, until, role, tool, tz, share, table }: &Outlook) -> String {
    let flag = |is_set: &bool| if *is_set { "true" } else { "" };
    address(
        "/denies",
        &query([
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

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

fn count(denies: &Denies, event: &str) -> u64 {
    denies.events.iter().find(|it| it.0 == event).map_or(0, |it| it.1)
}

pub fn page(denies: &Denies) -> AnyView {
    let outlook = &denies.outlook;
    let kept = [
        ("until", outlook.until.as_str()),
        ("tz", &outlook.tz),
        ("share", if outlook.share { "true" } else { "" }),
    ];
    let export = trail::link(
        "/audit/export",
        &filter(denies, None, &[(Facet::Event, "denied")]),
        &[("format", "csv")],
    );
    let breakdowns = denies.breakdowns.iter().map(|(facet, values)| {
        let title = match facet {
            Facet::Reason => "By reason",
            Facet::DeniedTool => "By tool",
            _ => "By resource",
        };
        let link = |value| events(denies, &[(Facet::Event, "denied"), (*facet, value)]);
        panel(
            title,
            bars(
                values.iter().map(|(value, count)| {
                    (view! { <code>{text(value)}</code> }.into_any(), *count, link(value))
                }),
                count(denies, "denied"),
            ),
        )
    });
    view! {
        <main class="board">
            <header class="line-up">
                <span><h1>"Denies by role"</h1> <Refresh /></span>
                <form class="fields" action="/denies">
                    {select("Last", "last", PERIODS.map(|(name, words, _)| (name, words)), &outlook.last)}
                    {input("Role", "role", &outlook.role, false)}
                    {input("Tool", "tool", &outlook.tool, false)}
                    {kept.into_iter().filter(|it| !it.1.is_empty()).map(|(name, value)| hidden(name, value)).collect_view()}
                    <button>"Show"</button>
                    <a class="button" href=export download>"Export"</a>
                </form>
            </header>
            <div id="live">
                {tiles(denies)}
                {chart::section(denies)}
                <div class="duet">
                    <section class="panel box" id="roles"><h2>"Roles"</h2> {roles(denies)}</section>
                    {panel("Needs a look", alerts(&denies.alerts))}
                </div>
                <div class="quartet">{breakdowns.collect_view()} {panel("People's attention", attention(denies))}</div>
                {(!denies.validators.is_empty()).then(|| panel("Validators", validators(denies)))}
            </div>
        </main>
    }
    .into_any()
}

fn tiles(denies: &Denies) -> AnyView {
    let count = |event| count(denies, event);
    let tiles = [
        (
            "Denied by policy",
            "denied",
            format!(
                "{} of {}",
                percent(count("denied"), count("call")),
                counted(count("call"), "call")
            ),
        ),
        (
            "Rejected by a person",
            "rejected",
            format!(
                "of {} asked; {} sent back",
                grouped(count("needs_approval")),
                grouped(count("needs_revision") - count("refuted"))
            ),
        ),
        ("Blocked", "blocked", "a check failed or timed out".to_owned()),
        ("Failed", "failed", "allowed, and then went wrong".to_owned()),
        ("Expired", "expired", "nobody acted in time".to_owned()),
        ("Stale", "stale", "what it was bound to changed".to_owned()),
    ];
    let tile = |(label, event, note): (&'static str, &'static str, String)| {
        view! { <a href=events(denies, &[(Facet::Event, event)])><span class="note">{label}</span> " " <strong>{grouped(count(event))}</strong> " " <span class="note">{note}</span></a> }
    };
    view! { <div class="panel tiles">{tiles.map(tile)}</div> }.into_any()
}

fn roles(denies: &Denies) -> AnyView {
    let row = |(rank, it): (usize, &RoleDenies)| {
        let (calls, denied): (u64, u64) = (it.calls.iter().sum(), it.denied.iter().sum());
        view! {
            <tr>
                <th scope="row"><a href=here(&Outlook { role: it.role.clone(), ..denies.outlook.clone() })>{text(&it.role)}</a></th>
                <td>{grouped(calls)}</td>
                <td><a href=denials(denies, None, &it.role)>{grouped(denied)}</a></td>
                <td>{percent(denied, calls)}</td>
                <td>{chart::trend(rank, &it.denied)}</td>
                <td class="what">{it.most_denied.as_ref().map(|it| view! { <code>{text(it)}</code> })}</td>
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

fn validators(denies: &Denies) -> AnyView {
    let row = |ValidatorRow { validator, role, counts }: &ValidatorRow| {
        let cell = |((outcome, _), count): (&(&str, &str), &u64)| {
            let link = events(
                denies,
                &[(Facet::Validation, &format!("{validator} {outcome}")), (Facet::Role, role)],
            );
            view! { <td><a href=link>{grouped(*count)}</a></td> }
        };
        let [.., rejected, _, overruled] = *counts;
        let rate = percent(overruled, rejected.max(overruled));
        view! {
            <tr>
                <th scope="row">{text(validator)}</th> <td>{text(role)}</td> {OUTCOMES.iter().zip(counts).map(cell).collect_view()}
                <td class="bars">{rate.clone()} <svg aria-hidden="true"><rect width=rate height="100%" /></svg></td>
            </tr>
        }
        .into_any()
    };
    let headings = ["Validator", "Role"]
        .into_iter()
        .chain(OUTCOMES.map(|it| it.1))
        .chain(["Rejections overruled"]);
    table("Validators by role", headings.map(text), denies.validators.iter().map(row))
}

fn alerts(alerts: &[Alert]) -> AnyView {
    let alert = |Alert { kind, text: words, advice, terms }: &Alert| {
        let link =
            trail::link("/audit", &Filter { terms: terms.clone(), ..Filter::default() }, &[]);
        view! { <li><span class=format!("badge {}", kind.to_lowercase())>{kind.clone()}</span> " " <a href=link>{text(words)}</a> <p class="note">{advice.clone()}</p></li> }
    };
    match alerts {
        [] => view! { <p class="note">"Nothing. A spike, an unknown role, a quarantine or a silence would show here, and be sent as a notification."</p> }.into_any(),
        _ => view! { <ul class="list">{alerts.iter().map(alert).collect_view()}</ul> }.into_any(),
    }
}

/// Each has a name, a count out of `all`, and an address.
fn bars(items: impl Iterator<Item = (AnyView, u64, String)>, all: u64) -> AnyView {
    let bar = |(name, count, link): (AnyView, u64, String)| {
        view! { <li><a href=link>{name} " " <span>{grouped(count)}</span></a> <svg aria-hidden="true"><rect width=percent(count, all) height="100%" /></svg></li> }
    };
    match all {
        0 => view! { <p class="note">"None in this period."</p> }.into_any(),
        _ => view! { <ul class="bars">{items.map(bar).collect_view()}</ul> }.into_any(),
    }
}

fn attention(denies: &Denies) -> AnyView {
    let (asked, hasty) = (count(denies, "needs_approval"), count(denies, "hasty"));
    let wait = |&(name, count): &(&'static str, u64)| {
        let words = if name == "longer" { "longer".to_owned() } else { format!("up to {name}") };
        (words.into_any(), count, events(denies, &[(Facet::Wait, name)]))
    };
    view! {
        <p><a href=events(denies, &[(Facet::Event, "needs_approval")])>{percent(asked, count(denies, "call")).replace('%', " prompts")}</a> " per 100 calls"</p>
        <p><a href=events(denies, &[(Facet::Event, "hasty")])>{counted(hasty, "approval")}</a> " too quick to have been read"</p>
        <h3>"Time to decide"</h3>
        {bars(denies.waits.iter().map(wait), denies.waits.iter().map(|it| it.1).sum())}
    }
    .into_any()
}
