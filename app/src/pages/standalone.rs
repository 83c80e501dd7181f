//! The pages that have no navigation bar: signing in, creating a passkey, waiting for confirmation,
//! and errors.

use countersign_types::view::{Person, PromptPurpose};
use leptos::prelude::*;

use crate::islands::PasskeyButton;
use crate::widgets::text;

fn panel(title: &str, content: impl IntoView + 'static) -> AnyView {
    let title = title.to_owned();
    view! { <main class="entry panel"><h1>{title}</h1> {content}</main> }.into_any()
}

/// Renders the sign-in page. `next_page` is the path to load after signing in.
pub fn sign_in(next_page: &str) -> AnyView {
    let next_page = next_page.to_owned();
    let content = view! {
        <p>"Use the passkey that you made for this gate. There is no name or password to type."</p>
        <PasskeyButton purpose=PromptPurpose::SignIn label="Sign in with a passkey".into() next_page />
        <p class="note">
            "No passkey yet? Ask an admin for a link. If you have lost yours, or the gate has moved to this address, its operator runs "
            <code>"countersign people recover"</code> "."
        </p>
    };
    panel("Sign in", content)
}

/// Renders the page that a one-time link leads to, where `invitee` creates a passkey.
pub fn enrol(invitee: &Person, is_recovery: bool, secret: &str) -> AnyView {
    let purpose = PromptPurpose::Enrol { secret: secret.to_owned() };
    let name = text(&invitee.name);
    let role = invitee.role.as_str();
    let (title, lead) = match invitee.is_active() {
        true if is_recovery => (
            "Replace your passkey",
            "At this address, the new passkey replaces all other passkeys of ",
        ),
        true => ("Add a passkey", "This adds a passkey on this device for "),
        false => ("Welcome to Countersign", "You are invited as "),
    };
    let content = view! {
        <p>
            {lead} <strong>{name}</strong> ", with the role " <strong>{role}</strong>
            ". Your passkey signs you in, and signs each change that you approve."
        </p>
        <PasskeyButton purpose label="Create passkey".into() next_page="/".into() />
        <p class="note">"This link works once."</p>
    };
    panel(title, content)
}

/// Renders the page for someone who has a passkey, but whom no admin has confirmed yet.
pub fn unconfirmed() -> AnyView {
    let content = view! {
        <p>"Your passkey is ready. An admin must now confirm you on the People page. Until then, you cannot see or sign anything."</p>
        <a class="button" href="/">"Check again"</a>
    };
    panel("Almost there", content)
}

pub fn error_page(title: &str, message: &str) -> AnyView {
    let message = text(message);
    panel(
        title,
        view! { <p class="sentence">{message}</p> <a class="button" href="/">"Go to the queue"</a> },
    )
}
