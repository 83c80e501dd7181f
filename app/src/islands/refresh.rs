use std::time::Duration;

use leptos::prelude::*;
use leptos::task::spawn_local;
use web_sys::{DomParser, SupportedType};

use crate::browser::page;

const EVERY: Duration = Duration::from_secs(3);

/// Keeps the element `#live` as the server would draw it now.
#[island]
pub fn Refresh() -> impl IntoView {
    let (state, is_asking) = (RwSignal::new("Live"), StoredValue::new(false));
    let refresh = move || {
        if !document().hidden() && !is_asking.get_value() {
            is_asking.set_value(true);
            spawn_local(async move {
                state.set(redraw().await.unwrap_or("Reconnecting"));
                is_asking.set_value(false);
            });
        }
    };
    Effect::new(move || set_interval(refresh, EVERY));
    view! { <span class="note" role="status">{move || state.get()}</span> }
}

async fn redraw() -> Option<&'static str> {
    let text = page::fetch().await?;
    let drawn = DomParser::new().ok()?.parse_from_string(&text, SupportedType::TextHtml).ok()?;
    let (old, new) = (document().get_element_by_id("live")?, drawn.get_element_by_id("live")?);
    if old.is_equal_node(Some(&new)) {
        return Some("Live");
    }
    // Nothing moves under a pointer, and the keyboard keeps its place.
    if old.query_selector("a:hover, :focus-visible").ok()?.is_some() {
        return Some("Paused while you point at it");
    }
    old.replace_with_with_node_1(&new).ok().map(|()| "Live")
}
