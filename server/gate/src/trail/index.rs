//! Finds entries by their terms.

use std::collections::BTreeMap;
use std::ops::Range;

use countersign_core::action::Action;
use countersign_core::checkpoint::Checkpoint;
use countersign_core::log::Entry;
use countersign_core::term::Term;
use countersign_store::Places;
use countersign_types::view::Earlier;
use countersign_types::{Facet, Tenant};
use futures_util::TryStreamExt;

use crate::{Gate, Result, views};

const EARLIER: usize = 5;

/// A tenant's index, as far as one checkpoint.
pub(super) struct Index<'a> {
    gate: &'a Gate,
    pub head: Checkpoint,
    /// Searches look only here.
    pub among: Range<u64>,
}

impl Gate {
    /// It has the latest entries, unless they come faster than they are placed.
    pub(super) async fn index(&self, tenant: &Tenant) -> Result<Index<'_>> {
        self.tenancy(tenant)?;
        self.sequence().await?;
        let head = self.store().head(tenant, &self.0.key).await?;
        Ok(Index { gate: self, among: 0..head.size, head })
    }

    /// The latest actions of the same run before this one, oldest first.
    pub(crate) async fn earlier(&self, action: &Action) -> Result<Vec<Earlier>> {
        let envelope = action.envelope();
        let (tenant, Some(run)) = (&envelope.tenant, &envelope.run) else { return Ok(Vec::new()) };
        let mut index = self.index(tenant).await?;
        let own = self.store().first_id(tenant, action.id()).await?.unwrap_or_default();
        index.among.end = self.store().place_of(tenant, own).await?.unwrap_or(index.among.end);
        let found = index.with(Facet::Run, run).await?;
        index.narrow_to(&found);
        let found = found & index.with(Facet::Agent, &envelope.agent).await?;
        let stories = index.stories(&Vec::from_iter(found.iter().rev().take(EARLIER))).await?;
        let actions = stories.iter().filter_map(|entries| Action::replay(entries).ok());
        let earlier = |it: Action| Earlier {
            id: it.id(),
            title: views::title(&it),
            status: it.status(),
            at: it.id().time(),
        };
        Ok(actions.map(earlier).collect())
    }
}

impl Index<'_> {
    pub fn narrow_to(&mut self, places: &Places) {
        self.among = places.min().zip(places.max()).map_or(0..0, |(first, last)| first..last + 1);
    }

    pub async fn with(&self, facet: Facet, value: &str) -> Result<Places> {
        let term = Term::new(facet, value);
        let found = self.between(term.0.as_bytes(), term.0.as_bytes(), None).await?;
        Ok(found.into_values().next().unwrap_or_default())
    }

    async fn between(
        &self,
        first: &[u8],
        last: &[u8],
        most: Option<u32>,
    ) -> Result<BTreeMap<Term, Places>> {
        let (store, Range { start, end }) = (self.gate.store(), self.among.clone());
        let mut found = store.postings(&self.head.tenant, (first, last), start..end, most).await?;
        found.retain(|_, places| {
            places.remove_range(..start);
            places.remove_range(end..);
            !places.is_empty()
        });
        Ok(found)
    }

    /// For each place, in the log's order: its entry, and the later steps of that entry's action.
    pub async fn stories(&self, places: &[u64]) -> Result<Vec<Vec<Entry>>> {
        let store = self.gate.store();
        let mut rows = store.stories(&store.ids_at(&self.head.tenant, places).await?);
        let mut stories: BTreeMap<_, Vec<_>> = BTreeMap::new();
        while let Some(row) = rows.try_next().await? {
            stories.entry(row.first_id).or_default().push(row.entry);
        }
        Ok(stories.into_values().collect())
    }
}
