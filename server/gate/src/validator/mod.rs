//! Validators outside the gate. Each has its own credentials, and is sent only what it is to judge.

mod model;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_core::json;
use countersign_core::mistake::excerpt;
use countersign_types::{Opinion, Validation};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

pub use self::model::Model;
use crate::secrets::{redact, root_cause};
use crate::{Gate, random, web};

const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 16 << 10;

#[derive(Clone, Debug)]
pub struct ValidatorSettings {
    pub url: SecretString,
    pub headers: BTreeMap<String, SecretString>,
    pub timeout: Duration,
    /// It gets each of the agent's steps alone, and never the action.
    pub checks_steps: bool,
    /// `None` for a service of the operator's own.
    pub model: Option<Model>,
}

pub(crate) struct Validator {
    pub settings: ValidatorSettings,
    client: OnceLock<Result<(reqwest::Client, Url), String>>,
}

#[derive(Deserialize)]
struct Said {
    verdict: Opinion,
    feedback: Option<String>,
    evidence: Option<Value>,
}

impl Validator {
    pub fn new(settings: ValidatorSettings) -> Self {
        Self { settings, client: OnceLock::new() }
    }

    /// Whatever goes wrong is the opinion `failed`.
    pub async fn ask(&self, gate: &Gate, name: &str, question: &str) -> Validation {
        let ValidatorSettings { url, headers, timeout, .. } = &self.settings;
        let late =
            |_| Err(format!("it gave no answer within {}", humantime::format_duration(*timeout)));
        let said = tokio::time::timeout(*timeout, self.exchange(gate, question))
            .await
            .unwrap_or_else(late);
        let clean = |text: String| {
            Some(redact(headers.values().chain([url]), text.trim())).filter(|it| !it.is_empty())
        };
        match said.and_then(|answer| read(&answer)) {
            Ok((verdict, feedback, evidence)) => Validation {
                feedback: clean(feedback),
                evidence: clean(evidence),
                ..Validation::new(name, verdict)
            },
            Err(cause) => {
                Validation { evidence: clean(cause), ..Validation::new(name, Opinion::Failed) }
            }
        }
    }

    async fn exchange(&self, gate: &Gate, question: &str) -> Result<Vec<u8>, String> {
        let ValidatorSettings { url, headers, model, checks_steps, .. } = &self.settings;
        let open = || {
            let url = model
                .as_ref()
                .map_or(url.expose_secret().to_owned(), |_| model::endpoint(url.expose_secret()));
            let url = Url::parse(&url).map_err(|it| it.to_string())?;
            Ok((web::client(&url).map_err(|it| root_cause(&it))?, url))
        };
        let (client, url) = self.client.get_or_init(open).as_ref().map_err(String::clone)?;
        let body = model
            .as_ref()
            .map_or(question.to_owned(), |model| model.request(question, *checks_steps));
        // As Standard Webhooks has it. Nothing else that this key signs starts with `msg_`.
        let (id, seconds) = (format!("msg_{}", random::nonce()), (gate.now().0 / 1000).to_string());
        let signature = format!(
            "v1a,{}",
            BASE64_STANDARD
                .encode(gate.0.key.signature(format!("{id}.{seconds}.{body}").as_bytes()))
        );
        let own = [
            ("content-type", "application/json"),
            ("webhook-id", &id),
            ("webhook-timestamp", &seconds),
            ("webhook-signature", &signature),
        ];
        let request = client.post(url.clone()).headers(web::headers(headers, &own)?).body(body);
        let broken = |error: reqwest::Error| root_cause(&error.without_url());
        let (mut response, mut answer) = (request.send().await.map_err(broken)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            answer.extend(chunk);
            if answer.len() > MAX_ANSWER_BYTES {
                return Err("its answer is over 1 MiB".to_owned());
            }
        }
        match (response.status(), model) {
            (status, _) if !status.is_success() => Err(format!("it answered {status}")),
            (_, Some(_)) => model::content(&answer),
            (_, None) => Ok(answer),
        }
    }
}

/// The verdict, the feedback and the evidence.
fn read(answer: &[u8]) -> Result<(Opinion, String, String), String> {
    let unreadable = |cause: String| format!("its answer cannot be read: {}", excerpt(&cause));
    let answer = Some(json::parse(answer).map_err(|it| unreadable(it.to_string()))?)
        .filter(Value::is_object);
    let said =
        Said::deserialize(answer.unwrap_or_default()).map_err(|it| unreadable(it.to_string()))?;
    let evidence = match said.evidence {
        Some(Value::String(text)) => text,
        Some(Value::Array(all)) if all.is_empty() => String::new(),
        Some(Value::Object(all)) if all.is_empty() => String::new(),
        other => other.map(|it| it.to_string()).unwrap_or_default(),
    };
    let feedback = said.feedback.unwrap_or_default();
    match evidence.len().max(feedback.len()) <= MAX_TEXT_BYTES {
        true => Ok((said.verdict, feedback, evidence)),
        false => Err(unreadable("`feedback` and `evidence` have at most 16 KiB each".to_owned())),
    }
}
