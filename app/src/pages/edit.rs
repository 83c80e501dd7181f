//! The page for editing an action's arguments.

use countersign_types::view::{EditForm, Field};
use leptos::prelude::*;

use super::elements::{text_with_code, textarea};
use crate::widgets::text;

pub fn page(EditForm { id, title, fields, refusal }: &EditForm) -> AnyView {
    let field = |Field { name, value, is_text }: &Field| {
        let rows = (value.lines().count() + value.len() / 100).clamp(1, 24);
        view! {
            <label>
                <span>{text(name)} " " <span class="note">{(!is_text).then_some("as JSON")}</span></span>
                {textarea("value", None, value, rows)}
            </label>
        }
    };
    view! {
        <main class="sheet panel">
            <h1>"Edit: " {text(title)}</h1>
            <p class="note">"An edit creates a new action, which the gate evaluates and measures again. You see its card before anyone signs, and the agent is told what you changed."</p>
            {refusal.as_ref().map(|why| view! { <p class="alert" role="alert">{text_with_code(why)}</p> })}
            <form class="stack" method="post" action=format!("/actions/{id}/edit")>
                {fields.iter().map(field).collect_view()}
                <div class="line-up">
                    <span><a href=format!("/actions/{id}")>"Back to the action"</a></span>
                    <button class="primary">"Preview the edit"</button>
                </div>
            </form>
        </main>
    }
    .into_any()
}
