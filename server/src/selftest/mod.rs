//! Drives a scratch gate through its real entrances, with calls that it must refuse.

mod person;
mod scratch;
mod trials;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use countersign_core::policy::{Platform, Policy, Probe};
use countersign_gate::{ConnectorSettings, Settings, TenantSettings};
use countersign_types::words::counted;
use countersign_types::{Reason, Status};
use futures_util::{StreamExt, TryStreamExt, stream};

pub use self::person::SoftKey;
use self::scratch::{Scratch, tenant};
use self::trials::Trials;

const AT_ONCE: usize = 32;

/// A trial's name, with what the gate said or why the trial does not hold.
pub type Row = (String, Result<String>);

pub async fn boundary() -> Result<Vec<Row>> {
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

/// Sends each call that `policy` forbids to a gate that has its tools, and none of their targets.
pub async fn forbidden_calls(
    source: &str,
    policy: &Policy,
    platform: Platform,
) -> Result<Vec<Row>> {
    let scratch = Scratch::start(source, |settings| imitate(platform, policy, settings)).await?;
    let mut by_role: BTreeMap<_, Vec<_>> = BTreeMap::new();
    policy
        .probes()
        .into_iter()
        .for_each(|probe| by_role.entry(probe.role.clone()).or_default().push(probe));
    let mut rows = Vec::new();
    for (number, (role, probes)) in by_role.into_iter().enumerate() {
        let agent = scratch.agent(&format!("agent{number}"), &role).await?;
        let answers =
            stream::iter(&probes).map(|it| agent.propose(&it.tool, &it.args)).buffered(AT_ONCE);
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
            let untried =
                answers.iter().filter(|it| it.reason == Some(Reason::InvalidArguments)).count();
            let note = (untried > 0).then(|| {
                format!("; {untried} more did not fit their tools' schemas, and so prove nothing")
            });
            Ok(format!(
                "{} denied{}",
                counted((probes.len() - untried) as u64, "call"),
                note.unwrap_or_default()
            ))
        };
        rows.push((format!("What role {role} may not do"), outcome()));
    }
    Ok(rows)
}

fn imitate(platform: Platform, policy: &Policy, settings: &mut Settings) {
    let stand_in = settings.validators.values().next().cloned();
    let names = platform.validators.unwrap_or_else(|| {
        policy.outside_validators().map(|name| (name.to_owned(), false)).collect()
    });
    let like = |(name, checks_steps)| {
        Some((name, countersign_gate::ValidatorSettings { checks_steps, ..stand_in.clone()? }))
    };
    settings.validators = names.into_iter().filter_map(like).collect();
    let inert = |(name, offer)| (name, ConnectorSettings::Inert(offer));
    settings.connectors = platform.connectors.into_iter().map(inert).collect();
    settings.tenants.insert(tenant(), TenantSettings { tools: platform.entitled });
}
