//! Erases what agents sent and were sent. Nothing about people, passkeys or policy is ever erased.

use std::collections::HashSet;
use std::time::Duration;

use countersign_core::envelope::Executor;
use countersign_core::lifecycle;
use countersign_core::log::Entry;
use countersign_core::term;
use countersign_store::{Erasable, Locator, Placed, Places};
use countersign_types::audit::Filter;
use countersign_types::{ActionId, Facet, Status, Tenant, Timestamp};
use futures_util::TryStreamExt;
use serde_json::json;

use super::citations::CITED;
use super::index::Index;
use super::period::Period;
use super::search::replay;
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, random};

pub(super) const ERASED: &str = "log.erased";
const AT_ONCE: usize = 256;
const LOOK_EVERY: Duration = Duration::from_secs(60 * 60);

/// Counts of actions.
#[derive(Debug, Default, PartialEq)]
pub struct Erased {
    pub erased: u64,
    /// They are open, a retry could still join them, or their grants are in force.
    pub in_use: u64,
}

impl Gate {
    /// Erases what `filter` finds, or only `action`. Unless `is_meant`, it only counts.
    pub async fn erase(
        &self,
        tenant: &Tenant,
        filter: &Filter,
        action: Option<ActionId>,
        is_meant: bool,
    ) -> Result<Erased> {
        let period = Period::of(filter, self.now())?;
        self.catch_up().await?;
        let index = self.index(tenant).await?;
        let mut places = index.find(&filter.terms, period).await?;
        if let Some(action) = action {
            let id =
                self.store().first_id(tenant, action).await?.ok_or_else(Error::no_such_action)?;
            places &=
                Places::from_iter(Locator::default().place_of(self.store(), tenant, id).await?);
        }
        let places = places - index.with(Facet::Event, term::ERASED).await?;
        let (mut places, mut tally) = (places.into_iter().peekable(), Erased::default());
        while places.peek().is_some() {
            let some = Places::from_iter(places.by_ref().take(AT_ONCE));
            let Erased { erased, in_use } = self.erase_some(&index, some, period, is_meant).await?;
            tally = Erased { erased: tally.erased + erased, in_use: tally.in_use + in_use };
        }
        if is_meant && tally.erased > 0 {
            self.store().drop_old_pages().await?;
        }
        Ok(tally)
    }

    async fn erase_some(
        &self,
        index: &Index,
        places: Places,
        period: Period,
        is_meant: bool,
    ) -> Result<Erased> {
        let (tenant, store, mut locator) = (&index.head.tenant, self.store(), Locator::default());
        let cited = index.with(Facet::Event, CITED).await?;
        for _ in 0..ATTEMPTS * 16 {
            let (now, mut all, mut in_use) = (self.now(), Vec::new(), 0);
            let granting = HashSet::from_iter(store.grants(tenant, None, now).await?);
            let (mut stories, mut citing) = (index.stories(places.clone()), Places::new());
            while let Some(story) = stories.try_next().await? {
                let Some(Placed { id, entry, .. }) = story.first() else { continue };
                let is_agents =
                    entry.step.is_some() || entry.kind == CITED || entry.kind.starts_with("run.");
                if !is_agents || entry.is_erased() || !period.contains(entry.at) {
                    continue;
                }
                match is_free(&story, &granting, now) {
                    Some(true) => all.extend(
                        locator
                            .place_of(store, tenant, *id)
                            .await?
                            .map(|it| Erasable::new(it, &story)),
                    ),
                    Some(false) => in_use += 1,
                    None => {}
                }
            }
            let actions: Vec<_> = all.iter().filter_map(|it| Some(it.action?.0)).collect();
            for id in actions.iter().filter(|_| !cited.is_empty()) {
                citing |= index.with(Facet::Subject, &id.to_string()).await? & &cited;
            }
            let citations: Vec<_> = index.entries(citing - &places).try_collect().await?;
            for it in citations.iter().filter(|it| !it.entry.is_erased()) {
                all.extend(
                    locator
                        .place_of(store, tenant, it.id)
                        .await?
                        .map(|place| Erasable::new(place, std::slice::from_ref(it))),
                );
            }
            let payload = json!({ "entries": all.iter().map(Erasable::entries).sum::<usize>(), "actions": actions });
            let entry = Entry::new(tenant, now, ERASED, &payload, random::salt());
            let _alone = self.0.sequencing.lock().await;
            if all.is_empty() || !is_meant || store.erase(tenant, &all, &entry).await? {
                return Ok(Erased { erased: actions.len() as u64, in_use });
            }
        }
        Err(Error::Contended)
    }

    /// It never returns.
    pub(crate) async fn keep_erasing(&self) {
        while let Some(age) = self.0.erase_after {
            let filter = Filter { until: format!("{}s", age.as_secs()), ..Filter::default() };
            for tenant in self.0.tenants.keys() {
                if let Err(error) = self.erase(tenant, &filter, None, true).await {
                    tracing::error!(%tenant, "erasing: {error}");
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        std::future::pending().await
    }
}

/// `None` for a change to the gate itself, and for a record that has been altered, which is evidence.
fn is_free(story: &[Placed], granting: &HashSet<ActionId>, now: Timestamp) -> Option<bool> {
    if story.iter().all(|it| it.entry.step.is_none()) {
        return Some(true);
    }
    let action = replay(story).filter(|it| it.envelope().executor != Executor::Gate)?;
    let until =
        lifecycle::takes_retries_until(action.status(), action.envelope(), action.last().at);
    let is_undo_done = action.envelope().undoes.is_some() && action.status() == Status::Succeeded;
    Some(
        (is_undo_done || until.is_none_or(|until| now >= until))
            && !granting.contains(&action.id()),
    )
}
