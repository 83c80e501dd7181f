use countersign_types::ActionId;
use countersign_types::view::Field;
use leptos::prelude::*;

use super::attempt::Attempt;
use crate::console::{explain, reveal};
use crate::marks::{alert, escaped, text};

#[island]
pub fn Reveal(id: ActionId) -> impl IntoView {
    let (attempt, secrets) = (Attempt::new(), RwSignal::new(Vec::new()));
    let click = move |_| {
        attempt.start(async move { reveal(id).await.map(|it| secrets.set(it)).map_err(explain) })
    };
    let row = |Field { name, value, is_text }| {
        view! { <div class="field"><span>{text(&name)}</span><code class:quoted=is_text>{escaped(&value, &['\n'])}</code></div> }
    };
    view! {
        <button type="button" hidden=move || !secrets.with(Vec::is_empty) disabled=move || attempt.is_busy() on:click=click>"Reveal"</button>
        {alert(attempt.error)}
        <div role="status">{move || secrets.get().into_iter().map(row).collect_view()}</div>
    }
}
