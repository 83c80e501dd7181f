//! Counts denials by role over time, for the page `/denies`.
//!
//! Every figure is counted from the index, so it equals the number of results of the search that it
//! links to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use countersign_core::search_term::{self, WAIT_BUCKETS};
use countersign_runtime::{Error, Result, check_may_read};
use countersign_store::{LeafSet, TermFilter};
use countersign_types::audit::{
    DeniesPage, DeniesQuery, PERIODS, RoleDenies, TimeBucket, VALIDATION_OUTCOMES, ValidatorRow,
};
use countersign_types::view::Person;
use countersign_types::{Facet, Timestamp};
use jiff::{ToSpan, Unit, ZonedDateTime, ZonedDateTimeRound};

use crate::AuditLog;
use crate::index::{AuditIndex, union};
use crate::period::{Period, Zone, to_timestamp};

const DEFAULT_PERIOD: &str = "48h";
/// The events that the page shows a count of.
const COUNTED_EVENTS: [&str; 13] = [
    search_term::REFUTED,
    search_term::QUARANTINED,
    search_term::CALL,
    "denied",
    "needs_approval",
    "approved",
    "rejected",
    "needs_revision",
    "blocked",
    "failed",
    "expired",
    "stale",
    search_term::HASTY,
];
const MAX_BREAKDOWN_ROWS: usize = 8;
/// The most index postings that are read for one breakdown. Agents choose the tools and resources
/// that they are denied, so the number of those has no limit.
const MAX_POSTINGS: u32 = 4000;

impl AuditLog {
    /// Returns the contents of the page `/denies`. `default_zone` applies if the query names no
    /// time zone. Each of `roles_in_force` has a row, even if it made no calls.
    pub async fn denies_page(
        &self,
        viewer: &Person,
        mut query: DeniesQuery,
        default_zone: &str,
        roles_in_force: Vec<String>,
    ) -> Result<DeniesPage> {
        check_may_read(viewer)?;
        let tenant = &viewer.tenant;
        let zone = Zone::named(if query.tz.is_empty() { default_zone } else { &query.tz })?;
        if query.last.is_empty() {
            DEFAULT_PERIOD.clone_into(&mut query.last);
        }
        let last = match query.until.as_str() {
            "" => self.clock.now(),
            until => Timestamp(zone.parse(until, self.clock.now())?.0 - 1),
        };
        let (edges, is_hourly) = bucket_edges(&zone.to_local(last), &query.last)?;
        let times: Vec<_> = edges.iter().map(to_timestamp).collect();
        let spans = || times.iter().zip(times.iter().skip(1)).map(|(since, until)| *since..*until);
        let period = Period {
            since: times.first().copied().unwrap_or(last),
            until: times.last().copied().unwrap_or(last),
        };

        let mut index = self.audit_index(tenant).await?;
        let quarters = index.group_by_quarter(period).await?;
        let mut calls = union(quarters.values());
        index.narrow_to(&calls);
        for (facet, value) in [
            (Facet::Event, search_term::CALL),
            (Facet::Role, &query.role),
            (Facet::Tool, &query.tool),
        ] {
            if !value.is_empty() {
                calls &= index.lookup(facet, value).await?;
            }
        }
        let denied = index.lookup(Facet::Event, "denied").await? & &calls;
        let calls_by_bucket: Vec<_> = spans()
            .map(|span| union(quarters.range(span).map(|(_, leaves)| leaves)) & &calls)
            .collect();
        let rank_denied = |facet| rank_values(&index, facet, &denied);
        let (by_role, resources, tools, reasons, events) = tokio::try_join!(
            index.group_by(Facet::Role, TermFilter::All),
            rank_denied(Facet::DeniedResource),
            rank_denied(Facet::DeniedTool),
            rank_denied(Facet::Reason),
            count_values(&index, Facet::Event, &COUNTED_EVENTS, &calls),
        )?;

        let mut by_role = by_role;
        for role in roles_in_force {
            by_role.entry(role).or_default();
        }
        by_role.retain(|role, role_entries| {
            (query.role.is_empty() || *role == query.role)
                && (role_entries.is_empty() || !role_entries.is_disjoint(&calls))
        });
        let validators = validator_rows(
            index.group_by(Facet::Validation, TermFilter::All).await?,
            &by_role,
            &calls,
        );
        let mut roles: Vec<_> = by_role
            .into_iter()
            .map(|(role, entries)| role_row(role, &entries, &denied, &calls_by_bucket, &resources))
            .collect();
        roles.sort_by_cached_key(|row| {
            Reverse((row.denied.iter().sum::<u64>(), row.calls.iter().sum::<u64>()))
        });

        let mut breakdowns = Vec::new();
        for (facet, ranked) in [
            (Facet::Reason, reasons),
            (Facet::DeniedTool, tools),
            (Facet::DeniedResource, resources),
        ] {
            let names: Vec<_> =
                ranked.iter().take(MAX_BREAKDOWN_ROWS).map(|(name, _)| name.as_str()).collect();
            let counted = count_values(&index, facet, &names, &denied).await?.into_iter();
            let mut counted: Vec<_> =
                counted.map(|(name, count)| (name.to_owned(), count)).collect();
            counted.sort_by_key(|(_, count)| Reverse(*count));
            breakdowns.push((facet, counted));
        }
        let versions = self.store.list_policy_versions(tenant).await?;
        let bucket = |(start, end): (&ZonedDateTime, &ZonedDateTime)| TimeBucket {
            tick: start.strftime(if is_hourly { "%H:%M" } else { "%b %-d" }).to_string(),
            name: start
                .strftime(if is_hourly { "%a %b %-d, %H:%M %Z" } else { "%a %b %-d" })
                .to_string(),
            since: start.strftime("%Y-%m-%dT%H:%M%:z").to_string(),
            until: end.strftime("%Y-%m-%dT%H:%M%:z").to_string(),
            policy_version: versions
                .iter()
                .find(|version| {
                    version.number > 1
                        && (to_timestamp(start)..to_timestamp(end)).contains(&version.at)
                })
                .map(|version| version.number),
        };
        Ok(DeniesPage {
            zone: zone.name().to_owned(),
            buckets: edges.iter().zip(edges.iter().skip(1)).map(bucket).collect(),
            waits: count_values(&index, Facet::Wait, &WAIT_BUCKETS.map(|(name, _)| name), &calls)
                .await?,
            alerts: self.store.list_open_alerts(tenant).await?,
            query,
            roles,
            events,
            breakdowns,
            validators,
        })
    }
}

/// Returns the edges of the chart's buckets, and whether the buckets are hours rather than days.
///
/// The edges are the start of each bucket, and then the end of the final bucket, which contains
/// `last`.
fn bucket_edges(last: &ZonedDateTime, period: &str) -> Result<(Vec<ZonedDateTime>, bool)> {
    let unknown = || {
        Error::Invalid(format!("`last` is one of {}", PERIODS.map(|(name, ..)| name).join(", ")))
    };
    let (name, _, count) = PERIODS.iter().find(|(name, ..)| *name == period).ok_or_else(unknown)?;
    let is_hourly = name.ends_with('h');
    let edge = |offset: i64| {
        if is_hourly {
            last.round(ZonedDateTimeRound::new().smallest(Unit::Hour).mode(jiff::RoundMode::Floor))?
                .checked_add(offset.hours())
        } else {
            last.date().checked_add(offset.days())?.to_zoned_datetime(last.time_zone().clone())
        }
    };
    let edges: std::result::Result<_, jiff::Error> = (1 - count..=1).map(edge).collect();
    Ok((edges.map_err(|error| Error::Invalid(error.to_string()))?, is_hourly))
}

/// Returns the values of `facet` that occur in `leaves`, each with its entries. The most common
/// value comes first.
async fn rank_values(
    index: &AuditIndex,
    facet: Facet,
    leaves: &LeafSet,
) -> Result<Vec<(String, LeafSet)>> {
    let all = index.group_by(facet, TermFilter::MostCommon(MAX_POSTINGS)).await?.into_iter();
    let mut ranked: Vec<_> = all
        .map(|(value, entries)| (value, entries & leaves))
        .filter(|(_, entries)| !entries.is_empty())
        .collect();
    ranked.sort_by_cached_key(|(_, entries)| Reverse(entries.len()));
    Ok(ranked)
}

/// Returns how many entries in `leaves` have each of `values`.
async fn count_values<'a>(
    index: &AuditIndex,
    facet: Facet,
    values: &[&'a str],
    leaves: &LeafSet,
) -> Result<Vec<(&'a str, u64)>> {
    let mut counts = Vec::new();
    for value in values {
        counts.push((*value, index.lookup(facet, value).await?.intersection_len(leaves)));
    }
    Ok(counts)
}

/// Returns one role's calls and denials in each bucket, and the resource that it was denied most
/// often. `resources` must be sorted with the most denied first.
fn role_row(
    role: String,
    role_entries: &LeafSet,
    denied: &LeafSet,
    buckets: &[LeafSet],
    resources: &[(String, LeafSet)],
) -> RoleDenies {
    let denied = denied & role_entries;
    let mut highest_count = 0;
    let mut most_denied = None;
    for (resource, denials) in resources.iter().filter(|_| !denied.is_empty()) {
        if denials.len() <= highest_count {
            break;
        }
        let count = denials.intersection_len(&denied);
        if count > highest_count {
            (highest_count, most_denied) = (count, Some(resource));
        }
    }
    let per_bucket =
        |leaves: &LeafSet| buckets.iter().map(|bucket| bucket.intersection_len(leaves)).collect();
    RoleDenies {
        role,
        calls: per_bucket(role_entries),
        denied: per_bucket(&denied),
        most_denied: most_denied.cloned(),
    }
}

/// Counts the outcomes for each pair of a validator and a role. The keys of `outcomes` are a
/// validator's name and an outcome, joined by a space.
fn validator_rows(
    outcomes: BTreeMap<String, LeafSet>,
    roles: &BTreeMap<String, LeafSet>,
    calls: &LeafSet,
) -> Vec<ValidatorRow> {
    let names =
        BTreeSet::from_iter(outcomes.keys().filter_map(|key| Some(key.rsplit_once(' ')?.0)));
    let mut rows = Vec::new();
    for validator in names {
        let by_outcome = VALIDATION_OUTCOMES.map(|(outcome, _)| {
            outcomes
                .get(&format!("{validator} {outcome}"))
                .map(|leaves| leaves & calls)
                .unwrap_or_default()
        });
        let row_for_role = |(role, role_entries): (&String, &LeafSet)| ValidatorRow {
            validator: validator.to_owned(),
            role: role.clone(),
            counts: by_outcome.each_ref().map(|leaves| leaves.intersection_len(role_entries)),
        };
        rows.extend(
            roles.iter().map(row_for_role).filter(|row| row.counts.iter().any(|count| *count > 0)),
        );
    }
    rows
}
