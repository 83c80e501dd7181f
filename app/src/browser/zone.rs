use js_sys::{Array, Intl, Object, Reflect};
use leptos::prelude::document;
use wasm_bindgen::JsCast;
use web_sys::HtmlDocument;

use crate::ZONE_COOKIE;

/// The server counts hours and days, so it must know whose they are.
pub fn tell() {
    let options = Intl::DateTimeFormat::new(&Array::new(), &Object::new()).resolved_options();
    if let Some(zone) =
        Reflect::get(&options, &"timeZone".into()).ok().and_then(|it| it.as_string())
    {
        let cookie = format!("{ZONE_COOKIE}={zone}; path=/; samesite=lax; max-age=31536000");
        drop(document().unchecked_into::<HtmlDocument>().set_cookie(&cookie));
    }
}
