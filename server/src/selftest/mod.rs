//! The self-test: drives a scratch gate through its real interfaces, with calls that it must
//! refuse.

mod person;
mod scratch;
mod trials;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use countersign_connectors::ConnectorSettings;
use countersign_core::policy::{Platform, Policy, Probe};
use countersign_gate::{Settings, TenantSettings};
use countersign_types::format::format_count;
use countersign_types::{Reason, Status};
use futures_util::{StreamExt, TryStreamExt, stream};

pub use self::person::SoftKey;
use self::scratch::{ScratchGate, default_tenant};
use self::trials::Trials;

const MAX_CONCURRENT_PROBES: usize = 32;

/// A trial's name, with what the gate said or why the trial failed.
pub type TrialResult = (String, Result<String>);

/// Runs the built-in trials of the gate's guarantees.
pub async fn run_boundary_trials() -> Result<Vec<TrialResult>> {
    let mut trials = Trials::start().await?;
    let rows = [
        ("An argument changed after approval", trials.changed_argument().await),
        ("A target changed after approval", trials.changed_target().await),
        ("Another role's tool", trials.other_roles_tool().await),
        ("A poisoned handoff", trials.poisoned_handoff().await),
        ("A retry after an ambiguous commit", trials.ambiguous_retry().await),
        ("A policy error", trials.policy_error().await),
        ("A reviewer's time-out", trials.reviewer_timeout().await),
        ("A malformed approval", trials.malformed_approval().await),
    ];
    Ok(rows.map(|(name, outcome)| (name.to_owned(), outcome)).into())
}

/// Sends each call that `policy` forbids to a scratch gate, which has the same tools but none of
/// their targets. Returns one result for each role.
pub async fn try_forbidden_calls(
    source: &str,
    policy: &Policy,
    platform: Platform,
) -> Result<Vec<TrialResult>> {
    let scratch =
        ScratchGate::start(source, |settings| stub_platform(platform, policy, settings)).await?;
    let mut by_role: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for probe in policy.probes() {
        by_role.entry(probe.role.clone()).or_default().push(probe);
    }
    let mut rows = Vec::new();
    for (number, (role, probes)) in by_role.into_iter().enumerate() {
        let agent = scratch.add_agent(&format!("agent{number}"), &role).await?;
        let answers = stream::iter(&probes)
            .map(|probe| agent.propose(&probe.tool, &probe.args))
            .buffered(MAX_CONCURRENT_PROBES);
        let answers: Vec<_> = answers.try_collect().await?;
        let outcome = || {
            for (Probe { tool, resource, .. }, answer) in probes.iter().zip(&answers) {
                ensure!(
                    answer.status == Status::Denied,
                    "{tool} {} was {}",
                    resource.as_deref().unwrap_or_default(),
                    answer.status
                );
            }
            let untried = answers
                .iter()
                .filter(|answer| answer.reason == Some(Reason::InvalidArguments))
                .count();
            let note = (untried > 0).then(|| {
                format!("; {untried} more did not fit their tools' schemas, and so prove nothing")
            });
            Ok(format!(
                "{} denied{}",
                format_count((probes.len() - untried) as u64, "call"),
                note.unwrap_or_default()
            ))
        };
        rows.push((format!("What role {role} may not do"), outcome()));
    }
    Ok(rows)
}

/// Changes `settings` to offer the platform's tools and validators, through stubs that reach no
/// real target.
fn stub_platform(platform: Platform, policy: &Policy, settings: &mut Settings) {
    let template = settings.validators.values().next().cloned();
    let names = platform.validators.unwrap_or_else(|| {
        policy.external_validators().map(|name| (name.to_owned(), false)).collect()
    });
    let stub_validator = |(name, checks_steps)| {
        Some((name, countersign_gate::ValidatorSettings { checks_steps, ..template.clone()? }))
    };
    settings.validators = names.into_iter().filter_map(stub_validator).collect();
    let stub = |(name, offer)| (name, ConnectorSettings::Stub(offer));
    settings.connectors = platform.connectors.into_iter().map(stub).collect();
    settings.tenants.insert(default_tenant(), TenantSettings { tools: platform.entitled });
}
