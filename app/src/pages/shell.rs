//! What every page has around it.

use countersign_types::escape::visible;
use countersign_types::view::Person;
use leptos::prelude::*;

use super::{Page, entry, grants, people, queue};
use crate::islands::QueueCount;
use crate::marks::text;

/// `options` says where the assets are.
pub fn document(page: &Page, options: &LeptosOptions) -> AnyView {
    let asset =
        |extension: &str| format!("/{}/{}.{extension}", options.site_pkg_dir, options.output_name);
    // Before any island is built, since it tells Leptos that the rest of the page is inert.
    let scripts = view! { <HydrationScripts options=options.clone() islands=true /> }.into_any();
    let (title, account, body) = match page {
        Page::Queue { viewer, update, card, is_about_card, pages, search } => {
            let title = card.as_ref().filter(|_| *is_about_card).map(|card| visible(&card.0.title));
            let body = queue::page(update, card.as_deref(), *is_about_card, pages, search.clone());
            (title.unwrap_or("Queue".into()), Some(account(viewer, "/", update.queue.total)), body)
        }
        Page::Grants { viewer, grants, waiting } => (
            "Grants".into(),
            Some(account(viewer, "/grants", *waiting)),
            grants::page(viewer, grants),
        ),
        Page::People { viewer, people, waiting } => (
            "People".into(),
            Some(account(viewer, "/people", *waiting)),
            people::page(viewer, people),
        ),
        Page::SignIn { then } => ("Sign in".into(), None, entry::sign_in(then)),
        Page::Enrol { invitee, secret } => {
            ("Create a passkey".into(), None, entry::enrol(invitee, secret))
        }
        Page::Unconfirmed { viewer } => {
            ("Almost there".into(), Some(account(viewer, "", 0)), entry::unconfirmed())
        }
        Page::Problem { title, message } => (title.clone(), None, entry::problem(title, message)),
    };
    view! {
        <!DOCTYPE html>
        <html lang="en">
            <head>
                <meta charset="utf-8" />
                <meta name="viewport" content="width=device-width, initial-scale=1" />
                <meta name="color-scheme" content="light dark" />
                <title>{format!("{title} · Countersign")}</title>
                <link rel="icon" href=asset("svg") />
                <link rel="stylesheet" href=asset("css") />
                {scripts}
            </head>
            <body>
                <header class="top">
                    <a class="brand" href="/">"Countersign"</a>
                    {account}
                </header>
                {body}
            </body>
        </html>
    }
    .into_any()
}

fn account(viewer: &Person, here: &str, waiting: u64) -> AnyView {
    let current = |path: &str| (path == here).then_some("page");
    let links = viewer.is_active().then(|| {
        view! {
            <nav aria-label="Pages">
                <a href="/" aria-current=current("/")>"Queue " <QueueCount total=waiting /></a>
                <a href="/grants" aria-current=current("/grants")>"Grants"</a>
                <a href="/people" aria-current=current("/people")>"People"</a>
            </nav>
        }
    });
    view! {
        {links}
        <form class="account" method="post" action="/logout">
            <span>{text(&format!("{} · {} · {}", viewer.name, viewer.role, viewer.tenant))}</span>
            <button class="quiet">"Sign out"</button>
        </form>
    }
    .into_any()
}
