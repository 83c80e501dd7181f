//! Searches the audit log, for the page `/audit` and for an action's card.

use countersign_core::action::Action;
use countersign_core::describe;
use countersign_core::log::LogEntry;
use countersign_core::search_term::QUARTER_HOUR_MILLIS;
use countersign_runtime::{Error, Result, check_may_read};
use countersign_store::{LeafLocator, StoredEntry};
use countersign_types::audit::{AuditFilter, AuditPage, AuditRow};
use countersign_types::view::{EarlierAction, Person};
use countersign_types::{Facet, Timestamp};
use futures_util::TryStreamExt;

use crate::AuditLog;
use crate::index::latest;
use crate::period::{Period, Zone};

const ROWS_PER_PAGE: u64 = 50;
/// The most earlier actions that a card lists.
const MAX_EARLIER_ACTIONS: u64 = 5;

/// Rebuilds an action from its log entries. Returns `None` if they are not an action's, or have
/// been erased or altered.
pub(crate) fn rebuild_action(history: &[StoredEntry]) -> Option<Action> {
    Action::from_entries(history.iter().map(|row| &row.entry)).ok()
}

impl AuditLog {
    /// Returns one page of the latest entries that `filter` finds before the leaf index `before`.
    /// If the filter is invalid, the page is empty and says why.
    pub async fn audit_page(
        &self,
        viewer: &Person,
        filter: AuditFilter,
        before: Option<u64>,
    ) -> Result<AuditPage> {
        check_may_read(viewer)?;
        let empty = AuditPage {
            filter,
            period: String::new(),
            found: 0,
            rows: Vec::new(),
            next_page: None,
            error: None,
        };
        match self.search_audit_log(viewer, &empty, before).await {
            Err(Error::Invalid(why)) => Ok(AuditPage { error: Some(why), ..empty }),
            result => result,
        }
    }

    /// Runs the search of the page `empty`, and returns that page with its rows.
    async fn search_audit_log(
        &self,
        viewer: &Person,
        empty: &AuditPage,
        before: Option<u64>,
    ) -> Result<AuditPage> {
        let zone = Zone::named(&empty.filter.zone)?;
        let period = Period::from_filter(&empty.filter, self.clock.now())?;
        let index = self.audit_index(&viewer.tenant).await?;
        let mut matches = index.find(&empty.filter.terms, period).await?;
        let found = matches.len();
        matches.remove_range(before.unwrap_or(u64::MAX)..);
        let has_older = matches.len() > ROWS_PER_PAGE;
        let shown = latest(matches, ROWS_PER_PAGE);
        let older = shown.min().filter(|_| has_older);
        let mut rows: Vec<_> = index
            .histories(shown)
            .try_filter_map(|history| std::future::ready(Ok(audit_row(&history, &zone))))
            .try_collect()
            .await?;
        rows.reverse();
        Ok(AuditPage {
            period: round_to_quarters(period).describe(&zone),
            found,
            rows,
            next_page: older,
            ..empty.clone()
        })
    }

    /// Returns the last few actions of the same run before `action`, oldest first.
    pub async fn earlier_actions(&self, action: &Action) -> Result<Vec<EarlierAction>> {
        let envelope = action.envelope();
        let (tenant, Some(run)) = (&envelope.tenant, &envelope.run) else { return Ok(Vec::new()) };
        let mut index = self.audit_index(tenant).await?;
        let first_id = self.store.first_entry_id(tenant, action.id()).await?.unwrap_or_default();
        index.range.end = LeafLocator::default()
            .find_leaf_index(&self.store, tenant, first_id)
            .await?
            .unwrap_or(index.range.end);
        let terms = [(Facet::Run, run.clone()), (Facet::Agent, envelope.agent.clone())];
        let histories =
            index.histories(latest(index.find(&terms, Period::ALL).await?, MAX_EARLIER_ACTIONS));
        let summarise = |other: Action| EarlierAction {
            id: other.id(),
            title: describe::title(&other),
            status: other.status(),
            at: other.id().proposed_at(),
        };
        histories
            .try_filter_map(|history| {
                std::future::ready(Ok(rebuild_action(&history).map(summarise)))
            })
            .try_collect()
            .await
    }
}

/// Widens a period to whole quarters of an hour. The index does not know times more precisely.
fn round_to_quarters(Period { since, until }: Period) -> Period {
    let round_down = |time: i64| Timestamp(time - time.rem_euclid(QUARTER_HOUR_MILLIS));
    let until = until.0.checked_add(QUARTER_HOUR_MILLIS - 1).map_or(until, round_down);
    Period { since: round_down(since.0), until }
}

/// Returns the row of the page `/audit` for an action, or for an entry that belongs to no action.
fn audit_row(history: &[StoredEntry], zone: &Zone) -> Option<AuditRow> {
    let (first, last) = (&history.first()?.entry, &history.last()?.entry);
    let action = first.step.map(|(id, _)| id).zip(last.status());
    let row = AuditRow {
        when: zone.format(first.at),
        action,
        title: String::new(),
        agent: String::new(),
        decided_by: Vec::new(),
    };
    Some(match (first.step, rebuild_action(history)) {
        (_, Some(action)) => AuditRow {
            title: describe::title(&action),
            agent: format!("{} · {}", action.envelope().agent, action.envelope().role),
            decided_by: action
                .steps()
                .flat_map(|step| step.detail.by.iter().chain(&step.detail.granted_by))
                .cloned()
                .chain(action.reviewers().map(ToString::to_string))
                .collect(),
            ..row
        },
        (Some(_), None) if first.is_erased() => {
            AuditRow { title: "An action that has been erased".to_owned(), ..row }
        }
        (Some(_), None) => {
            AuditRow { title: "An action whose record has been altered".to_owned(), ..row }
        }
        (None, None) => {
            let (title, by) = describe_entry(first);
            AuditRow { title, decided_by: Vec::from_iter(by), ..row }
        }
    })
}

/// Returns a title for an entry that belongs to no action, and the name of whoever caused it.
pub(crate) fn describe_entry(entry: &LogEntry) -> (String, Option<String>) {
    let Some(event) = entry.event() else { return (entry.kind.clone(), None) };
    let title = match event.headline() {
        Some(headline) => format!("{}: {headline}", entry.kind),
        None => entry.kind.clone(),
    };
    (title, event.caused_by().map(str::to_owned))
}
