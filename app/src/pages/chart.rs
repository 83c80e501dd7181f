//! Denials over time, as stacked bars or as a table. Positions are percentages, so text keeps its size.

use countersign_types::audit::{Bucket, Denies, Outlook, RoleDenies};
use countersign_types::escape::visible;
use countersign_types::words::{counted, grouped};
use leptos::prelude::*;

use super::denies::{denials, here, percent};
use super::parts::table;
use crate::marks::text;

/// Roles beyond these share one grey mark.
const COLOURS: usize = 6;
const MOST_TICKS: usize = 8;

fn series(rank: usize) -> String {
    format!("series-{}", rank.min(COLOURS))
}

fn at(fraction: f64) -> String {
    format!("{:.3}%", fraction * 100.0)
}

fn nth(counts: &[u64], bucket: usize) -> u64 {
    counts.get(bucket).copied().unwrap_or(0)
}

/// The calls and the denials of every role.
fn totals(denies: &Denies, bucket: usize) -> (u64, u64) {
    denies.roles.iter().fold((0, 0), |(calls, denied), it| {
        (calls + nth(&it.calls, bucket), denied + nth(&it.denied, bucket))
    })
}

pub fn section(denies: &Denies) -> AnyView {
    let outlook = &denies.outlook;
    let denied: Vec<_> =
        denies.roles.iter().take_while(|it| it.denied.iter().any(|count| *count > 0)).collect();
    let title = match (outlook.share, outlook.last.ends_with('h')) {
        (true, _) => "Policy denials, as a share of calls",
        (false, true) => "Policy denials an hour",
        (false, false) => "Policy denials a day",
    };
    let key = |(rank, it): (usize, &&RoleDenies)| view! { <span class=format!("key {}", series(rank))>{if rank < COLOURS { text(&it.role) } else { "other roles".into_any() }}</span> };
    let body = match (denied.is_empty(), outlook.table) {
        (true, _) => view! { <p class="empty">"No call was denied in this period. Choose a longer one, or connect an agent."</p> }.into_any(),
        (false, true) => as_table(denies, &denied),
        (false, false) => as_bars(denies, &denied),
    };
    view! {
        <section class="panel box">
            <div class="line-up">
                <span><h2>{title}</h2> <span class="note">{denies.zone.clone()}</span></span>
                <span class="links">
                    {denied.iter().enumerate().take(COLOURS + 1).map(key).collect_view()}
                    <a href=here(&Outlook { share: !outlook.share, ..outlook.clone() })>{if outlook.share { "as a count" } else { "as a share" }}</a>
                    <a href=here(&Outlook { table: !outlook.table, ..outlook.clone() })>{if outlook.table { "as a chart" } else { "as a table" }}</a>
                </span>
            </div>
            {body}
        </section>
    }
    .into_any()
}

/// A round distance between the lines of an axis that reaches `most` in at most four of them.
fn step(most: f64, least: f64) -> f64 {
    let decade = 10_f64.powf((most / 4.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|it| it * decade)
        .into_iter()
        .find(|it| it * 4.0 >= most)
        .unwrap_or(decade * 10.0)
        .max(least)
}

/// As one role with no name.
fn together(roles: &[&RoleDenies], buckets: usize) -> RoleDenies {
    let sum = |of: fn(&RoleDenies) -> &[u64]| {
        (0..buckets).map(|bucket| roles.iter().map(|it| nth(of(it), bucket)).sum()).collect()
    };
    RoleDenies {
        role: String::new(),
        calls: sum(|it| &it.calls),
        denied: sum(|it| &it.denied),
        most_denied: None,
    }
}

fn as_bars(denies: &Denies, roles: &[&RoleDenies]) -> AnyView {
    let (own, rest) = roles.split_at(if roles.len() > COLOURS + 1 { COLOURS } else { roles.len() });
    let rest = together(rest, denies.buckets.len());
    let roles = [own, &[&rest]].concat();
    let (is_share, width) = (denies.outlook.share, 1.0 / denies.buckets.len() as f64);
    let size = |denied: u64, calls: u64| {
        if is_share { denied as f64 * 100.0 / calls.max(1) as f64 } else { denied as f64 }
    };
    let most = (0..denies.buckets.len())
        .map(|it| totals(denies, it))
        .map(|(calls, denied)| size(denied, calls))
        .fold(0.0, f64::max);
    let step = step(most, if is_share { 0.01 } else { 1.0 });
    let lines = (most / step).ceil();
    let axis = (0..=lines as u32).map(|line| {
        let (value, y) = (f64::from(line) * step, at(1.0 - f64::from(line) / lines));
        let label = if is_share { format!("{}%", (value * 100.0).round() / 100.0) } else { grouped(value as u64) };
        view! { <line x1="0" x2="100%" y1=y.clone() y2=y.clone() /> <text x="-8" y=y dy="4" text-anchor="end">{label}</text> }
    });
    let every = denies.buckets.len().div_ceil(MOST_TICKS);
    let column = |(index, bucket): (usize, &Bucket)| {
        let (left, (calls, _), mut top) = (index as f64 * width, totals(denies, index), 1.0);
        let marks = roles.iter().enumerate().filter(|(_, it)| nth(&it.denied, index) > 0).map(|(rank, it)| {
            let (denied, own) = (nth(&it.denied, index), nth(&it.calls, index));
            let height = size(denied, calls) / (step * lines);
            top -= height;
            let (who, whose, link) = match it.role.as_str() {
                "" => ("Other roles".to_owned(), "their", here(&Outlook { table: true, ..denies.outlook.clone() })),
                role => (visible(role).to_string(), "its", denials(denies, Some(bucket), role)),
            };
            let amount = match is_share {
                true => format!("{} of all {}", percent(denied, calls), counted(calls, "call")),
                false => format!("{} of {whose} {}", grouped(denied), counted(own, "call")),
            };
            let words = [format!("{who}: {amount} denied"), bucket.name.clone()];
            let name = words.join(", ");
            view! {
                <a href=link aria-label=name>
                    <rect class=series(rank) x=at(left + width * 0.1) y=at(top) width=at(width * 0.8) height=at(height) />
                    <text class="value" x="0" y="-26">{words.map(|line| view! { <tspan x="0" dy="14">{line}</tspan> })}</text>
                </a>
            }
        });
        let marks = marks.collect_view();
        let tick = (index % every == 0).then(|| view! { <text class="tick" class:odd={index / every % 2 == 1} x=at(left + width / 2.0) y="100%" dy="18" text-anchor="middle">{bucket.tick.clone()}</text> });
        let policy = bucket.policy.map(|number| {
            let (anchor, dx) = if left > 0.5 { ("end", "-4") } else { ("start", "4") };
            view! { <line class="policy" x1=at(left) x2=at(left) y1="0" y2="100%" /> <text x=at(left) y="14" dx=dx text-anchor=anchor>{format!("policy v{number}")}</text> }
        });
        (marks, tick, policy)
    };
    view! {
        <a class="skip" href="#roles">"Skip the chart"</a>
        <div class="chart">
            <svg role="group" aria-label="Policy denials over time, by role">
                {axis.collect_view()} {denies.buckets.iter().enumerate().map(column).collect_view()}
            </svg>
        </div>
    }
    .into_any()
}

fn as_table(denies: &Denies, roles: &[&RoleDenies]) -> AnyView {
    let row = |(index, bucket): (usize, &Bucket)| {
        let (calls, denied) = totals(denies, index);
        let cell = |role: &str, denied| {
            let words = if denies.outlook.share { percent(denied, calls) } else { grouped(denied) };
            view! { <td><a href=denials(denies, Some(bucket), role)>{words}</a></td> }
        };
        let policy = bucket.policy.map(|number| format!(" (policy v{number})"));
        let cells = roles.iter().map(|it| cell(&it.role, nth(&it.denied, index))).collect_view();
        view! { <tr><th scope="row" class="when">{bucket.name.clone()} {policy}</th> <td>{grouped(calls)}</td> {cell("", denied)} {cells}</tr> }.into_any()
    };
    let headings =
        ["From", "Calls", "Denied"].into_iter().chain(roles.iter().map(|it| it.role.as_str()));
    table("Denials over time", headings.map(text), denies.buckets.iter().enumerate().map(row))
}

pub fn trend(rank: usize, counts: &[u64]) -> AnyView {
    let most = counts.iter().copied().max().unwrap_or(0).max(1);
    let points: String =
        counts.iter().enumerate().map(|(x, count)| format!("{x},{} ", most - count)).collect();
    view! {
        <svg class=format!("trend {}", series(rank)) viewBox=format!("0 0 {} {most}", counts.len().saturating_sub(1)) preserveAspectRatio="none" aria-hidden="true">
            <polyline points=points />
        </svg>
    }
    .into_any()
}
