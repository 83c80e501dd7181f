//! Denials by role over time. All of it is counted from the index, so each figure equals its search.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use countersign_core::term::{self, WAITS};
use countersign_store::{Only, Places};
use countersign_types::audit::{
    Bucket, Denies, OUTCOMES, Outlook, PERIODS, RoleDenies, ValidatorRow,
};
use countersign_types::view::Person;
use countersign_types::{Facet, Timestamp};
use jiff::{ToSpan, Unit, ZonedDateTime, ZonedDateTimeRound};

use super::index::{Index, union};
use super::period::{Period, Zone, timestamp};
use crate::{Error, Gate, Result, views};

const USUAL_PERIOD: &str = "48h";
const EVENTS: [&str; 13] = [
    term::REFUTED,
    term::QUARANTINED,
    term::CALL,
    "denied",
    "needs_approval",
    "approved",
    "rejected",
    "needs_revision",
    "blocked",
    "failed",
    "expired",
    "stale",
    term::HASTY,
];
const LISTED: usize = 8;
/// Agents choose the tools and resources that they are denied, so there is no end to those.
const MOST_POSTINGS: u32 = 4000;

impl Gate {
    pub async fn denies(
        &self,
        viewer: &Person,
        mut outlook: Outlook,
        usual_zone: &str,
    ) -> Result<Denies> {
        views::check_may_read(viewer)?;
        let (tenant, zone) = (
            &viewer.tenant,
            Zone::named(if outlook.tz.is_empty() { usual_zone } else { &outlook.tz })?,
        );
        if outlook.last.is_empty() {
            USUAL_PERIOD.clone_into(&mut outlook.last);
        }
        let last = match outlook.until.as_str() {
            "" => self.now(),
            until => Timestamp(zone.read(until, self.now())?.0 - 1),
        };
        let (edges, is_hourly) = edges(&zone.at(last), &outlook.last)?;
        let times: Vec<_> = edges.iter().map(timestamp).collect();
        let spans = || times.iter().zip(times.iter().skip(1)).map(|(since, until)| *since..*until);
        let period = Period {
            since: times.first().copied().unwrap_or(last),
            until: times.last().copied().unwrap_or(last),
        };

        let mut index = self.index(tenant).await?;
        let quarters = index.quarters(period).await?;
        let mut calls = union(quarters.values());
        index.narrow_to(&calls);
        for (facet, value) in
            [(Facet::Event, term::CALL), (Facet::Role, &outlook.role), (Facet::Tool, &outlook.tool)]
        {
            if !value.is_empty() {
                calls &= index.with(facet, value).await?;
            }
        }
        let denied = index.with(Facet::Event, "denied").await? & &calls;
        let in_buckets: Vec<_> = spans()
            .map(|span| union(quarters.range(span).map(|(_, places)| places)) & &calls)
            .collect();
        let among = |facet| ranked(&index, facet, &denied);
        let (by_role, resources, tools, reasons, events) = tokio::try_join!(
            index.values(Facet::Role, Only::Any),
            among(Facet::DeniedResource),
            among(Facet::DeniedTool),
            among(Facet::Reason),
            counts(&index, Facet::Event, &EVENTS, &calls),
        )?;

        let mut by_role = by_role;
        for role in self.installed_roles(tenant).await?.unwrap_or_default() {
            by_role.entry(role).or_default();
        }
        by_role.retain(|role, places| {
            (outlook.role.is_empty() || *role == outlook.role)
                && (places.is_empty() || !places.is_disjoint(&calls))
        });
        let validators =
            of_validators(index.values(Facet::Validation, Only::Any).await?, &by_role, &calls);
        let mut roles: Vec<_> = by_role
            .into_iter()
            .map(|(role, own)| of_role(role, &own, &denied, &in_buckets, &resources))
            .collect();
        roles.sort_by_cached_key(|it| {
            Reverse((it.denied.iter().sum::<u64>(), it.calls.iter().sum::<u64>()))
        });

        let mut breakdowns = Vec::new();
        for (facet, ranked) in [
            (Facet::Reason, reasons),
            (Facet::DeniedTool, tools),
            (Facet::DeniedResource, resources),
        ] {
            let names: Vec<_> = ranked.iter().take(LISTED).map(|(name, _)| name.as_str()).collect();
            let counted = counts(&index, facet, &names, &denied).await?.into_iter();
            let mut counted: Vec<_> =
                counted.map(|(name, count)| (name.to_owned(), count)).collect();
            counted.sort_by_key(|(_, count)| Reverse(*count));
            breakdowns.push((facet, counted));
        }
        let versions = self.store().policy_versions(tenant).await?;
        let bucket = |(start, end): (&ZonedDateTime, &ZonedDateTime)| Bucket {
            tick: start.strftime(if is_hourly { "%H:%M" } else { "%b %-d" }).to_string(),
            name: start
                .strftime(if is_hourly { "%a %b %-d, %H:%M %Z" } else { "%a %b %-d" })
                .to_string(),
            since: start.strftime("%Y-%m-%dT%H:%M%:z").to_string(),
            until: end.strftime("%Y-%m-%dT%H:%M%:z").to_string(),
            policy: versions
                .iter()
                .find(|it| it.number > 1 && (timestamp(start)..timestamp(end)).contains(&it.at))
                .map(|it| it.number),
        };
        Ok(Denies {
            zone: zone.name().to_owned(),
            buckets: edges.iter().zip(edges.iter().skip(1)).map(bucket).collect(),
            waits: counts(&index, Facet::Wait, &WAITS.map(|(name, _)| name), &calls).await?,
            alerts: self.store().alerts(tenant).await?,
            outlook,
            roles,
            events,
            breakdowns,
            validators,
        })
    }
}

/// The starts of the hours or days up to the one that has `last`, then its end. And whether they are hours.
fn edges(last: &ZonedDateTime, period: &str) -> Result<(Vec<ZonedDateTime>, bool)> {
    let unknown = || {
        Error::Invalid(format!("`last` is one of {}", PERIODS.map(|(name, ..)| name).join(", ")))
    };
    let (name, _, count) = PERIODS.iter().find(|(name, ..)| *name == period).ok_or_else(unknown)?;
    let is_hourly = name.ends_with('h');
    let edge = |offset: i64| match is_hourly {
        true => last
            .round(ZonedDateTimeRound::new().smallest(Unit::Hour).mode(jiff::RoundMode::Floor))?
            .checked_add(offset.hours()),
        false => {
            last.date().checked_add(offset.days())?.to_zoned_datetime(last.time_zone().clone())
        }
    };
    let edges: std::result::Result<_, jiff::Error> = (1 - count..=1).map(edge).collect();
    Ok((edges.map_err(|error| Error::Invalid(error.to_string()))?, is_hourly))
}

/// The values of `facet` among `places`, commonest first.
async fn ranked(index: &Index, facet: Facet, places: &Places) -> Result<Vec<(String, Places)>> {
    let all = index.values(facet, Only::Commonest(MOST_POSTINGS)).await?.into_iter();
    let mut ranked: Vec<_> =
        all.map(|(value, own)| (value, own & places)).filter(|(_, own)| !own.is_empty()).collect();
    ranked.sort_by_cached_key(|(_, own)| Reverse(own.len()));
    Ok(ranked)
}

async fn counts<'a>(
    index: &Index,
    facet: Facet,
    values: &[&'a str],
    places: &Places,
) -> Result<Vec<(&'a str, u64)>> {
    let mut counts = Vec::new();
    for value in values {
        counts.push((*value, index.with(facet, value).await?.intersection_len(places)));
    }
    Ok(counts)
}

fn of_role(
    role: String,
    own: &Places,
    denied: &Places,
    buckets: &[Places],
    resources: &[(String, Places)],
) -> RoleDenies {
    let denied = denied & own;
    let mut most = (0, None);
    for (resource, places) in resources.iter().filter(|_| !denied.is_empty()) {
        if places.len() <= most.0 {
            break;
        }
        let count = places.intersection_len(&denied);
        most = if count > most.0 { (count, Some(resource)) } else { most };
    }
    let spread =
        |places: &Places| buckets.iter().map(|bucket| bucket.intersection_len(places)).collect();
    RoleDenies { role, calls: spread(own), denied: spread(&denied), most_denied: most.1.cloned() }
}

fn of_validators(
    outcomes: BTreeMap<String, Places>,
    roles: &BTreeMap<String, Places>,
    calls: &Places,
) -> Vec<ValidatorRow> {
    let (names, mut rows) = (
        BTreeSet::from_iter(outcomes.keys().filter_map(|it| Some(it.rsplit_once(' ')?.0))),
        Vec::new(),
    );
    for validator in names {
        let own = OUTCOMES.map(|(outcome, _)| {
            outcomes.get(&format!("{validator} {outcome}")).map(|it| it & calls).unwrap_or_default()
        });
        let row = |(role, theirs): (&String, &Places)| ValidatorRow {
            validator: validator.to_owned(),
            role: role.clone(),
            counts: own.each_ref().map(|it| it.intersection_len(theirs)),
        };
        rows.extend(roles.iter().map(row).filter(|it| it.counts.iter().any(|count| *count > 0)));
    }
    rows
}
