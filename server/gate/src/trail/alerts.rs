//! Notices a role's spike of denials, an unknown role, a quarantine, and silence.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_core::log::Entry;
use countersign_core::term;
use countersign_store::{Only, Places};
use countersign_types::audit::Alert;
use countersign_types::words::{counted, span};
use countersign_types::{Facet, Tenant, Timestamp};
use tokio::time::{Instant, sleep};

use super::index::{Index, union};
use super::period::Period;
use crate::runs::UNKNOWN_ROLE;
use crate::{Gate, Result, random};

const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// What is usual is taken from this far back.
const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MEMORY_DAYS: u32 = 30;
const SPIKE_DENIALS: u64 = 10;
const SPIKE_FACTOR: f64 = 5.0;
/// So many denials fail to come by chance less than once in a hundred days.
const MISSED_DENIALS: f64 = 5.0;
const REGULAR_DAYS: usize = 3;
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
/// A pause is this many times as long as the look before it, so that looking costs little.
const PAUSE_FACTOR: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The calls of each quarter of an hour.
struct Calls {
    quarters: BTreeMap<Timestamp, Places>,
    all: Places,
    denied: Places,
    now: Timestamp,
}

impl Calls {
    /// Those of the quarters that start from `from` ago until `to` ago.
    fn ago(&self, from: Duration, to: Duration) -> Places {
        let to = if to.is_zero() { Timestamp::END } else { self.now - to };
        union(self.quarters.range(self.now - from..to).map(|(_, places)| places)) & &self.all
    }
}

impl Gate {
    /// It never returns.
    pub(crate) async fn keep_watch(&self) {
        let mut seen = BTreeMap::new();
        loop {
            let began = Instant::now();
            for tenant in self.0.tenants.keys() {
                if let Err(error) = self.watch(tenant, seen.entry(tenant).or_default()).await {
                    tracing::error!(%tenant, "looking for alerts: {error}");
                }
            }
            sleep((began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// At once, where `keep_watch` would within a minute.
    pub async fn look_for_alerts(&self, tenant: &Tenant) -> Result<()> {
        self.catch_up().await?;
        self.watch(tenant, &mut Default::default()).await
    }

    /// `seen` is the log's size and the minute at the last look.
    async fn watch(&self, tenant: &Tenant, seen: &mut (u64, i64)) -> Result<()> {
        let (index, now, store) = (self.index(tenant).await?, self.now(), self.store());
        if std::mem::replace(seen, (index.head.size, now.0 / 60_000)) == *seen {
            return Ok(());
        }
        let (found, known) = (self.find_alerts(index, now).await?, store.alerts(tenant).await?);
        for alert in known
            .iter()
            .filter(|it| !found.iter().any(|new| (&new.kind, &new.terms) == (&it.kind, &it.terms)))
        {
            store.end_alert(tenant, alert, now).await?;
        }
        for alert in found.iter().filter(|it| !known.contains(it)) {
            let entry = Entry::new(tenant, now, "alert.raised", alert, random::salt());
            store
                .raise_alert(alert, &entry, &self.alert_notices(&entry, &alert.text, "denies"))
                .await?;
        }
        Ok(())
    }

    async fn find_alerts(&self, mut index: Index, now: Timestamp) -> Result<Vec<Alert>> {
        let quarters =
            index.quarters(Period { since: now - DAY * MEMORY_DAYS, ..Period::ALL }).await?;
        index.narrow_to(&union(quarters.values()));
        let (all, denied) = (
            index.with(Facet::Event, term::CALL).await?,
            index.with(Facet::Event, "denied").await?,
        );
        let calls = Calls { quarters, all, denied, now };
        let lately = union(calls.quarters.range(now - DAY..).map(|(_, places)| places));
        let incidents = index.with(Facet::Event, UNKNOWN_ROLE).await? & &lately;
        let quarantined = index.with(Facet::Event, term::QUARANTINED).await? & lately;
        let days: Vec<_> =
            (0..MEMORY_DAYS).map(|day| calls.ago(DAY * (day + 1), DAY * day)).collect();

        let mut alerts = Vec::new();
        for agent in self.store().agents(&index.head.tenant).await? {
            let own = index.with(Facet::Agent, &agent.name).await?;
            alerts.extend(unknown_role(&agent.name, own.intersection_len(&incidents)));
            alerts.extend(stopped(&agent.name, days.iter().map(|day| !day.is_disjoint(&own))));
        }
        index.narrow_to(&calls.ago(WEEK + DAY, Duration::ZERO));
        let windows =
            [(HOUR, Duration::ZERO), (WEEK + HOUR, HOUR), (DAY, Duration::ZERO), (WEEK + DAY, DAY)]
                .map(|(from, to)| calls.ago(from, to));
        let first = calls.quarters.keys().next().copied().unwrap_or(now);
        let hours = first.until(now).min(WEEK).max(HOUR).as_secs_f64() / HOUR.as_secs_f64();
        for (role, own) in index.values(Facet::Role, Only::Any).await? {
            let denied = &own & &calls.denied;
            let [hour, before_hour, day, before_day] = windows
                .each_ref()
                .map(|it| (it.intersection_len(&denied), it.intersection_len(&own)));
            alerts.extend(quarantine(&role, own.intersection_len(&quarantined)));
            alerts.extend(spike(&role, hour.0, before_hour.0 as f64 / hours));
            alerts.extend(no_longer_denied(&role, day, before_day));
        }
        Ok(alerts)
    }
}

fn alert(kind: &str, text: String, advice: &str, terms: &[(Facet, &str)]) -> Alert {
    let terms = terms.iter().map(|(facet, value)| (*facet, (*value).to_owned())).collect();
    Alert { kind: kind.to_owned(), text, advice: advice.to_owned(), terms }
}

fn spike(role: &str, denied: u64, usual: f64) -> Option<Alert> {
    (denied >= SPIKE_DENIALS && denied as f64 >= usual * SPIKE_FACTOR).then(|| {
        let text = format!(
            "Role {role} was denied {denied} times in the last hour, against {usual:.1} as a rule"
        );
        alert(
            "Spike",
            text,
            "Look at its prompt and its inputs before you think of widening its role.",
            &[(Facet::Role, role), (Facet::Event, "denied")],
        )
    })
}

fn unknown_role(agent: &str, count: u64) -> Option<Alert> {
    (count > 0).then(|| {
        let text = format!(
            "Agent {agent} used a role that the policy does not have, {} in the last day",
            counted(count, "time")
        );
        alert(
            "Incident",
            text,
            "Find out who has its token, and what they meant it to be.",
            &[(Facet::Agent, agent), (Facet::Event, UNKNOWN_ROLE)],
        )
    })
}

fn quarantine(role: &str, count: u64) -> Option<Alert> {
    (count > 0).then(|| {
        let text =
            format!("Role {role} had {} quarantined in the last day", counted(count, "handoff"));
        alert(
            "Quarantine",
            text,
            "The receiver cannot read it. Look at what it says, and at where that came from.",
            &[(Facet::Role, role), (Facet::Event, term::QUARANTINED)],
        )
    })
}

/// Each pair is denials and calls.
fn no_longer_denied(role: &str, (denied, calls): (u64, u64), before: (u64, u64)) -> Option<Alert> {
    let expected = calls as f64 * before.0 as f64 / before.1.max(1) as f64;
    (denied == 0 && expected >= MISSED_DENIALS).then(|| {
        let text = format!("Role {role} made {} in the last day with no denial, where {expected:.0} were usual", counted(calls, "call"));
        alert("Silent", text, "Check that its policy was not widened, and that all its calls still pass through the gate.", &[(Facet::Role, role)])
    })
}

/// `days` says whether it called, from today back. A pause as long as one that it has made before is usual.
fn stopped(agent: &str, days: impl Iterator<Item = bool>) -> Option<Alert> {
    let active: Vec<_> =
        days.zip(0_u32..).filter_map(|(is_active, day)| is_active.then_some(day)).collect();
    let longest_pause = active
        .iter()
        .zip(active.iter().skip(1))
        .map(|(later, earlier)| earlier - later - 1)
        .max()?;
    // Two days may be a weekend.
    let silent = active
        .first()
        .copied()
        .filter(|days| *days > longest_pause.max(2) && active.len() >= REGULAR_DAYS)?;
    let text = format!("Agent {agent} has sent nothing for {}", span(DAY * silent));
    Some(alert(
        "Silent",
        text,
        "Check that its calls still pass through the gate, or revoke it.",
        &[(Facet::Agent, agent)],
    ))
}
