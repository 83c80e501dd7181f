//! Each tenant's Merkle tree: its head, its hashes, and the leaf index of each log entry.

use std::collections::{BTreeMap, HashMap};

use countersign_core::checkpoint::Checkpoint;
use countersign_core::key::GateKey;
use countersign_core::log::LogEntry;
use countersign_core::merkle::{self, MerkleTree};
use countersign_core::{hash, json};
use countersign_types::{ActionId, Digest, Tenant};
use futures_util::{Stream, StreamExt};
use sqlx::{AssertSqlSafe, Row};

use crate::columns::{comma_separated, uuid_bytes};
use crate::connection::Connection;
use crate::{Error, Result, Store, log};

const LEAVES_PER_CHUNK: u64 = 256;
const MAX_CACHED_CHUNKS: usize = 128;

/// Appends leaves to a tenant's tree in memory, and then saves them.
pub(crate) struct TreeAppender {
    tenant: Tenant,
    tree: MerkleTree,
    /// The entry ids and hashes of the chunks being appended to, by chunk number.
    chunks: BTreeMap<u64, (Vec<i64>, Vec<u8>)>,
    /// Finds the leaves that are in earlier chunks.
    locator: LeafLocator,
}

/// Finds the leaf index of a log entry from its id. Caches the chunks that it has recently read, by
/// their last id.
#[derive(Default)]
pub struct LeafLocator(BTreeMap<i64, (u64, Vec<i64>)>);

impl LeafLocator {
    /// Returns the leaf index of the entry `id`, or `None` if the sequencer has not reached it yet.
    pub async fn find_leaf_index(
        &mut self,
        store: &Store,
        tenant: &Tenant,
        id: i64,
    ) -> Result<Option<u64>> {
        let cached = self
            .0
            .range(id..)
            .next()
            .and_then(|(_, (chunk, ids))| leaf_index_in_chunk(*chunk, ids, id));
        if cached.is_some() {
            return Ok(cached);
        } else if self.0.len() > MAX_CACHED_CHUNKS {
            self.0.clear();
        }
        let select = "SELECT last_id, chunk, ids FROM leaves WHERE tenant = $1 AND last_id >= $2 ORDER BY last_id LIMIT 1";
        let row: Option<(i64, i64, Vec<u8>)> = sqlx::query_as(select)
            .bind(tenant.as_str())
            .bind(id)
            .fetch_optional(&store.pool)
            .await?;
        Ok(row.and_then(|(last, chunk, bytes)| {
            let (chunk, ids) =
                self.0.entry(last).or_insert((chunk.unsigned_abs(), decode_ids(&bytes)));
            leaf_index_in_chunk(*chunk, ids, id)
        }))
    }
}

/// A log entry with its id, and the id of its action's first step.
pub struct StoredEntry {
    pub id: i64,
    pub first_id: i64,
    pub entry: LogEntry,
}

fn decode_ids(bytes: &[u8]) -> Vec<i64> {
    bytes.as_chunks().0.iter().copied().map(i64::from_be_bytes).collect()
}

fn leaf_index_in_chunk(chunk: u64, ids: &[i64], id: i64) -> Option<u64> {
    Some(chunk * LEAVES_PER_CHUNK + ids.binary_search(&id).ok()? as u64)
}

fn tampering_error(what: &str) -> Error {
    Error::Database(format!("the log has been altered, or its signing key replaced: {what}"))
}

impl TreeAppender {
    /// Appends the leaf for the entry `id`, and returns its leaf index.
    pub fn push(&mut self, id: i64, leaf: Digest) -> u64 {
        let leaf_index = self.tree.size;
        let (ids, hashes) = self.chunks.entry(leaf_index / LEAVES_PER_CHUNK).or_default();
        ids.push(id);
        self.tree.push(leaf, |hash| hashes.extend(hash.0));
        leaf_index
    }

    pub async fn find_leaf_index(&mut self, store: &Store, id: i64) -> Result<Option<u64>> {
        match self.chunks.iter().find_map(|(chunk, (ids, _))| leaf_index_in_chunk(*chunk, ids, id))
        {
            None => self.locator.find_leaf_index(store, &self.tenant, id).await,
            found => Ok(found),
        }
    }

    /// Saves the new leaves, and the tree's new head with its seal.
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
        let frontier: Vec<_> = tree.frontier.iter().flat_map(|hash| hash.0).collect();
        let seal = compute_seal(&tenant, &tree, key);
        let query = sqlx::query(upsert).bind(tenant.as_str()).bind(tree.size.cast_signed());
        query.bind(frontier).bind(seal.0.as_slice()).execute(db).await?;
        Ok(())
    }
}

fn checkpoint_of(tenant: &Tenant, tree: &MerkleTree) -> Checkpoint {
    Checkpoint { tenant: tenant.clone(), size: tree.size, root: tree.root(), selection: None }
}

/// Returns the HMAC that protects a tree's head. The HMAC stays valid when the key is rotated, so
/// gates with the old and the new key can share a database.
fn compute_seal(tenant: &Tenant, tree: &MerkleTree, key: &GateKey) -> Digest {
    hash::hmac_sha256(key.derive("head"), json::text(&(tenant, tree.size, &tree.frontier)).get())
}

impl Store {
    /// Loads a tenant's tree and verifies its seal, so that only a sealed tree is ever extended or
    /// signed.
    async fn load_tree(&self, tenant: &Tenant, key: &GateKey) -> Result<MerkleTree> {
        let query = sqlx::query_as("SELECT size, frontier, seal FROM heads WHERE tenant = $1");
        let row: Option<(i64, Vec<u8>, Vec<u8>)> =
            query.bind(tenant.as_str()).fetch_optional(&self.pool).await?;
        let Some((size, frontier, stored)) = row else { return Ok(MerkleTree::default()) };
        let tree = MerkleTree {
            size: size.unsigned_abs(),
            frontier: frontier.as_chunks().0.iter().copied().map(Digest).collect(),
        };
        (stored == compute_seal(tenant, &tree, key).0)
            .then_some(tree)
            .ok_or_else(|| tampering_error("the stored tree does not match its seal"))
    }

    /// Returns the head of the tenant's tree, which covers the entries that the sequencer has
    /// reached.
    pub async fn load_tree_head(&self, tenant: &Tenant, key: &GateKey) -> Result<Checkpoint> {
        Ok(checkpoint_of(tenant, &self.load_tree(tenant, key).await?))
    }

    pub(crate) async fn load_tree_appender(
        &self,
        tenant: &Tenant,
        key: &GateKey,
    ) -> Result<TreeAppender> {
        let tree = self.load_tree(tenant, key).await?;
        let chunk = tree.size / LEAVES_PER_CHUNK;
        let mut chunks = BTreeMap::new();
        let query =
            sqlx::query_as("SELECT ids, hashes FROM leaves WHERE tenant = $1 AND chunk = $2");
        let last_chunk: Option<(Vec<u8>, _)> = query
            .bind(tenant.as_str())
            .bind(chunk.cast_signed())
            .fetch_optional(&self.pool)
            .await?;
        chunks.extend(last_chunk.map(|(bytes, hashes)| (chunk, (decode_ids(&bytes), hashes))));
        Ok(TreeAppender { tenant: tenant.clone(), tree, chunks, locator: LeafLocator::default() })
    }

    /// Returns the id of an action's first log entry.
    pub async fn first_entry_id(&self, tenant: &Tenant, action: ActionId) -> Result<Option<i64>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM log WHERE action_id = $1 AND step = 0 AND tenant = $2",
        );
        Ok(query
            .bind(uuid_bytes(&action.0))
            .bind(tenant.as_str())
            .fetch_optional(&self.pool)
            .await?)
    }

    /// Returns the ids of the entries at `leaf_indexes`, in the same order.
    pub async fn entry_ids_at(&self, tenant: &Tenant, leaf_indexes: &[u64]) -> Result<Vec<i64>> {
        if leaf_indexes.is_empty() {
            return Ok(Vec::new());
        }
        let mut wanted: Vec<_> =
            leaf_indexes.iter().map(|leaf_index| leaf_index / LEAVES_PER_CHUNK).collect();
        wanted.dedup();
        let select = format!(
            "SELECT chunk, ids FROM leaves WHERE tenant = $1 AND chunk IN ({})",
            comma_separated(wanted)
        );
        let query = sqlx::query_as(AssertSqlSafe(select)).persistent(false).bind(tenant.as_str());
        let rows: Vec<(i64, Vec<u8>)> = query.fetch_all(&self.pool).await?;
        let chunks: HashMap<_, _> =
            rows.iter().map(|(chunk, bytes)| (chunk.unsigned_abs(), decode_ids(bytes))).collect();
        let id = |leaf_index: &u64| {
            chunks
                .get(&(leaf_index / LEAVES_PER_CHUNK))?
                .get((leaf_index % LEAVES_PER_CHUNK) as usize)
        };
        leaf_indexes
            .iter()
            .map(|leaf_index| {
                id(leaf_index).copied().ok_or_else(|| tampering_error("a leaf is missing"))
            })
            .collect()
    }

    /// Streams the entries with these `ids`, in the log's order.
    pub fn stream_entries(&self, ids: &[i64]) -> impl Stream<Item = Result<StoredEntry>> + use<> {
        self.stream_query(
            "log.id AS first_id FROM log WHERE log.id IN ({ids}) ORDER BY log.id",
            ids,
        )
    }

    /// Streams the entries with these `ids`, each followed by its action's later steps.
    pub fn stream_histories(&self, ids: &[i64]) -> impl Stream<Item = Result<StoredEntry>> + use<> {
        let rest = "first.id AS first_id FROM log AS first LEFT JOIN log AS step ON step.action_id = first.action_id \
            JOIN log ON log.id = COALESCE(step.id, first.id) WHERE first.id IN ({ids}) ORDER BY first.id, step.step";
        self.stream_query(rest, ids)
    }

    /// Streams the rows of a query. `rest` is the SQL after the entry's columns, with `{ids}` in
    /// place of the list of ids.
    fn stream_query(
        &self,
        rest: &'static str,
        ids: &[i64],
    ) -> impl Stream<Item = Result<StoredEntry>> + use<> {
        let select = format!(
            "SELECT {}, {}",
            log::STREAMED_COLUMNS,
            rest.replace("{ids}", &comma_separated(ids.iter().copied().chain([0])))
        );
        let pool = self.pool.clone();
        let rows = sqlx::query(AssertSqlSafe(select)).persistent(false).fetch(&pool);
        let entries = rows.then(move |row| {
            let pool = pool.clone();
            async move {
                let row = row?;
                let entry = log::entry_from_streamed_row(&pool, &row).await?;
                Ok(StoredEntry {
                    id: row.try_get("id")?,
                    first_id: row.try_get("first_id")?,
                    entry,
                })
            }
        });
        Box::pin(entries)
    }
}

/// Builds inclusion proofs for one tree. Caches hashes, because neighbouring leaves need mostly the
/// same ones.
pub struct InclusionProver<'a> {
    store: &'a Store,
    head: &'a Checkpoint,
    hashes: HashMap<u64, Vec<u8>>,
}

impl<'a> InclusionProver<'a> {
    pub fn new(store: &'a Store, head: &'a Checkpoint) -> Self {
        Self { store, head, hashes: HashMap::new() }
    }

    /// Returns the proof that `leaf` is at `leaf_index`. Fails if the proof does not verify, which
    /// means that the log has been altered.
    pub async fn prove(&mut self, leaf_index: u64, leaf: Digest) -> Result<Vec<Digest>> {
        let Checkpoint { tenant, size, root, .. } = self.head;
        if self.hashes.len() > MAX_CACHED_CHUNKS {
            self.hashes.clear();
        }
        let mut wanted = Vec::new();
        merkle::inclusion_proof(*size, leaf_index, |node| {
            wanted.push(node.leaf_index() / LEAVES_PER_CHUNK);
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
        let proof = merkle::inclusion_proof(*size, leaf_index, |node| {
            let chunk = node.leaf_index() / LEAVES_PER_CHUNK;
            let hashes =
                self.hashes.get(&chunk).map(|bytes| bytes.as_chunks().0).unwrap_or_default();
            hashes
                .get(node.offset_from_leaf(chunk * LEAVES_PER_CHUNK))
                .copied()
                .map(Digest)
                .unwrap_or_default()
        });
        let proof = proof.filter(|hashes| {
            merkle::InclusionProof { tree_size: *size, leaf_index, hashes }.proves(leaf, *root)
        });
        proof.ok_or_else(|| {
            tampering_error(&format!("entry {leaf_index} is not the one that was signed"))
        })
    }
}
