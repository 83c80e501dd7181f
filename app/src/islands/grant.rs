use countersign_types::ActionId;
use leptos::prelude::*;

use super::attempt::{Attempt, go_to};
use crate::console::{explain, revoke_grant};
use crate::marks::alert;

#[island]
pub fn RevokeGrant(id: ActionId) -> impl IntoView {
    let attempt = Attempt::new();
    let click = move |_| {
        attempt.start(async move {
            revoke_grant(id).await.map_err(explain).and_then(|()| go_to("/grants"))
        })
    };
    view! {
        <button type="button" disabled=move || attempt.is_busy() on:click=click>"Revoke"</button>
        {alert(attempt.error)}
    }
}
