//! Random simulations, checked against a simple model: nothing runs unapproved, changed or twice.

use std::cell::Cell;
use std::time::Duration;

use countersign_types::PersonRole;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::harness::{Agent, Browser, Db, Reply, TestGate, default_tenant};

on_both_databases!(nothing_runs_unapproved_changed_or_twice);

const SIMULATIONS: u32 = 40;
/// The deadlines, in minutes. The simulations move time in steps that never land on a deadline.
const ANSWER_WITHIN: u64 = 60;
const COMMIT_WITHIN: u64 = 10;

#[derive(Clone, Debug)]
enum Operation {
    Propose { by_gate: bool },
    Approve(Index, usize),
    Reject(Index, usize),
    Cancel(Index),
    Commit { action: Index, is_altered: bool },
    Wait(u64),
    EditTarget,
    RevokeApprover(usize),
    RevokeAgent,
}

fn operations() -> impl Strategy<Value = Vec<Operation>> {
    let index = any::<Index>;
    let one = prop_oneof![
        14 => any::<bool>().prop_map(|by_gate| Operation::Propose { by_gate }),
        28 => (index(), 0..2_usize).prop_map(|(action, by)| Operation::Approve(action, by)),
        3 => (index(), 0..2_usize).prop_map(|(action, by)| Operation::Reject(action, by)),
        2 => index().prop_map(Operation::Cancel),
        34 => (index(), prop::bool::weighted(0.15)).prop_map(|(action, is_altered)| Operation::Commit { action, is_altered }),
        6 => prop_oneof![Just(7), Just(7), Just(63)].prop_map(Operation::Wait),
        6 => Just(Operation::EditTarget),
        4 => (0..2_usize).prop_map(Operation::RevokeApprover),
        1 => Just(Operation::RevokeAgent),
    ];
    prop::collection::vec(one, 10..30)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting { until: u64 },
    Approved { until: u64, by: usize },
    Ended,
    Executed,
}

struct ModelAction {
    reply: Reply,
    args: Value,
    /// For a write, the file's contents when the write was proposed.
    base: Option<String>,
    state: State,
}

struct Simulation<'a> {
    gate: &'a TestGate,
    name: String,
    agent: Agent,
    approvers: [Browser; 2],
    actions: Vec<ModelAction>,
    file: String,
    minute: u64,
    is_agent_revoked: bool,
    is_revoked: [bool; 2],
}

impl Simulation<'_> {
    fn path(&self) -> String {
        format!("guarded/{}", self.name)
    }

    /// Picks one of the last two actions, so that operations often affect the same action.
    fn pick(&self, index: Index) -> Option<usize> {
        let recent = self.actions.len().min(2);
        (recent > 0).then(|| self.actions.len() - 1 - index.index(recent))
    }

    async fn apply(&mut self, next: Operation) {
        match next {
            Operation::Propose { by_gate } => self.propose(by_gate).await,
            Operation::Approve(index, by) | Operation::Reject(index, by) => {
                let Some(at) = self.pick(index) else { return };
                self.decide(at, by, matches!(next, Operation::Approve(..))).await;
            }
            Operation::Cancel(index) => {
                let Some(action) = self.pick(index).map(|at| &mut self.actions[at]) else { return };
                self.agent.post_to_action(&action.reply, "cancel", Value::Null).await;
                if action.state != State::Executed && !self.is_agent_revoked {
                    action.state = State::Ended;
                }
            }
            Operation::Commit { action, is_altered } => {
                let Some(at) = self.pick(action) else { return };
                self.commit(at, is_altered).await;
            }
            Operation::Wait(minutes) => {
                self.gate.advance(Duration::from_secs(60 * minutes));
                self.minute += minutes;
                for action in &mut self.actions {
                    if matches!(action.state, State::Waiting { until } | State::Approved { until, .. } if until < self.minute)
                    {
                        action.state = State::Ended;
                    }
                }
            }
            Operation::EditTarget => {
                self.file.push('!');
                self.gate.write(&self.path(), &self.file);
            }
            Operation::RevokeApprover(who) if !self.is_revoked[who] => {
                self.is_revoked[who] = true;
                self.gate
                    .gate()
                    .admin
                    .revoke_person(&default_tenant(), &format!("{}-{who}", self.name))
                    .await
                    .unwrap();
            }
            Operation::RevokeAgent if !self.is_agent_revoked => {
                self.is_agent_revoked = true;
                self.gate.gate().admin.revoke_agent(&default_tenant(), &self.name).await.unwrap();
            }
            Operation::RevokeApprover(_) | Operation::RevokeAgent => {}
        }
    }

    /// Proposes a call. Each write adds its own number to the file, so a write that ran twice would
    /// show.
    async fn propose(&mut self, by_gate: bool) {
        let mark = self.actions.len();
        let (tool, args) = match by_gate {
            true => (
                "repo_edit",
                json!({ "path": self.path(), "old": "^", "new": format!("^{mark},") }),
            ),
            false => ("send_email", json!({ "to": format!("{}-{mark}", self.name) })),
        };
        let reply = self.agent.propose(tool, args.clone()).await;
        if self.is_agent_revoked {
            return assert_eq!(reply.code, 401);
        }
        let (base, state) = (
            by_gate.then(|| self.file.clone()),
            State::Waiting { until: self.minute + ANSWER_WITHIN },
        );
        self.actions.push(ModelAction {
            reply: reply.assert_status("needs_approval"),
            args,
            base,
            state,
        });
    }

    async fn decide(&mut self, at: usize, by: usize, approves: bool) {
        let (action, approver) = (&mut self.actions[at], &self.approvers[by]);
        let reply = match approves {
            true => approver.approve(&action.reply).await,
            false => approver.reject(&action.reply, "").await,
        };
        // A revoked agent's actions leave the queue a moment later, so either answer is right.
        if !self.is_agent_revoked {
            let counts = matches!(action.state, State::Waiting { .. }) && !self.is_revoked[by];
            assert_eq!(reply.code == 200, counts, "{:?}: {}", action.state, reply.text);
        }
        if reply.code == 200 {
            action.state = if approves {
                State::Approved { until: self.minute + COMMIT_WITHIN, by }
            } else {
                State::Ended
            };
        }
    }

    async fn commit(&mut self, at: usize, is_altered: bool) {
        let action = &mut self.actions[at];
        let mut args = action.args.clone();
        if is_altered {
            args["extra"] = true.into();
        }
        let reply = self.agent.commit_args(&action.reply, args).await;
        let runs = matches!(action.state, State::Approved { by, .. } if !self.is_revoked[by])
            && !self.is_agent_revoked
            && !is_altered
            && action.base.as_ref().is_none_or(|base| *base == self.file);
        let is_repeat = action.state == State::Executed && !is_altered;
        let code = if self.is_agent_revoked {
            401
        } else if runs || is_repeat {
            200
        } else {
            409
        };
        assert_eq!(reply.code, code, "{:?}: {}", action.state, reply.text);
        assert_eq!(reply["execute"] == true, runs && action.base.is_none());
        if runs && action.base.is_some() {
            self.file = self.file.replace('^', &format!("^{at},"));
        }
        if matches!(action.state, State::Approved { .. }) {
            action.state = if runs { State::Executed } else { State::Ended };
        }
    }
}

async fn nothing_runs_unapproved_changed_or_twice(db: Db) {
    let gate = TestGate::start(db).await;
    let (_, admin) = gate.coder_and_admin().await;
    let (started, executed) = (Cell::new(0), Cell::new(0));
    let simulate = async |operations: Vec<Operation>| {
        let name = format!("simulation{}", started.replace(started.get() + 1));
        admin.sign_in().await.assert_ok();
        let approver = async |who| {
            gate.enrol_confirmed(&admin, &format!("{name}-{who}"), PersonRole::Approver, &[]).await
        };
        let mut simulation = Simulation {
            gate: &gate,
            agent: gate.agent(&name, "coder").await,
            approvers: [approver(0).await, approver(1).await],
            name,
            actions: Vec::new(),
            file: "^".to_owned(),
            minute: 0,
            is_agent_revoked: false,
            is_revoked: [false; 2],
        };
        gate.write(&simulation.path(), &simulation.file);
        for next in [Operation::Propose { by_gate: true }].into_iter().chain(operations) {
            simulation.apply(next).await;
            assert_eq!(gate.read(&simulation.path()), simulation.file);
        }
        executed.set(
            executed.get()
                + simulation
                    .actions
                    .iter()
                    .filter(|action| action.state == State::Executed)
                    .count(),
        );
    };
    let config = Config {
        cases: SIMULATIONS,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 64,
        ..Config::default()
    };
    let handle = tokio::runtime::Handle::current();
    let result = tokio::task::block_in_place(|| {
        TestRunner::new(config).run(&operations(), |operations| {
            handle.block_on(simulate(operations));
            Ok(())
        })
    });
    result.unwrap();

    let log = gate.logged_steps().await;
    let count = |kind: &str| log.iter().filter(|entry| *entry == kind).count();
    assert_eq!(count("running") + count("released"), executed.get());
    for kind in ["running", "released", "stale", "expired", "rejected", "cancelled"] {
        assert!(count(kind) >= 3, "the simulations must reach `{kind}`");
    }
}
