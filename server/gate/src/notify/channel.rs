//! Where notices go, and how each service takes them.

use std::collections::BTreeMap;

use countersign_core::quota::Approver;
use countersign_core::quota::Quota;
use countersign_types::{Tenant, Timestamp};
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use standardwebhooks::Webhook;

use crate::secrets::redact;
use crate::web::{self, NotTaken, SEND_WITHIN};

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

/// One receiver of a channel's notices, with a queue of its own in the outbox.
pub(super) struct Receiver<'a> {
    pub queue: String,
    /// Present for email, where a server may take mail for one address and refuse it for another.
    pub address: Option<&'a Mailbox>,
}

impl Medium {
    /// The error is the likely fix.
    pub fn webhook(secret: SecretString) -> Result<Self, &'static str> {
        let is_sound =
            secret.expose_secret().trim_start_matches("whsec_").trim_end_matches('=').len() >= 32
                && Webhook::new(secret.expose_secret()).is_ok();
        is_sound
            .then_some(Self::Webhook { secret })
            .ok_or("make one with `echo whsec_$(openssl rand -base64 32)`")
    }
}

impl Channel {
    pub(super) fn receivers(&self, name: &str) -> Vec<Receiver<'_>> {
        let Medium::Email { addresses, .. } = &self.medium else {
            return vec![Receiver { queue: name.to_owned(), address: None }];
        };
        // An address that is listed twice has one queue.
        let queues: BTreeMap<_, _> = addresses
            .iter()
            .map(|address| (format!("{name} for {}", address.email), address))
            .collect();
        queues
            .into_iter()
            .map(|(queue, address)| Receiver { queue, address: Some(address) })
            .collect()
    }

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
    pub(super) async fn say(&self, receiver: &Receiver<'_>, text: &str) -> Result<(), NotTaken> {
        let (subject, link) =
            (text.lines().next().unwrap_or_default(), text.lines().nth(1).unwrap_or_default());
        match (&self.medium, receiver.address) {
            (Medium::Email { from, .. }, Some(to)) => {
                let sending = tokio::time::timeout(SEND_WITHIN, self.mail(from, to, subject, text));
                let sent = sending.await.map_err(|_| "it does not answer".to_owned())?;
                sent.map_err(|error| redact([&self.url], &error.to_string()).into())
            }
            (Medium::Ntfy, _) => {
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
    pub(super) async fn post(&self, id: &str, now: Timestamp, body: &str) -> Result<(), NotTaken> {
        let Medium::Webhook { secret } = &self.medium else {
            return Err("it is not a webhook".to_owned().into());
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

    async fn send(&self, headers: &[(&str, &str)], body: String) -> Result<(), NotTaken> {
        web::post(&self.url, &self.headers, headers, body).await
    }

    async fn mail(
        &self,
        from: &Mailbox,
        to: &Mailbox,
        subject: &str,
        text: &str,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let server = AsyncSmtpTransport::<Tokio1Executor>::from_url(self.url.expose_secret())?
            .build::<Tokio1Executor>();
        let message = Message::builder().from(from.clone()).to(to.clone()).message_id(None);
        let message =
            message.subject(format!("Countersign: {subject}")).header(ContentType::TEXT_PLAIN);
        server.send(message.body(text.to_owned())?).await?;
        Ok(())
    }
}
