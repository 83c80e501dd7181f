use countersign_types::view::{Queue, QueueItem};
use countersign_types::words::{grouped, span};
use countersign_types::{ActionId, Timestamp};
use leptos::prelude::*;

use crate::browser::keys;
use crate::browser::live::{self, Link};
use crate::marks::{class_badge, text};

/// The waiting actions. New ones join at the end, and one that leaves keeps its place, greyed,
/// so that nothing moves under a finger. `search` is as an address has it.
#[island]
pub fn QueueList(
    queue: Queue,
    open: Option<ActionId>,
    search: String,
    now: Timestamp,
) -> impl IntoView {
    let search = StoredValue::new(search);
    Effect::new(move || {
        live::follow(open, &search.get_value(), now);
        keys::listen();
    });
    let queue =
        Memo::new(move |_| live::latest(|update| update.queue.clone()).unwrap_or(queue.clone()));
    let rows = Memo::new(move |before: Option<&Vec<QueueItem>>| {
        let waiting = queue.get().items;
        let is_watched = live::link() != Link::Resting && !waiting.is_empty();
        let mut rows = before.filter(|_| is_watched).cloned().unwrap_or_default();
        for item in waiting {
            match rows.iter_mut().find(|row| row.id == item.id) {
                Some(row) => *row = item,
                None => rows.push(item),
            }
        }
        rows
    });
    let note = move || {
        let (total, shown) = queue.with(|queue| (queue.found, queue.items.len() as u64));
        match total {
            _ if live::link() == Link::Down => {
                Some("Reconnecting. This list may be behind.".to_owned())
            }
            0 if !search.get_value().is_empty() => Some("Nothing that waits matches.".to_owned()),
            0 => Some("Nothing is waiting.".to_owned()),
            _ => (total > shown)
                .then(|| format!("{} more join as these are decided.", grouped(total - shown))),
        }
    };
    view! {
        <ol>
            <For each=move || rows.get() key=|item| (item.id, item.deadline.is_some(), item.is_escalated) children=move |item| row(item, queue, open, search, now) />
        </ol>
        <p class="note" role="status">{note}</p>
    }
}

fn row(
    item: QueueItem,
    queue: Memo<Queue>,
    open: Option<ActionId>,
    search: StoredValue<String>,
    now: Timestamp,
) -> impl IntoView {
    let QueueItem { id, class, title, detail, is_escalated, deadline } = item;
    let address = format!("/actions/{id}?{}", search.get_value()).trim_end_matches('?').to_owned();
    let detail = if is_escalated { format!("Escalated · {detail}") } else { detail };
    let waits = move || queue.with(|queue| queue.items.iter().any(|item| item.id == id));
    let time = move || match (waits(), deadline) {
        (true, Some(deadline)) => {
            format!("{} left", span(live::now().unwrap_or(now).until(deadline)))
        }
        (true, None) => "Outcome unknown".to_owned(),
        (false, _) => "No longer waiting".to_owned(),
    };
    view! {
        <li>
            <a
                href=move || waits().then(|| address.clone())
                aria-current=(open == Some(id)).then_some("true")
            >
                <strong>{text(&title)}</strong>
                {class_badge(class)}
                <span class="time">{time}</span>
                <span class="detail">{text(&detail)}</span>
            </a>
        </li>
    }
}

fn waiting(drawn: u64) -> u64 {
    live::latest(|update| update.queue.total).unwrap_or(drawn)
}

#[island]
pub fn QueueCount(total: u64) -> impl IntoView {
    Effect::new(move |title: Option<String>| {
        let (title, count) = (title.unwrap_or_else(|| document().title()), waiting(total));
        document().set_title(&if count == 0 {
            title.clone()
        } else {
            format!("({count}) {title}")
        });
        title
    });
    view! { <span class="count" hidden=move || waiting(total) == 0>{move || grouped(waiting(total))}</span> }
}

/// Stands where a card would, and says what to do next.
#[island]
pub fn NothingOpen() -> impl IntoView {
    let is_empty = move || waiting(0) == 0;
    view! {
        <h2>{move || if is_empty() { "All clear" } else { "An action is waiting" }}</h2>
        <p hidden=is_empty>"Choose it from the list, or widen the search, to see what it will change."</p>
        <p hidden=move || !is_empty()>
            "An action that needs a person appears here the moment it is proposed. To connect an agent, run "
            <code>"countersign agents add NAME --role ROLE"</code>
            "."
        </p>
    }
}
