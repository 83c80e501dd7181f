//! Keys that move about the queue. None of them decides anything.

use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::HtmlElement;

pub fn listen() {
    window_event_listener(ev::keydown, |event| {
        let is_typing = find(":is(input[type=text], input[type=search]):focus").is_some();
        if is_typing || event.ctrl_key() || event.meta_key() || event.alt_key() {
            return;
        }
        let from = if find(".queue li :focus").is_some() { ":focus" } else { "[aria-current]" };
        let target = match event.key().as_str() {
            "j" => find(&format!(".queue li:has({from}) ~ li .item[href]"))
                .or_else(|| find(".item[href]")),
            "k" => find(&format!(
                ".queue li:nth-last-child(1 of :has(.item[href]):has(~ li {from})) .item"
            )),
            "x" => find(&format!(".queue li:has({from}) input")).inspect(|it| it.click()),
            "r" => find(".queue form:has(:checked) .together button").inspect(|it| it.click()),
            "/" => find(".queue input[type=search]"),
            _ => None,
        };
        if target.is_some_and(|it| it.focus().is_ok()) {
            event.prevent_default();
        }
    });
}

fn find(selector: &str) -> Option<HtmlElement> {
    document().query_selector(selector).ok()??.dyn_into().ok()
}
