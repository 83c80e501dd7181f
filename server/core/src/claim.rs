//! Holds on records and charges to budgets: the shared things that an action claims.

use std::time::Duration;

use countersign_types::{AgentId, Digest, Timestamp};
use serde::{Deserialize, Serialize};

use crate::hash::sha256_of_parts;

/// The number of time slots that a budget's window is divided into. Spending is recorded by slot,
/// so it can count for up to one slot longer than the window.
const SLOTS_PER_WINDOW: u32 = 1440;

/// Returns the id of the owner of a hold or a grant, which is one run of one agent.
pub fn holder_id(agent: AgentId, run: Option<&str>) -> Digest {
    sha256_of_parts(&[agent.0.as_bytes(), run.unwrap_or_default().as_bytes()])
}

/// A lock on a record, or on some rows of a table. Only one run at a time may have open actions on
/// what a hold covers.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    /// The hash that identifies the record or the table.
    pub record: Digest,
    /// Sorted hashes of the keys of the rows that are held. Empty if the whole record or table is
    /// held.
    pub row_keys: Vec<[u8; 8]>,
}

impl Hold {
    /// Returns a hold on the whole record `name`. `namespace` separates records with the same name,
    /// such as tables in two databases.
    pub fn on_record(namespace: &str, name: &str) -> Self {
        let record = sha256_of_parts(&[namespace.as_bytes(), b"\0", name.as_bytes()]);
        Self { record, row_keys: Vec::new() }
    }

    /// Returns whether the two holds cover any of the same data.
    pub fn overlaps(&self, other: &Self) -> bool {
        let shares_a_row =
            || self.row_keys.iter().any(|key| other.row_keys.binary_search(key).is_ok());
        self.record == other.record
            && (self.row_keys.is_empty() || other.row_keys.is_empty() || shares_a_row())
    }
}

/// What a call would take from one budget. Amounts are in millionths of the budget's unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    /// The index of the budget in the policy.
    pub budget_index: usize,
    /// Identifies the running total: the budget, together with the value of its `per` expression.
    pub account: Digest,
    pub amount: i64,
    pub max: i64,
    pub window: Duration,
    /// Whether a call that exceeds `max` is denied. Otherwise a person may approve it.
    pub is_hard: bool,
}

/// The amount that one step took from a budget, as it is stored in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetSpend {
    pub account: Digest,
    /// The end of the time slot in which the amount counts.
    pub slot: Timestamp,
    pub amount: i64,
}

impl Charge {
    /// Returns the start of the window that ends at `now`. Only slots that end after that time
    /// count.
    pub fn window_start(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0 - self.window.as_millis() as i64)
    }

    /// Returns what `charges` take from their accounts at `now`. Two budgets that count the same
    /// thing share an account, which is charged once.
    pub fn to_spends(charges: &[Self], now: Timestamp) -> Vec<BudgetSpend> {
        let mut spent: Vec<BudgetSpend> = Vec::new();
        for Self { account, amount, window, .. } in charges {
            let width = (*window / SLOTS_PER_WINDOW).as_millis().max(1) as i64;
            if spent.iter().all(|earlier| earlier.account != *account) {
                let slot = Timestamp((now.0 / width + 1) * width);
                spent.push(BudgetSpend { account: *account, slot, amount: *amount });
            }
        }
        spent
    }
}

/// Returns the idempotency key for a call that was sent without one. `number` is the call's
/// position among identical calls.
pub fn implicit_idempotency_key(call_hash: Digest, number: i64) -> Digest {
    sha256_of_parts(&[b"call", &call_hash.0, &number.to_be_bytes()])
}
