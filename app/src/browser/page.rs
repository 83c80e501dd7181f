//! Fetches the open page again.

use leptos::prelude::window;
use wasm_bindgen::JsCast;
use wasm_bindgen_futures::JsFuture;
use web_sys::Response;

/// Returns the page's HTML as the server renders it now. If the session has ended, the page is also
/// reloaded, which sends the browser to sign in.
pub async fn fetch() -> Option<String> {
    let location = window().location();
    let response = JsFuture::from(window().fetch_with_str(&location.href().ok()?)).await.ok()?;
    let response = response.unchecked_into::<Response>();
    if response.redirected() {
        location.reload().ok()?;
    }
    JsFuture::from(response.text().ok()?).await.ok()?.as_string()
}
