//! The page `/review`: several whole cards, with one passkey prompt below them that approves them
//! all.

use countersign_types::Status;
use countersign_types::format::format_count;
use countersign_types::view::{Card, CardStatus, PageContext, PromptPurpose};
use leptos::prelude::*;

use super::card::{self, CardContext, CardPlacement};
use super::{CardQuery, elements};
use crate::islands::{PasskeyButton, outcome};
use crate::widgets::url_with_query;

fn can_decide((_, card_status): &&(Card, CardStatus)) -> bool {
    card_status.status == Status::NeedsApproval && card_status.why_cannot_decide.is_none()
}

pub fn page(context: &PageContext, cards: &[(Card, CardStatus)]) -> AnyView {
    let render_card = |(number, pair): (usize, &(Card, CardStatus))| {
        let (card, card_status) = pair;
        let card_link = view! { <a href=format!("/actions/{}", card.id)>"Decide on this action separately"</a> };
        let footer = match &card.why_cannot_batch {
            _ if !can_decide(&pair) => outcome(card_status, ().into_any()),
            Some(why) => view! { <p class="caution">{why.clone()} " " {card_link}</p> }.into_any(),
            None => view! { <p class="note">{format!("{} of {}. ", number + 1, cards.len())} {card_link}</p> }.into_any(),
        };
        card::card(
            card,
            card_status,
            CardContext {
                now: context.now,
                placement: CardPlacement::InBatch,
                query: &CardQuery::default(),
            },
            footer,
        )
    };
    let signable =
        cards.iter().filter(can_decide).filter(|(card, _)| card.why_cannot_batch.is_none());
    let shown: Vec<_> = signable.map(|(card, _)| card.approval_form.shown).collect();
    let ids: Vec<_> = cards.iter().map(|(card, _)| card.id.to_string()).collect();
    let next_page = url_with_query(
        "/review",
        &elements::query_string(ids.iter().map(|id| ("action", id.as_str()))),
    );
    let footer = match shown.len() as u64 {
        0 => view! { <span>"None of these actions can be signed together."</span> <a class="button" href="/">"Go to the queue"</a> }.into_any(),
        count => {
            let label = format!("Approve {} once", format_count(count, "action"));
            view! {
                <span class="note">"Your passkey signs a statement that lists each envelope."</span>
                <PasskeyButton purpose=PromptPurpose::ApproveAll(shown) label next_page />
            }
            .into_any()
        }
    };
    view! {
        <main class="column">
            <h1>{format!("Review {} together", format_count(cards.len() as u64, "action"))}</h1>
            {cards.iter().enumerate().map(render_card).collect_view()}
            <div class="panel line-up end">{footer}</div>
        </main>
    }
    .into_any()
}
