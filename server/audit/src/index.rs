//! Searches the index of the audit log.
//!
//! The index maps each term, such as a role or a tool, to the leaf indexes of the entries that have
//! it. A search is an intersection of those sets.

use std::collections::BTreeMap;
use std::ops::Range;

use countersign_core::checkpoint::Checkpoint;
use countersign_core::resource::ResourceKind;
use countersign_core::search_term::{MAX_FOLDERS, QUARTER_HOUR_MILLIS, SearchTerm};
use countersign_runtime::{Error, Result};
use countersign_store::{LeafSet, PostingScan, Store, StoredEntry, TermFilter};
use countersign_types::{Facet, ResourceName, Tenant, Timestamp};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use globset::GlobBuilder;

use crate::AuditLog;
use crate::period::Period;

/// The most leaf indexes whose entries one query reads.
const BATCH_SIZE: usize = 1024;

/// The index of one tenant's audit log, up to one checkpoint.
#[derive(Clone)]
pub(crate) struct AuditIndex {
    store: Store,
    pub head: Checkpoint,
    /// The range of leaf indexes that searches cover.
    pub range: Range<u64>,
}

impl AuditLog {
    /// Runs the sequencer once, and returns the tenant's index. The index includes the latest
    /// entries, unless they are logged faster than they are sequenced.
    pub(crate) async fn audit_index(&self, tenant: &Tenant) -> Result<AuditIndex> {
        self.tenant_names.check(tenant)?;
        self.sequence_batch().await?;
        let head = self.store.load_tree_head(tenant, &self.key).await?;
        Ok(AuditIndex { store: self.store.clone(), range: 0..head.size, head })
    }
}

impl AuditIndex {
    /// Limits later searches to the range from the first of `leaves` to the last.
    pub fn narrow_to(&mut self, leaves: &LeafSet) {
        self.range = leaves.min().zip(leaves.max()).map_or(0..0, |(first, last)| first..last + 1);
    }

    /// Returns every leaf index in the range.
    pub fn all_leaves(&self) -> LeafSet {
        let mut all = LeafSet::new();
        all.insert_range(self.range.clone());
        all
    }

    /// Returns the entries that have `value` for `facet`.
    pub async fn lookup(&self, facet: Facet, value: &str) -> Result<LeafSet> {
        let term = SearchTerm::new(facet, value);
        let mut found = LeafSet::new();
        let only_this_term = (term.0.as_bytes(), term.0.as_bytes());
        self.scan_terms(only_this_term, TermFilter::All, |_, leaves| found |= leaves).await?;
        Ok(found)
    }

    /// Returns each value of `facet`, with the entries that have it.
    pub async fn group_by(
        &self,
        facet: Facet,
        only: TermFilter<'_>,
    ) -> Result<BTreeMap<String, LeafSet>> {
        let mut found: BTreeMap<_, LeafSet> = BTreeMap::new();
        let each =
            |term: SearchTerm, leaves| *found.entry(term.value().to_owned()).or_default() |= leaves;
        self.scan_prefix(&SearchTerm::new(facet, ""), only, each).await?;
        Ok(found)
    }

    /// Returns the entries of each quarter of an hour that overlaps `period`, by the quarter's
    /// start.
    pub(crate) async fn group_by_quarter(
        &self,
        period: Period,
    ) -> Result<BTreeMap<Timestamp, LeafSet>> {
        let (first, last) = (
            SearchTerm::quarter_hour(period.since),
            SearchTerm::quarter_hour(Timestamp(period.until.0 - 1)),
        );
        let mut found: BTreeMap<_, LeafSet> = BTreeMap::new();
        let each = |term: SearchTerm, leaves| {
            let start = Timestamp(term.value().parse().unwrap_or(0) * QUARTER_HOUR_MILLIS);
            *found.entry(start).or_default() |= leaves;
        };
        self.scan_terms((first.0.as_bytes(), last.0.as_bytes()), TermFilter::All, each).await?;
        Ok(found)
    }

    /// Returns the entries that have all of `terms`, in the quarters of an hour that overlap
    /// `period`.
    pub(crate) async fn find(&self, terms: &[(Facet, String)], period: Period) -> Result<LeafSet> {
        // An action's later steps have leaf indexes but no terms. A search with no terms uses the
        // time terms to leave them out.
        let needs_time = period != Period::ALL || terms.is_empty();
        let mut found = if needs_time {
            union(self.group_by_quarter(period).await?.values())
        } else {
            self.all_leaves()
        };
        let mut index = self.clone();
        for (facet, value) in terms {
            index.narrow_to(&found);
            found &= match facet {
                Facet::Resource => index.lookup_resources(value).await?,
                _ => index.lookup(*facet, value).await?,
            };
        }
        Ok(found)
    }

    /// Returns the entries that touch a resource which matches `pattern`. The pattern is a
    /// resource, a folder or a glob, with or without its kind.
    async fn lookup_resources(&self, pattern: &str) -> Result<LeafSet> {
        let names = if ResourceKind::split(pattern).is_some() {
            vec![ResourceName::from(pattern)]
        } else {
            ResourceKind::ALL.map(|kind| ResourceName::new(kind, pattern)).into()
        };
        let mut found = LeafSet::new();
        for name in names {
            let folder = format!("{}/", name.trim_end_matches("/**").trim_end_matches('/'));
            found |= self.lookup(Facet::Resource, &name).await?
                | self.lookup(Facet::Resource, &folder).await?;
            let is_deep = folder.matches('/').count() > MAX_FOLDERS;
            if !(is_deep || folder.contains(['*', '?'])) {
                continue;
            }
            // As in a policy, `*` stays within one folder.
            let has_folders = name.kind().is_some_and(ResourceKind::has_folders);
            let glob = GlobBuilder::new(name.text()).literal_separator(has_folders).build();
            let matcher = glob.map_err(|why| Error::Invalid(why.to_string()))?.compile_matcher();
            let is_match = |resource: &str| {
                resource.starts_with(folder.as_str())
                    || ResourceKind::split(resource).is_some_and(|(kind, text)| {
                        Some(kind) == name.kind() && !text.ends_with('/') && matcher.is_match(text)
                    })
            };
            let each = |term: SearchTerm, leaves: LeafSet| {
                if is_match(term.value()) {
                    found |= leaves;
                }
            };
            let prefix = name.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
            // Let the database skip the terms that lack the glob's longest literal piece. That is
            // much faster than reading them all.
            let plain = name.text().split(['[', '{', '\\']).next().unwrap_or_default();
            let longest = plain
                .split(['*', '?', '/'])
                .max_by_key(|piece| piece.len())
                .filter(|piece| !piece.is_empty());
            self.scan_prefix(
                &SearchTerm::new(Facet::Resource, prefix),
                longest.map_or(TermFilter::All, TermFilter::Containing),
                each,
            )
            .await?;
        }
        Ok(found)
    }

    /// Calls `each` for the postings of every term that starts with `prefix`.
    async fn scan_prefix(
        &self,
        prefix: &SearchTerm,
        only: TermFilter<'_>,
        each: impl FnMut(SearchTerm, LeafSet),
    ) -> Result<()> {
        // The byte 0xFF never occurs in UTF-8, so this sorts after every term with the prefix.
        let last = [prefix.0.as_bytes(), &[0xFF]].concat();
        self.scan_terms((prefix.0.as_bytes(), &last), only, each).await
    }

    /// Calls `each` for the postings of every term from the first of `terms` to the second, both
    /// included. A term may have several postings.
    async fn scan_terms(
        &self,
        terms: (&[u8], &[u8]),
        only: TermFilter<'_>,
        mut each: impl FnMut(SearchTerm, LeafSet),
    ) -> Result<()> {
        let Range { start, end } = self.range;
        let trimmed = |term, mut leaves: LeafSet| {
            leaves.remove_range(..start);
            leaves.remove_range(end..);
            if !leaves.is_empty() {
                each(term, leaves);
            }
        };
        let (first_term, last_term) = terms;
        let scan = PostingScan { first_term, last_term, leaf_range: start..end, filter: only };
        Ok(self.store.scan_postings(&self.head.tenant, scan, trimmed).await?)
    }

    /// Streams the entries at `leaves`, in order.
    pub fn entries(&self, leaves: LeafSet) -> BoxStream<'static, Result<StoredEntry>> {
        self.read_in_batches(leaves, |store, ids| store.stream_entries(ids).boxed())
    }

    /// Streams the history of each entry at `leaves`, in order. A history is the entry, followed by
    /// the later steps of its action.
    pub fn histories(&self, leaves: LeafSet) -> BoxStream<'static, Result<Vec<StoredEntry>>> {
        let rows = self.read_in_batches(leaves, |store, ids| store.stream_histories(ids).boxed());
        let next = async |(mut rows, first): (
            stream::Fuse<BoxStream<'static, Result<StoredEntry>>>,
            Option<StoredEntry>,
        )| {
            let mut history = Vec::from_iter(first);
            while let Some(row) = rows.try_next().await? {
                if history.first().is_some_and(|first| first.first_id != row.first_id) {
                    return Ok(Some((history, (rows, Some(row)))));
                }
                history.push(row);
            }
            Ok((!history.is_empty()).then_some((history, (rows, None))))
        };
        stream::try_unfold((rows.fuse(), None), next).boxed()
    }

    /// Streams what the query `rows` returns for `leaves`, one batch at a time.
    fn read_in_batches(
        &self,
        leaves: LeafSet,
        rows: fn(&Store, &[i64]) -> BoxStream<'static, countersign_store::Result<StoredEntry>>,
    ) -> BoxStream<'static, Result<StoredEntry>> {
        let store = self.store.clone();
        let tenant = self.head.tenant.clone();
        let batches = stream::iter(leaves).chunks(BATCH_SIZE).then(move |batch| {
            let store = store.clone();
            let tenant = tenant.clone();
            async move { store.entry_ids_at(&tenant, &batch).await.map(|ids| rows(&store, &ids)) }
        });
        batches.try_flatten().map_err(Error::from).boxed()
    }
}

pub(crate) fn union<'a>(all: impl IntoIterator<Item = &'a LeafSet>) -> LeafSet {
    roaring::MultiOps::union(all)
}

/// Returns the last `count` of `leaves`.
pub(crate) fn latest(mut leaves: LeafSet, count: u64) -> LeafSet {
    let first = leaves.select(leaves.len().saturating_sub(count)).unwrap_or(u64::MAX);
    leaves.remove_range(..first);
    leaves
}
