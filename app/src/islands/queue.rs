use countersign_types::escape::visible;
use countersign_types::view::{MAX_TOGETHER, Queue, QueueItem};
use countersign_types::words::{grouped, span};
use countersign_types::{ActionId, Timestamp};
use leptos::prelude::*;

use crate::browser::keys;
use crate::browser::live::{self, Link};
use crate::marks::{card_address, class_badge, text};

/// The waiting actions. New ones join at the end, and one that leaves keeps its place, greyed,
/// so that nothing moves under a finger. `search` is as an address has it.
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
        live::follow(open, &search.get_value(), now);
        keys::listen();
    });
    let queue =
        Memo::new(move |_| live::latest(|update| update.queue.clone()).unwrap_or(queue.clone()));
    // Each with whether it starts a group.
    let rows = Memo::new(move |before: Option<&Vec<(QueueItem, bool)>>| {
        let waiting = queue.get().items;
        let is_watched = live::link() != Link::Resting && !waiting.is_empty();
        let mut rows = before.filter(|_| is_watched).cloned().unwrap_or_default();
        // Only those that come now may be put between others.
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
            _ if live::link() == Link::Down => {
                Some("Reconnecting. This list may be behind.".to_owned())
            }
            0 if queue.with(|queue| queue.total) > 0 => {
                Some("Nothing that waits matches.".to_owned())
            }
            0 => Some("Nothing is waiting.".to_owned()),
            _ => (total > shown)
                .then(|| format!("{} more join as these are decided.", grouped(total - shown))),
        }
    };
    view! {
        <form action="/review">
            <ol>
                <For
                    each=move || rows.get()
                    key=|(item, starts)| (item.id, item.deadline.is_some(), item.is_escalated, *starts)
                    children=move |item| row(item, queue, open, search, now)
                />
            </ol>
            <div class="together"><button class="primary">"Review these together"</button></div>
        </form>
        <p class="note" role="status">{note}</p>
    }
}

fn row(
    (item, starts_group): (QueueItem, bool),
    queue: Memo<Queue>,
    open: Option<ActionId>,
    search: StoredValue<String>,
    now: Timestamp,
) -> impl IntoView {
    let QueueItem { id, class, title, detail, run, is_escalated, deadline } = item;
    let address = card_address(id, &search.get_value());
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
            {starts_group.then(|| group(run, queue))}
            <a
                class="item"
                href=move || waits().then(|| address.clone())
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
                        aria-label=format!("Select {}", visible(&title)) disabled=move || !waits() />
                </label>
            })}
        </li>
    }
}

fn group(run: String, queue: Memo<Queue>) -> AnyView {
    let name = text(&run);
    let review = move || {
        let all = queue.get().items.into_iter().filter(|it| it.run == run && it.deadline.is_some());
        let all: Vec<_> = all.take(MAX_TOGETHER).map(|it| format!("action={}", it.id)).collect();
        (all.len() > 1).then(|| view! { <a href=format!("/review?{}", all.join("&"))>{format!("Review {}", all.len())}</a> })
    };
    view! { <p class="group">{name} {review}</p> }.into_any()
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
