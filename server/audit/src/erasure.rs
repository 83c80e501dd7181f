//! Erases the contents of log entries: what agents sent, and what they were sent. Entries about
//! people, passkeys and policy are never erased.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use countersign_core::action::Action;
use countersign_core::envelope::Executor;
use countersign_core::event::{AuditEvent, EventKind, LogErased};
use countersign_core::log::rfc3339;
use countersign_core::{lifecycle, search_term};
use countersign_runtime::{Attempts, Clock, Error, Result};
use countersign_store::{ErasableRecord, LeafLocator, LeafSet, StoredEntry, TermFilter};
use countersign_types::audit::AuditFilter;
use countersign_types::{ActionId, Facet, Status, Tenant, Timestamp};
use futures_util::TryStreamExt;

use crate::AuditLog;
use crate::index::AuditIndex;
use crate::leftovers::Leftovers;
use crate::period::{Period, Zone};
use crate::search::rebuild_action;

const BATCH_SIZE: usize = 256;
/// A new step of any action in a batch makes the whole batch conflict, so this is generous.
const MAX_ATTEMPTS_PER_BATCH: u32 = 256;

/// What an erasure has erased or, in a dry run, would erase.
#[derive(Debug, Default)]
pub struct ErasureReport {
    pub actions: u64,
    /// The number of log entries, including citations and entries about runs.
    pub entries: u64,
    /// The number of actions that cannot be erased yet: they are open, a retry could still join
    /// them, or their grants are in force.
    pub in_use: u64,
    /// The period that the erasure covers, in words.
    pub period: String,
    /// A sentence for each related thing that the erasure did not reach.
    pub remains: Vec<String>,
    /// The connectors whose tools the erased actions called. They may keep copies of their own.
    pub called_connectors: BTreeSet<String>,
}

/// Who erases.
#[derive(Clone, Copy, PartialEq)]
pub enum ErasedBy<'a> {
    /// Nobody does. The erasure is a dry run, which only counts.
    DryRun,
    /// The operator does, under this name.
    Operator(&'a str),
    /// The gate does, because of the setting `erase_after`.
    Age,
}

impl<'a> ErasedBy<'a> {
    /// Returns the name that the audit log records.
    fn name(self) -> Option<&'a str> {
        match self {
            Self::DryRun => None,
            Self::Operator(name) => Some(name),
            Self::Age => Some("erase_after"),
        }
    }
}

/// The state of one erasure, which works through the log in batches.
struct Eraser<'a> {
    audit: &'a AuditLog,
    index: AuditIndex,
    period: Period,
    /// The entries that refer to each action, by the action's id: its citations, its go-ahead, and
    /// the actions that undo, edit or contest it. They repeat the action's contents, so they are
    /// erased with it.
    related: BTreeMap<String, LeafSet>,
    /// The entries that have been erased or counted already.
    handled: LeafSet,
    /// The name of whoever erases. `None` is a dry run, which only counts.
    by: Option<&'a str>,
    report: ErasureReport,
    leftovers: Leftovers,
}

impl Eraser<'_> {
    /// Erases the entries at `leaves`, and those related to them, in one transaction.
    async fn erase_batch(&mut self, leaves: LeafSet) -> Result<()> {
        let tenant = &self.index.head.tenant.clone();
        let store = &self.audit.store;
        let mut attempts = Attempts::up_to(MAX_ATTEMPTS_PER_BATCH);
        loop {
            attempts.begin_next().await?;
            let (erasable, in_use) = self.find_erasable(leaves.clone()).await?;
            let actions = Vec::from_iter(erasable.iter().filter_map(|item| Some(item.action?.0)));
            let indexes =
                Vec::from_iter(erasable.iter().flat_map(|item| item.leaf_indexes.clone()));
            let erased = LogErased {
                by: self.by.map(str::to_owned),
                indexes: indexes.clone(),
                actions: actions.clone(),
            };
            let entry = self.audit.log.entry(tenant, &AuditEvent::LogErased(erased));
            let _lock = self.audit.sequencer_lock.lock().await;
            if erasable.is_empty()
                || self.by.is_none()
                || store.erase(tenant, &erasable, &entry).await?
            {
                self.report.actions += actions.len() as u64;
                self.report.entries += indexes.len() as u64;
                self.report.in_use += in_use.len();
                self.handled |= LeafSet::from_iter(indexes) | in_use;
                return Ok(());
            }
        }
    }

    /// Returns what can be erased among `leaves` and the chains that they belong to. Also returns
    /// the actions that are still in use.
    ///
    /// A chain is an action with its earlier and later versions, its undo and its citations.
    async fn find_erasable(
        &mut self,
        mut leaves: LeafSet,
    ) -> Result<(Vec<ErasableRecord>, LeafSet)> {
        let tenant = &self.index.head.tenant;
        let store = &self.audit.store;
        let now = self.audit.clock.now();
        let active_grants: HashSet<ActionId> =
            HashSet::from_iter(store.list_grants(tenant, None, now).await?);
        let mut erasable = Vec::new();
        let mut visited = LeafSet::new();
        let mut in_use = LeafSet::new();
        let mut period = self.period;
        let mut locator = LeafLocator::default();
        let mut is_related = false;
        while !leaves.is_empty() {
            let mut histories =
                self.index.histories(std::mem::take(&mut leaves) - &self.handled - &visited);
            while let Some(history) = histories.try_next().await? {
                let Some(StoredEntry { entry, .. }) = history.first() else { continue };
                let is_from_agent = entry.step.is_some()
                    || entry.event_kind().is_some_and(EventKind::is_agent_content);
                let is_wanted = is_from_agent && !entry.is_erased() && period.contains(entry.at);
                if !is_wanted {
                    continue;
                }
                let action = rebuild_action(&history);
                // An amendment of the gate's own rules is not erased. Nor is an altered record,
                // which is evidence.
                let is_for_gate = |action: &Action| action.envelope().executor == Executor::Gate;
                if entry.step.is_some() && action.as_ref().is_none_or(is_for_gate) {
                    continue;
                }
                // An earlier version is erased with the version that replaced it, even if a retry
                // could still join it.
                let is_replaced =
                    |action: &&Action| is_related && action.status() == Status::NeedsRevision;
                let needed = action.as_ref().filter(|action| !is_replaced(action));
                let why_needed = match needed {
                    Some(action) => self.why_needed(action, &active_grants, now).await?,
                    None => None,
                };
                let mut indexes = Vec::new();
                for row in &history {
                    indexes.extend(locator.find_leaf_index(store, tenant, row.id).await?);
                }
                visited.extend(indexes.first());
                // A step that has no leaf index yet was logged a moment ago, so its action is in
                // use.
                if why_needed.is_some() || indexes.len() < history.len() {
                    in_use.extend(indexes.first());
                    if let Some((action, why)) = needed.zip(why_needed) {
                        self.leftovers.add_in_use(action.id(), why);
                    }
                    continue;
                }
                if let Some(action) = &action {
                    self.leftovers.add_erased(action);
                    leaves |=
                        self.related.get(&action.id().to_string()).cloned().unwrap_or_default();
                    for other in
                        action.envelope().predecessor().into_iter().chain(action.successor())
                    {
                        if let Some(id) = store.first_entry_id(tenant, other).await? {
                            leaves.extend(locator.find_leaf_index(store, tenant, id).await?);
                        }
                    }
                }
                erasable.push(ErasableRecord::new(indexes, &history));
            }
            (period, is_related) = (Period::ALL, true);
        }
        Ok((erasable, in_use))
    }

    /// Returns why `action` cannot be erased yet. An undo stays for as long as the action that it
    /// reversed must stay, or that action could be undone a second time.
    async fn why_needed(
        &self,
        action: &Action,
        active_grants: &HashSet<ActionId>,
        now: Timestamp,
    ) -> Result<Option<String>> {
        let envelope = action.envelope();
        let own_reason = why_cannot_erase(action, active_grants, now);
        let (None, Some(undone)) = (&own_reason, envelope.undoes) else { return Ok(own_reason) };
        let original = match self.audit.store.load_action(&envelope.tenant, undone).await {
            Err(countersign_store::Error::Erased | countersign_store::Error::Altered(_)) => None,
            loaded => loaded?,
        };
        let reason =
            original.and_then(|stored| why_cannot_erase(&stored.action, active_grants, now));
        Ok(reason.map(|_| format!("it undoes action {undone}, which cannot be erased yet")))
    }
}

impl AuditLog {
    /// Erases the entries that `filter` finds. With `action`, erases only that action's chain.
    pub async fn erase(
        &self,
        tenant: &Tenant,
        filter: &AuditFilter,
        action: Option<ActionId>,
        by: ErasedBy<'_>,
    ) -> Result<ErasureReport> {
        let period = Period::from_filter(filter, self.clock.now())?;
        self.sequence_all().await?;
        let index = self.audit_index(tenant).await?;
        let mut leaves = index.find(&filter.terms, period).await?;
        if let Some(action) = action {
            let id = self
                .store
                .first_entry_id(tenant, action)
                .await?
                .ok_or_else(Error::no_such_action)?;
            leaves &= LeafSet::from_iter(
                LeafLocator::default().find_leaf_index(&self.store, tenant, id).await?,
            );
        }
        let related = index.group_by(Facet::Subject, TermFilter::All).await?;
        let seen = index.lookup(Facet::Event, search_term::ERASED).await?;
        let report = ErasureReport {
            period: period.describe(&Zone::named(&filter.zone)?),
            ..ErasureReport::default()
        };
        let mut remaining = (leaves - &seen).into_iter().peekable();
        let leftovers = Leftovers::default();
        let mut eraser = Eraser {
            audit: self,
            index,
            period,
            related,
            handled: seen,
            by: by.name(),
            report,
            leftovers,
        };
        while remaining.peek().is_some() {
            let batch: LeafSet = remaining.by_ref().take(BATCH_SIZE).collect();
            match eraser.erase_batch(batch.clone()).await {
                // On a full disk, the reserved space is enough to overwrite one action, though
                // perhaps not a whole batch.
                Err(Error::Store(countersign_store::Error::Full(_))) => {
                    for leaf in batch {
                        eraser.erase_batch(LeafSet::from_iter([leaf])).await?;
                    }
                }
                erased => erased?,
            }
        }
        if by != ErasedBy::Age {
            eraser.report.remains =
                eraser.leftovers.describe(&eraser.index, &eraser.handled).await?;
        }
        eraser.report.called_connectors = eraser.leftovers.called;
        Ok(eraser.report)
    }
}

/// Returns why `action` cannot be erased yet, or `None` if it can.
fn why_cannot_erase(
    action: &Action,
    active_grants: &HashSet<ActionId>,
    now: Timestamp,
) -> Option<String> {
    let status = action.status();
    let envelope = action.envelope();
    if active_grants.contains(&action.id()) {
        return Some("its grant is in force".to_owned());
    } else if envelope.undoes.is_some() && status == Status::Succeeded {
        return None;
    }
    // A step that was logged while the clock was ahead must not protect its action until that time
    // comes.
    let is_from_future = action.last_step().at > now + Clock::MAX_LEAD;
    match lifecycle::matches_retries_until(status, envelope, action.last_step().at)? {
        Timestamp::MAX => Some(format!("its status is {status}")),
        until => (now < until && !is_from_future)
            .then(|| format!("a retry could join it until {}", rfc3339(until))),
    }
}
