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
const SPIKE_DENIALS: f64 = 10.0;
const SPIKE_FACTOR: f64 = 5.0;
/// So many denials fail to come by chance less than once in a hundred days.
const MISSED_DENIALS: f64 = 5.0;
/// An open alert lasts down to this share of its threshold, so that it does not come and go.
const LASTS_DOWN_TO: f64 = 0.5;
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
        let known = store.alerts(tenant).await?;
        let found = self.find_alerts(index, now, &known).await?;
        for alert in known.iter().filter(|alert| !is_among(alert, &found)) {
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

    async fn find_alerts(
        &self,
        mut index: Index,
        now: Timestamp,
        open: &[Alert],
    ) -> Result<Vec<Alert>> {
        // Entries from a clock that was ahead must not count until their time comes.
        let period = Period { since: now - DAY * MEMORY_DAYS, until: now + HOUR };
        let quarters = index.quarters(period).await?;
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
        let (hour, day) = (calls.ago(HOUR, Duration::ZERO), calls.ago(DAY, Duration::ZERO));
        // The last day is left out of what is usual, so that one spike does not hide the next.
        let week_before = calls.ago(WEEK + DAY, DAY);
        let first = calls.quarters.keys().next().copied().unwrap_or(now);
        let hours = first.until(now - DAY).clamp(DAY, WEEK).as_secs_f64() / HOUR.as_secs_f64();
        let agents = index.values(Facet::Agent, Only::Any).await?;
        for (role, own) in index.values(Facet::Role, Only::Any).await? {
            let denied = &own & &calls.denied;
            let count =
                |window: &Places| (window.intersection_len(&denied), window.intersection_len(&own));
            let (usual, before) = (count(&week_before).0 as f64 / hours, count(&week_before));
            alerts.extend(quarantine(&role, own.intersection_len(&quarantined)));
            alerts.extend(no_longer_denied(&role, count(&day), before, open));

            // An agent with a spike of its own has its own alert. The role's is about the others.
            let mut denied_lately = &denied & &hour;
            for (agent, its_calls) in &agents {
                let denials = denied_lately.intersection_len(its_calls);
                if let Some(alert) = spike(&role, Some(agent), denials, usual, open) {
                    alerts.push(alert);
                    denied_lately -= its_calls;
                }
            }
            alerts.extend(spike(&role, None, denied_lately.len(), usual, open));
        }
        Ok(alerts)
    }
}

/// Whether `alerts` has the same alert, perhaps with other figures.
fn is_among(alert: &Alert, alerts: &[Alert]) -> bool {
    alerts.iter().any(|other| other.kind == alert.kind && other.terms == alert.terms)
}

/// Returns `alert` if `level` reaches `threshold`, or the lower one of an alert that is `open`.
fn if_reached(alert: Alert, level: f64, threshold: f64, open: &[Alert]) -> Option<Alert> {
    let share = if is_among(&alert, open) { LASTS_DOWN_TO } else { 1.0 };
    (level >= threshold * share).then_some(alert)
}

fn alert(kind: &str, text: String, advice: &str, terms: &[(Facet, &str)]) -> Alert {
    let terms = terms.iter().map(|(facet, value)| (*facet, (*value).to_owned())).collect();
    Alert { kind: kind.to_owned(), text, advice: advice.to_owned(), terms }
}

fn spike(
    role: &str,
    agent: Option<&str>,
    denied: u64,
    usual: f64,
    open: &[Alert],
) -> Option<Alert> {
    if denied == 0 {
        return None;
    }
    let through = agent.map(|agent| format!(" through agent {agent}")).unwrap_or_default();
    let text = format!(
        "Role {role} was denied {denied} times{through} in the last hour, against {usual:.1} as a rule"
    );
    let mut terms = vec![(Facet::Role, role), (Facet::Event, "denied")];
    terms.extend(agent.map(|agent| (Facet::Agent, agent)));
    let advice = "Look at its prompt and its inputs before you think of widening its role.";
    let threshold = SPIKE_DENIALS.max(usual * SPIKE_FACTOR);
    if_reached(alert("Spike", text, advice, &terms), denied as f64, threshold, open)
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
fn no_longer_denied(
    role: &str,
    (denied, calls): (u64, u64),
    before: (u64, u64),
    open: &[Alert],
) -> Option<Alert> {
    if denied > 0 {
        return None;
    }
    let expected = calls as f64 * before.0 as f64 / before.1.max(1) as f64;
    let calls = counted(calls, "call");
    let text = format!(
        "Role {role} made {calls} in the last day with no denial, where {expected:.0} were usual"
    );
    let advice = "Check that its policy was not widened, and that all its calls still pass through the gate.";
    if_reached(
        alert("Silent", text, advice, &[(Facet::Role, role)]),
        expected,
        MISSED_DENIALS,
        open,
    )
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
