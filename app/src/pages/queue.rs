use countersign_types::view::{Card, Standing, Update};
use leptos::prelude::*;

use super::Pages;
use super::card::{self, Setting};
use super::parts::hidden;
use crate::islands::{Decision, NothingOpen, QueueList};
use crate::marks::address;

pub fn page(
    update: &Update,
    open: Option<&(Card, Standing)>,
    is_about_card: bool,
    pages: &Pages,
) -> AnyView {
    let (queue, now, id) = (update.queue.clone(), update.now, open.map(|(card, _)| card.id));
    let setting = if is_about_card { Setting::Subject } else { Setting::BesideQueue };
    let beside = match open {
        Some((card, standing)) => {
            let (id, answering, drawn) = (card.id, card.answering.clone(), standing.clone());
            let decision = view! { <Decision id answering standing=drawn /> }.into_any();
            card::card(card, standing, now, (setting, pages), decision)
        }
        None => view! { <section class="panel empty"><NothingOpen /></section> }.into_any(),
    };
    let regrouped = address("/", &Pages { grouped: !pages.grouped, ..pages.clone() }.carried());
    let kept = [("grouped", pages.grouped), ("split", pages.split)]
        .into_iter()
        .filter(|(_, is_set)| *is_set);
    let (search, is_grouped) = (pages.carried(), pages.grouped);
    view! {
        <main class="split" class:about-card=is_about_card>
            <section class="panel queue" aria-label="Queue">
                <header>
                    {heading(!is_about_card, "Waiting for a decision".into_any())}
                    <a href=regrouped>{if is_grouped { "List by time" } else { "Group by run" }}</a>
                </header>
                <form role="search" action="/">
                    <input type="search" name="q" value=pages.q.clone() aria-label="Search the queue" placeholder="Search, or role:NAME run:NAME" />
                    {kept.map(|(name, _)| hidden(name, "true")).collect_view()}
                </form>
                <QueueList queue open=id search is_grouped now />
                <p class="note keys">"j and k move · Enter opens · / searches · x selects · r reviews the selected"</p>
            </section>
            {beside}
        </main>
    }
    .into_any()
}

/// A page has one `h1`: the heading of what its address names.
pub fn heading(is_main: bool, content: AnyView) -> AnyView {
    match is_main {
        true => view! { <h1 class="title">{content}</h1> }.into_any(),
        false => view! { <h2 class="title">{content}</h2> }.into_any(),
    }
}
