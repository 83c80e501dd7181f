//! The open page, as the server would draw it now.

use leptos::prelude::window;
use wasm_bindgen::JsCast;
use wasm_bindgen_futures::JsFuture;
use web_sys::Response;

/// If the session has ended, the browser goes to sign in.
pub async fn fetch() -> Option<String> {
    let location = window().location();
    let response = JsFuture::from(window().fetch_with_str(&location.href().ok()?)).await.ok()?;
    let response = response.unchecked_into::<Response>();
    if response.redirected() {
        location.reload().ok()?;
    }
    JsFuture::from(response.text().ok()?).await.ok()?.as_string()
}
