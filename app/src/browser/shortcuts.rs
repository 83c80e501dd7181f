//! Keyboard shortcuts for moving through the queue. No shortcut approves or rejects an action.

use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::HtmlElement;

/// Installs the shortcuts for the life of the page. They are ignored while a text field has the
/// focus.
pub fn install() {
    window_event_listener(ev::keydown, |event| {
        let is_typing = find_element(":is(input[type=text], input[type=search]):focus").is_some();
        if is_typing || event.ctrl_key() || event.meta_key() || event.alt_key() {
            return;
        }
        let current_row =
            if find_element(".queue li :focus").is_some() { ":focus" } else { "[aria-current]" };
        let target = match event.key().as_str() {
            "j" => find_element(&format!(".queue li:has({current_row}) ~ li .item[href]"))
                .or_else(|| find_element(".item[href]")),
            "k" => find_element(&format!(
                ".queue li:nth-last-child(1 of :has(.item[href]):has(~ li {current_row})) .item"
            )),
            "x" => find_element(&format!(".queue li:has({current_row}) input"))
                .inspect(|checkbox| checkbox.click()),
            "r" => find_element(".queue form:has(:checked) .together button")
                .inspect(|button| button.click()),
            "/" => find_element(".queue input[type=search]"),
            _ => None,
        };
        if target.is_some_and(|element| element.focus().is_ok()) {
            event.prevent_default();
        }
    });
}

fn find_element(selector: &str) -> Option<HtmlElement> {
    document().query_selector(selector).ok()??.dyn_into().ok()
}
