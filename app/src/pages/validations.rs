//! The validators' verdicts on an action, and the reasoning steps that its agent gave.

use countersign_types::view::Card;
use countersign_types::{Inference, Validation, ValidatorVerdict};
use leptos::prelude::*;

use crate::widgets::{escaped, text};

/// Renders the validators' verdicts. Returns `None` if no validator was asked.
pub fn section(card: &Card) -> Option<AnyView> {
    let row = |validation: &Validation| {
        let (label, class) = match validation.verdict {
            ValidatorVerdict::Pass => ("Passed", "succeeded"),
            ValidatorVerdict::Unsure => ("Unsure", "unknown"),
            ValidatorVerdict::Reject => ("Rejected", "rejected"),
            ValidatorVerdict::Failed => ("No answer", "blocked"),
        };
        let feedback = validation
            .feedback
            .as_ref()
            .map(|feedback| view! { <p>{escaped(feedback, &['\n'])}</p> });
        let evidence = validation
            .evidence
            .as_ref()
            .map(|evidence| view! { <p class="note">{escaped(evidence, &['\n'])}</p> });
        view! { <li><span class=format!("status {class}")>{label}</span> <div>{text(&validation.to_string())} {feedback} {evidence}</div></li> }
    };
    let contest = card.contests.map(|id| view! { <p class="caution">"The agent contests " <a href=format!("/actions/{id}")>"a rejection"</a> ". If you approve, you overrule that rejection in your own name."</p> });
    let rows = card.validations.iter().map(row).collect_view();
    let list = view! { <details class="evidence" open><summary>"Validators"</summary><ul class="validations">{rows}</ul></details> };
    (!card.validations.is_empty()).then(|| (contest, list).into_any())
}

pub fn reasoning_steps(steps: &[Inference]) -> AnyView {
    let step = |(Inference { premise, conclusion, sources }, number): (&Inference, u32)| {
        let sources = sources
            .iter()
            .map(|source| view! { " " <span class="note">"[" {text(source)} "]"</span> });
        view! { <p>{format!("{number}. ")} {text(premise)} <strong>" → "</strong> {text(conclusion)} {sources.collect_view()}</p> }
    };
    steps.iter().zip(1..).map(step).collect_view().into_any()
}
