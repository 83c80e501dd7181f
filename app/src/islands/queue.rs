//! The live queue, and the other islands that follow it.

use countersign_types::escape::escape_hidden;
use countersign_types::format::{format_duration, format_number};
use countersign_types::view::{MAX_BATCH_APPROVALS, Queue, QueueItem};
use countersign_types::{ActionId, Timestamp};
use leptos::prelude::*;

use crate::browser::live::{self, ConnectionState};
use crate::browser::shortcuts;
use crate::widgets::{card_url, class_badge, text};

/// Shows the waiting actions. `search` is the query string of the queue's URL.
///
/// New actions are added at the end. An action that stops waiting keeps its position, greyed out,
/// so that no row moves just as someone clicks it.
#[island]
pub fn QueueList(
    queue: Queue,
    open: Option<ActionId>,
    search: String,
    is_grouped: bool,
    now: Timestamp,
) -> impl IntoView {
    let search = StoredValue::new(search);
    Effect::new(move || {
        live::subscribe(open, &search.get_value(), now);
        shortcuts::install();
    });
    let queue = Memo::new(move |_| {
        live::with_latest(|update| update.queue.clone()).unwrap_or(queue.clone())
    });
    // Each row is an item, and whether that item starts a group.
    let rows = Memo::new(move |previous: Option<&Vec<(QueueItem, bool)>>| {
        let waiting = queue.get().items;
        let is_watched = live::connection_state() != ConnectionState::Paused && !waiting.is_empty();
        let mut rows = previous.filter(|_| is_watched).cloned().unwrap_or_default();
        // Only rows that arrive in this update may be inserted between others.
        let fixed = rows.len().saturating_sub(1);
        for item in waiting {
            let last_of_run = rows.iter().skip(fixed).rposition(|(row, _)| row.run == item.run);
            match (rows.iter_mut().find(|(row, _)| row.id == item.id), last_of_run) {
                (Some((row, _)), _) => *row = item,
                (None, Some(last)) if is_grouped => rows.insert(fixed + last + 1, (item, false)),
                (None, _) => rows.push((item, is_grouped)),
            }
        }
        rows
    });
    let note = move || {
        let (total, shown) = queue.with(|queue| (queue.found, queue.items.len() as u64));
        match total {
            _ if live::connection_state() == ConnectionState::Disconnected => {
                Some("Reconnecting. This list may be out of date.".to_owned())
            }
            0 if queue.with(|queue| queue.total) > 0 => {
                Some("No waiting action matches.".to_owned())
            }
            0 => Some("Nothing is waiting.".to_owned()),
            _ => (total > shown).then(|| {
                format!("{} more will appear as these are decided.", format_number(total - shown))
            }),
        }
    };
    view! {
        <form action="/review">
            <ol>
                <For
                    each=move || rows.get()
                    key=|(item, starts)| (item.id, item.deadline.is_some(), item.is_escalated, *starts)
                    children=move |(item, starts_group)| row(item, starts_group, queue, open, search, now)
                />
            </ol>
            <div class="together"><button class="primary">"Review these together"</button></div>
        </form>
        <p class="note" role="status">{note}</p>
    }
}

fn row(
    item: QueueItem,
    starts_group: bool,
    queue: Memo<Queue>,
    open: Option<ActionId>,
    search: StoredValue<String>,
    now: Timestamp,
) -> impl IntoView {
    let QueueItem { id, class, title, detail, run, is_escalated, deadline } = item;
    let url = card_url(id, &search.get_value());
    let detail = if is_escalated { format!("Escalated · {detail}") } else { detail };
    let is_waiting = move || queue.with(|queue| queue.items.iter().any(|item| item.id == id));
    let time = move || match (is_waiting(), deadline) {
        (true, Some(deadline)) => {
            format!("{} left", format_duration(live::now().unwrap_or(now).until(deadline)))
        }
        (true, None) => "Outcome unknown".to_owned(),
        (false, _) => "No longer waiting".to_owned(),
    };
    view! {
        <li>
            {starts_group.then(|| group_heading(run, queue))}
            <a
                class="item"
                href=move || is_waiting().then(|| url.clone())
                aria-current=(open == Some(id)).then_some("true")
            >
                <strong>{text(&title)}</strong>
                {class_badge(class)}
                <span class="time">{time}</span>
                <span class="detail">{text(&detail)}</span>
            </a>
            {deadline.map(|_| view! {
                <label class="pick">
                    <input type="checkbox" name="action" value=id.to_string() autocomplete="off"
                        aria-label=format!("Select {}", escape_hidden(&title)) disabled=move || !is_waiting() />
                </label>
            })}
        </li>
    }
}

/// Renders the heading of one run's actions, with a link to review them together.
fn group_heading(run: String, queue: Memo<Queue>) -> AnyView {
    let name = text(&run);
    let review = move || {
        let all =
            queue.get().items.into_iter().filter(|item| item.run == run && item.deadline.is_some());
        let all: Vec<_> =
            all.take(MAX_BATCH_APPROVALS).map(|item| format!("action={}", item.id)).collect();
        (all.len() > 1).then(|| view! { <a href=format!("/review?{}", all.join("&"))>{format!("Review {}", all.len())}</a> })
    };
    view! { <p class="group">{name} {review}</p> }.into_any()
}

/// Returns how many actions are waiting, or `initial` until the first update arrives.
fn waiting_count(initial: u64) -> u64 {
    live::with_latest(|update| update.queue.total).unwrap_or(initial)
}

/// Shows how many actions are waiting, in the navigation bar and in the tab's title.
#[island]
pub fn QueueCount(total: u64) -> impl IntoView {
    Effect::new(move |title: Option<String>| {
        let title = title.unwrap_or_else(|| document().title());
        let count = waiting_count(total);
        document().set_title(&if count == 0 {
            title.clone()
        } else {
            format!("({count}) {title}")
        });
        title
    });
    view! { <span class="count" hidden=move || waiting_count(total) == 0>{move || format_number(waiting_count(total))}</span> }
}

/// Shows what to do next, in place of a card, when no action is open.
#[island]
pub fn EmptyCard() -> impl IntoView {
    let is_empty = move || waiting_count(0) == 0;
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
