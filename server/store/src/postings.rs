//! The audit trail's index: for each term, the places in the log that have it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use countersign_core::term::Term;
use countersign_types::Tenant;
use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use crate::columns::{listed, unreadable};
use crate::connection::Connection;
use crate::dialect::Dialect;
use crate::{Result, Store};

pub type Places = roaring::RoaringTreemap;

const PLACES_PER_BLOCK: u64 = 1 << 16;
const TERMS_PER_QUERY: usize = 64;

/// Which rows of a range of terms are read.
#[derive(Clone, Copy)]
pub enum Only<'a> {
    Any,
    /// So many, with the most places.
    Commonest(u32),
    /// Those with this text in them.
    Having(&'a str),
}

/// Places to add, by their block.
#[derive(Default)]
pub(crate) struct Postings(BTreeMap<u64, HashMap<Term, Places>>);

pub(crate) struct Posting {
    block: i64,
    term: Term,
    count: i64,
    places: Vec<u8>,
}

fn read(row: &AnyRow) -> Result<(Term, Places)> {
    let term = String::from_utf8(row.try_get("term")?).map_err(|_| unreadable("term"))?;
    let places = Places::deserialize_from(row.try_get::<&[u8], _>("places")?);
    Ok((Term(term), places.map_err(|_| unreadable("places"))?))
}

impl Postings {
    pub fn add(&mut self, place: u64, terms: Vec<Term>) {
        let block = self.0.entry(place / PLACES_PER_BLOCK).or_default();
        for term in terms {
            block.entry(term).or_default().insert(place);
        }
    }

    /// The rows to save. `combine` makes each from these places and those that are stored, if any are.
    pub async fn combined(
        self,
        store: &Store,
        tenant: &Tenant,
        combine: fn(&mut Places, Places),
    ) -> Result<Vec<Posting>> {
        let marks: Vec<_> = (0..TERMS_PER_QUERY).map(|number| format!("${}", number + 3)).collect();
        let select = format!(
            "SELECT term, places FROM postings WHERE tenant = $1 AND block = $2 AND term IN ({})",
            marks.join(",")
        );
        let (mut rows, mut db) = (Vec::new(), store.pool.acquire().await?);
        for (block, terms) in self.0 {
            let (block, mut terms) = (block.cast_signed(), Vec::from_iter(terms));
            terms.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            for some in terms.chunks_mut(TERMS_PER_QUERY) {
                let query =
                    sqlx::query(AssertSqlSafe(select.as_str())).bind(tenant.as_str()).bind(block);
                let names = some.iter().cycle().take(TERMS_PER_QUERY);
                let query = names.fold(query, |query, (term, _)| query.bind(term.0.as_bytes()));
                for row in query.fetch_all(&mut db).await? {
                    let (term, stored) = read(&row)?;
                    if let Some((_, own)) = some.iter_mut().find(|(it, _)| *it == term) {
                        combine(own, stored);
                    }
                }
            }
            for (term, mut own) in terms {
                own.optimize();
                let mut places = Vec::with_capacity(own.serialized_size());
                own.serialize_into(&mut places).map_err(|_| unreadable("places"))?;
                rows.push(Posting { block, term, count: own.len().cast_signed(), places });
            }
        }
        Ok(rows)
    }
}

pub(crate) async fn save(
    db: &mut Connection,
    dialect: Dialect,
    tenant: &Tenant,
    postings: &[Posting],
) -> Result<()> {
    const UPSERT: &str = "INSERT INTO postings (tenant, block, term, count, places) VALUES {rows} \
        ON CONFLICT (tenant, block, term) DO UPDATE SET count = excluded.count, places = excluded.places";
    for some in postings.chunks(TERMS_PER_QUERY) {
        let mut query = sqlx::query(dialect.with_rows(UPSERT, some.len(), 5))
            .persistent(some.len() == TERMS_PER_QUERY);
        for Posting { block, term, count, places } in some {
            query = query
                .bind(tenant.as_str())
                .bind(block)
                .bind(term.0.as_bytes())
                .bind(count)
                .bind(places.as_slice());
        }
        query.execute(&mut *db).await?;
    }
    for Posting { block, term, .. } in postings.iter().filter(|it| it.count == 0) {
        let delete =
            sqlx::query("DELETE FROM postings WHERE tenant = $1 AND block = $2 AND term = $3");
        delete.bind(tenant.as_str()).bind(block).bind(term.0.as_bytes()).execute(&mut *db).await?;
    }
    Ok(())
}

impl Store {
    /// Gives `each` the terms from `first` to `last` with their places, in the blocks that have any of
    /// `among`.
    pub async fn postings(
        &self,
        tenant: &Tenant,
        (first, last): (&[u8], &[u8]),
        (among, only): (Range<u64>, Only<'_>),
        mut each: impl FnMut(Term, Places),
    ) -> Result<()> {
        if among.is_empty() {
            return Ok(());
        }
        let blocks = listed(among.start / PLACES_PER_BLOCK..=(among.end - 1) / PLACES_PER_BLOCK);
        let only_those = match only {
            Only::Any => String::new(),
            Only::Commonest(most) => format!("ORDER BY count DESC LIMIT {most}"),
            Only::Having(_) => format!("AND {}", self.dialect.has_bytes("term", "$4")),
        };
        let select = format!(
            "SELECT term, places FROM postings WHERE tenant = $1 AND block IN ({blocks}) AND term BETWEEN $2 AND $3 {only_those}"
        );
        let mut query = sqlx::query(AssertSqlSafe(select))
            .persistent(false)
            .bind(tenant.as_str())
            .bind(first)
            .bind(last);
        if let Only::Having(text) = only {
            query = query.bind(text.as_bytes());
        }
        let mut rows = query.fetch(&self.pool);
        while let Some(row) = rows.try_next().await? {
            let (term, places) = read(&row)?;
            each(term, places);
        }
        Ok(())
    }
}
