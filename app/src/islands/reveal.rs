//! The button that reveals an action's marked secrets.

use countersign_types::ActionId;
use countersign_types::view::Field;
use leptos::prelude::*;

use super::request::RequestState;
use crate::backend::{error_message, reveal};
use crate::widgets::{alert, escaped, text};

/// Shows a button that fetches the secrets of the action `id`, and then lists them.
#[island]
pub fn RevealSecrets(id: ActionId) -> impl IntoView {
    let request = RequestState::new();
    let secrets = RwSignal::new(Vec::new());
    let on_click = move |_| {
        request.start(async move {
            reveal(id).await.map(|fields| secrets.set(fields)).map_err(error_message)
        })
    };
    let row = |Field { name, value, is_text }| {
        view! { <div class="field"><span>{text(&name)}</span><code class:quoted=is_text>{escaped(&value, &['\n'])}</code></div> }
    };
    view! {
        <button type="button" hidden=move || !secrets.with(Vec::is_empty) disabled=move || request.is_busy() on:click=on_click>"Reveal"</button>
        {alert(request.error)}
        <div role="status">{move || secrets.get().into_iter().map(row).collect_view()}</div>
    }
}
