//! The live parts of the policy page: checking the draft as it is typed, and showing a replay's
//! progress.

use std::time::Duration;

use countersign_types::format::format_number;
use leptos::ev;
use leptos::prelude::*;
use leptos::task::spawn_local;
use web_sys::Element;

use crate::backend::{check_policy, error_message, replay_progress};
use crate::widgets::escaped;

/// How long typing must pause before the draft is checked.
const CHECK_DELAY: Duration = Duration::from_millis(250);
const PROGRESS_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Shows the errors and warnings for the policy in `#source`, and updates them as it is typed.
#[island]
pub fn PolicyFindings(initial: Vec<String>) -> impl IntoView {
    let findings = RwSignal::new(initial);
    let edits = StoredValue::new(0_u32);
    let check = move |event: ev::Event| {
        if event_target::<Element>(&event).id() != "source" {
            return;
        }
        let source = event_target_value(&event);
        let edit = edits.get_value() + 1;
        edits.set_value(edit);
        let is_latest = move || edits.get_value() == edit;
        let check_latest = async move {
            if is_latest() {
                let found =
                    check_policy(source).await.unwrap_or_else(|error| vec![error_message(error)]);
                if is_latest() {
                    findings.set(found);
                }
            }
        };
        set_timeout(move || spawn_local(check_latest), CHECK_DELAY);
    };
    Effect::new(move || drop(window_event_listener(ev::input, check)));
    let render = move || match findings.get().as_slice() {
        [] => view! { <p class="note">"The policy has no errors."</p> }.into_any(),
        all => all
            .iter()
            .map(|finding| view! { <pre class="caution">{escaped(finding, &['\n'])}</pre> })
            .collect_view()
            .into_any(),
    };
    view! { <div class="findings" role="status">{render}</div> }
}

/// Shows the progress of the replay while the page waits for a proposed policy's card.
#[island]
pub fn ReplayCounter() -> impl IntoView {
    let progress = RwSignal::new(None);
    let poll = move || {
        spawn_local(async move {
            progress.set(replay_progress().await.ok().flatten().or(progress.get_untracked()))
        })
    };
    let on_submit = move |event: ev::SubmitEvent| {
        if event.submitter().is_some_and(|button| button.id() == "propose") {
            set_interval(poll, PROGRESS_POLL_INTERVAL);
        }
    };
    Effect::new(move || drop(window_event_listener(ev::submit, on_submit)));
    let label = move || {
        progress.get().map(|(done, all)| {
            format!("Replayed {} of {} calls", format_number(done), format_number(all))
        })
    };
    view! { <span class="note" role="status">{label}</span> }
}
