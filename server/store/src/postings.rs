//! The search index of the audit log: for each term, the leaf indexes of the entries that have it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use countersign_core::search_term::SearchTerm;
use countersign_types::Tenant;
use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use crate::columns::{comma_separated, invalid_column};
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::{Result, Store};

/// A set of leaf indexes, as a compressed bitmap.
pub type LeafSet = roaring::RoaringTreemap;

const LEAVES_PER_BLOCK: u64 = 1 << 16;
const TERMS_PER_QUERY: usize = 64;

/// Selects which rows to read from a range of terms.
#[derive(Clone, Copy)]
pub enum TermFilter<'a> {
    All,
    /// At most this many rows: those with the most leaves.
    MostCommon(u32),
    /// The rows whose term contains this text.
    Containing(&'a str),
}

/// The part of the index that [`Store::scan_postings`] reads.
pub struct PostingScan<'a> {
    pub first_term: &'a [u8],
    /// The last term to read, inclusive.
    pub last_term: &'a [u8],
    /// Only the blocks that overlap this range are read. They may hold leaves outside it.
    pub leaf_range: Range<u64>,
    pub filter: TermFilter<'a>,
}

/// A batch of changes to the index: leaf indexes by block and term.
#[derive(Default)]
pub(crate) struct PostingBatch(BTreeMap<u64, HashMap<SearchTerm, LeafSet>>);

/// One row of the index: the leaves in one block that have one term.
pub(crate) struct PostingRow {
    block: i64,
    term: SearchTerm,
    count: i64,
    /// The serialised [`LeafSet`].
    bitmap: Vec<u8>,
}

fn posting_from_row(row: &AnyRow) -> Result<(SearchTerm, LeafSet)> {
    let term = String::from_utf8(row.try_get("term")?).map_err(|_| invalid_column("term"))?;
    let leaves = LeafSet::deserialize_from(row.try_get::<&[u8], _>("places")?);
    Ok((SearchTerm(term), leaves.map_err(|_| invalid_column("places"))?))
}

impl PostingBatch {
    pub fn add(&mut self, leaf_index: u64, terms: Vec<SearchTerm>) {
        let block = self.0.entry(leaf_index / LEAVES_PER_BLOCK).or_default();
        for term in terms {
            block.entry(term).or_default().insert(leaf_index);
        }
    }

    /// Returns the rows to save. Where the index has a row for the same block and term already,
    /// `combine` merges the stored leaves into the batch's.
    pub async fn merge_with_stored(
        self,
        store: &Store,
        tenant: &Tenant,
        combine: fn(&mut LeafSet, LeafSet),
    ) -> Result<Vec<PostingRow>> {
        let placeholders: Vec<_> =
            (0..TERMS_PER_QUERY).map(|number| format!("${}", number + 3)).collect();
        let select = format!(
            "SELECT term, places FROM postings WHERE tenant = $1 AND block = $2 AND term IN ({})",
            placeholders.join(",")
        );
        let mut db = store.pool.acquire().await?;
        let mut rows = Vec::new();
        for (block, terms) in self.0 {
            let block = block.cast_signed();
            let mut terms = Vec::from_iter(terms);
            terms.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            for chunk in terms.chunks_mut(TERMS_PER_QUERY) {
                let query =
                    sqlx::query(AssertSqlSafe(select.as_str())).bind(tenant.as_str()).bind(block);
                let names = chunk.iter().cycle().take(TERMS_PER_QUERY);
                let query = names.fold(query, |query, (term, _)| query.bind(term.0.as_bytes()));
                for row in query.fetch_all(&mut db).await? {
                    let (term, stored) = posting_from_row(&row)?;
                    if let Some((_, leaves)) =
                        chunk.iter_mut().find(|(candidate, _)| *candidate == term)
                    {
                        combine(leaves, stored);
                    }
                }
            }
            for (term, mut leaves) in terms {
                leaves.optimize();
                let mut bitmap = Vec::with_capacity(leaves.serialized_size());
                leaves.serialize_into(&mut bitmap).map_err(|_| invalid_column("places"))?;
                rows.push(PostingRow { block, term, count: leaves.len().cast_signed(), bitmap });
            }
        }
        Ok(rows)
    }
}

/// Saves rows of the index, and deletes those that have no leaves left.
pub(crate) async fn save(
    db: &mut Connection,
    dialect: Dialect,
    tenant: &Tenant,
    postings: &[PostingRow],
) -> Result<()> {
    const UPSERT: &str = "INSERT INTO postings (tenant, block, term, count, places) VALUES {rows} \
        ON CONFLICT (tenant, block, term) DO UPDATE SET count = excluded.count, places = excluded.places";
    for chunk in postings.chunks(TERMS_PER_QUERY) {
        let mut query = sqlx::query(dialect.with_rows(UPSERT, chunk.len(), 5))
            .persistent(chunk.len() == TERMS_PER_QUERY);
        for PostingRow { block, term, count, bitmap } in chunk {
            query = query
                .bind(tenant.as_str())
                .bind(block)
                .bind(term.0.as_bytes())
                .bind(count)
                .bind(bitmap.as_slice());
        }
        query.execute(&mut *db).await?;
    }
    for PostingRow { block, term, .. } in postings.iter().filter(|row| row.count == 0) {
        let delete =
            sqlx::query("DELETE FROM postings WHERE tenant = $1 AND block = $2 AND term = $3");
        delete.bind(tenant.as_str()).bind(block).bind(term.0.as_bytes()).execute(&mut *db).await?;
    }
    Ok(())
}

impl Store {
    /// Calls `visit` with each term of `scan` and its leaves, once for each block that has the
    /// term.
    pub async fn scan_postings(
        &self,
        tenant: &Tenant,
        scan: PostingScan<'_>,
        mut visit: impl FnMut(SearchTerm, LeafSet),
    ) -> Result<()> {
        let PostingScan { first_term, last_term, leaf_range, filter } = scan;
        if leaf_range.is_empty() {
            return Ok(());
        }
        let blocks = comma_separated(
            leaf_range.start / LEAVES_PER_BLOCK..=(leaf_range.end - 1) / LEAVES_PER_BLOCK,
        );
        let filter_sql = match filter {
            TermFilter::All => String::new(),
            TermFilter::MostCommon(limit) => format!("ORDER BY count DESC LIMIT {limit}"),
            TermFilter::Containing(_) => {
                format!("AND {}", self.dialect.contains_bytes("term", "$4"))
            }
        };
        let select = format!(
            "SELECT term, places FROM postings WHERE tenant = $1 AND block IN ({blocks}) AND term BETWEEN $2 AND $3 {filter_sql}"
        );
        let mut query = sqlx::query(AssertSqlSafe(select))
            .persistent(false)
            .bind(tenant.as_str())
            .bind(first_term)
            .bind(last_term);
        if let TermFilter::Containing(text) = filter {
            query = query.bind(text.as_bytes());
        }
        let mut rows = query.fetch(&self.pool);
        while let Some(row) = rows.try_next().await? {
            let (term, leaves) = posting_from_row(&row)?;
            visit(term, leaves);
        }
        Ok(())
    }
}
