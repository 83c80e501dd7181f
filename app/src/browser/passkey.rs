use countersign_types::team::Handout;
use countersign_types::view::Intent;
use js_sys::{JSON, Object, Promise, Reflect};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::console::{begin_prompt, explain, finish_prompt};

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(catch, js_namespace = PublicKeyCredential, js_name = parseCreationOptionsFromJSON)]
    fn creation_options(json: &JsValue) -> Result<JsValue, JsValue>;
    #[wasm_bindgen(catch, js_namespace = PublicKeyCredential, js_name = parseRequestOptionsFromJSON)]
    fn request_options(json: &JsValue) -> Result<JsValue, JsValue>;
    #[wasm_bindgen(catch, js_namespace = ["navigator", "credentials"])]
    fn create(options: &Object) -> Result<Promise, JsValue>;
    #[wasm_bindgen(catch, js_namespace = ["navigator", "credentials"])]
    fn get(options: &Object) -> Result<Promise, JsValue>;
}

/// One passkey prompt, from the gate's challenge to its acceptance of the answer.
pub async fn prompt(intent: Intent) -> Result<Option<Handout>, String> {
    let creates = matches!(intent, Intent::Enrol { .. });
    let options = begin_prompt(intent).await.map_err(explain)?;
    let credential = ask_authenticator(&options, creates).await.map_err(describe)?;
    finish_prompt(credential).await.map_err(explain)
}

async fn ask_authenticator(options: &str, creates: bool) -> Result<String, JsValue> {
    let json = JSON::parse(options)?;
    let public_key = if creates { creation_options(&json)? } else { request_options(&json)? };
    let options = Object::new();
    Reflect::set(&options, &"publicKey".into(), &public_key)?;
    let credential =
        JsFuture::from(if creates { create(&options)? } else { get(&options)? }).await?;
    Ok(JSON::stringify(&credential)?.into())
}

fn describe(error: JsValue) -> String {
    let error: js_sys::Error = error.unchecked_into();
    match String::from(error.name()).as_str() {
        "NotAllowedError" | "AbortError" => {
            "the passkey prompt was closed, so nothing was signed".into()
        }
        "InvalidStateError" => {
            "this device already has your passkey; use another, or sign in".into()
        }
        "ReferenceError" | "TypeError" => "this browser cannot use passkeys; update it".into(),
        _ => error.message().into(),
    }
}
