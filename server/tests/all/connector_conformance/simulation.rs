//! Runs one simulation, and keeps a model of what the target must hold.

use std::collections::BTreeSet;

use countersign_types::DiffLineKind;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{Call, Target, VALUES};
use crate::harness::{Agent, Browser, Reply, TestGate, wait_until};

const STEPS: usize = 14;
const OUTCOME_IS_LOST: &str = "new.kind = 'action.succeeded'";

/// The cases that the simulations must reach, or they would prove too little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    Commit,
    Retry,
    Stale,
    Cancel,
    Undo,
    Kill,
    LateAnswer,
}

impl Case {
    pub const ALL: [Self; 7] = [
        Self::Commit,
        Self::Retry,
        Self::Stale,
        Self::Cancel,
        Self::Undo,
        Self::Kill,
        Self::LateAnswer,
    ];
}

/// What happens between a signature and the commit's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Disruption {
    None,
    OutsideChange,
    Cancel,
    /// The gate makes the change, and is killed before it can record that.
    Kill,
    /// The gate makes the change, and cannot record that for a while.
    LateAnswer,
}

/// An action that waits for a person.
struct PendingAction {
    answer: Reply,
    /// The call, or `None` for an undo.
    call: Option<Call>,
    /// The values that its card shows.
    before: String,
    after: String,
}

pub struct Simulation<'a, T> {
    gate: &'a mut TestGate,
    admin: &'a Browser,
    target: &'a T,
    agent: Agent,
    random: StdRng,
    /// What the target must hold.
    value: String,
    /// The calls that have been sent, to be sent again.
    sent: Vec<Call>,
    /// The calls that a committed approval has granted.
    granted: Vec<Call>,
    /// The last call that changed the target, if nothing has since, with its action and the value before.
    in_effect: Option<(Call, Reply, String)>,
    reached: BTreeSet<Case>,
}

impl<'a, T: Target> Simulation<'a, T> {
    pub async fn new(gate: &'a mut TestGate, admin: &'a Browser, target: &'a T, seed: u64) -> Self {
        println!("Simulation {seed}");
        target.write(gate, VALUES[0]).await;
        Self {
            agent: gate.agent(&format!("bot-{seed}"), "coder").await,
            gate,
            admin,
            target,
            random: StdRng::seed_from_u64(seed),
            value: VALUES[0].to_owned(),
            sent: Vec::new(),
            granted: Vec::new(),
            in_effect: None,
            reached: BTreeSet::new(),
        }
    }

    pub async fn play(mut self) -> BTreeSet<Case> {
        for _ in 0..STEPS {
            let waiting = match self.random.random_range(0..12) {
                0..4 => {
                    let value = VALUES.choose(&mut self.random).unwrap();
                    self.propose(self.target.call(self.gate, value)).await
                }
                4..7 => self.repeat().await,
                7..9 => self.propose_hard_to_measure().await,
                9..11 => self.undo().await,
                _ => {
                    self.change_outside().await;
                    None
                }
            };
            self.check_target().await;
            if let Some(waiting) = waiting {
                self.sign_and_commit(waiting).await;
                self.check_target().await;
            }
        }
        self.reached
    }

    async fn check_target(&self) {
        assert_eq!(
            self.target.read(self.gate).await,
            self.value,
            "the target differs from the answers"
        );
    }

    async fn change_outside(&mut self) {
        let others = Vec::from_iter(VALUES.into_iter().filter(|value| *value != self.value));
        self.value = (*others.choose(&mut self.random).unwrap()).to_owned();
        println!("Someone else writes {}", self.value);
        self.target.write(self.gate, &self.value).await;
        self.in_effect = None;
    }

    /// Sends the last or the last but one call again.
    async fn repeat(&mut self) -> Option<PendingAction> {
        let value = self.sent.iter().rev().nth(self.random.random_range(0..2))?.value?;
        self.propose(self.target.call(self.gate, value)).await
    }

    async fn propose_hard_to_measure(&mut self) -> Option<PendingAction> {
        match self.target.hard_to_measure_call(self.gate) {
            Some(call) => self.propose(call).await,
            None => self.repeat().await,
        }
    }

    async fn send(&self, call: &Call) -> Reply {
        let answer = self.agent.propose_in_run("r", call.tool, call.args.clone()).await.assert_ok();
        println!("{} for {:?}: {}", call.args, call.value, answer.text);
        answer
    }

    async fn propose(&mut self, call: Call) -> Option<PendingAction> {
        let answer = self.send(&call).await;
        self.sent.extend((!call.may_be_blocked).then(|| call.clone()));
        if let Some((_, action, _)) = self.in_effect.as_ref().filter(|(last, ..)| *last == call) {
            assert_eq!(answer.assert_status("succeeded").id(), action.id(), "a retry ran again");
            self.reached.insert(Case::Retry);
            return None;
        }
        let is_done_already = call.value == Some(&self.value);
        match answer["status"].as_str().unwrap() {
            "needs_approval" => {
                let (before, after) = self.read_card(&answer).await;
                assert!(call.value.is_none_or(|value| value == after), "the card shows {after}");
                return Some(PendingAction { answer, call: Some(call), before, after });
            }
            "succeeded" if answer["repeat"] == true => {
                assert!(
                    is_done_already || call.value.is_none(),
                    "the call succeeded without an effect"
                );
            }
            "succeeded" => {
                let is_granted = self.granted.iter().any(|granted| granted.args == call.args);
                assert!(is_granted, "the call ran with no approval and no grant");
                let (_, after) = self.read_card(&answer).await;
                self.record_success(Some(call), answer, after);
            }
            "blocked" => {
                assert!(call.may_be_blocked || is_done_already, "the call could have been measured")
            }
            other => panic!("a proposal is {other}"),
        }
        None
    }

    async fn undo(&mut self) -> Option<PendingAction> {
        let (_, action, old) = self.in_effect.as_ref().filter(|(.., old)| *old != self.value)?;
        let answer = self.agent.undo(action).await.assert_ok();
        println!("Undo: {}", answer.text);
        // After a kill, the gate may not know how the action left its target.
        if answer["status"] == "blocked" && action["result"].is_null() {
            return None;
        }
        let answer = answer.assert_status("needs_approval");
        let (before, after) = self.read_card(&answer).await;
        assert_eq!(after, *old, "the undo would not put the old value back");
        Some(PendingAction { answer, call: None, before, after })
    }

    /// Returns the values before and after, as the action's card has them.
    async fn read_card(&self, action: &Reply) -> (String, String) {
        let (id, viewer) = (action.id().parse().unwrap(), self.gate.person("admin").await);
        let (card, _) = self.gate.gate().views.card(&viewer, id, None).await.unwrap();
        let preview = card.preview.unwrap();
        let lines =
            preview.changes.iter().flat_map(|change| &change.hunks).flat_map(|hunk| hunk.lines());
        let mut shown = Vec::from_iter(lines.map(|line| (line.kind, line.text)));
        for (records, rows) in preview.table_changes.iter().zip(&card.rows) {
            for (_, before, after) in rows.shown.iter().flat_map(|row| records.cells(row)) {
                shown.extend([(DiffLineKind::Removed, before), (DiffLineKind::Added, after)]);
            }
        }
        let value = |wanted| {
            let mut texts = shown.iter().filter(|(mark, _)| *mark == wanted);
            let found = texts.find_map(|(_, text)| text.get(text.find("value-")?..)?.get(..7));
            // A card with no difference says that the value stays.
            found.unwrap_or(&self.value).to_owned()
        };
        (value(DiffLineKind::Removed), value(DiffLineKind::Added))
    }

    fn record_success(&mut self, call: Option<Call>, answer: Reply, after: String) {
        let before = std::mem::replace(&mut self.value, after);
        self.reached.insert(if call.is_some() { Case::Commit } else { Case::Undo });
        // A call that depends on chance may be taken for a new one, which then asks.
        self.in_effect =
            call.filter(|call| call.value.is_some()).map(|call| (call, answer, before));
    }

    async fn sign_and_commit(
        &mut self,
        PendingAction { answer, call, before, after }: PendingAction,
    ) {
        assert_eq!(before, self.value, "the card shows another value than the target has");
        let is_granting =
            self.random.random_bool(0.25) && self.admin.grant(&answer, "call").await.code == 200;
        if !is_granting {
            self.admin.approve(&answer).await.assert_ok();
        }
        let is_certain = call.as_ref().is_none_or(|call| call.value.is_some());
        let can_be_traced = call.is_some() && is_certain && before != after;
        let disruption = match self.random.random_range(0..12) {
            0..3 => Disruption::OutsideChange,
            3 => Disruption::Cancel,
            4..6 if can_be_traced && !self.reached.contains(&Case::Kill) => Disruption::Kill,
            6..8 if can_be_traced && !self.reached.contains(&Case::LateAnswer) => {
                Disruption::LateAnswer
            }
            _ => Disruption::None,
        };
        println!("Signed {before} to {after}, granting: {is_granting}, then: {disruption:?}");
        let outcome = match disruption {
            Disruption::None => self.agent.commit(&answer).await,
            Disruption::OutsideChange => {
                self.change_outside().await;
                self.reached.insert(Case::Stale);
                self.agent.commit(&answer).await.assert_refused("stale", "target_changed")
            }
            Disruption::Cancel => {
                self.agent
                    .post_to_action(&answer, "cancel", json!(null))
                    .await
                    .assert_status("cancelled");
                self.reached.insert(Case::Cancel);
                self.agent.commit(&answer).await.assert_refused("cancelled", "not_approved")
            }
            Disruption::Kill => self.commit_and_kill(&answer).await,
            Disruption::LateAnswer => self.commit_late(&answer, call.as_ref().unwrap()).await,
        };
        if outcome["status"] == "succeeded" {
            self.granted.extend(call.clone().filter(|_| is_granting));
            self.record_success(call, outcome, after);
        } else if disruption == Disruption::None {
            assert!(!is_certain, "nothing was in its way: {}", outcome.text);
            outcome.assert_refused("stale", "target_changed");
        }
    }

    async fn commit_and_kill(&mut self, action: &Reply) -> Reply {
        self.reached.insert(Case::Kill);
        self.gate.break_log(OUTCOME_IS_LOST).await;
        let process = self.gate.restart_as_process().await;
        self.agent.commit(action).await.assert_status("running");
        drop(process);
        self.gate.repair_log().await;
        self.gate.restart().await;
        if !T::HAS_RECORD {
            self.agent.commit(action).await.assert_status("unknown");
            let settle = json!({ "action": action.id(), "took_effect": true });
            self.admin.post("/console/settle", settle).await.assert_ok();
        }
        wait_until(async || self.agent.get_action(action).await["status"] != "unknown").await;
        self.agent.get_action(action).await.assert_status("succeeded")
    }

    async fn commit_late(&mut self, action: &Reply, call: &Call) -> Reply {
        self.reached.insert(Case::LateAnswer);
        self.gate.break_log(OUTCOME_IS_LOST).await;
        self.agent.commit(action).await.assert_status("running");
        assert_eq!(
            self.send(call).await.assert_status("running").id(),
            action.id(),
            "a retry ran again"
        );
        self.gate.repair_log().await;
        self.agent.wait(action, 60).await.assert_status("succeeded")
    }
}
