//! The button that revokes a grant.

use countersign_types::ActionId;
use leptos::prelude::*;

use super::request::{RequestState, navigate_to};
use crate::backend::{error_message, revoke_grant};
use crate::widgets::alert;

/// Shows a button that revokes the grant `id`, and then reloads the list of grants.
#[island]
pub fn RevokeGrant(id: ActionId) -> impl IntoView {
    let request = RequestState::new();
    let on_click = move |_| {
        request.start(async move {
            revoke_grant(id).await.map_err(error_message).and_then(|()| navigate_to("/grants"))
        })
    };
    view! {
        <button type="button" disabled=move || request.is_busy() on:click=on_click>"Revoke"</button>
        {alert(request.error)}
    }
}
