//! Small views and URL helpers that pages and islands share.

use countersign_types::escape::{self, TextPiece};
use countersign_types::{ActionId, Class, Status};
use leptos::prelude::*;

/// Renders untrusted text on one line, with each hidden character shown as an escape.
pub fn text(text: &str) -> AnyView {
    escaped(text, &[])
}

/// Renders untrusted text with each hidden character shown as an escape, except those in `keep`.
pub fn escaped(text: &str, keep: &[char]) -> AnyView {
    let render = |piece| match piece {
        TextPiece::Plain(plain) => plain.to_owned().into_any(),
        TextPiece::Hidden(c) => view! { <span class="escape">{escape::label(c)}</span> }.into_any(),
    };
    view! { <bdi dir="ltr">{escape::split_at_hidden(text, keep).map(render).collect_view()}</bdi> }
        .into_any()
}

pub fn url_with_query(path: &str, query: &str) -> String {
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn card_url(id: ActionId, query: &str) -> String {
    url_with_query(&format!("/actions/{id}"), query)
}

pub fn class_badge(class: Class) -> impl IntoView {
    let label = match class {
        Class::Read => "Read",
        Class::ReversibleWrite => "Reversible write",
        Class::IrreversibleWrite => "Irreversible write",
        Class::External => "External",
        Class::Credential => "Credential",
    };
    view! { <span class=format!("badge {class}")>{label}</span> }
}

pub fn status_label(status: Status) -> &'static str {
    match status {
        Status::Denied => "Denied",
        Status::Blocked => "Blocked",
        Status::NeedsApproval => "Waiting",
        Status::NeedsRevision => "Sent back",
        Status::Rejected => "Rejected",
        Status::Cancelled => "Cancelled",
        Status::Approved => "Approved",
        Status::Expired => "Expired",
        Status::Stale => "Stale",
        Status::Released => "Released",
        Status::Running => "Running",
        Status::Succeeded => "Succeeded",
        Status::Failed => "Failed",
        Status::Unknown => "Unknown",
        Status::Previewed => "Previewed",
    }
}

/// Renders an error line, which screen readers announce when `message` is set.
pub fn alert(message: RwSignal<String>) -> impl IntoView {
    view! { <p class="alert" role="alert">{move || Some(message.get()).filter(|message| !message.is_empty())}</p> }
}
