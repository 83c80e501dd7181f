//! Keys that move about the queue. None of them decides anything.

use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::HtmlElement;

pub fn listen() {
    window_event_listener(ev::keydown, |event| {
        let is_typing = document()
            .active_element()
            .is_some_and(|it| it.matches("input[type=text], input[type=search]") == Ok(true));
        if is_typing || event.ctrl_key() || event.meta_key() || event.alt_key() {
            return;
        }
        let from = if find(".queue a:focus").is_some() { "a:focus" } else { "a[aria-current]" };
        let target = match event.key().as_str() {
            "j" => find(&format!(".queue li:has({from}) ~ li a[href]"))
                .or_else(|| find(".queue li a[href]")),
            "k" => find(&format!(".queue li:has(+ li {from}) a[href]")),
            "/" => find(".queue input"),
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
