//! The policy engine, through its public interface.

#![cfg(test)]

mod changing;
mod fuzz;
mod loading;
mod model;
mod real_bash;
mod riskier;
mod tables;

use countersign_core::policy::{Call, Platform, Policy, Verdict};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

const POLICY: &str = include_str!("policy.toml");

fn load(source: &str) -> Policy {
    Policy::load(source, &Platform::default())
        .unwrap_or_else(|mistake| panic!("{}", mistake.report("policy", source)))
}

fn judge(policy: &Policy, role: &str, tool: &str, args: &Value) -> Verdict {
    policy.judge(&Call { root: Some("/w/app"), ..Call::new(role, tool, args) }).1
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.
fn seeded(cases: u32) -> Config {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Config::default()
    };
    proptest::test_runner::contextualize_config(config)
}
