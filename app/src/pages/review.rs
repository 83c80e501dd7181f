//! Several whole cards, and one prompt below them all.

use countersign_types::Status;
use countersign_types::view::{Card, Frame, Intent, Standing};
use countersign_types::words::counted;
use leptos::prelude::*;

use super::card::{self, Setting};
use super::{Pages, parts};
use crate::islands::{PasskeyButton, outcome};
use crate::marks::address;

fn is_open((_, standing): &&(Card, Standing)) -> bool {
    standing.status == Status::NeedsApproval && standing.barred.is_none()
}

pub fn page(frame: &Frame, cards: &[(Card, Standing)]) -> AnyView {
    let draw = |(number, pair): (usize, &(Card, Standing))| {
        let (card, standing) = pair;
        let alone = view! { <a href=format!("/actions/{}", card.id)>"Decide on it by itself"</a> };
        let footer = match &card.stands_alone {
            _ if !is_open(&pair) => outcome(standing, ().into_any()),
            Some(why) => view! { <p class="caution">{why.clone()} " " {alone}</p> }.into_any(),
            None => view! { <p class="note">{format!("{} of {}. ", number + 1, cards.len())} {alone}</p> }.into_any(),
        };
        card::card(card, standing, frame.now, (Setting::Among, &Pages::default()), footer)
    };
    let signable = cards.iter().filter(is_open).filter(|(card, _)| card.stands_alone.is_none());
    let shown: Vec<_> = signable.map(|(card, _)| card.answering.shown).collect();
    let ids: Vec<_> = cards.iter().map(|(card, _)| card.id.to_string()).collect();
    let then = address("/review", &parts::query(ids.iter().map(|id| ("action", id.as_str()))));
    let end = match shown.len() as u64 {
        0 => view! { <span>"Nothing here waits for you to sign together."</span> <a class="button" href="/">"Go to the queue"</a> }.into_any(),
        count => {
            let label = format!("Approve {} once", counted(count, "action"));
            view! {
                <span class="note">"Your passkey signs a statement that lists each envelope."</span>
                <PasskeyButton intent=Intent::ApproveAll(shown) label then />
            }
            .into_any()
        }
    };
    view! {
        <main class="column">
            <h1>{format!("Review {} together", counted(cards.len() as u64, "action"))}</h1>
            {cards.iter().enumerate().map(draw).collect_view()}
            <div class="panel line-up end">{end}</div>
        </main>
    }
    .into_any()
}
