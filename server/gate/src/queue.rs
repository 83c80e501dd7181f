//! The queue of actions that are waiting for people, and its search.

use countersign_core::action::{Action, ActionStep};
use countersign_core::describe;
use countersign_core::diagnostic::excerpt;
use countersign_core::envelope::Envelope;
use countersign_runtime::{Error, Result};
use countersign_store::{QueueEntry, Store};
use countersign_types::view::{Queue, QueueItem};
use countersign_types::{Status, Tenant};
use url::form_urlencoded::Serializer;

const MAX_LISTED_ACTIONS: u64 = 100;
const MAX_SEARCH_TERMS: usize = 100;
/// The names of the search filters. A term such as `role:coder` must match the whole value.
const FILTERS: [&str; 6] = ["role", "agent", "run", "tool", "class", "is"];

/// Returns the first actions in the queue that match `search`.
pub(crate) async fn search(store: &Store, tenant: &Tenant, search: &str) -> Result<Queue> {
    Ok(store.load_queue(tenant, &search_terms(search)?, MAX_LISTED_ACTIONS).await?)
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
    let title = describe::title(action);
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
    let filters = FILTERS.iter().zip([role.as_str(), agent, run, tool, class.as_str(), state]);
    let filters: String =
        filters.map(|(name, value)| encode_filter(name, &to_single_word(value))).collect();
    let size = describe::measured_size(action).unwrap_or_else(|| tool.to_string());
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
