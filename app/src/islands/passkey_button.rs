use countersign_types::team::{Directive, Handout, Powers};
use countersign_types::view::Intent;
use leptos::ev::MouseEvent;
use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::{FormData, HtmlButtonElement};

use super::attempt::{Attempt, go_to};
use crate::browser::passkey;
use crate::marks::alert;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = ["navigator", "clipboard"], js_name = writeText)]
    fn copy(text: &str);
}

/// Starts a passkey prompt, and goes to `then` once the gate has accepted it. In a form, the form's
/// fields fill in the directive. `about` tells it from its neighbours for a screen reader.
#[island]
pub fn PasskeyButton(
    intent: Intent,
    label: String,
    then: String,
    #[prop(optional)] about: Option<String>,
) -> impl IntoView {
    let (attempt, handout, then) = (Attempt::new(), RwSignal::new(None), StoredValue::new(then));
    let click = move |event: MouseEvent| {
        event.prevent_default();
        let form = event_target::<HtmlButtonElement>(&event).form();
        let mut intent = intent.clone();
        if let (Intent::Direct(directive), Some(form)) = (&mut intent, form) {
            if !form.report_validity() {
                return;
            }
            FormData::new_with_form(&form).iter().for_each(|fields| fill(directive, fields));
        }
        attempt.start(async move {
            match passkey::prompt(intent).await? {
                None => go_to(&then.get_value()),
                given => {
                    handout.set(given);
                    Ok(())
                }
            }
        });
    };
    let name = about.filter(|about| !about.is_empty()).map(|about| format!("{label} {about}"));
    view! {
        <button
            class:primary=name.is_none()
            aria-label=name.clone()
            hidden=move || handout.with(Option::is_some)
            disabled=move || attempt.is_busy()
            on:click=click
        >
            {label}
        </button>
        {alert(attempt.error)}
        <div class="handout" role="status">{move || handout.get().map(|it| show(it, then.get_value()))}</div>
    }
}

fn fill(directive: &mut Directive, fields: &FormData) {
    let field = |name| fields.get(name).as_string().unwrap_or_default().trim().to_owned();
    let grant = |powers: &mut Powers| {
        powers.role = field("role").parse().unwrap_or(powers.role);
        let groups = field("groups");
        powers.groups = groups
            .split(',')
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .map(str::to_owned)
            .collect();
    };
    match directive {
        Directive::Invite { name, powers } => {
            *name = field("name");
            grant(powers);
        }
        Directive::SetPowers { powers, .. } => grant(powers),
        Directive::AddAgent { name, role, owner } => {
            (*name, *role, *owner) =
                (field("name"), field("role"), Some(field("owner")).filter(|it| !it.is_empty()));
        }
        Directive::SetOwner { owner, .. } => *owner = field("owner"),
        _ => {}
    }
}

fn show(Handout { note, secret, code }: Handout, then: String) -> AnyView {
    let code = code.map(|(width, path)| {
        view! {
            <svg class="qr" viewBox=format!("0 0 {width} {width}") role="img" aria-label="The link, as a QR code">
                <path d=path />
            </svg>
        }
    });
    let secret = secret.map(|secret| {
        view! { <code>{secret.clone()}</code> <button type="button" on:click=move |_| copy(&secret)>"Copy"</button> }
    });
    view! { <p>{note}</p> {code} {secret} <a class="button" href=then>"Done"</a> }.into_any()
}
