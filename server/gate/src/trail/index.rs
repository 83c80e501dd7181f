//! Finds entries by their terms.

use std::collections::BTreeMap;
use std::ops::Range;

use countersign_core::checkpoint::Checkpoint;
use countersign_core::resource::Kind;
use countersign_core::term::{MAX_FOLDERS, QUARTER_MILLIS, Term};
use countersign_store::{Only, Placed, Places, Store};
use countersign_types::{Facet, Tenant, Timestamp};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use globset::GlobBuilder;

use super::period::Period;
use crate::{Error, Gate, Result};

/// The places whose entries one query reads.
const AT_ONCE: usize = 1024;

/// A tenant's index, as far as one checkpoint.
#[derive(Clone)]
pub(crate) struct Index {
    store: Store,
    pub head: Checkpoint,
    /// Searches look only here.
    pub among: Range<u64>,
}

impl Gate {
    /// It has the latest entries, unless they come faster than they are placed.
    pub(crate) async fn index(&self, tenant: &Tenant) -> Result<Index> {
        self.tenancy(tenant)?;
        self.sequence().await?;
        let head = self.store().head(tenant, &self.0.key).await?;
        Ok(Index { store: self.store().clone(), among: 0..head.size, head })
    }
}

impl Index {
    pub fn narrow_to(&mut self, places: &Places) {
        self.among = places.min().zip(places.max()).map_or(0..0, |(first, last)| first..last + 1);
    }

    pub fn everything(&self) -> Places {
        let mut all = Places::new();
        all.insert_range(self.among.clone());
        all
    }

    pub async fn with(&self, facet: Facet, value: &str) -> Result<Places> {
        let (term, mut found) = (Term::new(facet, value), Places::new());
        self.between((term.0.as_bytes(), term.0.as_bytes()), Only::Any, |_, places| {
            found |= places
        })
        .await?;
        Ok(found)
    }

    /// Each value of `facet` with its places.
    pub async fn values(&self, facet: Facet, only: Only<'_>) -> Result<BTreeMap<String, Places>> {
        let mut found: BTreeMap<_, Places> = BTreeMap::new();
        let each =
            |term: Term, places| *found.entry(term.value().to_owned()).or_default() |= places;
        self.starting(&Term::new(facet, ""), only, each).await?;
        Ok(found)
    }

    /// Each quarter of an hour that overlaps `period`, by its start.
    pub(super) async fn quarters(&self, period: Period) -> Result<BTreeMap<Timestamp, Places>> {
        let (first, last) =
            (Term::quarter(period.since), Term::quarter(Timestamp(period.until.0 - 1)));
        let mut found: BTreeMap<_, Places> = BTreeMap::new();
        let each = |term: Term, places| {
            let start = Timestamp(term.value().parse().unwrap_or(0) * QUARTER_MILLIS);
            *found.entry(start).or_default() |= places;
        };
        self.between((first.0.as_bytes(), last.0.as_bytes()), Only::Any, each).await?;
        Ok(found)
    }

    /// Those that have all of `terms`, in the quarters of an hour that overlap `period`.
    pub(super) async fn find(&self, terms: &[(Facet, String)], period: Period) -> Result<Places> {
        // An action's later steps have places too, and no terms of their own.
        let needs_time = period != Period::ALL || terms.is_empty();
        let mut found = if needs_time {
            union(self.quarters(period).await?.values())
        } else {
            self.everything()
        };
        let mut index = self.clone();
        for (facet, value) in terms {
            index.narrow_to(&found);
            found &= match facet {
                Facet::Resource => index.touching(value).await?,
                _ => index.with(*facet, value).await?,
            };
        }
        Ok(found)
    }

    /// `pattern` is a resource, a folder or a glob, with or without its kind.
    async fn touching(&self, pattern: &str) -> Result<Places> {
        let has_kind =
            Kind::ALL.iter().any(|kind| pattern.starts_with(&format!("{}:", kind.as_str())));
        let kinds = Kind::ALL
            .iter()
            .filter(|_| !has_kind)
            .map(|kind| format!("{}:{pattern}", kind.as_str()));
        let mut found = Places::new();
        for name in kinds.chain(has_kind.then(|| pattern.to_owned())) {
            let folder = format!("{}/", name.trim_end_matches("/**").trim_end_matches('/'));
            found |= self.with(Facet::Resource, &name).await?
                | self.with(Facet::Resource, &folder).await?;
            let is_deep = folder.matches('/').count() > MAX_FOLDERS;
            let (kind, text) = name.split_at(name.find(':').map_or(0, |colon| colon + 1));
            if !(is_deep || folder.contains(['*', '?'])) {
                continue;
            }
            // As in a policy, `*` stays within one folder.
            let glob =
                GlobBuilder::new(text).literal_separator(matches!(kind, "path:" | "url:")).build();
            let (own, below) = (
                glob.map_err(|why| Error::Invalid(why.to_string()))?.compile_matcher(),
                folder.as_str(),
            );
            let is_found = |name: &str| {
                name.starts_with(below)
                    || name
                        .strip_prefix(kind)
                        .is_some_and(|it| !it.ends_with('/') && own.is_match(it))
            };
            let each = |term: Term, places| {
                found |= Some(places).filter(|_| is_found(term.value())).unwrap_or_default()
            };
            let start = name.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
            // The database passes over most of the rest far sooner than it hands them over.
            let plain = text.split(['[', '{', '\\']).next().unwrap_or_default();
            let longest = plain
                .split(['*', '?', '/'])
                .max_by_key(|piece| piece.len())
                .filter(|it| !it.is_empty());
            self.starting(
                &Term::new(Facet::Resource, start),
                longest.map_or(Only::Any, Only::Having),
                each,
            )
            .await?;
        }
        Ok(found)
    }

    async fn starting(
        &self,
        start: &Term,
        only: Only<'_>,
        each: impl FnMut(Term, Places),
    ) -> Result<()> {
        // No text has this byte.
        let last = [start.0.as_bytes(), &[0xFF]].concat();
        self.between((start.0.as_bytes(), &last), only, each).await
    }

    async fn between(
        &self,
        terms: (&[u8], &[u8]),
        only: Only<'_>,
        mut each: impl FnMut(Term, Places),
    ) -> Result<()> {
        let Range { start, end } = self.among;
        let trimmed = |term, mut places: Places| {
            places.remove_range(..start);
            places.remove_range(end..);
            if !places.is_empty() {
                each(term, places);
            }
        };
        Ok(self.store.postings(&self.head.tenant, terms, (start..end, only), trimmed).await?)
    }

    /// The entry at each place, in order.
    pub fn entries(&self, places: Places) -> BoxStream<'static, Result<Placed>> {
        self.read(places, |store, ids| store.entries(ids).boxed())
    }

    /// The entry at each place, in order, with the later steps of its action.
    pub fn stories(&self, places: Places) -> BoxStream<'static, Result<Vec<Placed>>> {
        let rows = self.read(places, |store, ids| store.stories(ids).boxed());
        let next = async |(mut rows, first): (
            stream::Fuse<BoxStream<'static, Result<Placed>>>,
            Option<Placed>,
        )| {
            let mut story = Vec::from_iter(first);
            while let Some(row) = rows.try_next().await? {
                if story.first().is_some_and(|first| first.first_id != row.first_id) {
                    return Ok(Some((story, (rows, Some(row)))));
                }
                story.push(row);
            }
            Ok((!story.is_empty()).then_some((story, (rows, None))))
        };
        stream::try_unfold((rows.fuse(), None), next).boxed()
    }

    fn read(
        &self,
        places: Places,
        rows: fn(&Store, &[i64]) -> BoxStream<'static, countersign_store::Result<Placed>>,
    ) -> BoxStream<'static, Result<Placed>> {
        let (store, tenant) = (self.store.clone(), self.head.tenant.clone());
        let batches = stream::iter(places).chunks(AT_ONCE).then(move |places| {
            let (store, tenant) = (store.clone(), tenant.clone());
            async move { store.ids_at(&tenant, &places).await.map(|ids| rows(&store, &ids)) }
        });
        batches.try_flatten().map_err(Error::from).boxed()
    }
}

pub(super) fn union<'a>(all: impl IntoIterator<Item = &'a Places>) -> Places {
    roaring::MultiOps::union(all)
}

/// The last `count` of them.
pub(crate) fn latest(mut places: Places, count: u64) -> Places {
    let first = places.select(places.len().saturating_sub(count)).unwrap_or(u64::MAX);
    places.remove_range(..first);
    places
}
