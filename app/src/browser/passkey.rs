//! The browser's passkey prompt.
//!
//! Options and credentials are converted here, field by field. Older browsers lack WebAuthn's own JSON
//! methods, and so do the credentials that password managers' extensions return.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_types::team::Handout;
use countersign_types::view::Intent;
use js_sys::{Array, JSON, Object, Promise, Reflect, Uint8Array};
use serde_json::{Map, Value, json};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::console::{begin_prompt, explain, finish_prompt};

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

/// One passkey prompt, from the gate's challenge to its acceptance of the answer.
pub async fn prompt(intent: Intent) -> Result<Option<Handout>, String> {
    if !member(&js_sys::global(), "PublicKeyCredential").is_truthy() {
        return Err("this browser cannot use passkeys; update it, or use another".to_owned());
    }
    let creates = matches!(intent, Intent::Enrol { .. });
    let options = begin_prompt(intent).await.map_err(explain)?;
    let credential = ask_authenticator(&options, creates).await.map_err(describe)?;
    finish_prompt(credential).await.map_err(explain)
}

async fn ask_authenticator(options: &str, creates: bool) -> Result<String, JsValue> {
    let request = Object::new();
    Reflect::set(&request, &"publicKey".into(), &decode_options(options)?)?;
    let credential =
        JsFuture::from(if creates { create(&request)? } else { get(&request)? }).await?;
    encode_credential(&credential, if creates { REGISTRATION_FIELDS } else { ASSERTION_FIELDS })
}

/// Returns `undefined` if `object` has no such member, or is no object.
fn member(object: &JsValue, name: &str) -> JsValue {
    Reflect::get(object, &name.into()).unwrap_or(JsValue::UNDEFINED)
}

/// Parses the gate's options, and turns their base64url fields into bytes.
fn decode_options(json: &str) -> Result<JsValue, JsValue> {
    let decode = |object: &JsValue, name: &str| {
        let Some(text) = member(object, name).as_string() else { return Ok(()) };
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|error| error.to_string())?;
        Reflect::set(object, &name.into(), &Uint8Array::from(bytes.as_slice()).buffer()).map(drop)
    };
    let options = JSON::parse(json)?;
    decode(&options, "challenge")?;
    decode(&member(&options, "user"), "id")?;
    for list in ["excludeCredentials", "allowCredentials"] {
        if let Some(credentials) = member(&options, list).dyn_ref::<Array>() {
            credentials.iter().try_for_each(|credential| decode(&credential, "id"))?;
        }
    }
    Ok(options)
}

/// Returns the credential as JSON, with these `fields` of its response.
fn encode_credential(credential: &JsValue, fields: &[&str]) -> Result<String, JsValue> {
    let encode = |object: &JsValue, name: &str| {
        let buffer = Some(member(object, name)).filter(JsValue::is_object)?;
        Some(BASE64_URL_SAFE_NO_PAD.encode(Uint8Array::new(&buffer).to_vec()))
    };
    let id = encode(credential, "rawId").ok_or("the browser returned no passkey")?;
    let response = member(credential, "response");
    let field = |name: &&str| Some(((*name).to_owned(), Value::from(encode(&response, name)?)));
    let response: Map<_, _> = fields.iter().filter_map(field).collect();
    Ok(json!({ "id": id, "rawId": id, "type": "public-key", "response": response }).to_string())
}

fn describe(error: JsValue) -> String {
    match member(&error, "name").as_string().as_deref() {
        Some("NotAllowedError" | "AbortError") => {
            "the passkey prompt was closed, so nothing was signed".into()
        }
        Some("InvalidStateError") => {
            "this device already has your passkey; use another, or sign in".into()
        }
        _ => {
            let cause = member(&error, "message").as_string().or(error.as_string());
            format!(
                "the passkey prompt failed: {}",
                cause.as_deref().unwrap_or("no cause was given")
            )
        }
    }
}
