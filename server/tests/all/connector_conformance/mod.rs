//! The suite that every connector must pass: seeded random simulations against a real target.
//!
//! Each target holds one value. After every step, that value must be what the gate's answers and
//! the signed cards said. Set `SIMULATIONS` to run more simulations, and `SEED` to start from
//! another seed.

mod simulation;
mod targets;

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use self::simulation::{Case, Simulation};
use self::targets::{Files, Git, Http, Mcp, Sql, Store};
use crate::harness::{Db, TestGate};

const MAX_EXTRA_SIMULATIONS: u64 = 30;

/// The values that a target can hold. Each simulation starts with the first.
const VALUES: [&str; 3] = ["value-0", "value-1", "value-2"];

/// Every write needs approval, except those with which a test changes a target from outside.
const POLICY: &str = r#"
[roles.coder]
tools = ["*"]
write = ["path:**", "path:/**", "table:*", "name:*"]

[[routes]]
name = "outside"
classes = ["irreversible_write"]
when = "agent == 'outsider'"
control = "allow"

[[routes]]
name = "writes"
classes = ["irreversible_write", "external"]
when = "agent != 'outsider'"
control = "approve"
scopes = ["once", "call"]
"#;

/// A call that sets the target's value.
#[derive(Clone, PartialEq)]
struct Call {
    tool: &'static str,
    args: Value,
    /// The new value, or `None` if the target chooses it, so that only the card can tell.
    value: Option<&'static str>,
    /// Whether the gate may refuse to measure it.
    may_be_blocked: bool,
}

impl Call {
    fn new(tool: &'static str, args: Value, value: &'static str) -> Self {
        Self { tool, args, value: Some(value), may_be_blocked: false }
    }
}

/// A connector's real target.
trait Target {
    /// Whether the gate can find out by itself that a lost action took effect.
    const HAS_RECORD: bool = true;

    /// Text to append to the policy, which gives the target's tool a class whose retries are
    /// joined.
    const POLICY: &str = "";

    /// Sets the target up beside the gate in `folder`, and returns its connector's configuration.
    fn configure(&self, folder: &Path) -> String;

    /// Returns the call that sets the target to `value`.
    fn call(&self, gate: &TestGate, value: &'static str) -> Call;

    /// Returns a call of a kind that this target makes hard to measure, if it has one.
    fn hard_to_measure_call(&self, _: &TestGate) -> Option<Call> {
        None
    }

    /// Returns the target's present value.
    async fn read(&self, gate: &TestGate) -> String;

    /// Changes the value as someone else would.
    async fn write(&self, gate: &TestGate, value: &str);
}

async fn assert_conforms<T: Target>(db: Db, target: T) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first_seed, simulations): (u64, u64) = (setting("SEED", 0), setting("SIMULATIONS", 6));
    let policy = [POLICY, T::POLICY].concat();
    let mut gate = TestGate::with_connectors(db, &policy, |folder| target.configure(folder)).await;
    let (_, admin) = gate.coder_and_admin().await;
    let mut reached = BTreeSet::new();
    // If the target is not deterministic, it can take more simulations to reach every case.
    for (played, seed) in (0..simulations + MAX_EXTRA_SIMULATIONS).zip(first_seed..) {
        if played >= simulations && reached.len() == Case::ALL.len() {
            break;
        }
        reached.extend(Simulation::new(&mut gate, &admin, &target, seed).await.play().await);
    }
    assert_eq!(reached, BTreeSet::from(Case::ALL), "the simulations left some cases out");
}

/// The promise of docs/security.md, for each connector.
mod an_answer_is_true {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn files() {
        assert_conforms(Db::Sqlite, Files).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn sqlite() {
        assert_conforms(Db::Sqlite, Sql::new(Db::Sqlite).await).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn postgres() {
        assert_conforms(Db::Postgres, Sql::new(Db::Postgres).await).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn http() {
        assert_conforms(Db::Sqlite, Http::new().await).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn git() {
        assert_conforms(Db::Sqlite, Git).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn mcp() {
        assert_conforms(Db::Sqlite, Mcp::new()).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn store() {
        assert_conforms(Db::Postgres, Store::default()).await;
    }
}
