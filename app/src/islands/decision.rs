//! The live parts of a card: the time left, the decision controls and the outcome.

use countersign_types::format::format_duration;
use countersign_types::view::{ApprovalForm, CardStatus};
use countersign_types::{ActionId, Status, Timestamp};
use leptos::prelude::*;

use super::approval_form::approval_form;
use super::request::{RequestState, navigate_to};
use crate::backend::{error_message, settle, undo};
use crate::browser::live;
use crate::widgets::{alert, status_label, text};

/// Returns the card's status as a signal: `initial` at first, and then the event stream's latest.
fn live_status(initial: CardStatus) -> Memo<CardStatus> {
    Memo::new(move |_| {
        live::with_latest(|update| update.card_status.clone()).flatten().unwrap_or(initial.clone())
    })
}

/// Shows the last figure of a card: the time left to decide or commit, or else the action's status.
#[island]
pub fn TimeLeft(card_status: CardStatus, now: Timestamp) -> impl IntoView {
    let card_status = live_status(card_status);
    let figure = Memo::new(move |_| {
        let CardStatus { status, deadline, .. } = card_status.get();
        let left =
            deadline.map(|deadline| format_duration(live::now().unwrap_or(now).until(deadline)));
        match (status, left) {
            (Status::NeedsApproval, Some(left)) => ("Expires in", left, "if nobody answers"),
            (Status::Approved, Some(left)) => ("Expires in", left, "if it is not committed"),
            (Status::Unknown, _) => ("Status", "Unknown".to_owned(), "check the target"),
            _ => ("Status", status_label(status).to_owned(), "nothing to decide"),
        }
    });
    view! {
        <span class="label">{move || figure.get().0}</span>
        <strong>{move || figure.get().1}</strong>
        <span class="note">{move || figure.get().2}</span>
    }
}

/// Shows the approval form while the viewer may decide on the action, and the outcome afterwards.
#[island]
pub fn DecisionPanel(id: ActionId, form: ApprovalForm, card_status: CardStatus) -> impl IntoView {
    let card_status = live_status(card_status);
    let is_open = Memo::new(move |_| {
        card_status
            .with(|card| card.status == Status::NeedsApproval && card.why_cannot_decide.is_none())
    });
    let can_settle = Memo::new(move |_| {
        card_status.with(|card| card.status == Status::Unknown && card.why_cannot_decide.is_none())
    });
    let next = move || {
        live::next_card_url(id).map(|href| view! { <a class="button" href=href>"Next action"</a> })
    };
    let outcome = move || (!is_open.get()).then(|| outcome(&card_status.get(), next.into_any()));
    let is_escalated = Memo::new(move |_| card_status.get().is_escalated);
    let can_undo = Memo::new(move |_| card_status.get().can_undo);
    view! {
        {move || card_status.get().progress.map(|progress| view! { <p class="caution">{text(&progress)}</p> })}
        {move || is_open.get().then(|| approval_form(id, form.clone(), is_escalated))}
        <div role="status">{outcome}</div>
        {move || can_settle.get().then(|| settle_buttons(id))}
        {move || can_undo.get().then(|| undo_button(id))}
    }
}

/// Renders an action's status and summary, followed by `next_link`. If an edit or a go-ahead led to
/// a new action, a link to that action replaces `next_link`.
pub fn outcome(card_status: &CardStatus, next_link: AnyView) -> AnyView {
    let CardStatus { status, summary, why_cannot_decide, revision, .. } = card_status;
    let link = match revision {
        Some(id) => {
            let label = match status {
                Status::Previewed => "Open the measured action",
                _ => "Open the edited action",
            };
            view! { <a class="button" href=format!("/actions/{id}")>{label}</a> }.into_any()
        }
        None => next_link,
    };
    view! {
        <div class=format!("outcome {status}")>
            <div>
                <strong>{status_label(*status)}</strong>
                <p>{text(summary)} " " {why_cannot_decide.as_deref().map(text)}</p>
            </div>
            {link}
        </div>
    }
    .into_any()
}

fn undo_button(id: ActionId) -> AnyView {
    let request = RequestState::new();
    let on_click = move |_| {
        request.start(async move {
            navigate_to(&format!("/actions/{}", undo(id).await.map_err(error_message)?))
        })
    };
    view! {
        <div class="buttons">
            <span class="note">"An undo is a new action. You will see what it changes before anyone signs it."</span>
            <button type="button" disabled=move || request.is_busy() on:click=on_click>"Undo"</button>
        </div>
        {alert(request.error)}
    }
    .into_any()
}

/// Renders the buttons that record whether an action with an unknown outcome took effect.
fn settle_buttons(id: ActionId) -> AnyView {
    let request = RequestState::new();
    let button = move |label: &'static str, took_effect| {
        let on_click = move |_| {
            request.start(async move { settle(id, took_effect).await.map_err(error_message) })
        };
        view! { <button type="button" disabled=move || request.is_busy() on:click=on_click>{label}</button> }
    };
    view! {
        <div class="buttons">
            <span class="note">"Check whether the target changed. If it did not, the agent may send the call again."</span>
            <div class="sign">{button("It did not happen", false)} {button("It took effect", true)}</div>
        </div>
        {alert(request.error)}
    }
    .into_any()
}
