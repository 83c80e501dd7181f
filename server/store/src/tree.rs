//! Each tenant's Merkle tree: its head, its hashes, and which entry is at which place.

use std::collections::{BTreeMap, HashMap};

use countersign_core::checkpoint::Checkpoint;
use countersign_core::log::Entry;
use countersign_core::manifest::GateKey;
use countersign_core::tree::{self, Tree};
use countersign_core::{hash, json};
use countersign_types::{ActionId, Digest, Tenant};
use futures_util::{Stream, StreamExt};
use sqlx::{AssertSqlSafe, Row};

use crate::columns::{blob, listed};
use crate::connection::Connection;
use crate::{Error, Result, Store, log};

const LEAVES_PER_CHUNK: u64 = 256;
const CACHED_CHUNKS: usize = 128;

/// The latest leaves of a tree, as they grow.
pub(crate) struct Growth {
    tenant: Tenant,
    tree: Tree,
    /// Their ids and hashes, by the chunk's number.
    chunks: BTreeMap<u64, (Vec<i64>, Vec<u8>)>,
    earlier: Locator,
}

/// Finds entries' places from their ids. It remembers the chunks that it last looked into.
#[derive(Default)]
pub struct Locator(BTreeMap<i64, (u64, Vec<i64>)>);

impl Locator {
    /// `None` until the entry has a place.
    pub async fn place_of(
        &mut self,
        store: &Store,
        tenant: &Tenant,
        id: i64,
    ) -> Result<Option<u64>> {
        let known =
            self.0.range(id..).next().and_then(|(_, (chunk, ids))| place_in(*chunk, ids, id));
        if known.is_some() {
            return Ok(known);
        } else if self.0.len() > CACHED_CHUNKS {
            self.0.clear();
        }
        let select = "SELECT last_id, chunk, ids FROM leaves WHERE tenant = $1 AND last_id >= $2 ORDER BY last_id LIMIT 1";
        let row: Option<(i64, i64, Vec<u8>)> = sqlx::query_as(select)
            .bind(tenant.as_str())
            .bind(id)
            .fetch_optional(&store.pool)
            .await?;
        Ok(row.and_then(|(last, chunk, bytes)| {
            let (chunk, ids) = self.0.entry(last).or_insert((chunk.unsigned_abs(), ids(&bytes)));
            place_in(*chunk, ids, id)
        }))
    }
}

/// An entry, with the ids in the log of itself and of its action's first step.
pub struct Placed {
    pub id: i64,
    pub first_id: i64,
    pub entry: Entry,
}

fn ids(bytes: &[u8]) -> Vec<i64> {
    bytes.as_chunks().0.iter().copied().map(i64::from_be_bytes).collect()
}

fn place_in(chunk: u64, ids: &[i64], id: i64) -> Option<u64> {
    Some(chunk * LEAVES_PER_CHUNK + ids.binary_search(&id).ok()? as u64)
}

fn altered(what: &str) -> Error {
    Error::Database(format!("the log has been altered, or its signing key replaced: {what}"))
}

impl Growth {
    /// Returns its place.
    pub fn push(&mut self, id: i64, leaf: Digest) -> u64 {
        let place = self.tree.size;
        let (ids, hashes) = self.chunks.entry(place / LEAVES_PER_CHUNK).or_default();
        ids.push(id);
        self.tree.push(leaf, |hash| hashes.extend(hash.0));
        place
    }

    pub async fn place_of(&mut self, store: &Store, id: i64) -> Result<Option<u64>> {
        match self.chunks.iter().find_map(|(chunk, (ids, _))| place_in(*chunk, ids, id)) {
            None => self.earlier.place_of(store, &self.tenant, id).await,
            place => Ok(place),
        }
    }

    pub async fn save(self, db: &mut Connection, key: &GateKey) -> Result<()> {
        let Self { tenant, tree, chunks, .. } = self;
        for (chunk, (ids, hashes)) in chunks {
            let upsert = "INSERT INTO leaves (tenant, chunk, last_id, ids, hashes) VALUES ($1, $2, $3, $4, $5) \
                ON CONFLICT (tenant, chunk) DO UPDATE SET last_id = $3, ids = $4, hashes = $5";
            let query = sqlx::query(upsert).bind(tenant.as_str()).bind(chunk.cast_signed());
            let bytes: Vec<_> = ids.iter().flat_map(|id| id.to_be_bytes()).collect();
            query.bind(ids.last().copied()).bind(bytes).bind(hashes).execute(&mut *db).await?;
        }
        let upsert = "INSERT INTO heads (tenant, size, frontier, seal) VALUES ($1, $2, $3, $4) \
            ON CONFLICT (tenant) DO UPDATE SET size = $2, frontier = $3, seal = $4";
        let (frontier, seal): (Vec<_>, _) =
            (tree.frontier.iter().flat_map(|hash| hash.0).collect(), seal(&tenant, &tree, key));
        let query = sqlx::query(upsert).bind(tenant.as_str()).bind(tree.size.cast_signed());
        query.bind(frontier).bind(seal.0.as_slice()).execute(db).await?;
        Ok(())
    }
}

fn head(tenant: &Tenant, tree: &Tree) -> Checkpoint {
    Checkpoint { tenant: tenant.clone(), size: tree.size, root: tree.root(), selection: None }
}

/// It outlives a rotation of the key, so gates with the old and the new one can share a database.
fn seal(tenant: &Tenant, tree: &Tree, key: &GateKey) -> Digest {
    hash::keyed(key.derive("head"), json::text(&(tenant, tree.size, &tree.frontier)).get())
}

impl Store {
    /// Only a tree that the key has sealed is ever grown, or signed.
    async fn tree(&self, tenant: &Tenant, key: &GateKey) -> Result<Tree> {
        let query = sqlx::query_as("SELECT size, frontier, seal FROM heads WHERE tenant = $1");
        let row: Option<(i64, Vec<u8>, Vec<u8>)> =
            query.bind(tenant.as_str()).fetch_optional(&self.pool).await?;
        let Some((size, frontier, stored)) = row else { return Ok(Tree::default()) };
        let tree = Tree {
            size: size.unsigned_abs(),
            frontier: frontier.as_chunks().0.iter().copied().map(Digest).collect(),
        };
        (stored == seal(tenant, &tree, key).0)
            .then_some(tree)
            .ok_or_else(|| altered("its tree is not the one that was sealed"))
    }

    /// As far as the sequencer has come.
    pub async fn head(&self, tenant: &Tenant, key: &GateKey) -> Result<Checkpoint> {
        Ok(head(tenant, &self.tree(tenant, key).await?))
    }

    pub(crate) async fn growth(&self, tenant: &Tenant, key: &GateKey) -> Result<Growth> {
        let tree = self.tree(tenant, key).await?;
        let (chunk, mut chunks) = (tree.size / LEAVES_PER_CHUNK, BTreeMap::new());
        let query =
            sqlx::query_as("SELECT ids, hashes FROM leaves WHERE tenant = $1 AND chunk = $2");
        let open: Option<(Vec<u8>, _)> = query
            .bind(tenant.as_str())
            .bind(chunk.cast_signed())
            .fetch_optional(&self.pool)
            .await?;
        chunks.extend(open.map(|(bytes, hashes)| (chunk, (ids(&bytes), hashes))));
        Ok(Growth { tenant: tenant.clone(), tree, chunks, earlier: Locator::default() })
    }

    /// The id of an action's first entry.
    pub async fn first_id(&self, tenant: &Tenant, action: ActionId) -> Result<Option<i64>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM log WHERE action_id = $1 AND step = 0 AND tenant = $2",
        );
        Ok(query.bind(blob(&action.0)).bind(tenant.as_str()).fetch_optional(&self.pool).await?)
    }

    /// The ids of the entries at `places`, in their order.
    pub async fn ids_at(&self, tenant: &Tenant, places: &[u64]) -> Result<Vec<i64>> {
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let mut wanted: Vec<_> = places.iter().map(|place| place / LEAVES_PER_CHUNK).collect();
        wanted.dedup();
        let select = format!(
            "SELECT chunk, ids FROM leaves WHERE tenant = $1 AND chunk IN ({})",
            listed(wanted)
        );
        let query = sqlx::query_as(AssertSqlSafe(select)).persistent(false).bind(tenant.as_str());
        let rows: Vec<(i64, Vec<u8>)> = query.fetch_all(&self.pool).await?;
        let chunks: HashMap<_, _> =
            rows.iter().map(|(chunk, bytes)| (chunk.unsigned_abs(), ids(bytes))).collect();
        let id = |place: &u64| {
            chunks.get(&(place / LEAVES_PER_CHUNK))?.get((place % LEAVES_PER_CHUNK) as usize)
        };
        places
            .iter()
            .map(|place| id(place).copied().ok_or_else(|| altered("a leaf is missing")))
            .collect()
    }

    /// The entries with `ids`, in the log's order.
    pub fn entries(&self, ids: &[i64]) -> impl Stream<Item = Result<Placed>> + use<> {
        self.placed("log.id AS first_id FROM log WHERE log.id IN ({ids}) ORDER BY log.id", ids)
    }

    /// The same, each followed by its action's later steps.
    pub fn stories(&self, ids: &[i64]) -> impl Stream<Item = Result<Placed>> + use<> {
        let rest = "first.id AS first_id FROM log AS first LEFT JOIN log AS step ON step.action_id = first.action_id \
            JOIN log ON log.id = COALESCE(step.id, first.id) WHERE first.id IN ({ids}) ORDER BY first.id, step.step";
        self.placed(rest, ids)
    }

    fn placed(
        &self,
        rest: &'static str,
        ids: &[i64],
    ) -> impl Stream<Item = Result<Placed>> + use<> {
        let select = format!(
            "SELECT {}, {}",
            log::STREAMED_COLUMNS,
            rest.replace("{ids}", &listed(ids.iter().copied().chain([0])))
        );
        let pool = self.pool.clone();
        let rows = sqlx::query(AssertSqlSafe(select)).persistent(false).fetch(&pool);
        let placed = rows.then(move |row| {
            let pool = pool.clone();
            async move {
                let row = row?;
                let entry = log::streamed_entry(&pool, &row).await?;
                Ok(Placed { id: row.try_get("id")?, first_id: row.try_get("first_id")?, entry })
            }
        });
        Box::pin(placed)
    }
}

/// Makes proofs of inclusion in one tree. Neighbouring leaves need much the same hashes.
pub struct Prover<'a> {
    store: &'a Store,
    head: &'a Checkpoint,
    hashes: HashMap<u64, Vec<u8>>,
}

impl<'a> Prover<'a> {
    pub fn new(store: &'a Store, head: &'a Checkpoint) -> Self {
        Self { store, head, hashes: HashMap::new() }
    }

    pub async fn prove(&mut self, place: u64, leaf: Digest) -> Result<Vec<Digest>> {
        let Checkpoint { tenant, size, root, .. } = self.head;
        if self.hashes.len() > CACHED_CHUNKS {
            self.hashes.clear();
        }
        let mut wanted = Vec::new();
        tree::prove(*size, place, |it| {
            wanted.push(it.leaf() / LEAVES_PER_CHUNK);
            Digest::default()
        });
        for chunk in wanted {
            if let std::collections::hash_map::Entry::Vacant(new) = self.hashes.entry(chunk) {
                let query = sqlx::query_scalar(
                    "SELECT hashes FROM leaves WHERE tenant = $1 AND chunk = $2",
                );
                new.insert(
                    query
                        .bind(tenant.as_str())
                        .bind(chunk.cast_signed())
                        .fetch_one(&self.store.pool)
                        .await?,
                );
            }
        }
        let proof = tree::prove(*size, place, |it| {
            let chunk = it.leaf() / LEAVES_PER_CHUNK;
            let hashes =
                self.hashes.get(&chunk).map(|bytes| bytes.as_chunks().0).unwrap_or_default();
            hashes.get(it.since(chunk * LEAVES_PER_CHUNK)).copied().map(Digest).unwrap_or_default()
        });
        let proof = proof.filter(|proof| tree::includes((*size, *root), (place, leaf), proof));
        proof.ok_or_else(|| altered(&format!("entry {place} is not the one that was signed")))
    }
}
