//! Tests the policy engine through its public interface.

#![cfg(test)]

mod decisions;
mod fuzz;
mod loading;
mod model;
mod policy_changes;
mod real_bash;
mod riskier_calls;
mod verdict_tables;

use countersign_core::policy::{Call, Evidence, Platform, Policy, Verdict};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

const POLICY: &str = include_str!("policy.toml");

fn load(source: &str) -> Policy {
    Policy::load(source, &Platform::default())
        .unwrap_or_else(|diagnostic| panic!("{}", diagnostic.render("policy", source)))
}

fn evaluate(policy: &Policy, role: &str, tool: &str, args: &Value) -> Verdict {
    policy
        .evaluate_offline(
            &Call { root: Some("/w/app"), ..Call::new(role, tool, args) },
            &Evidence::default(),
        )
        .decision
        .verdict
}

/// Returns a proptest configuration with a fixed seed. Set `PROPTEST_CASES` for a longer run, or
/// `PROPTEST_RNG_SEED` for a different one.
fn seeded(cases: u32) -> Config {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Config::default()
    };
    proptest::test_runner::contextualize_config(config)
}
