//! The browser's passkey prompt.
//!
//! Options and credentials are converted here, field by field. Older browsers lack WebAuthn's own JSON
//! methods, and so do the credentials that password managers' extensions return.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_types::team::OneTimeSecret;
use countersign_types::view::PromptPurpose;
use js_sys::{Array, JSON, Object, Promise, Reflect, Uint8Array};
use serde_json::{Map, Value, json};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::backend::{begin_prompt, error_message, finish_prompt};

const REGISTRATION_FIELDS: &[&str] = &["clientDataJSON", "attestationObject"];
const ASSERTION_FIELDS: &[&str] =
    &["clientDataJSON", "authenticatorData", "signature", "userHandle"];

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(catch, js_namespace = ["navigator", "credentials"])]
    fn create(options: &Object) -> Result<Promise, JsValue>;
    #[wasm_bindgen(catch, js_namespace = ["navigator", "credentials"])]
    fn get(options: &Object) -> Result<Promise, JsValue>;
}

/// Runs one passkey prompt: fetches the gate's challenge, asks the authenticator, and sends its
/// response to the gate. An error is a message to show.
pub async fn run_prompt(purpose: PromptPurpose) -> Result<Option<OneTimeSecret>, String> {
    if !get_property(&js_sys::global(), "PublicKeyCredential").is_truthy() {
        return Err("this browser cannot use passkeys; update it, or use another".to_owned());
    }
    let is_registration = matches!(purpose, PromptPurpose::Enrol { .. });
    let options = begin_prompt(purpose).await.map_err(error_message)?;
    let credential = ask_authenticator(&options, is_registration).await.map_err(describe_error)?;
    finish_prompt(credential).await.map_err(error_message)
}

/// Asks the browser to create a passkey or to sign with one. Returns the credential as JSON.
async fn ask_authenticator(options: &str, is_registration: bool) -> Result<String, JsValue> {
    let request = Object::new();
    Reflect::set(&request, &"publicKey".into(), &decode_options(options)?)?;
    let credential =
        JsFuture::from(if is_registration { create(&request)? } else { get(&request)? }).await?;
    encode_credential(
        &credential,
        if is_registration { REGISTRATION_FIELDS } else { ASSERTION_FIELDS },
    )
}

/// Returns a property of `object`, or `undefined` if it has no such property or is not an object.
fn get_property(object: &JsValue, name: &str) -> JsValue {
    Reflect::get(object, &name.into()).unwrap_or(JsValue::UNDEFINED)
}

/// Parses the gate's options, and turns their base64url fields into bytes.
fn decode_options(json: &str) -> Result<JsValue, JsValue> {
    let decode = |object: &JsValue, name: &str| {
        let Some(text) = get_property(object, name).as_string() else { return Ok(()) };
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|error| error.to_string())?;
        Reflect::set(object, &name.into(), &Uint8Array::from(bytes.as_slice()).buffer()).map(drop)
    };
    let options = JSON::parse(json)?;
    decode(&options, "challenge")?;
    decode(&get_property(&options, "user"), "id")?;
    for list in ["excludeCredentials", "allowCredentials"] {
        if let Some(credentials) = get_property(&options, list).dyn_ref::<Array>() {
            credentials.iter().try_for_each(|credential| decode(&credential, "id"))?;
        }
    }
    Ok(options)
}

/// Returns the credential as JSON, with these `fields` of its response.
fn encode_credential(credential: &JsValue, fields: &[&str]) -> Result<String, JsValue> {
    let encode = |object: &JsValue, name: &str| {
        let buffer = Some(get_property(object, name)).filter(JsValue::is_object)?;
        Some(BASE64_URL_SAFE_NO_PAD.encode(Uint8Array::new(&buffer).to_vec()))
    };
    let id = encode(credential, "rawId").ok_or("the browser returned no passkey")?;
    let response = get_property(credential, "response");
    let field = |name: &&str| Some(((*name).to_owned(), Value::from(encode(&response, name)?)));
    let response: Map<_, _> = fields.iter().filter_map(field).collect();
    Ok(json!({ "id": id, "rawId": id, "type": "public-key", "response": response }).to_string())
}

/// Returns the message to show for an error from the browser's passkey API.
fn describe_error(error: JsValue) -> String {
    match get_property(&error, "name").as_string().as_deref() {
        Some("NotAllowedError" | "AbortError") => {
            "the passkey prompt was closed, so nothing was signed".into()
        }
        Some("InvalidStateError") => {
            "this device already has your passkey; use another, or sign in".into()
        }
        _ => {
            let cause = get_property(&error, "message").as_string().or(error.as_string());
            format!(
                "the passkey prompt failed: {}",
                cause.as_deref().unwrap_or("no cause was given")
            )
        }
    }
}
