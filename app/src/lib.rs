//! The web app. The server renders every page; only the islands also run in the browser, as WASM.

// The type of a Leptos view describes the whole view, so it nests deeply.
#![recursion_limit = "256"]

pub mod backend;
mod browser;
mod islands;
#[cfg(feature = "ssr")]
pub mod pages;
mod widgets;

/// The name of the cookie that holds the browser's time zone.
pub const TIME_ZONE_COOKIE: &str = "countersign-zone";

/// Starts the page's islands. This is the entry point of the WASM module.
#[cfg(feature = "hydrate")]
#[wasm_bindgen::prelude::wasm_bindgen]
pub fn hydrate() {
    browser::time_zone::save_to_cookie();
    leptos::mount::hydrate_islands();
}
