//! Raises and ends alerts. An alert reports a spike in a role's denials, the use of an unknown
//! role, a quarantined handoff, or unusual silence.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use countersign_core::event::{AuditEvent, EventKind};
use countersign_core::log::LogEntry;
use countersign_core::search_term;
use countersign_runtime::{Job, NextRound, Notification, Result, random};
use countersign_store::{LeafSet, TermFilter};
use countersign_types::audit::Alert;
use countersign_types::format::{format_count, format_duration};
use countersign_types::{Facet, Tenant, Timestamp};
use tokio::time::Instant;

use crate::AuditLog;
use crate::index::{AuditIndex, union};
use crate::period::Period;

const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The period from which a role's usual rate of denials is taken.
const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// How many days of the log are searched.
const HISTORY_DAYS: u32 = 30;
/// The fewest denials in an hour that count as a spike.
const MIN_SPIKE_DENIALS: f64 = 10.0;
/// A spike also has at least this many times the usual number of denials.
const SPIKE_FACTOR: f64 = 5.0;
/// A day with no denials raises an alert if at least this many were expected. By chance, that
/// happens less than once in a hundred days.
const MIN_EXPECTED_DENIALS: f64 = 5.0;
/// An open alert stays open down to this share of its threshold, so that it is not raised and ended
/// again and again.
const OPEN_ALERT_SHARE: f64 = 0.5;
/// An agent must have called on this many days before its silence raises an alert.
const MIN_ACTIVE_DAYS: usize = 3;
const MIN_PAUSE: Duration = Duration::from_secs(2);
/// The pause after a check is this many times as long as the check took, so that checking uses
/// little of the gate's time.
const PAUSE_FACTOR: u32 = 200;
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// A tenant's recent calls, as sets of leaf indexes.
struct RecentCalls {
    /// The log entries of each quarter of an hour, by its start.
    quarters: BTreeMap<Timestamp, LeafSet>,
    all: LeafSet,
    denied: LeafSet,
    now: Timestamp,
}

impl RecentCalls {
    /// Returns the calls in the quarters of an hour that start between `from` ago and `to` ago.
    fn between_ages(&self, from: Duration, to: Duration) -> LeafSet {
        let to = if to.is_zero() { Timestamp::MAX } else { self.now - to };
        union(self.quarters.range(self.now - from..to).map(|(_, leaves)| leaves)) & &self.all
    }
}

/// How many of a role's calls were denied in some period.
struct DenialRate {
    denied: u64,
    calls: u64,
}

/// Checks each tenant for alerts, at least once a minute.
pub(crate) struct AlertJob {
    pub audit: Arc<AuditLog>,
    /// The size of each tenant's log, and the minute, at its last check.
    pub last_checks: BTreeMap<Tenant, (u64, i64)>,
}

#[async_trait]
impl Job for AlertJob {
    fn name(&self) -> String {
        "alerts".to_owned()
    }

    async fn run_round(&mut self) -> Result<NextRound> {
        let began = Instant::now();
        for tenant in self.audit.tenant_names.iter() {
            let last_check = self.last_checks.entry(tenant.clone()).or_default();
            if let Err(error) = self.audit.update_alerts(tenant, last_check).await {
                tracing::error!(%tenant, "cannot check for alerts: {error}");
            }
        }
        Ok(NextRound::After((began.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE)))
    }
}

impl AuditLog {
    /// Checks a tenant for alerts now, without waiting for the background job.
    pub async fn check_alerts_now(&self, tenant: &Tenant) -> Result<()> {
        self.sequence_all().await?;
        self.update_alerts(tenant, &mut Default::default()).await
    }

    /// Raises a tenant's new alerts, and ends those that no longer apply.
    ///
    /// `last_check` has the log's size and the minute at the last check. Nothing is done while both
    /// are the same.
    async fn update_alerts(&self, tenant: &Tenant, last_check: &mut (u64, i64)) -> Result<()> {
        let index = self.audit_index(tenant).await?;
        let now = self.clock.now();
        let store = &self.store;
        let this_check = (index.head.size, now.0 / 60_000);
        if *last_check == this_check {
            return Ok(());
        }
        *last_check = this_check;
        let open = store.list_open_alerts(tenant).await?;
        let found = self.find_alerts(index, now, &open).await?;
        for alert in open.iter().filter(|alert| !is_among(alert, &found)) {
            store.end_alert(tenant, alert, now).await?;
        }
        for alert in found.iter().filter(|alert| !open.contains(alert)) {
            let event = AuditEvent::AlertRaised(alert.clone());
            let entry = LogEntry::for_event(tenant, now, &event, random::salt());
            store
                .raise_alert(
                    alert,
                    &entry,
                    &self.log.notices(&entry, Notification { text: &alert.text, page: "denies" }),
                )
                .await?;
        }
        Ok(())
    }

    /// Returns the alerts that apply at `now`. Those that are already `open` have a lower
    /// threshold.
    async fn find_alerts(
        &self,
        mut index: AuditIndex,
        now: Timestamp,
        open: &[Alert],
    ) -> Result<Vec<Alert>> {
        // Entries from a clock that was ahead must not count until their time comes.
        let period = Period { since: now - DAY * HISTORY_DAYS, until: now + HOUR };
        let quarters = index.group_by_quarter(period).await?;
        index.narrow_to(&union(quarters.values()));
        let all = index.lookup(Facet::Event, search_term::CALL).await?;
        let denied = index.lookup(Facet::Event, "denied").await?;
        let calls = RecentCalls { quarters, all, denied, now };
        let last_day = union(calls.quarters.range(now - DAY..).map(|(_, leaves)| leaves));
        let incidents =
            index.lookup(Facet::Event, EventKind::UnknownRole.as_str()).await? & &last_day;
        let quarantined = index.lookup(Facet::Event, search_term::QUARANTINED).await? & last_day;
        let days: Vec<_> =
            (0..HISTORY_DAYS).map(|day| calls.between_ages(DAY * (day + 1), DAY * day)).collect();

        let mut alerts = Vec::new();
        for agent in self.store.list_agents(&index.head.tenant).await? {
            let agent_entries = index.lookup(Facet::Agent, &agent.name).await?;
            alerts.extend(unknown_role_alert(
                &agent.name,
                agent_entries.intersection_len(&incidents),
            ));
            alerts.extend(silent_agent_alert(
                &agent.name,
                days.iter().map(|day| !day.is_disjoint(&agent_entries)),
            ));
        }
        index.narrow_to(&calls.between_ages(WEEK + DAY, Duration::ZERO));
        let hour = calls.between_ages(HOUR, Duration::ZERO);
        let day = calls.between_ages(DAY, Duration::ZERO);
        // The last day does not count towards the usual rate, so that one spike does not hide the
        // next.
        let week_before = calls.between_ages(WEEK + DAY, DAY);
        let first = calls.quarters.keys().next().copied().unwrap_or(now);
        let hours = first.until(now - DAY).clamp(DAY, WEEK).as_secs_f64() / HOUR.as_secs_f64();
        let agents = index.group_by(Facet::Agent, TermFilter::All).await?;
        for (role, role_entries) in index.group_by(Facet::Role, TermFilter::All).await? {
            let denied = &role_entries & &calls.denied;
            let count = |window: &LeafSet| DenialRate {
                denied: window.intersection_len(&denied),
                calls: window.intersection_len(&role_entries),
            };
            let before = count(&week_before);
            let usual = before.denied as f64 / hours;
            alerts.extend(quarantine_alert(&role, role_entries.intersection_len(&quarantined)));
            alerts.extend(missing_denials_alert(&role, count(&day), before, open));

            // An agent that causes a spike by itself gets its own alert. The role's alert covers
            // the other agents.
            let mut denied_last_hour = &denied & &hour;
            for (agent, agent_calls) in &agents {
                let denials = denied_last_hour.intersection_len(agent_calls);
                if let Some(alert) = spike_alert(&role, Some(agent), denials, usual, open) {
                    alerts.push(alert);
                    denied_last_hour -= agent_calls;
                }
            }
            alerts.extend(spike_alert(&role, None, denied_last_hour.len(), usual, open));
        }
        Ok(alerts)
    }
}

/// Returns whether `alerts` has an alert of the same kind about the same subject. The figures may
/// differ.
fn is_among(alert: &Alert, alerts: &[Alert]) -> bool {
    alerts.iter().any(|other| other.kind == alert.kind && other.terms == alert.terms)
}

/// Returns `alert` if `level` reaches `threshold`. The threshold is lower if the alert is already
/// `open`.
fn if_over_threshold(alert: Alert, level: f64, threshold: f64, open: &[Alert]) -> Option<Alert> {
    let share = if is_among(&alert, open) { OPEN_ALERT_SHARE } else { 1.0 };
    (level >= threshold * share).then_some(alert)
}

fn new_alert(kind: &str, text: String, advice: &str, terms: &[(Facet, &str)]) -> Alert {
    let terms = terms.iter().map(|(facet, value)| (*facet, (*value).to_owned())).collect();
    Alert { kind: kind.to_owned(), text, advice: advice.to_owned(), terms }
}

/// Returns an alert if `denied`, the number of denials in the last hour, is far above the `usual`
/// number.
fn spike_alert(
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
        "Role {role} was denied {denied} times{through} in the last hour; the usual rate is {usual:.1} an hour"
    );
    let mut terms = vec![(Facet::Role, role), (Facet::Event, "denied")];
    terms.extend(agent.map(|agent| (Facet::Agent, agent)));
    let advice = "Check the agent's prompt and inputs before you consider widening its role.";
    let threshold = MIN_SPIKE_DENIALS.max(usual * SPIKE_FACTOR);
    if_over_threshold(new_alert("Spike", text, advice, &terms), denied as f64, threshold, open)
}

fn unknown_role_alert(agent: &str, count: u64) -> Option<Alert> {
    (count > 0).then(|| {
        let text = format!(
            "Agent {agent} used a role that the policy does not have, {} in the last day",
            format_count(count, "time")
        );
        new_alert(
            "Incident",
            text,
            "Find out who has the agent's token, and which role they meant to use.",
            &[(Facet::Agent, agent), (Facet::Event, EventKind::UnknownRole.as_str())],
        )
    })
}

fn quarantine_alert(role: &str, count: u64) -> Option<Alert> {
    (count > 0).then(|| {
        let text =
            format!("Role {role} had {} quarantined in the last day", format_count(count, "handoff"));
        new_alert(
            "Quarantine",
            text,
            "The receiver cannot read the handoff. Check what it says, and where that text came from.",
            &[(Facet::Role, role), (Facet::Event, search_term::QUARANTINED)],
        )
    })
}

/// Returns an alert if a role had no denials in the last day, although its earlier rate predicts
/// several.
fn missing_denials_alert(
    role: &str,
    last_day: DenialRate,
    week_before: DenialRate,
    open: &[Alert],
) -> Option<Alert> {
    if last_day.denied > 0 {
        return None;
    }
    let expected =
        last_day.calls as f64 * week_before.denied as f64 / week_before.calls.max(1) as f64;
    let calls = format_count(last_day.calls, "call");
    let text = format!(
        "Role {role} made {calls} in the last day with no denial, where {expected:.0} were usual"
    );
    let advice = "Check that the role's policy was not widened, and that all its calls still pass through the gate.";
    if_over_threshold(
        new_alert("Silent", text, advice, &[(Facet::Role, role)]),
        expected,
        MIN_EXPECTED_DENIALS,
        open,
    )
}

/// Returns an alert if an agent that calls regularly has been silent for longer than ever before.
///
/// `days` says for each day whether the agent called, starting with today and going back.
fn silent_agent_alert(agent: &str, days: impl Iterator<Item = bool>) -> Option<Alert> {
    let active: Vec<_> =
        days.zip(0_u32..).filter_map(|(is_active, day)| is_active.then_some(day)).collect();
    let longest_pause = active
        .iter()
        .zip(active.iter().skip(1))
        .map(|(later, earlier)| earlier - later - 1)
        .max()?;
    // A silence of two days may be a weekend.
    let silent_days = active
        .first()
        .copied()
        .filter(|days| *days > longest_pause.max(2) && active.len() >= MIN_ACTIVE_DAYS)?;
    let text = format!("Agent {agent} has sent nothing for {}", format_duration(DAY * silent_days));
    Some(new_alert(
        "Silent",
        text,
        "Check that the agent's calls still pass through the gate, or revoke the agent.",
        &[(Facet::Agent, agent)],
    ))
}
