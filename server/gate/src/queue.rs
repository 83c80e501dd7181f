//! The queue of actions that are waiting for people, and its search.

use countersign_core::action::{Action, ActionStep};
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::Envelope;
use countersign_store::QueueEntry;
use countersign_types::view::{LiveUpdate, PageContext, Person, Queue, QueueItem};
use countersign_types::{ActionId, Status, Tenant};
use url::form_urlencoded::Serializer;

use crate::{Error, Gate, Result, views};

const MAX_LISTED_ACTIONS: u64 = 100;
const MAX_SEARCH_TERMS: usize = 100;
/// The names of the search filters. A term such as `role:coder` must match the whole value.
const FILTERS: [&str; 6] = ["role", "agent", "run", "tool", "class", "is"];

impl Gate {
    /// Returns what an open page needs to refresh itself: the queue, and the status of `action` if
    /// one is given.
    pub async fn live_update(
        &self,
        viewer: &Person,
        action: Option<ActionId>,
        search: &str,
    ) -> Result<LiveUpdate> {
        views::check_may_read(viewer)?;
        let card_status = match action {
            Some(id) => Some(views::card_status(viewer, &self.load_for_viewer(viewer, id).await?)),
            None => None,
        };
        Ok(LiveUpdate {
            now: self.now(),
            queue: self.search_queue(&viewer.tenant, search).await?,
            card_status,
        })
    }

    pub(crate) async fn search_queue(&self, tenant: &Tenant, search: &str) -> Result<Queue> {
        Ok(self.store().load_queue(tenant, &search_terms(search)?, MAX_LISTED_ACTIONS).await?)
    }

    /// Returns what every page shows around its content: the number of waiting actions, and banners
    /// for freezes and recoveries.
    pub async fn page_frame(&self, viewer: Person) -> Result<PageContext> {
        let waiting = self.store().count_waiting_by_agent(&viewer.tenant).await?.values().sum();
        let recovering = self.store().list_pending_recoveries(&viewer.tenant).await?.into_iter();
        let recovering = recovering.map(|(_, name, _)| {
            (format!("A new passkey for {name} is waiting to replace their old ones."), "/people")
        });
        let frozen = self.store().list_freezes(&viewer.tenant).await?.into_iter();
        let banners =
            frozen.map(|target| (format!("Frozen: {target}."), "/agents")).chain(recovering);
        Ok(PageContext { waiting, banners: banners.collect(), now: self.now(), viewer })
    }
}

/// Splits a search into the texts that a queue entry must contain.
fn search_terms(search: &str) -> Result<Vec<String>> {
    let term = |word: &str| match word.split_once(':') {
        Some((name, value)) if FILTERS.contains(&name) => encode_filter(name, value) + "\n",
        _ => word.to_owned(),
    };
    let search = search.to_lowercase().replace(char::is_control, " ");
    let terms: Vec<_> = search.split_whitespace().map(term).collect();
    (terms.len() <= MAX_SEARCH_TERMS)
        .then_some(terms)
        .ok_or(Error::Invalid("a search has at most 100 words".to_owned()))
}

/// Encodes a filter's value for the search text. The filter's name is stored as a control
/// character, so that no plain word matches it.
fn encode_filter(name: &str, value: &str) -> String {
    let tags = FILTERS.iter().zip('\u{1}'..).filter(|(filter, _)| **filter == name);
    format!("\n{}{value}", tags.map(|(_, tag)| tag).collect::<String>())
}

/// Replaces whitespace and control characters with `_`, so that a value cannot pose as another
/// filter.
fn to_single_word(value: &str) -> String {
    value.replace(|c: char| c.is_whitespace() || c.is_control(), "_")
}

/// Returns the address of the queue, filtered to one run.
pub(crate) fn link_to_run(run: &str) -> String {
    Serializer::for_suffix("/?".to_owned(), 2)
        .append_pair("q", &format!("run:{}", to_single_word(run)))
        .finish()
}

/// Returns the queue entry of `action` after `step`, or `None` if the action has no class.
pub(crate) fn entry(action: &Action, step: &ActionStep) -> Option<QueueEntry> {
    let Envelope { role, agent, run, tool, class, windows, .. } = action.envelope();
    let class = (*class)?;
    let title = views::title(action);
    let run = run.as_deref().unwrap_or_default();
    let is_unknown = step.status == Status::Unknown;
    let is_escalated = step.detail.escalation_note.is_some();
    let state = if is_unknown {
        "unknown"
    } else if is_escalated {
        "escalated"
    } else {
        ""
    };
    let filters = FILTERS.iter().zip([role, agent, run, tool, class.as_str(), state]);
    let filters: String =
        filters.map(|(name, value)| encode_filter(name, &to_single_word(value))).collect();
    let size = views::measured_size(action).unwrap_or(tool.clone());
    let in_run = if run.is_empty() { String::new() } else { format!(" · run {}", excerpt(run)) };
    Some(QueueEntry {
        agent: agent.clone(),
        search_text: format!("{}{filters}\n", to_single_word(&title)).to_lowercase(),
        item: QueueItem {
            id: action.id(),
            class,
            title,
            detail: format!("{role} · {size}{in_run}"),
            run: format!("{agent}{}", if in_run.is_empty() { " · no run" } else { &in_run }),
            is_escalated,
            deadline: windows.filter(|_| !is_unknown).map(|windows| windows.answer_by),
        },
    })
}
