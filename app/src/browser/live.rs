//! The page's one event stream, and the gate's clock. Every island reads them from here.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use countersign_types::view::Update;
use countersign_types::{ActionId, Timestamp};
use leptos::ev;
use leptos::prelude::*;
use leptos::task::spawn_local;
use wasm_bindgen::prelude::*;
use web_sys::{EventSource, MessageEvent};

use super::page;
use crate::marks::card_address;

const REST_MILLIS: i64 = 20_000;
/// The gate speaks every 15 seconds. A connection can be lost with no word of it.
const SILENT_MILLIS: i64 = 35_000;

/// On the server these stay empty, and islands draw what they were given.
static LATEST: LazyLock<ArcRwSignal<Option<Update>>> = LazyLock::new(ArcRwSignal::default);
static NOW: LazyLock<ArcRwSignal<Option<Timestamp>>> = LazyLock::new(ArcRwSignal::default);
static LINK: LazyLock<ArcRwSignal<Link>> = LazyLock::new(ArcRwSignal::default);
static SEARCH: OnceLock<String> = OnceLock::new();

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Link {
    #[default]
    Up,
    Down,
    /// The tab is hidden.
    Resting,
}

pub fn latest<T>(read: impl FnOnce(&Update) -> T) -> Option<T> {
    LATEST.with(|update| update.as_ref().map(read))
}

pub fn now() -> Option<Timestamp> {
    NOW.get()
}

pub fn link() -> Link {
    LINK.get()
}

/// The card of an action that waits, other than `open`, in the same view of the queue.
pub fn next_after(open: ActionId) -> Option<String> {
    let next = latest(|update| update.queue.items.iter().map(|it| it.id).find(|it| *it != open))??;
    Some(card_address(next, SEARCH.get()?))
}

/// Follows the queue, and `action`, for as long as the page lives.
pub fn follow(action: Option<ActionId>, search: &str, drawn_at: Timestamp) {
    let url =
        format!("/events?{search}{}", action.map(|id| format!("&action={id}")).unwrap_or_default());
    SEARCH.get_or_init(|| search.to_owned());
    let (heard_at, opened_at) = (StoredValue::new(browser_time()), StoredValue::new(0));
    // How far the gate's clock is ahead of the browser's.
    let lead = StoredValue::new(drawn_at.0 - browser_time());
    let on_message = Closure::<dyn Fn(MessageEvent)>::new(move |event: MessageEvent| {
        let data = event.data().as_string().unwrap_or_default();
        if let Ok(update) = serde_json::from_str::<Update>(&data) {
            lead.set_value(update.now.0 - browser_time());
            NOW.set(Some(update.now));
            LATEST.set(Some(update));
            LINK.set(if document().hidden() { Link::Resting } else { Link::Up });
            heard_at.set_value(browser_time());
        }
    })
    .into_js_value();

    let stream = StoredValue::new_local(None::<EventSource>);
    let tend = move || {
        NOW.set(Some(Timestamp(browser_time() + lead.get_value())));
        stream.update_value(|stream| {
            // A browser has only six connections to a host, so a hidden tab only looks in now and then.
            if document().hidden() && browser_time() - heard_at.get_value() < REST_MILLIS {
                stream.take().inspect(|stream| stream.close());
                return LINK.set(Link::Resting);
            }
            if browser_time() - heard_at.get_value().max(opened_at.get_value()) > SILENT_MILLIS {
                stream.iter().for_each(EventSource::close);
            }
            let state = stream.as_ref().map(EventSource::ready_state);
            // A stream does not tell whether it was refused because the session has ended.
            if state == Some(EventSource::CLOSED) {
                spawn_local(async { drop(page::fetch().await) });
            }
            if state.is_some_and(|state| state != EventSource::OPEN) {
                LINK.set(Link::Down);
            }
            // The browser retries after a lost connection, and not after an error status.
            if state.is_none_or(|state| state == EventSource::CLOSED) {
                *stream = EventSource::new(&url).ok();
                opened_at.set_value(browser_time());
                stream
                    .iter()
                    .for_each(|stream| stream.set_onmessage(Some(on_message.unchecked_ref())));
            }
        });
    };
    tend();
    set_interval(tend.clone(), Duration::from_secs(1));
    window_event_listener(ev::visibilitychange, move |_| tend());
}

fn browser_time() -> i64 {
    js_sys::Date::now() as i64
}
