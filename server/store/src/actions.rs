//! Writes and loads actions. An action's content is in the log; its row in `actions` only locks and indexes it.

use countersign_core::action::{Action, ActionStep};
use countersign_core::claim::BudgetSpend;
use countersign_core::grant::Grant;
use countersign_core::log::{LogEntry, Salt};
use countersign_core::{json, lifecycle};
use countersign_types::view::QueueItem;
use countersign_types::{ActionId, Class, Digest, Status, Tenant, Timestamp};
use sqlx::Row;

use crate::columns::{RowExt, uuid_bytes};
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::log::{self, ROWS_PER_INSERT};
use crate::{Claims, Error, Notice, Result, SecretValue, Store, WriteOutcome};

/// Everything that is saved, in one transaction, for one step of an action.
#[derive(Debug)]
pub struct ActionWrite {
    pub(crate) id: ActionId,
    pub(crate) entry: LogEntry,
    /// A second entry that is logged with the step.
    pub(crate) incident: Option<LogEntry>,
    /// The tenant's epoch when the step was evaluated, if the step depends on it. The write is
    /// refused if the epoch has changed since.
    pub(crate) epoch: Option<i64>,
    pub(crate) claims: Claims,
    /// The amounts that the step takes from budgets. A negative amount is a refund.
    pub(crate) spent: Vec<BudgetSpend>,
    /// When the action's holds expire. `None` releases them.
    pub(crate) holds_until: Option<Timestamp>,
    /// Whether the action can have holds at all, which a read cannot.
    pub(crate) may_hold: bool,
    /// The grant that the step creates: the run that holds it, and when it expires at the latest.
    pub(crate) new_grant: Option<(Digest, Timestamp)>,
    /// The action that this step has reversed.
    pub(crate) undone_action: Option<ActionId>,
    pub(crate) used_grants: Vec<ActionId>,
    pub(crate) secrets: Vec<SecretValue>,
    /// Whether this step or an earlier one has stored a secret.
    pub(crate) has_secrets: bool,
    /// How long the action's secrets must be stored after this step.
    pub(crate) secrets_until: Timestamp,
    pub(crate) notices: Vec<Notice>,
    /// Whether people are asked, or have been asked, about the action.
    pub(crate) involves_people: bool,
    /// Whether a person or the agent may be waiting for this step at another gate.
    pub(crate) is_awaited: bool,
    /// The step's number, from 0.
    pub(crate) step: i64,
    pub(crate) status: Status,
    /// When the action next expires or escalates.
    deadline: Option<Timestamp>,
    /// Until when an identical call counts as a retry of this action.
    retry_until: Option<Timestamp>,
    keys: ActionKeys,
    /// The blobs to store, each with its SHA-256.
    blobs: Vec<(Digest, Vec<u8>)>,
}

/// The keys by which an action can be found, besides its id.
#[derive(Debug, Default)]
pub struct ActionKeys {
    /// A unique key. Writing a second action with the same key is a conflict.
    pub retry_key: Option<Digest>,
    /// The hash that identical calls share, and this call's number among them.
    pub call: Option<(Digest, i64)>,
    pub queued: Option<QueueEntry>,
}

/// How an action appears in the queue.
#[derive(Debug)]
pub struct QueueEntry {
    pub item: QueueItem,
    /// The text that a search of the queue is matched against.
    pub search_text: String,
    pub agent: String,
}

/// An action as loaded from the database.
#[derive(Debug)]
pub struct StoredAction {
    /// The action, replayed from its log entries.
    pub action: Action,
    /// Whether the row in `actions` has the same status and step as the log. Only editing the
    /// database by hand can make them differ.
    pub row_matches_log: bool,
}

impl ActionWrite {
    /// Returns the write for step 0, which creates the action.
    pub fn first(action: &Action, keys: ActionKeys, salt: Salt) -> Self {
        Self { keys, ..Self::new(action, action.last_step(), 0, action.first_entry(salt)) }
    }

    /// Returns the write that appends `step` to `action`. The write is a conflict if the action has
    /// gained another step since it was loaded.
    pub fn next(action: &Action, step: &ActionStep, salt: Salt) -> Self {
        let mut write =
            Self::new(action, step, action.last_step_number() + 1, action.next_entry(step, salt));
        write.spent.extend(
            action
                .refunds(step)
                .into_iter()
                .map(|refund| BudgetSpend { amount: -refund.amount, ..refund }),
        );
        write
    }

    fn new(action: &Action, step: &ActionStep, number: i64, entry: LogEntry) -> Self {
        let envelope = action.envelope();
        let grant =
            Grant::from_signatures(action).filter(|_| Grant::starts_at(action, step.status));
        let deadline = lifecycle::deadline(step.status, envelope, step.at);
        let involves_people = action.involves_people() || step.status == Status::Unknown;
        Self {
            involves_people,
            is_awaited: involves_people
                || (action.status() == Status::Running
                    && number > 0
                    && envelope.class > Some(Class::Read)),
            id: action.id(),
            entry,
            incident: None,
            epoch: None,
            claims: Claims::default(),
            spent: step.detail.spent.clone(),
            holds_until: lifecycle::holds_until(step.status, action.envelope(), step.at),
            may_hold: action.envelope().class > Some(Class::Read),
            secrets: Vec::new(),
            has_secrets: action.has_secrets() || step.detail.has_redactions,
            secrets_until: action.needs_secrets_until(step),
            notices: Vec::new(),
            step: number,
            status: step.status,
            new_grant: grant.and_then(|grant| Some((envelope.holder_id()?, grant.expires_at))),
            undone_action: envelope.undoes.filter(|_| step.status == Status::Succeeded),
            used_grants: step.detail.grants.clone(),
            deadline: deadline.into_iter().chain(action.escalates_at(step)).min(),
            retry_until: lifecycle::matches_retries_until(step.status, action.envelope(), step.at),
            keys: ActionKeys::default(),
            blobs: Vec::new(),
        }
    }

    pub fn with_epoch(self, epoch: Option<i64>) -> Self {
        Self { epoch, ..self }
    }

    pub fn with_incident(self, incident: Option<LogEntry>) -> Self {
        Self { incident, ..self }
    }

    pub fn with_notices(self, notices: Vec<Notice>) -> Self {
        Self { notices, ..self }
    }

    pub fn with_claims(self, claims: Claims) -> Self {
        Self { claims, ..self }
    }

    /// Sets the action's queue entry. Use this when an existing action starts to need a person, or
    /// needs different people.
    pub fn with_queue_entry(mut self, queued: Option<QueueEntry>) -> Self {
        self.keys.queued = queued;
        self
    }

    /// Adds the blobs that an undo or a card needs, and the step's secrets, to the same
    /// transaction.
    pub fn with_blobs(self, blobs: Vec<(Digest, Vec<u8>)>, secrets: Vec<SecretValue>) -> Self {
        Self { blobs, secrets, ..self }
    }

    /// Returns about how many bytes the write adds to the database.
    pub(crate) fn size(&self) -> u64 {
        let blobs: usize = self.blobs.iter().map(|(_, bytes)| bytes.len()).sum();
        let secrets: usize = self.secrets.iter().map(|secret| secret.ciphertext.len()).sum();
        (self.entry.payload.len() + blobs + secrets) as u64
    }

    pub(crate) fn is_first(&self) -> bool {
        self.step == 0
    }
}

/// Inserts the rows of new actions. Returns the actions that were not inserted, because their retry
/// key was already in use.
pub(crate) async fn insert(
    db: &mut Connection,
    dialect: Dialect,
    writes: &[&ActionWrite],
) -> Result<Vec<ActionId>> {
    const INSERT: &str = "INSERT INTO actions \
        (id, tenant, status, step, deadline, retry_until, retry_key, call_hash, call_number, queue_item, queue_words, queue_agent) \
        VALUES {rows} ON CONFLICT (retry_key) WHERE retry_key IS NOT NULL DO NOTHING";
    let mut conflicts = Vec::new();
    for chunk in writes.chunks(ROWS_PER_INSERT) {
        let mut query = sqlx::query(dialect.with_rows(INSERT, chunk.len(), 12));
        for write in chunk {
            let ActionKeys { retry_key, call, queued } = &write.keys;
            query = query
                .bind(uuid_bytes(&write.id.0))
                .bind(write.entry.tenant.as_str())
                .bind(write.status.as_str())
                .bind(write.step)
                .bind(write.deadline.map(|deadline| deadline.0))
                .bind(write.retry_until.map(|until| until.0))
                .bind(retry_key.as_ref().map(|key| key.0.as_slice()))
                .bind(call.as_ref().map(|(hash, _)| hash.0.as_slice()))
                .bind(call.map(|(_, number)| number))
                .bind(queued.as_ref().map(|entry| json::text(&entry.item).to_string()))
                .bind(queued.as_ref().map(|entry| entry.search_text.as_str()))
                .bind(queued.as_ref().map(|entry| entry.agent.as_str()));
        }
        if query.execute(&mut *db).await?.rows_affected() == chunk.len() as u64 {
            continue;
        }
        for write in chunk.iter().filter(|write| write.keys.retry_key.is_some()) {
            let find =
                sqlx::query("SELECT step FROM actions WHERE id = $1").bind(uuid_bytes(&write.id.0));
            if find.fetch_optional(&mut *db).await?.is_none() {
                conflicts.push(write.id);
            }
        }
    }
    Ok(conflicts)
}

/// Moves an action's row to the write's step. Returns false if the row is not at the step before
/// it.
pub(crate) async fn advance(db: &mut Connection, write: &ActionWrite) -> Result<bool> {
    let update = "UPDATE actions SET status = $1, step = $2, deadline = $3, retry_until = $4, \
        queue_item = COALESCE($7, queue_item), queue_words = COALESCE($8, queue_words), \
        queue_agent = COALESCE($9, queue_agent) \
        WHERE id = $5 AND tenant = $6 AND step = $2 - 1";
    let query = sqlx::query(update)
        .bind(write.status.as_str())
        .bind(write.step)
        .bind(write.deadline.map(|deadline| deadline.0))
        .bind(write.retry_until.map(|until| until.0))
        .bind(uuid_bytes(&write.id.0))
        .bind(write.entry.tenant.as_str())
        .bind(write.keys.queued.as_ref().map(|entry| json::text(&entry.item).to_string()))
        .bind(write.keys.queued.as_ref().map(|entry| entry.search_text.as_str()))
        .bind(write.keys.queued.as_ref().map(|entry| entry.agent.as_str()));
    let is_updated = query.execute(&mut *db).await?.rows_affected() == 1;
    // Once an action has been undone, an identical call no longer counts as a retry of it.
    if let Some(original) = write.undone_action.filter(|_| is_updated) {
        let update = sqlx::query("UPDATE actions SET retry_until = NULL WHERE id = $1");
        update.bind(uuid_bytes(&original.0)).execute(db).await?;
    }
    Ok(is_updated)
}

/// Deletes the row of a new action whose claims were refused.
pub(crate) async fn delete_row(db: &mut Connection, write: &ActionWrite) -> Result<()> {
    sqlx::query("DELETE FROM actions WHERE id = $1")
        .bind(uuid_bytes(&write.id.0))
        .execute(db)
        .await?;
    Ok(())
}

pub(crate) async fn insert_blobs(db: &mut Connection, write: &ActionWrite) -> Result<()> {
    for (hash, bytes) in &write.blobs {
        sqlx::query(
            "INSERT INTO kept (action_id, hash, bytes) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        )
        .bind(uuid_bytes(&write.id.0))
        .bind(hash.0.as_slice())
        .bind(bytes.as_slice())
        .execute(&mut *db)
        .await?;
    }
    Ok(())
}

impl Store {
    /// Saves one step of an action through the group commit, and waits until it is durable or
    /// refused.
    pub async fn write_step(&self, write: ActionWrite) -> Result<WriteOutcome> {
        self.writer.write(write).await
    }

    /// Loads an action by replaying its log entries. Fails if they have been erased or altered.
    pub async fn load_action(&self, tenant: &Tenant, id: ActionId) -> Result<Option<StoredAction>> {
        // Use one statement, so that the row and the log are read at the same moment.
        let select = "SELECT actions.status, actions.step AS row_step, log.tenant, \
                log.at, log.kind, log.action_id, log.step, log.payload_hash, log.salt, log.payload \
            FROM actions JOIN log ON log.action_id = actions.id AND log.tenant = actions.tenant \
            WHERE actions.id = $1 AND actions.tenant = $2";
        let rows = self
            .pool
            .all_rows(sqlx::query(select).bind(uuid_bytes(&id.0)).bind(tenant.as_str()))
            .await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let (status, step): (String, i64) = (row.try_get("status")?, row.try_get("row_step")?);
        let entries: Result<Vec<_>> =
            rows.into_iter().map(|row| log::entry_from_row(&row)).collect();
        let mut entries = entries?;
        // Sort here: with ORDER BY, SQLite would plan the statement again for each id.
        entries.sort_by_key(|entry| entry.step.map(|(_, step)| step));
        if entries.iter().any(LogEntry::is_erased) {
            return Err(Error::Erased);
        }
        let action = Action::from_entries(&entries)?;
        let row_matches_log =
            status == action.status().as_str() && step == action.last_step_number();
        Ok(Some(StoredAction { action, row_matches_log }))
    }

    pub async fn find_action_by_retry_key(
        &self,
        tenant: &Tenant,
        retry_key: Digest,
    ) -> Result<Option<ActionId>> {
        let query = sqlx::query("SELECT id FROM actions WHERE retry_key = $1 AND tenant = $2");
        let row = self
            .pool
            .optional_row(query.bind(retry_key.0.as_slice()).bind(tenant.as_str()))
            .await?;
        row.map(|row| row.get_uuid("id").map(ActionId)).transpose()
    }

    /// Returns the number that the next action with this call hash should have, from 0.
    pub async fn next_call_number(&self, tenant: &Tenant, call_hash: Digest) -> Result<i64> {
        let select = "SELECT call_number + 1 FROM actions WHERE call_hash = $1 AND tenant = $2 \
            ORDER BY call_number DESC LIMIT 1";
        let query = sqlx::query(select).bind(call_hash.0.as_slice()).bind(tenant.as_str());
        Ok(self.pool.optional_row(query).await?.map_or(Ok(0), |row| row.try_get(0))?)
    }

    /// Returns up to 16 actions that an identical call could be a retry of at `now`. Rejected
    /// actions come first, and then the newest.
    pub async fn list_retry_candidates(
        &self,
        tenant: &Tenant,
        call_hash: Digest,
        now: Timestamp,
    ) -> Result<Vec<(ActionId, Status)>> {
        let select = "SELECT id, status FROM actions WHERE call_hash = $1 AND tenant = $2 AND retry_until > $3 \
            ORDER BY status = 'rejected' DESC, call_number DESC LIMIT 16";
        let query =
            sqlx::query(select).bind(call_hash.0.as_slice()).bind(tenant.as_str()).bind(now.0);
        let rows = self.pool.all_rows(query).await?;
        rows.iter()
            .map(|row| Ok((ActionId(row.get_uuid("id")?), row.get_parsed("status")?)))
            .collect()
    }

    pub async fn list_running_actions(&self, tenant: &Tenant) -> Result<Vec<ActionId>> {
        let select = "SELECT id FROM actions WHERE deadline IS NOT NULL AND tenant = $1 AND status = 'running'";
        let rows = sqlx::query(select).bind(tenant.as_str()).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.get_uuid("id").map(ActionId)).collect()
    }

    /// Returns the newest actions whose outcome is unknown.
    pub async fn list_unknown_actions(&self, tenant: &Tenant, limit: i64) -> Result<Vec<ActionId>> {
        let select = "SELECT id FROM actions WHERE tenant = $1 AND status IN ('needs_approval', 'unknown') \
            AND status = 'unknown' ORDER BY id DESC LIMIT $2";
        let rows =
            sqlx::query(select).bind(tenant.as_str()).bind(limit).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.get_uuid("id").map(ActionId)).collect()
    }

    /// Loads one of the action's blobs. Returns `None` if the blob is missing or does not match
    /// `hash`.
    pub async fn load_blob(&self, action: &Action, hash: Digest) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar("SELECT bytes FROM kept WHERE action_id = $1 AND hash = $2");
        let bytes: Option<Vec<u8>> = query
            .bind(uuid_bytes(&action.id().0))
            .bind(hash.0.as_slice())
            .fetch_optional(&self.pool)
            .await?;
        Ok(bytes.filter(|bytes| countersign_core::hash::sha256(bytes) == hash))
    }

    /// Returns the actions that expire or escalate at or before `time`, soonest first.
    pub async fn list_due_actions(
        &self,
        tenant: &Tenant,
        time: Timestamp,
    ) -> Result<Vec<ActionId>> {
        let select =
            "SELECT id FROM actions WHERE deadline <= $1 AND tenant = $2 ORDER BY deadline";
        let rows =
            sqlx::query(select).bind(time.0).bind(tenant.as_str()).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.get_uuid("id").map(ActionId)).collect()
    }
}
