//! The chart of denials over time, as stacked bars or as a table.
//!
//! Positions are percentages, so the chart can stretch while its text keeps its size.

use countersign_types::audit::{DeniesPage, DeniesQuery, RoleDenies, TimeBucket};
use countersign_types::escape::escape_hidden;
use countersign_types::format::{format_count, format_number};
use leptos::prelude::*;

use super::denies::{denials_url, denies_url, format_percent};
use super::elements::table;
use crate::widgets::text;

/// How many roles get a colour of their own. The other roles share one grey series.
const MAX_COLOURED_ROLES: usize = 6;
const MAX_TICKS: usize = 8;

/// Returns the CSS class that colours the role with this rank.
fn series_class(rank: usize) -> String {
    format!("series-{}", rank.min(MAX_COLOURED_ROLES))
}

fn svg_percent(fraction: f64) -> String {
    format!("{:.3}%", fraction * 100.0)
}

fn count_in(counts: &[u64], bucket: usize) -> u64 {
    counts.get(bucket).copied().unwrap_or(0)
}

/// Returns the calls and the denials in one bucket, summed over all roles.
fn bucket_totals(denies: &DeniesPage, bucket: usize) -> (u64, u64) {
    denies.roles.iter().fold((0, 0), |(calls, denied), role| {
        (calls + count_in(&role.calls, bucket), denied + count_in(&role.denied, bucket))
    })
}

/// Renders the chart with its title, its legend and the links that switch its form.
pub fn section(denies: &DeniesPage) -> AnyView {
    let query = &denies.query;
    let denied: Vec<_> =
        denies.roles.iter().take_while(|role| role.denied.iter().any(|count| *count > 0)).collect();
    let title = match (query.share, query.last.ends_with('h')) {
        (true, _) => "Policy denials, as a share of calls",
        (false, true) => "Policy denials per hour",
        (false, false) => "Policy denials per day",
    };
    let legend_item = |(rank, role): (usize, &&RoleDenies)| view! { <span class=format!("key {}", series_class(rank))>{if rank < MAX_COLOURED_ROLES { text(&role.role) } else { "other roles".into_any() }}</span> };
    let body = match (denied.is_empty(), query.table) {
        (true, _) => view! { <p class="empty">"No call was denied in this period. Choose a longer one, or connect an agent."</p> }.into_any(),
        (false, true) => data_table(denies, &denied),
        (false, false) => bar_chart(denies, &denied),
    };
    view! {
        <section class="panel box">
            <div class="line-up">
                <span><h2>{title}</h2> <span class="note">{denies.zone.clone()}</span></span>
                <span class="links">
                    {denied.iter().enumerate().take(MAX_COLOURED_ROLES + 1).map(legend_item).collect_view()}
                    <a href=denies_url(&DeniesQuery { share: !query.share, ..query.clone() })>{if query.share { "as a count" } else { "as a share" }}</a>
                    <a href=denies_url(&DeniesQuery { table: !query.table, ..query.clone() })>{if query.table { "as a chart" } else { "as a table" }}</a>
                </span>
            </div>
            {body}
        </section>
    }
    .into_any()
}

/// Returns a round distance between grid lines, such that at most four steps reach `max_value`. The
/// distance is at least `min_step`.
fn axis_step(max_value: f64, min_step: f64) -> f64 {
    let decade = 10_f64.powf((max_value / 4.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|factor| factor * decade)
        .into_iter()
        .find(|step| step * 4.0 >= max_value)
        .unwrap_or(decade * 10.0)
        .max(min_step)
}

/// Returns the sum of `roles`, as one role with an empty name.
fn sum_roles(roles: &[&RoleDenies], buckets: usize) -> RoleDenies {
    let sum = |counts_of: fn(&RoleDenies) -> &[u64]| {
        (0..buckets)
            .map(|bucket| roles.iter().map(|role| count_in(counts_of(role), bucket)).sum())
            .collect()
    };
    RoleDenies {
        role: String::new(),
        calls: sum(|role| &role.calls),
        denied: sum(|role| &role.denied),
        most_denied: None,
    }
}

fn bar_chart(denies: &DeniesPage, roles: &[&RoleDenies]) -> AnyView {
    let (coloured, rest) = roles.split_at(if roles.len() > MAX_COLOURED_ROLES + 1 {
        MAX_COLOURED_ROLES
    } else {
        roles.len()
    });
    let rest = sum_roles(rest, denies.buckets.len());
    let roles = [coloured, &[&rest]].concat();
    let is_share = denies.query.share;
    let width = 1.0 / denies.buckets.len() as f64;
    let bar_value = |denied: u64, calls: u64| {
        if is_share { denied as f64 * 100.0 / calls.max(1) as f64 } else { denied as f64 }
    };
    let max_value = (0..denies.buckets.len())
        .map(|bucket| bucket_totals(denies, bucket))
        .map(|(calls, denied)| bar_value(denied, calls))
        .fold(0.0, f64::max);
    let step = axis_step(max_value, if is_share { 0.01 } else { 1.0 });
    let lines = (max_value / step).ceil();
    let axis = (0..=lines as u32).map(|line| {
        let value = f64::from(line) * step;
        let y = svg_percent(1.0 - f64::from(line) / lines);
        let label = if is_share { format!("{}%", (value * 100.0).round() / 100.0) } else { format_number(value as u64) };
        view! { <line x1="0" x2="100%" y1=y.clone() y2=y.clone() /> <text x="-8" y=y dy="4" text-anchor="end">{label}</text> }
    });
    let buckets_per_tick = denies.buckets.len().div_ceil(MAX_TICKS);
    let column = |(index, bucket): (usize, &TimeBucket)| {
        let left = index as f64 * width;
        let (calls, _) = bucket_totals(denies, index);
        let mut top = 1.0;
        let marks = roles.iter().enumerate().filter(|(_, role)| count_in(&role.denied, index) > 0).map(|(rank, role)| {
            let denied = count_in(&role.denied, index);
let role_calls = count_in(&role.calls, index);
            let height = bar_value(denied, calls) / (step * lines);
            top -= height;
            let (who, whose, link) = match role.role.as_str() {
                "" => ("Other roles".to_owned(), "their", denies_url(&DeniesQuery { table: true, ..denies.query.clone() })),
                role => (escape_hidden(role).to_string(), "its", denials_url(denies, Some(bucket), role)),
            };
            let amount = if is_share {
                format!("{} of all {}", format_percent(denied, calls), format_count(calls, "call"))
            } else {
                format!("{} of {whose} {}", format_number(denied), format_count(role_calls, "call"))
            };
            let tooltip = [format!("{who}: {amount} denied"), bucket.name.clone()];
            let name = tooltip.join(", ");
            view! {
                <a href=link aria-label=name>
                    <rect class=series_class(rank) x=svg_percent(left + width * 0.1) y=svg_percent(top) width=svg_percent(width * 0.8) height=svg_percent(height) />
                    <text class="value" x="0" y="-26">{tooltip.map(|line| view! { <tspan x="0" dy="14">{line}</tspan> })}</text>
                </a>
            }
        });
        let marks = marks.collect_view();
        let tick = (index % buckets_per_tick == 0).then(|| view! { <text class="tick" class:odd={index / buckets_per_tick % 2 == 1} x=svg_percent(left + width / 2.0) y="100%" dy="18" text-anchor="middle">{bucket.tick.clone()}</text> });
        let policy = bucket.policy_version.map(|number| {
            let (anchor, dx) = if left > 0.5 { ("end", "-4") } else { ("start", "4") };
            view! { <line class="policy" x1=svg_percent(left) x2=svg_percent(left) y1="0" y2="100%" /> <text x=svg_percent(left) y="14" dx=dx text-anchor=anchor>{format!("policy v{number}")}</text> }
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

fn data_table(denies: &DeniesPage, roles: &[&RoleDenies]) -> AnyView {
    let row = |(index, bucket): (usize, &TimeBucket)| {
        let (calls, denied) = bucket_totals(denies, index);
        let cell = |role: &str, denied| {
            let label = if denies.query.share {
                format_percent(denied, calls)
            } else {
                format_number(denied)
            };
            view! { <td><a href=denials_url(denies, Some(bucket), role)>{label}</a></td> }
        };
        let policy = bucket.policy_version.map(|number| format!(" (policy v{number})"));
        let cells =
            roles.iter().map(|role| cell(&role.role, count_in(&role.denied, index))).collect_view();
        view! { <tr><th scope="row" class="when">{bucket.name.clone()} {policy}</th> <td>{format_number(calls)}</td> {cell("", denied)} {cells}</tr> }.into_any()
    };
    let headings =
        ["From", "Calls", "Denied"].into_iter().chain(roles.iter().map(|role| role.role.as_str()));
    table("Denials over time", headings.map(text), denies.buckets.iter().enumerate().map(row))
}

/// Renders a sparkline of `counts`, in the colour of the role with this rank.
pub fn sparkline(rank: usize, counts: &[u64]) -> AnyView {
    let max_count = counts.iter().copied().max().unwrap_or(0).max(1);
    let points: String =
        counts.iter().enumerate().map(|(x, count)| format!("{x},{} ", max_count - count)).collect();
    view! {
        <svg class=format!("trend {}", series_class(rank)) viewBox=format!("0 0 {} {max_count}", counts.len().saturating_sub(1)) preserveAspectRatio="none" aria-hidden="true">
            <polyline points=points />
        </svg>
    }
    .into_any()
}
