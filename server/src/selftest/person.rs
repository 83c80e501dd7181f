//! A simulated approver for the scratch gate, with a cookie and a passkey that exists only in this
//! process.

use anyhow::{Context, Result, anyhow};
use countersign_protocol::Answer;
use reqwest::header::{COOKIE, ORIGIN, SET_COOKIE};
use serde_json::{Value, json};
use url::Url;
use webauthn_authenticator_rs::WebauthnAuthenticator;
use webauthn_authenticator_rs::softpasskey::SoftPasskey;

/// A software passkey, which makes real WebAuthn signatures.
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
    /// Creates the passkey for a registration prompt, and returns the credential as JSON.
    pub fn create(&mut self, origin: &str, mut options: Value) -> Result<String> {
        // The software authenticator cannot store resident keys.
        *options
            .pointer_mut("/authenticatorSelection/requireResidentKey")
            .context("the value is not a set of passkey options")? = false.into();
        let made = self.authenticator.do_registration(
            origin.parse()?,
            serde_json::from_value(json!({ "publicKey": options }))?,
        );
        let credential = made.map_err(|error| anyhow!("{error:?}"))?;
        self.id = credential.id.clone().into();
        Ok(serde_json::to_string(&credential)?)
    }

    /// Signs the challenge in `options` with this passkey, even if the options ask for another.
    pub fn assert(&mut self, origin: &str, mut options: Value) -> Result<String> {
        let members =
            options.as_object_mut().context("the value is not a set of passkey options")?;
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

/// A person who uses the web app's server functions, as a browser would.
pub(super) struct SimulatedPerson {
    http: reqwest::Client,
    address: Url,
    origin: String,
    cookie: String,
    key: SoftKey,
}

impl SimulatedPerson {
    pub async fn enrol(address: &Url, link: &str) -> Result<Self> {
        let origin = Url::parse(link)?.origin().ascii_serialization();
        let mut person = Self {
            http: countersign_http_client::client(address)?,
            address: address.clone(),
            origin,
            cookie: String::new(),
            key: SoftKey::default(),
        };
        let options =
            person.begin_prompt(json!({ "enrol": { "secret": link.rsplit('/').next() } })).await?;
        let credential = person.key.create(&person.origin, options)?;
        person.finish_prompt(&credential).await.map(|()| person)
    }

    async fn post(&mut self, function: &str, body: Value) -> Result<String> {
        let request = self
            .http
            .post(self.address.join(&format!("console/{function}"))?)
            .header(ORIGIN, &self.origin)
            .header(COOKIE, &self.cookie);
        let response = request.json(&body).send().await?;
        if let Some(cookie) = response
            .headers()
            .get(SET_COOKIE)
            .and_then(|value| value.to_str().ok()?.split(';').next())
        {
            cookie.clone_into(&mut self.cookie);
        }
        Ok(response.error_for_status()?.text().await?)
    }

    /// Opens a passkey prompt, and returns its options.
    async fn begin_prompt(&mut self, purpose: Value) -> Result<Value> {
        let text: String =
            serde_json::from_str(&self.post("begin_prompt", json!({ "intent": purpose })).await?)?;
        Ok(serde_json::from_str(&text)?)
    }

    /// Opens a prompt and signs it. Returns the assertion without sending it.
    pub async fn sign(&mut self, purpose: Value) -> Result<String> {
        let options = self.begin_prompt(purpose).await?;
        self.key.assert(&self.origin, options)
    }

    pub async fn finish_prompt(&mut self, credential: &str) -> Result<()> {
        self.post("finish_prompt", json!({ "credential": credential })).await.map(drop)
    }

    pub async fn approve(&mut self, action: &Answer) -> Result<()> {
        let assertion = self.sign(approval_prompt(action)).await?;
        self.finish_prompt(&assertion).await
    }
}

/// Returns the request for a prompt that approves `action`.
pub(super) fn approval_prompt(action: &Answer) -> Value {
    json!({ "approve": { "action": action.id, "envelope": action.envelope_hash } })
}
