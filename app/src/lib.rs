//! The pages. The server draws them; only the islands also run in the browser, as WASM.

// Leptos spells a whole view out in its type.
#![recursion_limit = "256"]

mod browser;
pub mod console;
mod islands;
mod marks;
#[cfg(feature = "ssr")]
pub mod pages;

/// In it the browser tells its time zone.
pub const ZONE_COOKIE: &str = "countersign-zone";

#[cfg(feature = "hydrate")]
#[wasm_bindgen::prelude::wasm_bindgen]
pub fn hydrate() {
    browser::zone::tell();
    leptos::mount::hydrate_islands();
}
