//! Holds and budgets. They are checked and taken in the transaction of the step that needs them.

use std::collections::HashMap;

use countersign_core::claim::{Charge, Hold, Spent};
use countersign_core::hash::sha256_of_parts;
use countersign_types::{ActionId, Digest, Status, Tenant, Timestamp};
use sqlx::Row;

use crate::actions::ActionWrite;
use crate::columns::blob;
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::log::ROWS_PER_INSERT;
use crate::{Result, Store, Written};

/// How many of a run's unreported writes to one record each get a row of their own.
///
/// Further ones share a row, which only time ends, so that an agent that never reports cannot
/// slow the writer.
const MAX_ROWS_PER_RECORD: usize = 16;

#[derive(Debug, Default)]
pub struct Claims {
    /// Each with the run that wants it.
    pub holds: Option<(Digest, Vec<Hold>)>,
    /// The budgets that must have room for the step. Its detail says what it then spends.
    pub limits: Vec<Charge>,
}

struct Held {
    tenant: String,
    holder: Digest,
    hold: Hold,
    until: Timestamp,
}

/// A hold that is about to be saved.
struct Taken<'a> {
    holder: Digest,
    hold: &'a Hold,
    /// `None` for the row that several actions share.
    action: Option<ActionId>,
    until: Timestamp,
}

/// The claims of one batch, and all that they could clash with.
#[derive(Default)]
pub(crate) struct Ledger<'a> {
    held: HashMap<Digest, Vec<Held>>,
    taken: HashMap<(&'a Tenant, Digest, Digest), Taken<'a>>,
    totals: HashMap<(&'a Tenant, Digest), i64>,
    spent: HashMap<(&'a Tenant, Digest, i64), i64>,
}

impl<'a> Ledger<'a> {
    pub async fn open(
        db: &mut Connection,
        dialect: Dialect,
        writes: &[&'a ActionWrite],
    ) -> Result<Self> {
        let mut ledger = Self::default();
        let (mut scopes, mut limits) = (Vec::new(), Vec::new());
        for write in writes {
            scopes.extend(
                write.claims.holds.iter().flat_map(|(_, holds)| holds).map(|hold| hold.scope),
            );
            limits.extend(write.claims.limits.iter().map(|charge| (*write, charge)));
        }
        scopes.sort_unstable();
        scopes.dedup();
        let has_budgets =
            writes.iter().any(|it| !it.claims.limits.is_empty() || !it.spent.is_empty());
        if let Some(lock) =
            dialect.exclude_other_writers().filter(|_| has_budgets || !scopes.is_empty())
        {
            sqlx::query(lock).execute(&mut *db).await?;
        }
        for chunk in scopes.chunks(ROWS_PER_INSERT) {
            let select = "SELECT scope, tenant, holder, members, until FROM holds WHERE scope IN (VALUES {rows})";
            let query = sqlx::query(dialect.with_rows(select, chunk.len(), 1));
            let query = chunk.iter().fold(query, |query, scope| query.bind(scope.0.as_slice()));
            for row in query.fetch_all(&mut *db).await? {
                let digest = |name| {
                    row.try_get::<Vec<u8>, _>(name)
                        .map(|it| Digest(it.try_into().unwrap_or_default()))
                };
                let members = row.try_get::<Vec<u8>, _>("members")?.as_chunks().0.to_vec();
                let (hold, until) =
                    (Hold { scope: digest("scope")?, members }, Timestamp(row.try_get("until")?));
                let held =
                    Held { tenant: row.try_get("tenant")?, holder: digest("holder")?, hold, until };
                ledger.held.entry(held.hold.scope).or_default().push(held);
            }
        }
        for (write, charge) in limits {
            let tenant = &write.entry.tenant;
            if let std::collections::hash_map::Entry::Vacant(total) =
                ledger.totals.entry((tenant, charge.account))
            {
                let select = "SELECT CAST(COALESCE(SUM(amount), 0) AS BIGINT) FROM spends \
                    WHERE tenant = $1 AND account = $2 AND slot > $3";
                let query = sqlx::query_scalar(select)
                    .bind(tenant.as_str())
                    .bind(charge.account.0.as_slice());
                total.insert(query.bind(charge.since(write.entry.at).0).fetch_one(&mut *db).await?);
            }
        }
        Ok(ledger)
    }

    /// Why `write` cannot have what it claims.
    pub fn refusal(&self, write: &ActionWrite) -> Option<Written> {
        let (tenant, now) = (&write.entry.tenant, write.entry.at);
        let clash = |(holder, holds): &(Digest, Vec<Hold>)| {
            let others = holds.iter().flat_map(|hold| {
                self.held.get(&hold.scope).into_iter().flatten().map(move |it| (hold, it))
            });
            let live = others.filter(|(_, it)| {
                it.until > now && it.holder != *holder && it.tenant == tenant.as_str()
            });
            live.filter(|(hold, it)| hold.overlaps(&it.hold)).map(|(_, it)| it.until).max()
        };
        let is_over = |charge: &&Charge| {
            let total = self.totals.get(&(tenant, charge.account)).copied().unwrap_or_default();
            charge.amount > 0 && total.saturating_add(charge.amount) > charge.max
        };
        let over =
            || write.claims.limits.iter().find(is_over).map(|charge| Written::Over(charge.budget));
        write.claims.holds.as_ref().and_then(clash).map(Written::Held).or_else(over)
    }

    pub fn take(&mut self, write: &'a ActionWrite) {
        let tenant = &write.entry.tenant;
        for Spent { account, slot, amount } in &write.spent {
            self.totals
                .entry((tenant, *account))
                .and_modify(|total| *total = total.saturating_add(*amount));
            *self.spent.entry((tenant, *account, slot.0)).or_default() += amount;
        }
        let Some(((holder, holds), until)) = write.claims.holds.as_ref().zip(write.holds_until)
        else {
            return;
        };
        for hold in holds {
            let held = self.held.entry(hold.scope).or_default();
            let own_rows = held.iter().filter(|other| {
                other.holder == *holder && other.until > write.entry.at && other.hold == *hold
            });
            let is_shared =
                write.status == Status::Released && own_rows.count() >= MAX_ROWS_PER_RECORD;
            let action = (!is_shared).then_some(write.id);
            let slot =
                sha256_of_parts(&[&holder.0, hold.members.as_flattened(), action_column(&action)]);
            let taken = Taken { holder: *holder, hold, action, until };
            if self.taken.insert((tenant, hold.scope, slot), taken).is_none() {
                let (tenant, hold) = (tenant.to_string(), hold.clone());
                held.push(Held { tenant, holder: *holder, hold, until });
            }
        }
    }

    pub async fn save(self, db: &mut Connection, dialect: Dialect) -> Result<()> {
        let taken: Vec<_> = self.taken.iter().collect();
        for chunk in taken.chunks(ROWS_PER_INSERT) {
            let upsert = "INSERT INTO holds (tenant, scope, slot, holder, members, action_id, until) VALUES {rows} \
                ON CONFLICT (scope, tenant, slot) DO UPDATE SET until = excluded.until \
                WHERE holds.until <= excluded.until";
            let mut query = sqlx::query(dialect.with_rows(upsert, chunk.len(), 7));
            for ((tenant, scope, slot), Taken { holder, hold, action, until }) in chunk {
                query =
                    query.bind(tenant.as_str()).bind(scope.0.as_slice()).bind(slot.0.as_slice());
                query = query
                    .bind(holder.0.as_slice())
                    .bind(hold.members.as_flattened())
                    .bind(action_column(action))
                    .bind(until.0);
            }
            query.execute(&mut *db).await?;
        }
        for ((tenant, account, slot), amount) in self.spent {
            let upsert = "INSERT INTO spends (tenant, account, slot, amount) VALUES ($1, $2, $3, $4) \
                ON CONFLICT (tenant, account, slot) DO UPDATE SET amount = spends.amount + $4";
            let query = sqlx::query(upsert).bind(tenant.as_str()).bind(account.0.as_slice());
            query.bind(slot).bind(amount).execute(&mut *db).await?;
        }
        Ok(())
    }
}

fn action_column(action: &Option<ActionId>) -> &[u8] {
    action.as_ref().map_or(&[], |action| blob(&action.0))
}

/// Moves an action's holds on with its state.
pub(crate) async fn follow(db: &mut Connection, write: &ActionWrite) -> Result<()> {
    let query = match write.holds_until {
        Some(until) => {
            sqlx::query("UPDATE holds SET until = $1 WHERE action_id = $2").bind(until.0)
        }
        None => sqlx::query("DELETE FROM holds WHERE action_id = $1"),
    };
    query.bind(blob(&write.id.0)).execute(db).await?;
    Ok(())
}

impl Store {
    /// Deletes the holds that have lapsed, and the spends from before `spent_before`.
    pub async fn delete_old_claims(&self, now: Timestamp, spent_before: Timestamp) -> Result<()> {
        sqlx::query("DELETE FROM holds WHERE until <= $1").bind(now.0).execute(&self.pool).await?;
        sqlx::query("DELETE FROM spends WHERE slot < $1")
            .bind(spent_before.0)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
