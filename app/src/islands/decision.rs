use countersign_types::view::{Answering, Standing};
use countersign_types::words::span;
use countersign_types::{ActionId, Status, Timestamp};
use leptos::prelude::*;

use super::attempt::{Attempt, go_to};
use super::choices::choices;
use crate::browser::live;
use crate::console::{explain, settle, undo};
use crate::marks::{alert, status_name, text};

fn follow(drawn: Standing) -> Memo<Standing> {
    Memo::new(move |_| {
        live::latest(|update| update.standing.clone()).flatten().unwrap_or(drawn.clone())
    })
}

/// The last of a card's figures: the time that is left, or how it ended.
#[island]
pub fn TimeLeft(standing: Standing, now: Timestamp) -> impl IntoView {
    let standing = follow(standing);
    let figure = Memo::new(move |_| {
        let Standing { status, deadline, .. } = standing.get();
        let left = deadline.map(|deadline| span(live::now().unwrap_or(now).until(deadline)));
        match (status, left) {
            (Status::NeedsApproval, Some(left)) => ("Expires in", left, "if nobody answers"),
            (Status::Approved, Some(left)) => ("Expires in", left, "if it is not committed"),
            (Status::Unknown, _) => ("Status", "Unknown".to_owned(), "someone must check"),
            _ => ("Status", status_name(status).to_owned(), "nothing to decide"),
        }
    });
    view! {
        <span class="label">{move || figure.get().0}</span>
        <strong>{move || figure.get().1}</strong>
        <span class="note">{move || figure.get().2}</span>
    }
}

/// Approve and Reject while the viewer has a say, and what came of it afterwards.
#[island]
pub fn Decision(id: ActionId, answering: Answering, standing: Standing) -> impl IntoView {
    let standing = follow(standing);
    let is_open = Memo::new(move |_| {
        standing.with(|s| s.status == Status::NeedsApproval && s.barred.is_none())
    });
    let is_in_doubt =
        Memo::new(move |_| standing.with(|s| s.status == Status::Unknown && s.barred.is_none()));
    let next = move || {
        live::next_after(id).map(|href| view! { <a class="button" href=href>"Next action"</a> })
    };
    let outcome = move || (!is_open.get()).then(|| outcome(&standing.get(), next.into_any()));
    let (is_escalated, can_undo) = (
        Memo::new(move |_| standing.get().is_escalated),
        Memo::new(move |_| standing.get().can_undo),
    );
    view! {
        {move || standing.get().so_far.map(|so_far| view! { <p class="caution">{text(&so_far)}</p> })}
        {move || is_open.get().then(|| choices(id, answering.clone(), is_escalated))}
        <div role="status">{outcome}</div>
        {move || is_in_doubt.get().then(|| settling(id))}
        {move || can_undo.get().then(|| undoing(id))}
    }
}

/// How it stands. `onward` is where to go from here, unless an edit of it leads on.
pub fn outcome(standing: &Standing, onward: AnyView) -> AnyView {
    let Standing { status, account, barred, revision, .. } = standing;
    let onward = match revision {
        Some(id) => {
            let label = match status {
                Status::Previewed => "Open the measured action",
                _ => "Open the edited action",
            };
            view! { <a class="button" href=format!("/actions/{id}")>{label}</a> }.into_any()
        }
        None => onward,
    };
    view! {
        <div class=format!("outcome {status}")>
            <div>
                <strong>{status_name(*status)}</strong>
                <p>{text(account)} " " {barred.as_deref().map(text)}</p>
            </div>
            {onward}
        </div>
    }
    .into_any()
}

fn undoing(id: ActionId) -> AnyView {
    let attempt = Attempt::new();
    let on_click = move |_| {
        attempt
            .start(async move { go_to(&format!("/actions/{}", undo(id).await.map_err(explain)?)) })
    };
    view! {
        <div class="buttons">
            <span class="note">"An undo is a new action. You will see what it changes before anyone signs it."</span>
            <button type="button" disabled=move || attempt.is_busy() on:click=on_click>"Undo"</button>
        </div>
        {alert(attempt.error)}
    }
    .into_any()
}

fn settling(id: ActionId) -> AnyView {
    let attempt = Attempt::new();
    let button = move |label: &'static str, took_effect| {
        let on_click =
            move |_| attempt.start(async move { settle(id, took_effect).await.map_err(explain) });
        view! { <button type="button" disabled=move || attempt.is_busy() on:click=on_click>{label}</button> }
    };
    view! {
        <div class="buttons">
            <span class="note">"Look at the target, and say what you find. If it did not happen, the agent may send it again."</span>
            <div class="sign">{button("It did not happen", false)} {button("It took effect", true)}</div>
        </div>
        {alert(attempt.error)}
    }
    .into_any()
}
