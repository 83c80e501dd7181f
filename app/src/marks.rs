//! Small pieces that pages and islands share.

use countersign_types::escape::{self, Piece};
use countersign_types::{ActionId, Class, Status};
use leptos::prelude::*;

/// Text from an agent or a person, on one line.
pub fn text(text: &str) -> AnyView {
    escaped(text, &[])
}

/// `text` with each hidden character drawn as an escape, except those in `keep`.
pub fn escaped(text: &str, keep: &[char]) -> AnyView {
    let draw = |piece| match piece {
        Piece::Plain(plain) => plain.to_owned().into_any(),
        Piece::Hidden(c) => view! { <span class="escape">{escape::label(c)}</span> }.into_any(),
    };
    view! { <bdi dir="ltr">{escape::pieces(text, keep).map(draw).collect_view()}</bdi> }.into_any()
}

pub fn address(path: &str, query: &str) -> String {
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn card_address(id: ActionId, query: &str) -> String {
    address(&format!("/actions/{id}"), query)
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

pub fn status_name(status: Status) -> &'static str {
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

/// A line that is read out when it fills.
pub fn alert(message: RwSignal<String>) -> impl IntoView {
    view! { <p class="alert" role="alert">{move || Some(message.get()).filter(|m| !m.is_empty())}</p> }
}
