//! What a person can do about an action that waits. There is no form, so a stray Enter submits nothing.

use countersign_types::view::{Answering, Choice, Intent, Reply};
use countersign_types::words::grouped;
use countersign_types::{ActionId, Scope};
use leptos::prelude::*;

use super::attempt::Attempt;
use crate::browser::passkey;
use crate::console::{escalate, explain, reject, send_back};
use crate::marks::{alert, text};

pub fn choices(id: ActionId, answering: Answering, is_escalated: Memo<bool>) -> AnyView {
    let Answering { shown, can_edit, size, choices, confirm_count } = answering;
    let envelope = shown.envelope;
    let (attempt, scope) = (Attempt::new(), RwSignal::new(Scope::Once));
    let (note, typed) = (RwSignal::new(String::new()), StoredValue::new(String::new()));
    let on_approve = move |_| {
        let digits: String =
            typed.get_value().chars().filter(|c| !", .'’\u{A0}\u{202F}".contains(*c)).collect();
        let (scope, count) = (scope.get_untracked(), digits.parse().ok());
        let intent = Intent::Approve { action: id, envelope, scope, count, shown: Some(shown) };
        attempt.start(async { passkey::prompt(intent).await.map(drop) })
    };
    let button = move |label: &'static str, reply: Reply| {
        let on_click = move |_| {
            attempt.start(async move {
                let words = note.get_untracked();
                match reply {
                    Reply::Reject => reject(id, words).await,
                    Reply::SendBack => send_back(id, words).await,
                    // It still waits, so the buttons come back. The note must not become a reason.
                    Reply::Escalate => escalate(id, words).await.inspect(|()| {
                        note.set(String::new());
                        attempt.rest()
                    }),
                }
                .map_err(explain)
            })
        };
        let is_hidden = move || reply == Reply::Escalate && is_escalated.get();
        view! { <button type="button" hidden=is_hidden disabled=move || attempt.is_busy() on:click=on_click>{label}</button> }
    };
    let labels: Vec<_> = choices.iter().map(|it| (it.scope, it.label.to_lowercase())).collect();
    let approve =
        move || match labels.iter().find(|(it, _)| *it == scope.get() && *it != Scope::Once) {
            Some((Scope::Policy, _)) => format!("Approve{size}, and propose a policy change"),
            Some((_, label)) => format!("Approve{size}, and grant {label}"),
            None => format!("Approve{size} once"),
        };
    let option = move |Choice { scope: own, label, covers }| {
        view! {
            <label class="scope">
                // A browser must not bring back an earlier choice, nor take one that would go unheard.
                <input
                    type="radio"
                    name="scope"
                    autocomplete="off"
                    checked=own == Scope::Once
                    disabled=move || attempt.is_busy()
                    on:change=move |_| scope.set(own)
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
                <span><strong>"Confirm count"</strong> {format!(" by typing {}", grouped(count))}</span>
                <input
                    type="text"
                    inputmode="numeric"
                    autocomplete="off"
                    disabled=move || attempt.is_busy()
                    on:input=move |event| typed.set_value(event_target_value(&event))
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
                    disabled=move || attempt.is_busy()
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
                <button type="button" class="primary" disabled=move || attempt.is_busy() on:click=on_approve>{approve}</button>
            </div>
        </div>
        {alert(attempt.error)}
    }
    .into_any()
}
