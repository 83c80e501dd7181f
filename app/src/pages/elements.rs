//! Form controls, tables and other elements that several pages use.

use countersign_types::format::format_duration;
use countersign_types::team::AdminCommand;
use countersign_types::view::PromptPurpose;
use countersign_types::{Status, Timestamp};
use form_urlencoded::Serializer;
use leptos::prelude::*;

use crate::islands::PasskeyButton;
use crate::widgets::{status_label, text};

/// Encodes `pairs` as a query string, leaving out those with an empty value.
pub fn query_string<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    Serializer::new(String::new())
        .extend_pairs(pairs.into_iter().filter(|(_, value)| !value.is_empty()))
        .finish()
}

pub fn format_age(time: Timestamp, now: Timestamp) -> String {
    format!("{} ago", format_duration(time.until(now)))
}

pub fn status_badge(status: Status) -> AnyView {
    view! { <span class=format!("status {status}")>{status_label(status)}</span> }.into_any()
}

/// Renders `sentence` with the parts between backticks as code. The policy's messages quote names
/// that way.
pub fn text_with_code(sentence: &str) -> AnyView {
    let render = |(index, piece)| match index % 2 {
        0 => text(piece),
        _ => view! { <code>{text(piece)}</code> }.into_any(),
    };
    sentence.split('`').enumerate().map(render).collect_view().into_any()
}

/// Renders a button that signs `command` with a passkey, and then reloads `page`. If `about` is
/// empty, the button is styled as its form's primary button.
pub fn command_button(command: AdminCommand, label: &str, about: &str, page: &str) -> AnyView {
    let [label, about, next_page] = [label, about, page].map(str::to_owned);
    view! { <PasskeyButton purpose=PromptPurpose::AdminCommand(command) label about next_page /> }
        .into_any()
}

pub fn text_input(label: &'static str, name: &str, value: &str, is_required: bool) -> AnyView {
    let [name, value] = [name, value].map(str::to_owned);
    view! { <label>{label} <input type="text" name=name value=value required=is_required autocomplete="off" /></label> }.into_any()
}

/// Renders a labelled drop-down list. Each option is a value and its label.
pub fn select<'a>(
    label: &'static str,
    name: &str,
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
    chosen: &str,
) -> AnyView {
    let option = |(value, caption): (&str, &str)| {
        view! { <option value=value.to_owned() selected=value == chosen>{caption.to_owned()}</option> }
    };
    view! { <label>{label} <select name=name.to_owned()>{options.into_iter().map(option).collect_view()}</select></label> }.into_any()
}

pub fn hidden_input(name: &str, value: &str) -> AnyView {
    view! { <input type="hidden" name=name.to_owned() value=value.to_owned() /> }.into_any()
}

pub fn textarea(name: &str, id: Option<&'static str>, value: &str, rows: usize) -> AnyView {
    // Leptos does not escape the contents of a `<textarea>`, so escape them here. The added line
    // feed is there because a browser drops the first one.
    let markup = format!("\n{}", value.replace('&', "&amp;").replace('<', "&lt;"));
    view! { <textarea name=name.to_owned() id=id rows=rows spellcheck="false" inner_html=markup></textarea> }.into_any()
}

/// Renders a table that scrolls sideways within its own box if it is too wide.
pub fn table(
    name: &'static str,
    headings: impl IntoIterator<Item = AnyView>,
    rows: impl IntoIterator<Item = AnyView>,
) -> AnyView {
    let headings =
        headings.into_iter().map(|heading| view! { <th scope="col">{heading}</th> }).collect_view();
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
