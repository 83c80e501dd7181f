//! What an action takes from what others share: holds on records, and amounts from budgets.

use std::time::Duration;

use countersign_types::{AgentId, Digest, Timestamp};
use serde::{Deserialize, Serialize};

use crate::hash::sha256_of_parts;

/// A window is counted in this many slots, so a spend may count for one slot longer than the window.
const SLOTS: u32 = 1440;

/// Who has a hold or a grant: one run of one agent.
pub fn holder(agent: AgentId, run: Option<&str>) -> Digest {
    sha256_of_parts(&[agent.0.as_bytes(), run.unwrap_or_default().as_bytes()])
}

/// A record, or some rows of a table, that only one run may have open.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub scope: Digest,
    /// Hashes of rows' keys, in order. Empty for all of the scope.
    pub members: Vec<[u8; 8]>,
}

impl Hold {
    /// `place` tells apart records of one name, as those of two databases.
    pub fn on(place: &str, name: &str) -> Self {
        let scope = sha256_of_parts(&[place.as_bytes(), b"\0", name.as_bytes()]);
        Self { scope, members: Vec::new() }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let shared = || self.members.iter().any(|it| other.members.binary_search(it).is_ok());
        self.scope == other.scope
            && (self.members.is_empty() || other.members.is_empty() || shared())
    }
}

/// What a call would take from one budget. Amounts are in millionths.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    /// The budget's place in the policy.
    pub budget: usize,
    pub account: Digest,
    pub amount: i64,
    pub max: i64,
    pub window: Duration,
    /// Past `max` it is denied, and no person can let it through.
    pub is_hard: bool,
}

/// What a step took from a budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub account: Digest,
    /// The end of its slot.
    pub slot: Timestamp,
    pub amount: i64,
}

impl Charge {
    /// Only slots that end after this are in the window.
    pub fn since(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0 - self.window.as_millis() as i64)
    }

    /// Two budgets that count the same thing share an account, which is charged once.
    pub fn spend_all(charges: &[Self], now: Timestamp) -> Vec<Spent> {
        let mut spent: Vec<Spent> = Vec::new();
        for Self { account, amount, window, .. } in charges {
            let width = (*window / SLOTS).as_millis().max(1) as i64;
            if spent.iter().all(|earlier| earlier.account != *account) {
                let slot = Timestamp((now.0 / width + 1) * width);
                spent.push(Spent { account: *account, slot, amount: *amount });
            }
        }
        spent
    }
}

/// The retry key of a call that came with none, by its place among identical calls.
pub fn key_of_call(call_hash: Digest, number: i64) -> Digest {
    sha256_of_parts(&[b"call", &call_hash.0, &number.to_be_bytes()])
}
