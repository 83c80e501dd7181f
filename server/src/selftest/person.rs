//! A person at a scratch gate: a cookie, and a passkey that lives only in this process.

use anyhow::{Context, Result, anyhow};
use countersign_gate::{Answer, web};
use reqwest::header::{COOKIE, ORIGIN, SET_COOKIE};
use serde_json::{Value, json};
use url::Url;
use webauthn_authenticator_rs::WebauthnAuthenticator;
use webauthn_authenticator_rs::softpasskey::SoftPasskey;

/// It makes real signatures.
pub struct SoftKey {
    authenticator: SoftPasskey,
    id: Value,
}

impl Default for SoftKey {
    fn default() -> Self {
        Self { authenticator: SoftPasskey::new(true), id: Value::Null }
    }
}

impl SoftKey {
    pub fn create(&mut self, origin: &str, mut options: Value) -> Result<String> {
        // It keeps no resident keys.
        *options
            .pointer_mut("/authenticatorSelection/requireResidentKey")
            .context("these are no options for a passkey")? = false.into();
        let made = self.authenticator.do_registration(
            origin.parse()?,
            serde_json::from_value(json!({ "publicKey": options }))?,
        );
        let credential = made.map_err(|error| anyhow!("{error:?}"))?;
        self.id = credential.id.clone().into();
        Ok(serde_json::to_string(&credential)?)
    }

    /// Signs the challenge in `options`, whichever passkey they ask for.
    pub fn assert(&mut self, origin: &str, mut options: Value) -> Result<String> {
        let members = options.as_object_mut().context("these are no options for a passkey")?;
        members.insert(
            "allowCredentials".to_owned(),
            json!([{ "type": "public-key", "id": self.id }]),
        );
        let signed = self.authenticator.do_authentication(
            origin.parse()?,
            serde_json::from_value(json!({ "publicKey": options }))?,
        );
        Ok(serde_json::to_string(&signed.map_err(|error| anyhow!("{error:?}"))?)?)
    }
}

pub(super) struct Person {
    http: reqwest::Client,
    address: Url,
    origin: String,
    cookie: String,
    key: SoftKey,
}

impl Person {
    pub async fn enrol(address: &Url, link: &str) -> Result<Self> {
        let origin = Url::parse(link)?.origin().ascii_serialization();
        let mut person = Self {
            http: web::client(address)?,
            address: address.clone(),
            origin,
            cookie: String::new(),
            key: SoftKey::default(),
        };
        let options =
            person.begin(json!({ "enrol": { "secret": link.rsplit('/').next() } })).await?;
        let credential = person.key.create(&person.origin, options)?;
        person.finish(&credential).await.map(|()| person)
    }

    async fn post(&mut self, function: &str, body: Value) -> Result<String> {
        let request = self
            .http
            .post(self.address.join(&format!("console/{function}"))?)
            .header(ORIGIN, &self.origin)
            .header(COOKIE, &self.cookie);
        let response = request.json(&body).send().await?;
        if let Some(cookie) =
            response.headers().get(SET_COOKIE).and_then(|it| it.to_str().ok()?.split(';').next())
        {
            cookie.clone_into(&mut self.cookie);
        }
        Ok(response.error_for_status()?.text().await?)
    }

    /// Returns the prompt's options.
    async fn begin(&mut self, intent: Value) -> Result<Value> {
        let text: String =
            serde_json::from_str(&self.post("begin_prompt", json!({ "intent": intent })).await?)?;
        Ok(serde_json::from_str(&text)?)
    }

    /// Opens a prompt, and signs it without sending that.
    pub async fn sign(&mut self, intent: Value) -> Result<String> {
        let options = self.begin(intent).await?;
        self.key.assert(&self.origin, options)
    }

    pub async fn finish(&mut self, credential: &str) -> Result<()> {
        self.post("finish_prompt", json!({ "credential": credential })).await.map(drop)
    }

    pub async fn approve(&mut self, action: &Answer) -> Result<()> {
        let assertion = self.sign(approval(action)).await?;
        self.finish(&assertion).await
    }
}

pub(super) fn approval(action: &Answer) -> Value {
    json!({ "approve": { "action": action.id, "envelope": action.envelope_hash } })
}
