//! Calls validators that run outside the gate. Each validator has its own credentials, and is sent
//! only what it must check.

mod model;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_core::diagnostic::excerpt;
use countersign_core::json;
use countersign_core::key::GateKey;
use countersign_http_client as http_client;
use countersign_http_client::redaction::{redact, root_cause};
use countersign_runtime::{Clock, random};
use countersign_types::{Validation, ValidatorVerdict};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

pub use self::model::ModelSettings;

const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// The longest `feedback` or `evidence` that a validator may return.
const MAX_TEXT_BYTES: usize = 16 << 10;

/// The configuration of one validator.
#[derive(Clone, Debug)]
pub struct ValidatorSettings {
    pub url: SecretString,
    pub headers: BTreeMap<String, SecretString>,
    pub timeout: Duration,
    /// Whether the validator is sent each step of the agent's reasoning by itself, and never the
    /// action.
    pub checks_steps: bool,
    /// The language model to ask, or `None` if the validator is the operator's own service.
    pub model: Option<ModelSettings>,
}

/// A client for one validator.
pub(crate) struct Validator {
    pub settings: ValidatorSettings,
    clock: Clock,
    /// Signs each request, so that the validator can tell that it came from the gate.
    key: Arc<GateKey>,
    /// The HTTP client and the URL to post to, made on first use.
    client: OnceLock<Result<(reqwest::Client, Url), String>>,
}

/// The JSON that a validator responds with.
#[derive(Deserialize)]
struct ValidatorResponse {
    verdict: ValidatorVerdict,
    feedback: Option<String>,
    evidence: Option<Value>,
}

impl Validator {
    pub fn new(settings: ValidatorSettings, clock: Clock, key: Arc<GateKey>) -> Self {
        Self { settings, clock, key, client: OnceLock::new() }
    }

    /// Sends `question` to the validator, and returns its validation with the validator's
    /// credentials redacted. Any error or time-out gives the verdict `failed`.
    pub async fn ask(&self, name: &str, question: &str) -> Validation {
        let ValidatorSettings { url, headers, timeout, .. } = &self.settings;
        let timed_out = |_| {
            Err(format!(
                "the validator gave no answer within {}",
                humantime::format_duration(*timeout)
            ))
        };
        let response = tokio::time::timeout(*timeout, self.send_request(question))
            .await
            .unwrap_or_else(timed_out);
        let clean = |text: String| {
            Some(redact(headers.values().chain([url]), text.trim()))
                .filter(|redacted| !redacted.is_empty())
        };
        match response.and_then(|answer| parse_response(&answer)) {
            Ok((verdict, feedback, evidence)) => Validation {
                feedback: clean(feedback),
                evidence: clean(evidence),
                ..Validation::new(name, verdict)
            },
            Err(cause) => Validation {
                evidence: clean(cause),
                ..Validation::new(name, ValidatorVerdict::Failed)
            },
        }
    }

    /// Posts a signed request, and returns the validator's JSON. For a model, that is the content
    /// of its message.
    async fn send_request(&self, question: &str) -> Result<Vec<u8>, String> {
        let ValidatorSettings { url, headers, model, checks_steps, .. } = &self.settings;
        let open = || {
            let url = model.as_ref().map_or(url.expose_secret().to_owned(), |_| {
                model::completions_url(url.expose_secret())
            });
            let url = Url::parse(&url).map_err(|error| error.to_string())?;
            Ok((http_client::client(&url).map_err(|error| root_cause(&error))?, url))
        };
        let (client, url) = self.client.get_or_init(open).as_ref().map_err(String::clone)?;
        let body = model
            .as_ref()
            .map_or(question.to_owned(), |model| model.request_body(question, *checks_steps));
        // The request is signed as Standard Webhooks specifies. Nothing else that this key signs
        // starts with `msg_`.
        let id = format!("msg_{}", random::nonce());
        let seconds = (self.clock.now().0 / 1000).to_string();
        let signature = format!(
            "v1a,{}",
            BASE64_STANDARD
                .encode(self.key.sign_bytes(format!("{id}.{seconds}.{body}").as_bytes()))
        );
        let request_headers = [
            ("content-type", "application/json"),
            ("webhook-id", &id),
            ("webhook-timestamp", &seconds),
            ("webhook-signature", &signature),
        ];
        let request = client
            .post(url.clone())
            .headers(http_client::build_headers(headers, &request_headers)?)
            .body(body);
        let describe_error = |error: reqwest::Error| root_cause(&error.without_url());
        let mut response = request.send().await.map_err(describe_error)?;
        let mut answer = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(describe_error)? {
            answer.extend(chunk);
            if answer.len() > MAX_RESPONSE_BYTES {
                return Err("the validator's answer is over 1 MiB".to_owned());
            }
        }
        match (response.status(), model) {
            (status, _) if !status.is_success() => Err(format!("the validator answered {status}")),
            (_, Some(_)) => model::message_content(&answer),
            (_, None) => Ok(answer),
        }
    }
}

/// Parses a validator's JSON, and returns the verdict, the feedback and the evidence.
fn parse_response(answer: &[u8]) -> Result<(ValidatorVerdict, String, String), String> {
    let unreadable =
        |cause: String| format!("the validator's answer cannot be read: {}", excerpt(&cause));
    let answer = Some(json::parse(answer).map_err(|error| unreadable(error.to_string()))?)
        .filter(Value::is_object);
    let response = ValidatorResponse::deserialize(answer.unwrap_or_default())
        .map_err(|error| unreadable(error.to_string()))?;
    let evidence = match response.evidence {
        Some(Value::String(text)) => text,
        Some(Value::Array(all)) if all.is_empty() => String::new(),
        Some(Value::Object(all)) if all.is_empty() => String::new(),
        other => other.map(|value| value.to_string()).unwrap_or_default(),
    };
    let feedback = response.feedback.unwrap_or_default();
    if evidence.len().max(feedback.len()) > MAX_TEXT_BYTES {
        return Err(unreadable("`feedback` and `evidence` have at most 16 KiB each".to_owned()));
    }
    Ok((response.verdict, feedback, evidence))
}
