//! Holds and budgets. Both are checked and claimed in the transaction that writes the step that
//! needs them.

use std::collections::HashMap;

use countersign_core::claim::{BudgetSpend, Charge, Hold};
use countersign_core::hash::sha256_of_parts;
use countersign_types::{ActionId, Digest, Status, Tenant, Timestamp};
use sqlx::Row;

use crate::actions::ActionWrite;
use crate::columns::uuid_bytes;
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::log::ROWS_PER_INSERT;
use crate::{Result, Store, WriteOutcome};

/// How many of a run's unreported writes to one record each get a row of their own.
///
/// Further writes share one row, which is released only when it expires. This keeps an agent that
/// never reports from slowing the writer.
const MAX_ROWS_PER_RECORD: usize = 16;

/// The holds and the budget that a step needs in order to be saved.
#[derive(Debug, Default)]
pub struct Claims {
    /// The run that wants the holds, and the holds.
    pub holds: Option<(Digest, Vec<Hold>)>,
    /// The budgets that must have room for the step. The amounts that are then taken are in the
    /// step's detail.
    pub budgets: Vec<Charge>,
}

/// A hold that a run has, either in the database or from earlier in this batch.
struct ExistingHold {
    tenant: String,
    holder: Digest,
    hold: Hold,
    until: Timestamp,
}

/// A hold that is about to be saved.
struct NewHold<'a> {
    holder: Digest,
    hold: &'a Hold,
    /// The action that owns the hold, or `None` for the row that several actions share.
    action: Option<ActionId>,
    until: Timestamp,
}

/// The claims of one batch of writes, with the existing holds and budget totals that they could
/// conflict with.
#[derive(Default)]
pub(crate) struct ClaimLedger<'a> {
    /// The existing holds, by record.
    existing_holds: HashMap<Digest, Vec<ExistingHold>>,
    /// The holds to save, by tenant, record and slot.
    new_holds: HashMap<(&'a Tenant, Digest, Digest), NewHold<'a>>,
    /// How much of each budget is used, by tenant and account.
    budget_totals: HashMap<(&'a Tenant, Digest), i64>,
    /// The amounts to save, by tenant, account and time slot.
    new_charges: HashMap<(&'a Tenant, Digest, i64), i64>,
}

impl<'a> ClaimLedger<'a> {
    /// Loads the holds and budget totals that `writes` could conflict with. On PostgreSQL, it first
    /// locks out other gates' claims until the transaction ends.
    pub async fn load(
        db: &mut Connection,
        dialect: Dialect,
        writes: &[&'a ActionWrite],
    ) -> Result<Self> {
        let mut ledger = Self::default();
        let mut records = Vec::new();
        let mut budgets = Vec::new();
        for write in writes {
            records.extend(
                write.claims.holds.iter().flat_map(|(_, holds)| holds).map(|hold| hold.record),
            );
            budgets.extend(write.claims.budgets.iter().map(|charge| (*write, charge)));
        }
        records.sort_unstable();
        records.dedup();
        let has_budgets =
            writes.iter().any(|write| !write.claims.budgets.is_empty() || !write.spent.is_empty());
        if let Some(lock) = dialect.lock_claims().filter(|_| has_budgets || !records.is_empty()) {
            sqlx::query(lock).execute(&mut *db).await?;
        }
        for chunk in records.chunks(ROWS_PER_INSERT) {
            let select = "SELECT scope, tenant, holder, members, until FROM holds WHERE scope IN (VALUES {rows})";
            let query = sqlx::query(dialect.with_rows(select, chunk.len(), 1));
            let query = chunk.iter().fold(query, |query, record| query.bind(record.0.as_slice()));
            for row in query.fetch_all(&mut *db).await? {
                let digest = |name| {
                    row.try_get::<Vec<u8>, _>(name)
                        .map(|bytes| Digest(bytes.try_into().unwrap_or_default()))
                };
                let row_keys = row.try_get::<Vec<u8>, _>("members")?.as_chunks().0.to_vec();
                let hold = Hold { record: digest("scope")?, row_keys };
                let until = Timestamp(row.try_get("until")?);
                let held = ExistingHold {
                    tenant: row.try_get("tenant")?,
                    holder: digest("holder")?,
                    hold,
                    until,
                };
                ledger.existing_holds.entry(held.hold.record).or_default().push(held);
            }
        }
        for (write, charge) in budgets {
            let tenant = &write.entry.tenant;
            if let std::collections::hash_map::Entry::Vacant(total) =
                ledger.budget_totals.entry((tenant, charge.account))
            {
                let select = "SELECT CAST(COALESCE(SUM(amount), 0) AS BIGINT) FROM spends \
                    WHERE tenant = $1 AND account = $2 AND slot > $3";
                let query = sqlx::query_scalar(select)
                    .bind(tenant.as_str())
                    .bind(charge.account.0.as_slice());
                total.insert(
                    query.bind(charge.window_start(write.entry.at).0).fetch_one(&mut *db).await?,
                );
            }
        }
        Ok(ledger)
    }

    /// Returns why `write` cannot have its claims, or `None` if it can.
    pub fn why_refused(&self, write: &ActionWrite) -> Option<WriteOutcome> {
        let tenant = &write.entry.tenant;
        let now = write.entry.at;
        let held_until = |(holder, holds): &(Digest, Vec<Hold>)| {
            let others = holds.iter().flat_map(|hold| {
                self.existing_holds
                    .get(&hold.record)
                    .into_iter()
                    .flatten()
                    .map(move |other| (hold, other))
            });
            let live = others.filter(|(_, other)| {
                other.until > now && other.holder != *holder && other.tenant == tenant.as_str()
            });
            live.filter(|(hold, other)| hold.overlaps(&other.hold))
                .map(|(_, other)| other.until)
                .max()
        };
        let is_over_budget = |charge: &&Charge| {
            let total =
                self.budget_totals.get(&(tenant, charge.account)).copied().unwrap_or_default();
            charge.amount > 0 && total.saturating_add(charge.amount) > charge.max
        };
        let over = || {
            write
                .claims
                .budgets
                .iter()
                .find(is_over_budget)
                .map(|charge| WriteOutcome::OverBudget(charge.budget_index))
        };
        write.claims.holds.as_ref().and_then(held_until).map(WriteOutcome::Held).or_else(over)
    }

    /// Adds the claims of `write` to the ledger, so that later writes in the batch see them.
    pub fn claim(&mut self, write: &'a ActionWrite) {
        let tenant = &write.entry.tenant;
        for BudgetSpend { account, slot, amount } in &write.spent {
            self.budget_totals
                .entry((tenant, *account))
                .and_modify(|total| *total = total.saturating_add(*amount));
            *self.new_charges.entry((tenant, *account, slot.0)).or_default() += amount;
        }
        let Some(((holder, holds), until)) = write.claims.holds.as_ref().zip(write.holds_until)
        else {
            return;
        };
        for hold in holds {
            let held = self.existing_holds.entry(hold.record).or_default();
            let own_rows = held.iter().filter(|other| {
                other.holder == *holder && other.until > write.entry.at && other.hold == *hold
            });
            let is_shared =
                write.status == Status::Released && own_rows.count() >= MAX_ROWS_PER_RECORD;
            let action = (!is_shared).then_some(write.id);
            let slot =
                sha256_of_parts(&[&holder.0, hold.row_keys.as_flattened(), action_column(&action)]);
            let new_hold = NewHold { holder: *holder, hold, action, until };
            if self.new_holds.insert((tenant, hold.record, slot), new_hold).is_none() {
                let tenant = tenant.to_string();
                let hold = hold.clone();
                held.push(ExistingHold { tenant, holder: *holder, hold, until });
            }
        }
    }

    pub async fn save(self, db: &mut Connection, dialect: Dialect) -> Result<()> {
        let new_holds: Vec<_> = self.new_holds.iter().collect();
        for chunk in new_holds.chunks(ROWS_PER_INSERT) {
            let upsert = "INSERT INTO holds (tenant, scope, slot, holder, members, action_id, until) VALUES {rows} \
                ON CONFLICT (scope, tenant, slot) DO UPDATE SET until = excluded.until \
                WHERE holds.until <= excluded.until";
            let mut query = sqlx::query(dialect.with_rows(upsert, chunk.len(), 7));
            for ((tenant, record, slot), NewHold { holder, hold, action, until }) in chunk {
                query =
                    query.bind(tenant.as_str()).bind(record.0.as_slice()).bind(slot.0.as_slice());
                query = query
                    .bind(holder.0.as_slice())
                    .bind(hold.row_keys.as_flattened())
                    .bind(action_column(action))
                    .bind(until.0);
            }
            query.execute(&mut *db).await?;
        }
        for ((tenant, account, slot), amount) in self.new_charges {
            let upsert = "INSERT INTO spends (tenant, account, slot, amount) VALUES ($1, $2, $3, $4) \
                ON CONFLICT (tenant, account, slot) DO UPDATE SET amount = spends.amount + $4";
            let query = sqlx::query(upsert).bind(tenant.as_str()).bind(account.0.as_slice());
            query.bind(slot).bind(amount).execute(&mut *db).await?;
        }
        Ok(())
    }
}

/// Returns the value of `holds.action_id`, which is empty for a shared row.
fn action_column(action: &Option<ActionId>) -> &[u8] {
    action.as_ref().map_or(&[], |action| uuid_bytes(&action.0))
}

/// Extends or releases an action's holds to match its new status.
pub(crate) async fn update_holds(db: &mut Connection, write: &ActionWrite) -> Result<()> {
    let query = match write.holds_until {
        Some(until) => {
            sqlx::query("UPDATE holds SET until = $1 WHERE action_id = $2").bind(until.0)
        }
        None => sqlx::query("DELETE FROM holds WHERE action_id = $1"),
    };
    query.bind(uuid_bytes(&write.id.0)).execute(db).await?;
    Ok(())
}

impl Store {
    /// Deletes the holds that have expired, and the budget charges from before `spent_before`.
    pub async fn delete_old_claims(&self, now: Timestamp, spent_before: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM holds WHERE until <= $1").bind(now.0).execute(&self.pool).await?;
        sqlx::query("DELETE FROM spends WHERE slot < $1")
            .bind(spent_before.0)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
