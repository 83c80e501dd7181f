//! Erases payloads, and all that was copied from them. Their hashes stay, so the log still verifies.

use countersign_core::claim;
use countersign_core::log::Entry;
use countersign_core::term::{self, Term};
use countersign_types::{ActionId, AgentId, Digest, Facet, Tenant};
use sqlx::AssertSqlSafe;

use crate::columns::{blob, listed};
use crate::connection::Connection;
use crate::postings::{self, Postings};
use crate::{Placed, Result, Store, log, sequencer};

/// An entry and its action's later steps, reduced to what it takes to erase them.
pub struct Erasable {
    /// One for each entry.
    pub places: Vec<u64>,
    /// The run whose root it fixed.
    rooted: Option<Digest>,
    ids: Vec<i64>,
    /// With its last step.
    pub action: Option<(ActionId, i64)>,
    terms: Vec<Term>,
}

#[derive(serde::Deserialize)]
struct Rooting {
    agent_id: AgentId,
    run: String,
}

impl Erasable {
    pub fn new(places: Vec<u64>, story: &[Placed]) -> Self {
        let terms = story.iter().flat_map(|it| term::terms(&it.entry)).filter(Term::is_content);
        let action = story.last().and_then(|it| it.entry.step);
        let rooting = story
            .iter()
            .find(|it| it.entry.kind == "run.rooted")
            .and_then(|it| serde_json::from_str(&it.entry.payload).ok());
        let rooted = rooting.map(|Rooting { agent_id, run }| claim::holder(agent_id, Some(&run)));
        Self {
            places,
            rooted,
            ids: story.iter().map(|it| it.id).collect(),
            action,
            terms: terms.collect(),
        }
    }
}

impl Store {
    /// False if the index or one of the actions has changed meanwhile. Nothing is erased then.
    pub async fn erase(&self, tenant: &Tenant, all: &[Erasable], entry: &Entry) -> Result<bool> {
        let turn = sqlx::query_scalar("SELECT turn FROM sequencer").fetch_one(&self.pool).await?;
        let (mut gone, mut marked) = (Postings::default(), Postings::default());
        for (place, terms) in all.iter().filter_map(|it| Some((it.places.first()?, &it.terms))) {
            gone.add(*place, terms.clone());
            marked.add(*place, vec![Term::new(Facet::Event, term::ERASED)]);
        }
        let mut rows = gone.combined(self, tenant, |own, stored| *own = stored - &*own).await?;
        rows.extend(marked.combined(self, tenant, |own, stored| *own |= stored).await?);

        // What is erased is overwritten by way of the -wal file, which must have room for it.
        if self.reserve.release(crate::reserve::FLOOR_BYTES) {
            self.drop_old_pages().await?;
        }
        let mut db = self.begin().await?;
        if !sequencer::take_turn(&mut db, turn, None).await? {
            return Ok(false);
        }
        for (id, step) in all.iter().filter_map(|it| it.action) {
            if !forget(&mut db, id, step).await? {
                return Ok(false);
            }
        }
        for run in all.iter().filter_map(|it| it.rooted) {
            let delete = sqlx::query("DELETE FROM run_roots WHERE tenant = $1 AND run_hash = $2");
            delete.bind(tenant.as_str()).bind(run.0.as_slice()).execute(&mut *db).await?;
        }
        let ids = listed(all.iter().flat_map(|it| it.ids.iter().copied()));
        let erase = format!("UPDATE log SET payload = '', salt = $1 WHERE id IN ({ids})");
        sqlx::query(AssertSqlSafe(erase))
            .persistent(false)
            .bind([0_u8; 16].as_slice())
            .execute(&mut *db)
            .await?;
        postings::save(&mut db, self.dialect, tenant, &rows).await?;
        log::append(&mut db, self.dialect, &[entry]).await?;
        db.commit().await.map(|()| true)
    }

    /// Like [`Self::drop_old_pages`], but it does not keep writers waiting for a long read to end.
    pub async fn drop_old_pages_if_unread(&self) -> Result<bool> {
        let Some(sql) = self.dialect.checkpoint() else { return Ok(true) };
        let (_, pages, copied): (i64, i64, i64) = sqlx::query_as(sql).fetch_one(&self.pool).await?;
        Ok(pages >= 0 && pages == copied && self.drop_old_pages().await?)
    }

    /// Call it after erasing. False if a long read still needs them.
    pub async fn drop_old_pages(&self) -> Result<bool> {
        let Some(sql) = self.dialect.drop_old_pages() else { return Ok(true) };
        loop {
            match sqlx::query_as::<_, (i64, i64, i64)>(sql).fetch_one(&self.pool).await? {
                // It gives up at once, with -1 pages, while another checkpoint is under way.
                (1, -1, _) => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
                (busy, ..) => return Ok(busy == 0),
            }
        }
    }
}

/// The row stays, with a step that none can follow, so that its `Idempotency-Key` stays taken.
async fn forget(db: &mut Connection, id: ActionId, step: i64) -> Result<bool> {
    let select = sqlx::query_as("SELECT call_hash, call_number FROM actions WHERE id = $1");
    let (hash, number): (Option<Vec<u8>>, Option<i64>) =
        select.bind(blob(&id.0)).fetch_one(&mut *db).await?;
    let call = hash.and_then(|hash| hash.try_into().ok()).zip(number);
    // A key that was made from the call would let its arguments be guessed.
    let made =
        call.map(|(hash, number)| claim::key_of_call(Digest(hash), number)).unwrap_or_default();
    let update = "UPDATE actions SET step = -2, retry_key = NULLIF(retry_key, $3), call_hash = NULL, \
        retry_until = NULL, queue_item = NULL, queue_words = NULL WHERE id = $1 AND step = $2";
    let updated = sqlx::query(update)
        .bind(blob(&id.0))
        .bind(step)
        .bind(made.0.as_slice())
        .execute(&mut *db)
        .await?;
    for delete in [
        "DELETE FROM kept WHERE action_id = $1",
        "DELETE FROM secret_values WHERE action_id = $1",
        "DELETE FROM outbox WHERE subject = $1",
        "DELETE FROM grants WHERE action_id = $1",
    ] {
        sqlx::query(delete).bind(blob(&id.0)).execute(&mut *db).await?;
    }
    Ok(updated.rows_affected() == 1)
}
