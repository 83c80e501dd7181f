//! The layout that every page shares: the HTML head, the navigation bar and the banners.

use countersign_types::escape::escape_hidden;
use countersign_types::view::{PageContext, Person};
use leptos::nonce::use_nonce;
use leptos::prelude::*;

use super::{
    Page, PageContent, action_history, agents, audit, denies, edit, grants, people, policy, queue,
    review, standalone,
};
use crate::islands::QueueCount;
use crate::widgets::text;

const NAVIGATION_LINKS: [(&str, &str); 6] = [
    ("/denies", "Denies"),
    ("/audit", "Audit"),
    ("/grants", "Grants"),
    ("/policy", "Policy"),
    ("/agents", "Agents"),
    ("/people", "People"),
];

/// A script that makes Leptos start the islands as soon as the page is parsed.
///
/// Where `requestIdleCallback` exists, Leptos waits for it without a time limit. Chromium sometimes
/// never calls back, which would leave every button on the page disabled.
const START_WITHOUT_WAITING: &str = "delete window.requestIdleCallback";

/// Renders `page` as a whole HTML document. `options` says where the assets are.
pub fn document(page: &Page, options: &LeptosOptions) -> AnyView {
    let asset =
        |extension: &str| format!("/{}/{}.{extension}", options.site_pkg_dir, options.output_name);
    // Build this before any island, because it tells Leptos that the rest of the page is not
    // interactive.
    let scripts = view! { <HydrationScripts options=options.clone() islands=true /> }.into_any();
    let mut top = None;
    let mut banners = None;
    let (title, body) = match page {
        Page::SignedIn(context, content) => {
            let (title, current_path, body) = render_content(context, content);
            let banner = |(message, href): &(String, &'static str)| view! { <p class="caution">{text(message)} " " <a href=*href>"View"</a></p> };
            top = Some(
                (navigation(current_path, context.waiting), account(&context.viewer)).into_any(),
            );
            let all = context.banners.iter().map(banner).collect_view();
            banners = (!context.banners.is_empty())
                .then(|| view! { <aside class="banners" aria-label="Notices">{all}</aside> });
            (title, body)
        }
        Page::SignIn { then } => ("Sign in".into(), standalone::sign_in(then)),
        Page::Enrol { invitee, is_recovery, secret } => {
            ("Create a passkey".into(), standalone::enrol(invitee, *is_recovery, secret))
        }
        Page::Unconfirmed { viewer } => {
            top = Some(account(viewer));
            ("Almost there".into(), standalone::unconfirmed())
        }
        Page::Error { title, message } => (title.clone(), standalone::error_page(title, message)),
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
                <script nonce=use_nonce()>{START_WITHOUT_WAITING}</script>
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

/// Returns the page's title, the path of the navigation link to mark as current, and the page's
/// body.
fn render_content(context: &PageContext, content: &PageContent) -> (String, &'static str, AnyView) {
    let viewer = &context.viewer;
    let (title, current_path, body) = match content {
        PageContent::Queue { update, card, is_about_card, query } => {
            let title =
                card.as_ref().filter(|_| *is_about_card).map(|card| escape_hidden(&card.0.title));
            let body = queue::page(update, card.as_deref(), *is_about_card, query);
            return (title.unwrap_or("Queue".into()), "/", body);
        }
        PageContent::Review(cards) => ("Review together", "/", review::page(context, cards)),
        PageContent::Edit(form) => ("Edit the arguments", "/", edit::page(form)),
        PageContent::Denies(data) => ("Denies by role", "/denies", denies::page(data)),
        PageContent::Audit(data) => ("Audit", "/audit", audit::page(data)),
        PageContent::ActionHistory(history) => {
            ("An action's record", "/audit", action_history::page(history))
        }
        PageContent::Policy(editor) => ("Policy", "/policy", policy::page(context, editor)),
        PageContent::Grants(grants) => ("Grants", "/grants", grants::page(viewer, grants)),
        PageContent::People(rows) => ("People", "/people", people::page(context, rows)),
        PageContent::Agents(data) => ("Agents", "/agents", agents::page(viewer, data)),
    };
    (title.to_owned(), current_path, body)
}

fn navigation(current_path: &str, waiting: u64) -> AnyView {
    let current = |path: &str| (path == current_path).then_some("page");
    let link = |(path, name): (&'static str, &'static str)| view! { <a href=path aria-current=current(path)>{name}</a> };
    view! {
        <nav aria-label="Pages">
            <a href="/" aria-current=current("/")>"Queue " <QueueCount total=waiting /></a>
            {NAVIGATION_LINKS.map(link)}
        </nav>
    }
    .into_any()
}

/// Renders who is signed in, and the button to sign out.
fn account(viewer: &Person) -> AnyView {
    view! {
        <form class="account" method="post" action="/logout">
            <span>{text(&format!("{} · {} · {}", viewer.name, viewer.role, viewer.tenant))}</span>
            <button class="quiet">"Sign out"</button>
        </form>
    }
    .into_any()
}
