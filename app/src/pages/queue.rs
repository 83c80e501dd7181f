//! The queue, with the card of the open action beside it.

use countersign_types::view::{Card, CardStatus, LiveUpdate};
use leptos::prelude::*;

use super::CardQuery;
use super::card::{self, CardContext, CardPlacement};
use super::elements::hidden_input;
use crate::islands::{DecisionPanel, EmptyCard, QueueList};
use crate::widgets::url_with_query;

pub fn page(
    update: &LiveUpdate,
    open: Option<&(Card, CardStatus)>,
    is_about_card: bool,
    query: &CardQuery,
) -> AnyView {
    let queue = update.queue.clone();
    let now = update.now;
    let open_id = open.map(|(card, _)| card.id);
    let placement = if is_about_card { CardPlacement::Main } else { CardPlacement::BesideQueue };
    let beside = match open {
        Some((card, card_status)) => {
            let form = card.approval_form.clone();
            let initial = card_status.clone();
            let id = card.id;
            let decision = view! { <DecisionPanel id form card_status=initial /> }.into_any();
            card::card(card, card_status, CardContext { now, placement, query }, decision)
        }
        None => view! { <section class="panel empty"><EmptyCard /></section> }.into_any(),
    };
    let toggle_grouping_url =
        url_with_query("/", &CardQuery { grouped: !query.grouped, ..query.clone() }.shared_query());
    let hidden_flags = [("grouped", query.grouped), ("split", query.split)]
        .into_iter()
        .filter(|(_, is_set)| *is_set);
    let search = query.shared_query();
    let is_grouped = query.grouped;
    view! {
        <main class="split" class:about-card=is_about_card>
            <section class="panel queue" aria-label="Queue">
                <header>
                    {heading(!is_about_card, "Waiting for a decision".into_any())}
                    <a href=toggle_grouping_url>{if is_grouped { "List by time" } else { "Group by run" }}</a>
                </header>
                <form role="search" action="/">
                    <input type="search" name="q" value=query.q.clone() aria-label="Search the queue" placeholder="Search, or role:NAME run:NAME" />
                    {hidden_flags.map(|(name, _)| hidden_input(name, "true")).collect_view()}
                </form>
                <QueueList queue open=open_id search is_grouped now />
                <p class="note keys">"j and k move · Enter opens · / searches · x selects · r reviews the selected"</p>
            </section>
            {beside}
        </main>
    }
    .into_any()
}

/// Renders an `h1` if `is_main`, and otherwise an `h2`. A page has exactly one `h1`, for the thing
/// that its URL names.
pub fn heading(is_main: bool, content: AnyView) -> AnyView {
    if is_main {
        view! { <h1 class="title">{content}</h1> }.into_any()
    } else {
        view! { <h2 class="title">{content}</h2> }.into_any()
    }
}
