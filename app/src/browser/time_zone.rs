//! Tells the server the browser's time zone.

use js_sys::{Array, Intl, Object, Reflect};
use leptos::prelude::document;
use wasm_bindgen::JsCast;
use web_sys::HtmlDocument;

use crate::TIME_ZONE_COOKIE;

/// Saves the browser's time zone in a cookie. The server needs the zone to group events by local
/// hours and days.
pub fn save_to_cookie() {
    let options = Intl::DateTimeFormat::new(&Array::new(), &Object::new()).resolved_options();
    if let Some(zone) =
        Reflect::get(&options, &"timeZone".into()).ok().and_then(|value| value.as_string())
    {
        let cookie = format!("{TIME_ZONE_COOKIE}={zone}; path=/; samesite=lax; max-age=31536000");
        drop(document().unchecked_into::<HtmlDocument>().set_cookie(&cookie));
    }
}
