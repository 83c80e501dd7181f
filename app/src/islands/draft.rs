//! What the policy's page does between one posting of its form and the next.

use std::time::Duration;

use countersign_types::words::grouped;
use leptos::ev;
use leptos::prelude::*;
use leptos::task::spawn_local;
use web_sys::Element;

use crate::console::{check_policy, explain, replay_progress};
use crate::marks::escaped;

const AFTER_TYPING: Duration = Duration::from_millis(250);
const ASK_EVERY: Duration = Duration::from_millis(200);

/// What is wrong with the text in `#source`, as it is typed.
#[island]
pub fn Findings(drawn: Vec<String>) -> impl IntoView {
    let (findings, edits) = (RwSignal::new(drawn), StoredValue::new(0_u32));
    let check = move |event: ev::Event| {
        if event_target::<Element>(&event).id() != "source" {
            return;
        }
        let (source, edit) = (event_target_value(&event), edits.get_value() + 1);
        edits.set_value(edit);
        let is_latest = move || edits.get_value() == edit;
        let ask = async move {
            if is_latest() {
                let found = check_policy(source).await.unwrap_or_else(|error| vec![explain(error)]);
                is_latest().then(|| findings.set(found));
            }
        };
        set_timeout(move || spawn_local(ask), AFTER_TYPING);
    };
    Effect::new(move || drop(window_event_listener(ev::input, check)));
    let draw = move || match findings.get().as_slice() {
        [] => view! { <p class="note">"It loads, with no errors."</p> }.into_any(),
        all => all
            .iter()
            .map(|it| view! { <pre class="caution">{escaped(it, &['\n'])}</pre> })
            .collect_view()
            .into_any(),
    };
    view! { <div class="findings" role="status">{draw}</div> }
}

/// How far the replay has come, while the page waits for its proposal.
#[island]
pub fn Replaying() -> impl IntoView {
    let progress = RwSignal::new(None);
    let ask = move || {
        spawn_local(async move {
            progress.set(replay_progress().await.ok().flatten().or(progress.get_untracked()))
        })
    };
    let follow = move |event: ev::SubmitEvent| {
        if event.submitter().is_some_and(|it| it.id() == "propose") {
            set_interval(ask, ASK_EVERY);
        }
    };
    Effect::new(move || drop(window_event_listener(ev::submit, follow)));
    let words = move || {
        progress
            .get()
            .map(|(done, all)| format!("Replayed {} of {} calls", grouped(done), grouped(all)))
    };
    view! { <span class="note" role="status">{words}</span> }
}
