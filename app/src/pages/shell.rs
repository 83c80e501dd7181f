//! What every page has around it.

use countersign_types::escape::visible;
use countersign_types::view::{Frame, Person};
use leptos::prelude::*;

use super::{
    Content, Page, agents, denies, edit, entry, grants, people, policy, queue, review, story, trail,
};
use crate::islands::QueueCount;
use crate::marks::text;

const PAGES: [(&str, &str); 6] = [
    ("/denies", "Denies"),
    ("/audit", "Audit"),
    ("/grants", "Grants"),
    ("/policy", "Policy"),
    ("/agents", "Agents"),
    ("/people", "People"),
];

/// `options` says where the assets are.
pub fn document(page: &Page, options: &LeptosOptions) -> AnyView {
    let asset =
        |extension: &str| format!("/{}/{}.{extension}", options.site_pkg_dir, options.output_name);
    // Before any island is built, since it tells Leptos that the rest of the page is inert.
    let scripts = view! { <HydrationScripts options=options.clone() islands=true /> }.into_any();
    let (mut top, mut banners) = (None, None);
    let (title, body) = match page {
        Page::Inside(frame, content) => {
            let (title, here, body) = inside(frame, content);
            let banner = |(words, href): &(String, &'static str)| view! { <p class="caution">{text(words)} " " <a href=*href>"Look"</a></p> };
            top = Some((navigation(here, frame.waiting), account(&frame.viewer)).into_any());
            let all = frame.banners.iter().map(banner).collect_view();
            banners = (!frame.banners.is_empty())
                .then(|| view! { <aside class="banners" aria-label="Notices">{all}</aside> });
            (title, body)
        }
        Page::SignIn { then } => ("Sign in".into(), entry::sign_in(then)),
        Page::Enrol { invitee, is_recovery, secret } => {
            ("Create a passkey".into(), entry::enrol(invitee, *is_recovery, secret))
        }
        Page::Unconfirmed { viewer } => {
            top = Some(account(viewer));
            ("Almost there".into(), entry::unconfirmed())
        }
        Page::Problem { title, message } => (title.clone(), entry::problem(title, message)),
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
                    {top}
                </header>
                {banners}
                {body}
            </body>
        </html>
    }
    .into_any()
}

/// Its title, the page in the bar that it belongs to, and its body.
fn inside(frame: &Frame, content: &Content) -> (String, &'static str, AnyView) {
    let viewer = &frame.viewer;
    let (title, here, body) = match content {
        Content::Queue { update, card, is_about_card, pages } => {
            let title = card.as_ref().filter(|_| *is_about_card).map(|card| visible(&card.0.title));
            let body = queue::page(update, card.as_deref(), *is_about_card, pages);
            return (title.unwrap_or("Queue".into()), "/", body);
        }
        Content::Review(cards) => ("Review together", "/", review::page(frame, cards)),
        Content::Edit(editing) => ("Edit the arguments", "/", edit::page(editing)),
        Content::Denies(it) => ("Denies by role", "/denies", denies::page(it)),
        Content::Trail(it) => ("Audit", "/audit", trail::page(it)),
        Content::Story(it) => ("An action's record", "/audit", story::page(it)),
        Content::Policy(bench) => ("Policy", "/policy", policy::page(frame, bench)),
        Content::Grants(grants) => ("Grants", "/grants", grants::page(viewer, grants)),
        Content::People(members) => ("People", "/people", people::page(frame, members)),
        Content::Agents(fleet) => ("Agents", "/agents", agents::page(viewer, fleet)),
    };
    (title.to_owned(), here, body)
}

fn navigation(here: &str, waiting: u64) -> AnyView {
    let current = |path: &str| (path == here).then_some("page");
    let link = |(path, name): (&'static str, &'static str)| view! { <a href=path aria-current=current(path)>{name}</a> };
    view! {
        <nav aria-label="Pages">
            <a href="/" aria-current=current("/")>"Queue " <QueueCount total=waiting /></a>
            {PAGES.map(link)}
        </nav>
    }
    .into_any()
}

fn account(viewer: &Person) -> AnyView {
    view! {
        <form class="account" method="post" action="/logout">
            <span>{text(&format!("{} · {} · {}", viewer.name, viewer.role, viewer.tenant))}</span>
            <button class="quiet">"Sign out"</button>
        </form>
    }
    .into_any()
}
