//! The page that shows one action's history, from the agent's turn to any undo.

use countersign_types::audit::{ActionHistory, HistoryFact};
use countersign_types::format::format_number;
use leptos::prelude::*;

use super::elements::{table, text_with_code};
use crate::widgets::text;

pub fn page(ActionHistory { id, title, stages, entries, is_erased }: &ActionHistory) -> AnyView {
    let render_fact = |stage: &str, HistoryFact { text: label, action }: &HistoryFact| match action
    {
        Some(id) => view! { <dd><a href=format!("/audit/{id}")>{text(label)}</a></dd> }.into_any(),
        None if stage == "Rule" => view! { <dd>{text_with_code(label)}</dd> }.into_any(),
        None => view! { <dd>{text(label)}</dd> }.into_any(),
    };
    let stages = stages.iter().map(|(name, facts)| {
        let none = facts.is_empty().then(|| view! { <dd class="note">"None"</dd> });
        view! { <div><dt>{*name}</dt> {facts.iter().map(|fact| render_fact(name, fact)).collect_view()} {none}</div> }
    });
    let entries = entries.iter().map(|(leaf_index, when, kind, by)| {
        view! { <tr><td>{leaf_index.map(format_number)}</td> <td class="note when">{when.clone()}</td> <td>{kind.clone()}</td> <td>{text(by)}</td></tr> }.into_any()
    });
    let links = if *is_erased {
        view! { <span class="note">"The erased entries keep their positions in the audit log, which still verifies."</span> }.into_any()
    } else {
        view! {
            <span><a href=format!("/actions/{id}")>"Open the card, with the whole preview"</a></span>
            <a class="button" href=format!("/audit/{id}/receipt") download>"Download the receipt"</a>
        }
        .into_any()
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
