//! The page's single event stream, and the gate's current time. Every island reads both from here.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use countersign_types::view::LiveUpdate;
use countersign_types::{ActionId, Timestamp};
use leptos::ev;
use leptos::prelude::*;
use leptos::task::spawn_local;
use wasm_bindgen::prelude::*;
use web_sys::{EventSource, MessageEvent};

use super::page;
use crate::widgets::card_url;

/// How long a hidden tab stays disconnected between updates.
const HIDDEN_TAB_PAUSE_MILLIS: i64 = 20_000;
/// How long the stream may be silent before it is reopened. The gate sends a message every 15
/// seconds, and a connection can be lost without any error.
const SILENCE_TIMEOUT_MILLIS: i64 = 35_000;

/// The latest message of the stream. On the server, this and the statics below stay empty, and
/// islands render their props.
static LATEST: LazyLock<ArcRwSignal<Option<LiveUpdate>>> = LazyLock::new(ArcRwSignal::default);
static NOW: LazyLock<ArcRwSignal<Option<Timestamp>>> = LazyLock::new(ArcRwSignal::default);
static CONNECTION: LazyLock<ArcRwSignal<ConnectionState>> = LazyLock::new(ArcRwSignal::default);
static QUEUE_QUERY: OnceLock<String> = OnceLock::new();

/// The state of the event stream.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ConnectionState {
    #[default]
    Connected,
    Disconnected,
    /// The stream is closed on purpose, because the tab is hidden.
    Paused,
}

/// Calls `read` on the latest update. Returns `None` until one has arrived.
pub fn with_latest<T>(read: impl FnOnce(&LiveUpdate) -> T) -> Option<T> {
    LATEST.with(|update| update.as_ref().map(read))
}

/// Returns the gate's current time, which is refreshed every second.
pub fn now() -> Option<Timestamp> {
    NOW.get()
}

pub fn connection_state() -> ConnectionState {
    CONNECTION.get()
}

/// Returns the URL of the first waiting action other than `open`, with the queue's current search
/// and layout.
pub fn next_card_url(open: ActionId) -> Option<String> {
    let next = with_latest(|update| {
        update.queue.items.iter().map(|item| item.id).find(|id| *id != open)
    })??;
    Some(card_url(next, QUEUE_QUERY.get()?))
}

/// Subscribes to updates of the queue, and of `action`, for the life of the page. `rendered_at` is
/// the gate's time when it rendered the page.
pub fn subscribe(action: Option<ActionId>, search: &str, rendered_at: Timestamp) {
    let url =
        format!("/events?{search}{}", action.map(|id| format!("&action={id}")).unwrap_or_default());
    QUEUE_QUERY.get_or_init(|| search.to_owned());
    let last_message_at = StoredValue::new(browser_time());
    let opened_at = StoredValue::new(0);
    // How far the gate's clock is ahead of the browser's.
    let clock_offset = StoredValue::new(rendered_at.0 - browser_time());
    let on_message = Closure::<dyn Fn(MessageEvent)>::new(move |event: MessageEvent| {
        let data = event.data().as_string().unwrap_or_default();
        if let Ok(update) = serde_json::from_str::<LiveUpdate>(&data) {
            clock_offset.set_value(update.now.0 - browser_time());
            NOW.set(Some(update.now));
            LATEST.set(Some(update));
            CONNECTION.set(if document().hidden() {
                ConnectionState::Paused
            } else {
                ConnectionState::Connected
            });
            last_message_at.set_value(browser_time());
        }
    })
    .into_js_value();

    let stream = StoredValue::new_local(None::<EventSource>);
    let maintain_stream = move || {
        NOW.set(Some(Timestamp(browser_time() + clock_offset.get_value())));
        stream.update_value(|stream| {
            // A browser allows only six connections to a host, so a hidden tab connects only
            // briefly from time to time.
            if document().hidden()
                && browser_time() - last_message_at.get_value() < HIDDEN_TAB_PAUSE_MILLIS
            {
                if let Some(stream) = stream.take() {
                    stream.close();
                }
                return CONNECTION.set(ConnectionState::Paused);
            }
            if browser_time() - last_message_at.get_value().max(opened_at.get_value())
                > SILENCE_TIMEOUT_MILLIS
            {
                stream.iter().for_each(EventSource::close);
            }
            let state = stream.as_ref().map(EventSource::ready_state);
            // `EventSource` does not say why it was refused. If the session has ended, fetching the
            // page sends the browser to sign in.
            if state == Some(EventSource::CLOSED) {
                spawn_local(async { drop(page::fetch().await) });
            }
            if state.is_some_and(|state| state != EventSource::OPEN) {
                CONNECTION.set(ConnectionState::Disconnected);
            }
            // The browser reconnects by itself after a lost connection, but not after an error
            // status.
            if state.is_none_or(|state| state == EventSource::CLOSED) {
                *stream = EventSource::new(&url).ok();
                opened_at.set_value(browser_time());
                stream
                    .iter()
                    .for_each(|stream| stream.set_onmessage(Some(on_message.unchecked_ref())));
            }
        });
    };
    maintain_stream();
    set_interval(maintain_stream.clone(), Duration::from_secs(1));
    window_event_listener(ev::visibilitychange, move |_| maintain_stream());
}

fn browser_time() -> i64 {
    js_sys::Date::now() as i64
}
