//! Where notices go, and how each service takes them.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_core::quota::Approver;
use countersign_core::quota::Quota;
use countersign_types::{Tenant, Timestamp};
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use standardwebhooks::Webhook;
use url::Url;

use crate::secrets::{redact, root_cause};
use crate::web;

const SEND_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Channel {
    pub medium: Medium,
    pub url: SecretString,
    pub headers: BTreeMap<String, SecretString>,
    pub tenant: Tenant,
    pub events: Vec<String>,
    /// Only actions that these may sign. Empty for all.
    pub to: Vec<Approver>,
}

#[derive(Clone, Debug)]
pub enum Medium {
    Slack,
    Ntfy,
    Webhook { secret: SecretString },
    Email { from: Mailbox, addresses: Vec<Mailbox> },
}

impl Medium {
    /// The error is the likely fix.
    pub fn webhook(secret: SecretString) -> Result<Self, &'static str> {
        let is_sound =
            secret.expose_secret().len() >= 32 && Webhook::new(secret.expose_secret()).is_ok();
        is_sound
            .then_some(Self::Webhook { secret })
            .ok_or("make one with `echo whsec_$(openssl rand -base64 32)`")
    }
}

impl Channel {
    pub(super) fn is_for_people(&self) -> bool {
        !matches!(self.medium, Medium::Webhook { .. })
    }

    pub(super) fn is_for(&self, quotas: &[Quota], is_escalated: bool) -> bool {
        let names = |quota: &Quota| {
            let mut named =
                quota.approvers.iter().chain(quota.escalate_to.iter().filter(|_| is_escalated));
            quota.approvers.is_empty() || named.any(|it| self.to.contains(it))
        };
        self.to.is_empty() || quotas.is_empty() || quotas.iter().any(names)
    }

    /// Its first line is its subject, and its second a link.
    pub(super) async fn say(&self, text: &str) -> Result<(), String> {
        let (subject, link) =
            (text.lines().next().unwrap_or_default(), text.lines().nth(1).unwrap_or_default());
        match &self.medium {
            Medium::Email { from, addresses } => {
                let sending =
                    tokio::time::timeout(SEND_WITHIN, self.mail(from, addresses, subject, text));
                sending
                    .await
                    .map_err(|_| "it does not answer".to_owned())?
                    .map_err(|it| redact([&self.url], &it.to_string()))
            }
            Medium::Ntfy => {
                self.send(&[("title", "Countersign"), ("click", link)], text.to_owned()).await
            }
            _ => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                let body = json!({ "text": text, "mrkdwn": false, "unfurl_links": false });
                self.send(&[("content-type", "application/json")], body.to_string()).await
            }
        }
    }

    /// The id is the same on each try, so that a receiver can tell a repeat.
    pub(super) async fn post(&self, id: &str, now: Timestamp, body: &str) -> Result<(), String> {
        let Medium::Webhook { secret } = &self.medium else {
            return Err("it is not a webhook".to_owned());
        };
        let seconds = now.0 / 1000;
        let signed = Webhook::new(secret.expose_secret())
            .and_then(|it| it.sign(id, seconds, body.as_bytes()));
        let (signature, seconds) = (signed.map_err(|it| it.to_string())?, seconds.to_string());
        let headers = [
            ("content-type", "application/json"),
            ("webhook-id", id),
            ("webhook-timestamp", &seconds),
            ("webhook-signature", &signature),
        ];
        self.send(&headers, body.to_owned()).await
    }

    async fn send(&self, headers: &[(&str, &str)], body: String) -> Result<(), String> {
        let url = Url::parse(self.url.expose_secret()).map_err(|it| it.to_string())?;
        let secrets =
            self.headers.iter().map(|(name, value)| (name.as_str(), value.expose_secret()));
        let headers: Result<_, _> = secrets
            .chain(headers.iter().copied())
            .map(|(name, it)| web::header(name, it))
            .collect();
        let request = web::client(&url).map_err(|it| root_cause(&it))?.post(url).headers(headers?);
        let status = request
            .timeout(SEND_WITHIN)
            .body(body)
            .send()
            .await
            .map_err(|it| root_cause(&it.without_url()))?
            .status();
        status.is_success().then_some(()).ok_or_else(|| format!("it answered {status}"))
    }

    async fn mail(
        &self,
        from: &Mailbox,
        to: &[Mailbox],
        subject: &str,
        text: &str,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let message = Message::builder()
            .from(from.clone())
            .message_id(None)
            .subject(format!("Countersign: {subject}"));
        let message = to.iter().cloned().fold(message, |message, to| message.to(to));
        let message = message.header(ContentType::TEXT_PLAIN).body(text.to_owned())?;
        let server = AsyncSmtpTransport::<Tokio1Executor>::from_url(self.url.expose_secret())?
            .build::<Tokio1Executor>();
        Ok(server.send(message).await.map(drop)?)
    }
}
