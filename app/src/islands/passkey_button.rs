//! A button that starts a passkey prompt.

use countersign_types::team::{AdminCommand, OneTimeSecret, Permissions};
use countersign_types::view::PromptPurpose;
use leptos::ev::MouseEvent;
use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::{FormData, HtmlButtonElement};

use super::request::{RequestState, navigate_to};
use crate::browser::passkey;
use crate::widgets::alert;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = ["navigator", "clipboard"], js_name = writeText)]
    fn copy(text: &str);
}

/// Shows a button that starts a passkey prompt, and loads `next_page` once the gate has accepted
/// the response.
///
/// Inside a form, the form's fields fill in the admin command. `about` is added to the label for
/// screen readers, to tell the button from others with the same label.
#[island]
pub fn PasskeyButton(
    purpose: PromptPurpose,
    label: String,
    next_page: String,
    #[prop(optional)] about: Option<String>,
) -> impl IntoView {
    let request = RequestState::new();
    let one_time_secret = RwSignal::new(None);
    let next_page = StoredValue::new(next_page);
    let on_click = move |event: MouseEvent| {
        event.prevent_default();
        let form = event_target::<HtmlButtonElement>(&event).form();
        let mut purpose = purpose.clone();
        if let (PromptPurpose::AdminCommand(command), Some(form)) = (&mut purpose, form) {
            if !form.report_validity() {
                return;
            }
            FormData::new_with_form(&form)
                .iter()
                .for_each(|fields| fill_from_form(command, fields));
        }
        request.start(async move {
            match passkey::run_prompt(purpose).await? {
                None => navigate_to(&next_page.get_value()),
                secret => {
                    one_time_secret.set(secret);
                    Ok(())
                }
            }
        });
    };
    let aria_label =
        about.filter(|about| !about.is_empty()).map(|about| format!("{label} {about}"));
    view! {
        <button
            class:primary=aria_label.is_none()
            aria-label=aria_label.clone()
            hidden=move || one_time_secret.with(Option::is_some)
            disabled=move || request.is_busy()
            on:click=on_click
        >
            {label}
        </button>
        {alert(request.error)}
        <div class="one-time-secret" role="status">{move || one_time_secret.get().map(|secret| secret_panel(secret, next_page.get_value()))}</div>
    }
}

/// Copies the values of a form's fields into `command`.
fn fill_from_form(command: &mut AdminCommand, fields: &FormData) {
    let field = |name| fields.get(name).as_string().unwrap_or_default().trim().to_owned();
    let fill_permissions = |permissions: &mut Permissions| {
        permissions.role = field("role").parse().unwrap_or(permissions.role);
        let groups = field("groups");
        permissions.groups = groups
            .split(',')
            .map(str::trim)
            .filter(|group| !group.is_empty())
            .map(str::to_owned)
            .collect();
    };
    match command {
        AdminCommand::Invite { name, permissions } => {
            *name = field("name");
            fill_permissions(permissions);
        }
        AdminCommand::SetPermissions { permissions, .. } => fill_permissions(permissions),
        AdminCommand::AddAgent { name, role, owner } => {
            *name = field("name");
            *role = field("role");
            *owner = Some(field("owner")).filter(|owner| !owner.is_empty());
        }
        AdminCommand::SetOwner { owner, .. } => *owner = field("owner"),
        _ => {}
    }
}

/// Renders a one-time secret with its QR code, a Copy button and a link to `next_page`.
fn secret_panel(
    OneTimeSecret { note, secret, qr_code }: OneTimeSecret,
    next_page: String,
) -> AnyView {
    let qr_code = qr_code.map(|(width, path)| {
        view! {
            <svg class="qr" viewBox=format!("0 0 {width} {width}") role="img" aria-label="The link, as a QR code">
                <path d=path />
            </svg>
        }
    });
    let secret = secret.map(|secret| {
        view! { <code>{secret.clone()}</code> <button type="button" on:click=move |_| copy(&secret)>"Copy"</button> }
    });
    view! { <p>{note}</p> {qr_code} {secret} <a class="button" href=next_page>"Done"</a> }
        .into_any()
}
