use countersign_core::action::{Action, Step};
use countersign_core::claim::Spent;
use countersign_core::grant::Grant;
use countersign_core::log::{Entry, Salt};
use countersign_core::{json, lifecycle};
use countersign_types::view::QueueItem;
use countersign_types::{ActionId, Class, Digest, Status, Tenant, Timestamp};
use sqlx::Row;

use crate::columns::{Columns, blob};
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::log::{self, ROWS_PER_INSERT};
use crate::{Claims, Error, Notice, Result, SecretValue, Store, Written};

/// One step of an action, with its log entry.
#[derive(Debug)]
pub struct ActionWrite {
    pub(crate) id: ActionId,
    pub(crate) entry: Entry,
    /// Logged with the step.
    pub(crate) incident: Option<Entry>,
    /// The authority epoch that the step was judged under, where it depends on one.
    pub(crate) epoch: Option<i64>,
    pub(crate) claims: Claims,
    /// What it takes from budgets or, if negative, gives back.
    pub(crate) spent: Vec<Spent>,
    pub(crate) holds_until: Option<Timestamp>,
    pub(crate) may_hold: bool,
    /// For whom, and until when at the latest.
    pub(crate) makes_grant: Option<(Digest, Timestamp)>,
    /// The action that this step has reversed.
    pub(crate) has_undone: Option<ActionId>,
    pub(crate) uses_grants: Vec<ActionId>,
    pub(crate) secrets: Vec<SecretValue>,
    /// Whether this step or an earlier one has stored any.
    pub(crate) has_secrets: bool,
    pub(crate) secrets_until: Timestamp,
    pub(crate) notices: Vec<Notice>,
    /// People are asked about its action, or were.
    pub(crate) is_for_people: bool,
    /// They or its agent may be waiting for it, at another gate.
    pub(crate) is_awaited: bool,
    pub(crate) step: i64,
    pub(crate) status: Status,
    deadline: Option<Timestamp>,
    retry_until: Option<Timestamp>,
    index: Index,
    kept: Vec<(Digest, Vec<u8>)>,
}

/// The ways to find an action again, besides its id.
#[derive(Debug, Default)]
pub struct Index {
    /// Unique: a second action with the same key loses.
    pub retry_key: Option<Digest>,
    /// Shared by identical calls, with this one's place among them.
    pub call: Option<(Digest, i64)>,
    pub queued: Option<Queued>,
}

#[derive(Debug)]
pub struct Queued {
    pub item: QueueItem,
    /// What a search of the queue looks in.
    pub words: String,
    pub agent: String,
}

#[derive(Debug)]
pub struct Stored {
    /// As the log has it.
    pub action: Action,
    /// False if the action's row says something else, which only an edit by hand can cause.
    pub row_agrees: bool,
}

impl ActionWrite {
    pub fn first(action: &Action, index: Index, salt: Salt) -> Self {
        Self { index, ..Self::new(action, action.last(), 0, action.first_entry(salt)) }
    }

    /// Loses unless `action` is still at the step that it was read at.
    pub fn next(action: &Action, step: &Step, salt: Salt) -> Self {
        let mut write =
            Self::new(action, step, action.version() + 1, action.next_entry(step, salt));
        write
            .spent
            .extend(action.refunds(step).into_iter().map(|it| Spent { amount: -it.amount, ..it }));
        write
    }

    fn new(action: &Action, step: &Step, number: i64, entry: Entry) -> Self {
        let envelope = action.envelope();
        let grant = Grant::signed_with(action).filter(|_| Grant::starts_at(action, step.status));
        let deadline = lifecycle::deadline(step.status, envelope, step.at);
        let is_for_people = action.is_for_people() || step.status == Status::Unknown;
        Self {
            is_for_people,
            is_awaited: is_for_people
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
            makes_grant: grant.and_then(|grant| Some((envelope.holder()?, grant.until))),
            has_undone: envelope.undoes.filter(|_| step.status == Status::Succeeded),
            uses_grants: step.detail.grants.clone(),
            deadline: deadline.into_iter().chain(action.escalates_at(step)).min(),
            retry_until: lifecycle::takes_retries_until(step.status, action.envelope(), step.at),
            index: Index::default(),
            kept: Vec::new(),
        }
    }

    pub fn under_epoch(self, epoch: Option<i64>) -> Self {
        Self { epoch, ..self }
    }

    pub fn with_incident(self, incident: Option<Entry>) -> Self {
        Self { incident, ..self }
    }

    pub fn with_notices(self, notices: Vec<Notice>) -> Self {
        Self { notices, ..self }
    }

    pub fn claiming(self, claims: Claims) -> Self {
        Self { claims, ..self }
    }

    /// For an action that only now needs a person, or needs others.
    pub fn queued_as(mut self, queued: Option<Queued>) -> Self {
        self.index.queued = queued;
        self
    }

    /// Stores what an undo or a card needs, and the step's secrets, in the same transaction.
    pub fn keeping(self, kept: Vec<(Digest, Vec<u8>)>, secrets: Vec<SecretValue>) -> Self {
        Self { kept, secrets, ..self }
    }

    /// About how many bytes it adds to the database.
    pub(crate) fn size(&self) -> u64 {
        let kept: usize = self.kept.iter().map(|(_, bytes)| bytes.len()).sum();
        let secrets: usize = self.secrets.iter().map(|secret| secret.ciphertext.len()).sum();
        (self.entry.payload.len() + kept + secrets) as u64
    }

    pub(crate) fn is_first(&self) -> bool {
        self.step == 0
    }
}

/// Inserts new actions, and returns those whose retry key was taken.
pub(crate) async fn insert(
    db: &mut Connection,
    dialect: Dialect,
    writes: &[&ActionWrite],
) -> Result<Vec<ActionId>> {
    const INSERT: &str = "INSERT INTO actions \
        (id, tenant, status, step, deadline, retry_until, retry_key, call_hash, call_number, queue_item, queue_words, queue_agent) \
        VALUES {rows} ON CONFLICT (retry_key) WHERE retry_key IS NOT NULL DO NOTHING";
    let mut beaten = Vec::new();
    for chunk in writes.chunks(ROWS_PER_INSERT) {
        let mut query = sqlx::query(dialect.with_rows(INSERT, chunk.len(), 12));
        for write in chunk {
            let Index { retry_key, call, queued } = &write.index;
            query = query
                .bind(blob(&write.id.0))
                .bind(write.entry.tenant.as_str())
                .bind(write.status.as_str())
                .bind(write.step)
                .bind(write.deadline.map(|deadline| deadline.0))
                .bind(write.retry_until.map(|until| until.0))
                .bind(retry_key.as_ref().map(|key| key.0.as_slice()))
                .bind(call.as_ref().map(|(hash, _)| hash.0.as_slice()))
                .bind(call.map(|(_, number)| number))
                .bind(queued.as_ref().map(|it| json::text(&it.item).to_string()))
                .bind(queued.as_ref().map(|it| it.words.as_str()))
                .bind(queued.as_ref().map(|it| it.agent.as_str()));
        }
        if query.execute(&mut *db).await?.rows_affected() == chunk.len() as u64 {
            continue;
        }
        for write in chunk.iter().filter(|write| write.index.retry_key.is_some()) {
            let find =
                sqlx::query("SELECT step FROM actions WHERE id = $1").bind(blob(&write.id.0));
            if find.fetch_optional(&mut *db).await?.is_none() {
                beaten.push(write.id);
            }
        }
    }
    Ok(beaten)
}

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
        .bind(blob(&write.id.0))
        .bind(write.entry.tenant.as_str())
        .bind(write.index.queued.as_ref().map(|it| json::text(&it.item).to_string()))
        .bind(write.index.queued.as_ref().map(|it| it.words.as_str()))
        .bind(write.index.queued.as_ref().map(|it| it.agent.as_str()));
    let is_done = query.execute(&mut *db).await?.rows_affected() == 1;
    // Once an action has been undone, an identical call is no retry of it.
    if let Some(original) = write.has_undone.filter(|_| is_done) {
        let update = sqlx::query("UPDATE actions SET retry_until = NULL WHERE id = $1");
        update.bind(blob(&original.0)).execute(db).await?;
    }
    Ok(is_done)
}

/// Takes back the row of a new action whose claims were refused.
pub(crate) async fn withdraw(db: &mut Connection, write: &ActionWrite) -> Result<()> {
    sqlx::query("DELETE FROM actions WHERE id = $1").bind(blob(&write.id.0)).execute(db).await?;
    Ok(())
}

pub(crate) async fn keep(db: &mut Connection, write: &ActionWrite) -> Result<()> {
    for (hash, bytes) in &write.kept {
        sqlx::query(
            "INSERT INTO kept (action_id, hash, bytes) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        )
        .bind(blob(&write.id.0))
        .bind(hash.0.as_slice())
        .bind(bytes.as_slice())
        .execute(&mut *db)
        .await?;
    }
    Ok(())
}

impl Store {
    pub async fn write(&self, write: ActionWrite) -> Result<Written> {
        self.writer.write(write).await
    }

    pub async fn action(&self, tenant: &Tenant, id: ActionId) -> Result<Option<Stored>> {
        // One statement, so that the row and the log are seen at one moment.
        let select = "SELECT actions.status, actions.step AS row_step, log.tenant, \
                log.at, log.kind, log.action_id, log.step, log.payload_hash, log.salt, log.payload \
            FROM actions JOIN log ON log.action_id = actions.id AND log.tenant = actions.tenant \
            WHERE actions.id = $1 AND actions.tenant = $2";
        let rows =
            self.pool.rows(sqlx::query(select).bind(blob(&id.0)).bind(tenant.as_str())).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let (status, step): (String, i64) = (row.try_get("status")?, row.try_get("row_step")?);
        let entries: Result<Vec<_>> = rows.into_iter().map(|row| log::entry(&row)).collect();
        let mut entries = entries?;
        // With ORDER BY, SQLite would plan the statement anew for each id.
        entries.sort_by_key(|entry| entry.step.map(|(_, step)| step));
        if entries.iter().any(Entry::is_erased) {
            return Err(Error::Erased);
        }
        let action = Action::replay(&entries)?;
        let row_agrees = status == action.status().as_str() && step == action.version();
        Ok(Some(Stored { action, row_agrees }))
    }

    pub async fn action_with_key(
        &self,
        tenant: &Tenant,
        retry_key: Digest,
    ) -> Result<Option<ActionId>> {
        let query = sqlx::query("SELECT id FROM actions WHERE retry_key = $1 AND tenant = $2");
        let row = self.pool.row(query.bind(retry_key.0.as_slice()).bind(tenant.as_str())).await?;
        row.map(|row| row.uuid("id").map(ActionId)).transpose()
    }

    /// The place of the next action among those for an identical call.
    pub async fn next_call_number(&self, tenant: &Tenant, call_hash: Digest) -> Result<i64> {
        let select = "SELECT call_number + 1 FROM actions WHERE call_hash = $1 AND tenant = $2 \
            ORDER BY call_number DESC LIMIT 1";
        let query = sqlx::query(select).bind(call_hash.0.as_slice()).bind(tenant.as_str());
        Ok(self.pool.row(query).await?.map_or(Ok(0), |row| row.try_get(0))?)
    }

    /// Actions that an identical call could join at `now`: rejections first, then the newest.
    pub async fn taking_retries(
        &self,
        tenant: &Tenant,
        call_hash: Digest,
        now: Timestamp,
    ) -> Result<Vec<(ActionId, Status)>> {
        let select = "SELECT id, status FROM actions WHERE call_hash = $1 AND tenant = $2 AND retry_until > $3 \
            ORDER BY status = 'rejected' DESC, call_number DESC LIMIT 16";
        let query =
            sqlx::query(select).bind(call_hash.0.as_slice()).bind(tenant.as_str()).bind(now.0);
        let rows = self.pool.rows(query).await?;
        rows.iter().map(|row| Ok((ActionId(row.uuid("id")?), row.word("status")?))).collect()
    }

    pub async fn running(&self, tenant: &Tenant) -> Result<Vec<ActionId>> {
        let select = "SELECT id FROM actions WHERE deadline IS NOT NULL AND tenant = $1 AND status = 'running'";
        let rows = sqlx::query(select).bind(tenant.as_str()).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.uuid("id").map(ActionId)).collect()
    }

    /// The latest actions whose outcome is not known.
    pub async fn unknown(&self, tenant: &Tenant, limit: i64) -> Result<Vec<ActionId>> {
        let select = "SELECT id FROM actions WHERE tenant = $1 AND status IN ('needs_approval', 'unknown') \
            AND status = 'unknown' ORDER BY id DESC LIMIT $2";
        let rows =
            sqlx::query(select).bind(tenant.as_str()).bind(limit).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.uuid("id").map(ActionId)).collect()
    }

    /// `None` if there are no such contents, or they are not what the hash says.
    pub async fn kept(&self, action: &Action, hash: Digest) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar("SELECT bytes FROM kept WHERE action_id = $1 AND hash = $2");
        let bytes: Option<Vec<u8>> = query
            .bind(blob(&action.id().0))
            .bind(hash.0.as_slice())
            .fetch_optional(&self.pool)
            .await?;
        Ok(bytes.filter(|bytes| countersign_core::hash::sha256(bytes) == hash))
    }

    /// The actions that lapse or escalate at or before `time`, soonest first.
    pub async fn due_by(&self, tenant: &Tenant, time: Timestamp) -> Result<Vec<ActionId>> {
        let select =
            "SELECT id FROM actions WHERE deadline <= $1 AND tenant = $2 ORDER BY deadline";
        let rows =
            sqlx::query(select).bind(time.0).bind(tenant.as_str()).fetch_all(&self.pool).await?;
        rows.iter().map(|row| row.uuid("id").map(ActionId)).collect()
    }
}
