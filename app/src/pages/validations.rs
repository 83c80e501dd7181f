//! What validators said of an action, and the steps that its agent gave.

use countersign_types::view::Card;
use countersign_types::{Inference, Opinion, Validation};
use leptos::prelude::*;

use crate::marks::{escaped, text};

pub fn section(card: &Card) -> Option<AnyView> {
    let row = |it: &Validation| {
        let (words, tone) = match it.verdict {
            Opinion::Pass => ("Passed", "succeeded"),
            Opinion::Unsure => ("Unsure", "unknown"),
            Opinion::Reject => ("Rejected", "rejected"),
            Opinion::Failed => ("No answer", "blocked"),
        };
        let feedback = it.feedback.as_ref().map(|it| view! { <p>{escaped(it, &['\n'])}</p> });
        let evidence =
            it.evidence.as_ref().map(|it| view! { <p class="note">{escaped(it, &['\n'])}</p> });
        view! { <li><span class=format!("status {tone}")>{words}</span> <div>{text(&it.to_string())} {feedback} {evidence}</div></li> }
    };
    let contest = card.contests.map(|id| view! { <p class="caution">"The agent contests " <a href=format!("/actions/{id}")>"a rejection"</a> ". To approve is to overrule it, in your name."</p> });
    let rows = card.validations.iter().map(row).collect_view();
    let list = view! { <details class="evidence" open><summary>"Validators"</summary><ul class="validations">{rows}</ul></details> };
    (!card.validations.is_empty()).then(|| (contest, list).into_any())
}

pub fn steps(steps: &[Inference]) -> AnyView {
    let step = |(Inference { premise, conclusion, sources }, number): (&Inference, u32)| {
        let sources =
            sources.iter().map(|it| view! { " " <span class="note">"[" {text(it)} "]"</span> });
        view! { <p>{format!("{number}. ")} {text(premise)} <strong>" → "</strong> {text(conclusion)} {sources.collect_view()}</p> }
    };
    steps.iter().zip(1..).map(step).collect_view().into_any()
}
