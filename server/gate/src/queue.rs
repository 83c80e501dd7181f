//! The actions that wait for people, and searches of them.

use countersign_core::action::{Action, Step};
use countersign_core::envelope::Envelope;
use countersign_core::mistake::excerpt;
use countersign_store::Queued;
use countersign_types::view::{Frame, Person, Queue, QueueItem, Update};
use countersign_types::{ActionId, Status, Tenant};
use url::form_urlencoded::Serializer;

use crate::{Error, Gate, Result, views};

const QUEUE_LENGTH: u64 = 100;
const MAX_TERMS: usize = 100;
/// A term that starts with one of these must match all of its value.
const FILTERS: [&str; 6] = ["role", "agent", "run", "tool", "class", "is"];

impl Gate {
    /// The queue, and how one action stands, for a page that is open.
    pub async fn update(
        &self,
        viewer: &Person,
        action: Option<ActionId>,
        search: &str,
    ) -> Result<Update> {
        views::check_may_read(viewer)?;
        let standing = match action {
            Some(id) => Some(views::standing(viewer, &self.seen_by(viewer, id).await?)),
            None => None,
        };
        Ok(Update {
            now: self.now(),
            queue: self.search_queue(&viewer.tenant, search).await?,
            standing,
        })
    }

    pub(crate) async fn search_queue(&self, tenant: &Tenant, search: &str) -> Result<Queue> {
        Ok(self.store().queue(tenant, &terms(search)?, QUEUE_LENGTH).await?)
    }

    pub async fn frame(&self, viewer: Person) -> Result<Frame> {
        let waiting = self.store().waiting(&viewer.tenant).await?.values().sum();
        let recovering = self.store().recovering(&viewer.tenant).await?.into_iter();
        let recovering = recovering.map(|(_, name, _)| {
            (format!("A new passkey for {name} waits to replace theirs."), "/people")
        });
        let frozen = self.store().freezes(&viewer.tenant).await?.into_iter();
        let banners =
            frozen.map(|target| (format!("Frozen: {target}."), "/agents")).chain(recovering);
        Ok(Frame { waiting, banners: banners.collect(), now: self.now(), viewer })
    }
}

fn terms(search: &str) -> Result<Vec<String>> {
    let term = |word: &str| match word.split_once(':') {
        Some((name, value)) if FILTERS.contains(&name) => tagged(name, value) + "\n",
        _ => word.to_owned(),
    };
    let search = search.to_lowercase().replace(char::is_control, " ");
    let terms: Vec<_> = search.split_whitespace().map(term).collect();
    (terms.len() <= MAX_TERMS)
        .then_some(terms)
        .ok_or(Error::Invalid("a search has at most 100 words".to_owned()))
}

/// A filter's name is stored as a control character, so that no plain word finds it.
fn tagged(name: &str, value: &str) -> String {
    let tags = FILTERS.iter().zip('\u{1}'..).filter(|(it, _)| **it == name);
    format!("\n{}{value}", tags.map(|(_, tag)| tag).collect::<String>())
}

/// One word, so that no value can pass for another filter.
fn word(value: &str) -> String {
    value.replace(|c: char| c.is_whitespace() || c.is_control(), "_")
}

pub(crate) fn link_to_run(run: &str) -> String {
    Serializer::for_suffix("/?".to_owned(), 2)
        .append_pair("q", &format!("run:{}", word(run)))
        .finish()
}

/// The action as the queue has it after `step`.
pub(crate) fn entry(action: &Action, step: &Step) -> Option<Queued> {
    let Envelope { role, agent, run, tool, class, windows, .. } = action.envelope();
    let (class, title, run) = ((*class)?, views::title(action), run.as_deref().unwrap_or_default());
    let (is_unknown, is_escalated) =
        (step.status == Status::Unknown, step.detail.escalation.is_some());
    let state = if is_unknown {
        "unknown"
    } else if is_escalated {
        "escalated"
    } else {
        ""
    };
    let filters = FILTERS.iter().zip([role, agent, run, tool, class.as_str(), state]);
    let filters: String = filters.map(|(name, value)| tagged(name, &word(value))).collect();
    let size = views::measured_size(action).unwrap_or(tool.clone());
    let in_run = if run.is_empty() { String::new() } else { format!(" · run {}", excerpt(run)) };
    Some(Queued {
        agent: agent.clone(),
        words: format!("{}{filters}\n", word(&title)).to_lowercase(),
        item: QueueItem {
            id: action.id(),
            class,
            title,
            detail: format!("{role} · {size}{in_run}"),
            run: format!("{agent}{}", if in_run.is_empty() { " · no run" } else { &in_run }),
            is_escalated,
            deadline: windows.filter(|_| !is_unknown).map(|it| it.answer_by),
        },
    })
}
