//! Erases what agents sent and were sent. Nothing about people, passkeys or policy is ever erased.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use countersign_core::action::Action;
use countersign_core::envelope::Executor;
use countersign_core::lifecycle;
use countersign_core::log::{Entry, rfc3339};
use countersign_core::term;
use countersign_store::{Erasable, Locator, Only, Placed, Places};
use countersign_types::audit::Filter;
use countersign_types::{ActionId, Facet, Status, Tenant, Timestamp};
use futures_util::TryStreamExt;
use serde_json::json;

use super::citations::CITED;
use super::index::Index;
use super::leftovers::Leftovers;
use super::period::{Period, Zone};
use super::search::replay;
use crate::error::ATTEMPTS;
use crate::{Error, Gate, Result, random};

pub(super) const ERASED: &str = "log.erased";
const AT_ONCE: usize = 256;
const BY_AGE: &str = "erase_after";
const DROP_COPIES_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, Default)]
pub struct Erased {
    pub actions: u64,
    /// With citations, and those about runs.
    pub entries: u64,
    /// Actions that are open, that a retry could still join, or whose grants are in force.
    pub in_use: u64,
    /// The times that it covers, in words.
    pub period: String,
    /// A sentence for each related thing that the erasure did not reach.
    pub remains: Vec<String>,
}

struct Eraser<'a> {
    gate: &'a Gate,
    index: Index,
    period: Period,
    /// By an action's id: its citations, and the actions that undo, edit or contest it. They repeat what it held.
    related: BTreeMap<String, Places>,
    /// Those that have been erased, or counted.
    seen: Places,
    /// Who erases. `None` only counts.
    by: Option<&'a str>,
    tally: Erased,
    leftovers: Leftovers,
}

impl Eraser<'_> {
    async fn erase(&mut self, places: Places) -> Result<()> {
        let (tenant, store) = (&self.index.head.tenant.clone(), self.gate.store());
        for _ in 0..ATTEMPTS * 16 {
            let (all, in_use) = self.gather(places.clone()).await?;
            let (actions, indexes) = (
                Vec::from_iter(all.iter().filter_map(|it| Some(it.action?.0))),
                Vec::from_iter(all.iter().flat_map(|it| it.places.clone())),
            );
            let payload = json!({ "by": self.by, "indexes": indexes, "actions": actions });
            let entry = Entry::new(tenant, self.gate.now(), ERASED, &payload, random::salt());
            let _alone = self.gate.0.sequencing.lock().await;
            if all.is_empty() || self.by.is_none() || store.erase(tenant, &all, &entry).await? {
                self.tally.actions += actions.len() as u64;
                self.tally.entries += indexes.len() as u64;
                self.tally.in_use += in_use.len();
                self.seen |= Places::from_iter(indexes) | in_use;
                return Ok(());
            }
        }
        Err(Error::Contended)
    }

    /// Returns what can be erased of `places` and of the chains that they belong to, and what is in use.
    ///
    /// A chain is an action with its earlier and later versions, its undo and its citations.
    async fn gather(&mut self, mut places: Places) -> Result<(Vec<Erasable>, Places)> {
        let (tenant, store, now) = (&self.index.head.tenant, self.gate.store(), self.gate.now());
        let granting: HashSet<ActionId> =
            HashSet::from_iter(store.grants(tenant, None, now).await?);
        let (mut all, mut taken, mut in_use, mut period, mut locator) =
            (Vec::new(), Places::new(), Places::new(), self.period, Locator::default());
        let mut is_related = false;
        while !places.is_empty() {
            let mut stories = self.index.stories(std::mem::take(&mut places) - &self.seen - &taken);
            while let Some(story) = stories.try_next().await? {
                let Some(Placed { entry, .. }) = story.first() else { continue };
                let is_agents =
                    entry.step.is_some() || entry.kind == CITED || entry.kind.starts_with("run.");
                let is_wanted = is_agents && !entry.is_erased() && period.contains(entry.at);
                if !is_wanted {
                    continue;
                }
                let action = replay(&story);
                // A change to the gate itself stays, and so does an altered record, which is evidence.
                let is_for_gate = |action: &Action| action.envelope().executor == Executor::Gate;
                if entry.step.is_some() && action.as_ref().is_none_or(is_for_gate) {
                    continue;
                }
                // An earlier version goes with the one that replaced it, though a retry could join it.
                let is_replaced =
                    |action: &&Action| is_related && action.status() == Status::NeedsRevision;
                let needed = action.as_ref().filter(|action| !is_replaced(action));
                let why_needed = needed.and_then(|action| why_needed(action, &granting, now));
                let mut own = Vec::new();
                for it in &story {
                    own.extend(locator.place_of(store, tenant, it.id).await?);
                }
                taken.extend(own.first());
                // A step with no place yet has only just been logged.
                if why_needed.is_some() || own.len() < story.len() {
                    in_use.extend(own.first());
                    if let Some((action, why)) = needed.zip(why_needed) {
                        self.leftovers.add_in_use(action.id(), why);
                    }
                    continue;
                }
                if let Some(action) = &action {
                    self.leftovers.add_erased(action);
                    places |=
                        self.related.get(&action.id().to_string()).cloned().unwrap_or_default();
                    if let Some(earlier) = action.envelope().follows()
                        && let Some(id) = store.first_id(tenant, earlier).await?
                    {
                        places.extend(locator.place_of(store, tenant, id).await?);
                    }
                }
                all.push(Erasable::new(own, &story));
            }
            (period, is_related) = (Period::ALL, true);
        }
        Ok((all, in_use))
    }
}

impl Gate {
    /// Erases what `filter` finds, or only `action`. With no `by`, it only counts.
    pub async fn erase(
        &self,
        tenant: &Tenant,
        filter: &Filter,
        action: Option<ActionId>,
        by: Option<&str>,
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
        let (related, seen) = (
            index.values(Facet::Subject, Only::Any).await?,
            index.with(Facet::Event, term::ERASED).await?,
        );
        let tally =
            Erased { period: period.in_words(&Zone::named(&filter.zone)?), ..Erased::default() };
        let mut places = (places - &seen).into_iter().peekable();
        let leftovers = Leftovers::default();
        let mut eraser = Eraser { gate: self, index, period, related, seen, by, tally, leftovers };
        while places.peek().is_some() {
            let batch: Places = places.by_ref().take(AT_ONCE).collect();
            match eraser.erase(batch.clone()).await {
                // The reserve of a full disk has room to overwrite one action, if not many at once.
                Err(Error::Store(countersign_store::Error::Full(_))) => {
                    for place in batch {
                        eraser.erase(Places::from_iter([place])).await?;
                    }
                }
                erased => erased?,
            }
        }
        if by != Some(BY_AGE) {
            eraser.tally.remains = eraser.leftovers.describe(&eraser.index, &eraser.seen).await?;
        }
        for (name, git) in &self.0.connectors.repositories {
            // The operator's command also finishes what an earlier one left undone.
            if by.is_some_and(|by| by != BY_AGE || eraser.leftovers.has_called(name)) {
                self.prune_mirror(name, git).await?;
            }
        }
        let is_due = by.is_some_and(|by| by != BY_AGE || eraser.tally.entries > 0);
        if is_due && !self.store().drop_old_pages().await? {
            let kept = "a long read keeps a copy of anything erased in SQLite's -wal file; erase again once it ends";
            return Err(Error::Conflict(kept.to_owned()));
        }
        Ok(eraser.tally)
    }

    /// It never returns.
    pub(crate) async fn keep_erasing(&self) {
        while let Some(age) = self.0.erase_after {
            let filter = Filter { until: format!("{}s", age.as_secs()), ..Filter::default() };
            for tenant in self.0.tenants.keys() {
                if let Err(error) = self.erase(tenant, &filter, None, Some(BY_AGE)).await {
                    tracing::error!(%tenant, "erasing: {error}");
                }
            }
            let finishing = async {
                // A long read, or a stop, may have left a copy of what this or an earlier round erased.
                while !self.store().drop_old_pages_if_unread().await.unwrap_or(false) {
                    tokio::time::sleep(DROP_COPIES_EVERY).await;
                }
            };
            let finishing = tokio::time::timeout(LOOK_EVERY, finishing);
            let _ = tokio::join!(finishing, tokio::time::sleep(LOOK_EVERY));
        }
        std::future::pending().await
    }
}

/// Returns why `action` cannot be erased yet, if it cannot.
fn why_needed(action: &Action, granting: &HashSet<ActionId>, now: Timestamp) -> Option<String> {
    let (status, envelope) = (action.status(), action.envelope());
    if granting.contains(&action.id()) {
        return Some("its grant is in force".to_owned());
    } else if envelope.undoes.is_some() && status == Status::Succeeded {
        return None;
    }
    // A step from a clock that was ahead must not keep its action until that time comes.
    let is_from_future = action.last().at > now + crate::clock_correction::TOLERATED;
    match lifecycle::takes_retries_until(status, envelope, action.last().at)? {
        Timestamp::END => Some(format!("it is {status}")),
        until => (now < until && !is_from_future)
            .then(|| format!("an identical call gets its answer until {}", rfc3339(until))),
    }
}
