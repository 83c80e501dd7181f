//! One action's record, from its turn to its compensation.

use countersign_types::audit::{Fact, Story};
use countersign_types::words::grouped;
use leptos::prelude::*;

use super::parts::{table, with_code};
use crate::marks::text;

pub fn page(Story { id, title, stages, entries, is_erased }: &Story) -> AnyView {
    let fact = |stage: &str, Fact { text: words, action }: &Fact| match action {
        Some(id) => view! { <dd><a href=format!("/audit/{id}")>{text(words)}</a></dd> }.into_any(),
        None if stage == "Rule" => view! { <dd>{with_code(words)}</dd> }.into_any(),
        None => view! { <dd>{text(words)}</dd> }.into_any(),
    };
    let stages = stages.iter().map(|(name, facts)| {
        let none = facts.is_empty().then(|| view! { <dd class="note">"None"</dd> });
        view! { <div><dt>{*name}</dt> {facts.iter().map(|it| fact(name, it)).collect_view()} {none}</div> }
    });
    let entries = entries.iter().map(|(place, when, kind, by)| {
        view! { <tr><td>{place.map(grouped)}</td> <td class="note when">{when.clone()}</td> <td>{kind.clone()}</td> <td>{text(by)}</td></tr> }.into_any()
    });
    let links = match is_erased {
        true => view! { <span class="note">"Its entries still hold their places in the log, which verifies as before."</span> }.into_any(),
        false => view! {
            <span><a href=format!("/actions/{id}")>"Its card, with the whole preview"</a></span>
            <a class="button" href=format!("/audit/{id}/receipt") download>"Download the receipt"</a>
        }
        .into_any(),
    };
    view! {
        <main class="sheet panel">
            <h1>{text(title)}</h1>
            <div class="line-up">{links}</div>
            <dl class="stages">{stages.collect_view()}</dl>
            {table("Entries", ["Entry", "When", "Kind", "By"].map(text), entries)}
        </main>
    }
    .into_any()
}
