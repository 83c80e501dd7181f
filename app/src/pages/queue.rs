use countersign_types::view::{Card, Standing, Update};
use leptos::prelude::*;

use super::{Pages, card};
use crate::islands::{NothingOpen, QueueList};

pub fn page(
    update: &Update,
    open: Option<&(Card, Standing)>,
    is_about_card: bool,
    pages: &Pages,
    search: String,
) -> AnyView {
    let (queue, now, id) = (update.queue.clone(), update.now, open.map(|(card, _)| card.id));
    let beside = match open {
        Some((card, standing)) => card::card(card, standing, now, is_about_card, pages),
        None => view! { <section class="panel empty"><NothingOpen /></section> }.into_any(),
    };
    view! {
        <main class="split" class:about-card=is_about_card>
            <section class="panel queue" aria-label="Queue">
                {heading(!is_about_card, "Waiting for a decision".into_any())}
                <form role="search" action="/">
                    <input type="search" name="q" value=pages.q.clone() aria-label="Search the queue" placeholder="Search, or role:NAME run:NAME" />
                </form>
                <QueueList queue open=id search now />
                <p class="note keys">"j and k move · Enter opens · / searches"</p>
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
