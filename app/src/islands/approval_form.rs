//! The controls for deciding on a waiting action. They are not in a `<form>`, so a stray Enter
//! submits nothing.

use countersign_types::format::format_number;
use countersign_types::view::{ApprovalForm, PromptPurpose, Reply, ScopeOption};
use countersign_types::{ActionId, Scope};
use leptos::prelude::*;

use super::request::RequestState;
use crate::backend::{error_message, escalate, reject, send_back};
use crate::browser::passkey;
use crate::widgets::{alert, text};

/// Renders the choice of scope and the buttons that approve, reject, send back, escalate or edit.
pub fn approval_form(id: ActionId, form: ApprovalForm, is_escalated: Memo<bool>) -> AnyView {
    let button_suffix = describe_what_is_approved(&form);
    let ApprovalForm { shown, can_edit, choices, confirm_count, .. } = form;
    let envelope = shown.envelope;
    let request = RequestState::new();
    let scope = RwSignal::new(Scope::Once);
    let note = RwSignal::new(String::new());
    let typed_count = StoredValue::new(String::new());
    let on_approve = move |_| {
        let digits: String = typed_count
            .get_value()
            .chars()
            .filter(|c| !", .'’\u{A0}\u{202F}".contains(*c))
            .collect();
        let scope = scope.get_untracked();
        let count = digits.parse().ok();
        let purpose =
            PromptPurpose::Approve { action: id, envelope, scope, count, shown: Some(shown) };
        request.start(async { passkey::run_prompt(purpose).await.map(drop) })
    };
    let button = move |label: &'static str, reply: Reply| {
        let on_click = move |_| {
            request.start(async move {
                let message = note.get_untracked();
                match reply {
                    Reply::Reject => reject(id, message).await,
                    Reply::SendBack => send_back(id, message).await,
                    // An escalated action still waits, so enable the buttons again. Clear the note,
                    // which is only for people, so that it is not sent to the agent as a reason.
                    Reply::Escalate => escalate(id, message).await.inspect(|()| {
                        note.set(String::new());
                        request.reset()
                    }),
                }
                .map_err(error_message)
            })
        };
        let is_hidden = move || reply == Reply::Escalate && is_escalated.get();
        view! { <button type="button" hidden=is_hidden disabled=move || request.is_busy() on:click=on_click>{label}</button> }
    };
    let labels: Vec<_> =
        choices.iter().map(|option| (option.scope, option.label.to_lowercase())).collect();
    let approve_label = move || match labels
        .iter()
        .find(|(offered, _)| *offered == scope.get() && *offered != Scope::Once)
    {
        Some((Scope::Policy, _)) => format!("Approve{button_suffix}, and propose a policy change"),
        Some((_, label)) => format!("Approve{button_suffix}, and grant {label}"),
        None => format!("Approve{button_suffix} once"),
    };
    let option = move |ScopeOption { scope: offered, label, covers }| {
        view! {
            <label class="scope">
                // The browser must not restore an earlier choice, or accept a choice before the
                // WASM can see it.
                <input
                    type="radio"
                    name="scope"
                    autocomplete="off"
                    checked=offered == Scope::Once
                    disabled=move || request.is_busy()
                    on:change=move |_| scope.set(offered)
                />
                <strong>{label}</strong>
                " "
                <span>{text(&covers)}</span>
            </label>
        }
    };
    let confirm = confirm_count.map(|count| {
        view! {
            <label class="confirm">
                <span><strong>"Confirm count"</strong> {format!(" by typing {}", format_number(count))}</span>
                <input
                    type="text"
                    inputmode="numeric"
                    autocomplete="off"
                    disabled=move || request.is_busy()
                    on:input=move |event| typed_count.set_value(event_target_value(&event))
                />
            </label>
        }
    });
    view! {
        <fieldset role="radiogroup">
            <legend>"Scope"</legend>
            {choices.into_iter().map(option).collect_view()}
        </fieldset>
        <div class="buttons">
            <div class="refuse">
                <input
                    type="text"
                    maxlength="2000"
                    aria-label="Reason, which the agent will read unless you escalate"
                    placeholder="Reason, feedback or note"
                    disabled=move || request.is_busy()
                    on:input=move |event| note.set(event_target_value(&event))
                    prop:value=note
                />
                {button("Reject", Reply::Reject)}
                {button("Send back", Reply::SendBack)}
                {button("Escalate", Reply::Escalate)}
                {can_edit.then(|| view! { <a class="button" href=format!("/actions/{id}/edit")>"Edit"</a> })}
            </div>
            <div class="sign">
                {confirm}
                <span class="note">"Your passkey signs envelope " <code title=envelope.to_string()>{envelope.short()}</code></span>
                <button type="button" class="primary" disabled=move || request.is_busy() on:click=on_approve>{approve_label}</button>
            </div>
        </div>
        {alert(request.error)}
    }
    .into_any()
}

/// Returns the words that follow "Approve" on the button, with a leading space unless there are
/// none.
fn describe_what_is_approved(form: &ApprovalForm) -> String {
    if form.is_go_ahead {
        return " only the preview,".to_owned();
    }
    let size = form.measured_size.as_ref().map(|size| format!(" {size}")).unwrap_or_default();
    if form.overrules_validator { format!("{size} and overrule,") } else { size }
}
