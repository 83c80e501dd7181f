//! Pieces that several pages have.

use countersign_types::team::Directive;
use countersign_types::view::Intent;
use countersign_types::words::span;
use countersign_types::{Status, Timestamp};
use form_urlencoded::Serializer;
use leptos::prelude::*;

use crate::islands::PasskeyButton;
use crate::marks::{status_name, text};

/// Pairs with no value are left out.
pub fn query<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    Serializer::new(String::new())
        .extend_pairs(pairs.into_iter().filter(|(_, value)| !value.is_empty()))
        .finish()
}

pub fn ago(time: Timestamp, now: Timestamp) -> String {
    format!("{} ago", span(time.until(now)))
}

pub fn status(status: Status) -> AnyView {
    view! { <span class=format!("status {status}")>{status_name(status)}</span> }.into_any()
}

/// Rules put names in backticks.
pub fn with_code(sentence: &str) -> AnyView {
    let draw = |(index, piece)| match index % 2 {
        0 => text(piece),
        _ => view! { <code>{text(piece)}</code> }.into_any(),
    };
    sentence.split('`').enumerate().map(draw).collect_view().into_any()
}

/// A button that signs `directive`, and then shows `page` afresh. With no `about` it is the form's main one.
pub fn signing(directive: Directive, label: &str, about: &str, page: &str) -> AnyView {
    let [label, about, then] = [label, about, page].map(str::to_owned);
    view! { <PasskeyButton intent=Intent::Direct(directive) label about then /> }.into_any()
}

pub fn input(label: &'static str, name: &str, value: &str, is_required: bool) -> AnyView {
    let [name, value] = [name, value].map(str::to_owned);
    view! { <label>{label} <input type="text" name=name value=value required=is_required autocomplete="off" /></label> }.into_any()
}

/// Each option is a value and its words.
pub fn select<'a>(
    label: &'static str,
    name: &str,
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
    chosen: &str,
) -> AnyView {
    let option = |(value, words): (&str, &str)| {
        view! { <option value=value.to_owned() selected=value == chosen>{words.to_owned()}</option> }
    };
    view! { <label>{label} <select name=name.to_owned()>{options.into_iter().map(option).collect_view()}</select></label> }.into_any()
}

pub fn hidden(name: &str, value: &str) -> AnyView {
    view! { <input type="hidden" name=name.to_owned() value=value.to_owned() /> }.into_any()
}

pub fn textarea(name: &str, id: Option<&'static str>, value: &str, rows: usize) -> AnyView {
    // A browser drops the first line feed, and Leptos would escape nothing in this element.
    let markup = format!("\n{}", value.replace('&', "&amp;").replace('<', "&lt;"));
    view! { <textarea name=name.to_owned() id=id rows=rows spellcheck="false" inner_html=markup></textarea> }.into_any()
}

/// It scrolls in its own box where it is too wide.
pub fn table(
    name: &'static str,
    headings: impl IntoIterator<Item = AnyView>,
    rows: impl IntoIterator<Item = AnyView>,
) -> AnyView {
    let headings =
        headings.into_iter().map(|it| view! { <th scope="col">{it}</th> }).collect_view();
    view! {
        <div class="table" tabindex="0" role="group" aria-label=format!("{name}, which scrolls")>
            <table aria-label=name>
                <thead><tr>{headings}</tr></thead>
                <tbody>{rows.into_iter().collect_view()}</tbody>
            </table>
        </div>
    }
    .into_any()
}

pub fn panel(title: &str, content: impl IntoView + 'static) -> AnyView {
    view! { <section class="panel box"><h2>{title.to_owned()}</h2> {content}</section> }.into_any()
}
