//! Keeps part of a page current by fetching the page again.

use std::time::Duration;

use leptos::prelude::*;
use leptos::task::spawn_local;
use web_sys::{DomParser, SupportedType};

use crate::browser::page;

const REFRESH_INTERVAL: Duration = Duration::from_secs(3);

/// Regularly replaces the element `#live` with the server's current version, and shows whether that
/// is working.
#[island]
pub fn AutoRefresh() -> impl IntoView {
    let state = RwSignal::new("Live");
    let is_fetching = StoredValue::new(false);
    let refresh = move || {
        if !document().hidden() && !is_fetching.get_value() {
            is_fetching.set_value(true);
            spawn_local(async move {
                state.set(refresh_live_element().await.unwrap_or("Reconnecting"));
                is_fetching.set_value(false);
            });
        }
    };
    Effect::new(move || set_interval(refresh, REFRESH_INTERVAL));
    view! { <span class="note" role="status">{move || state.get()}</span> }
}

/// Replaces `#live` if it has changed. Returns the status to show, or `None` if the refresh failed.
async fn refresh_live_element() -> Option<&'static str> {
    let text = page::fetch().await?;
    let fetched = DomParser::new().ok()?.parse_from_string(&text, SupportedType::TextHtml).ok()?;
    let (old, new) = (document().get_element_by_id("live")?, fetched.get_element_by_id("live")?);
    if old.is_equal_node(Some(&new)) {
        return Some("Live");
    }
    // Do not move a link from under the pointer, or take the focus away from a keyboard user.
    if old.query_selector("a:hover, :focus-visible").ok()?.is_some() {
        return Some("Paused while you point at it");
    }
    old.replace_with_with_node_1(&new).ok().map(|()| "Live")
}
