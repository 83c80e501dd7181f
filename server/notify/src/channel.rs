//! Notification channels, and how a notice is sent to each kind of service.

use std::collections::BTreeMap;

use countersign_core::requirement::{ApprovalRequirement, Approver};
use countersign_http_client as http_client;
use countersign_http_client::redaction::redact;
use countersign_http_client::{self, PostError, REQUEST_TIMEOUT};
use countersign_types::{Tenant, Timestamp};
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use standardwebhooks::Webhook;

/// A destination for notices, from a `[notify.NAME]` table of the configuration.
#[derive(Clone, Debug)]
pub struct Channel {
    pub kind: ChannelKind,
    pub url: SecretString,
    pub headers: BTreeMap<String, SecretString>,
    pub tenant: Tenant,
    /// The events that the channel is notified of, such as `action.approved`.
    pub events: Vec<String>,
    /// The channel gets only the actions that these approvers may sign. If the list is empty, it
    /// gets all actions.
    pub to: Vec<Approver>,
}

/// The kind of service behind a channel.
#[derive(Clone, Debug)]
pub enum ChannelKind {
    Slack,
    Ntfy,
    Webhook { secret: SecretString },
    Email { from: Mailbox, addresses: Vec<Mailbox> },
}

/// One recipient of a channel's notices. Each recipient has its own queue in the outbox.
pub(super) struct Recipient<'a> {
    pub queue: String,
    /// The address, for an email channel. Each address is a separate recipient, because a server
    /// may accept mail for one and refuse it for another.
    pub address: Option<&'a Mailbox>,
}

impl ChannelKind {
    /// Returns a webhook that signs with `secret`. If the secret is malformed or too short, the
    /// error says how to make one.
    pub fn webhook(secret: SecretString) -> Result<Self, &'static str> {
        let is_valid =
            secret.expose_secret().trim_start_matches("whsec_").trim_end_matches('=').len() >= 32
                && Webhook::new(secret.expose_secret()).is_ok();
        is_valid
            .then_some(Self::Webhook { secret })
            .ok_or("make one with `echo whsec_$(openssl rand -base64 32)`")
    }
}

impl Channel {
    /// Returns a recipient for each address of an email channel, and a single recipient for any
    /// other channel.
    pub(super) fn recipients(&self, name: &str) -> Vec<Recipient<'_>> {
        let ChannelKind::Email { addresses, .. } = &self.kind else {
            return vec![Recipient { queue: name.to_owned(), address: None }];
        };
        // An address that is listed twice has one queue.
        let queues: BTreeMap<_, _> = addresses
            .iter()
            .map(|address| (format!("{name} for {}", address.email), address))
            .collect();
        queues
            .into_iter()
            .map(|(queue, address)| Recipient { queue, address: Some(address) })
            .collect()
    }

    /// Returns whether people read the channel. A webhook is read by a program.
    pub(super) fn is_for_people(&self) -> bool {
        !matches!(self.kind, ChannelKind::Webhook { .. })
    }

    /// Returns whether the channel should be notified of an action with these approval
    /// requirements.
    pub(super) fn matches_approvers(
        &self,
        requirements: &[ApprovalRequirement],
        is_escalated: bool,
    ) -> bool {
        let matches = |requirement: &ApprovalRequirement| {
            let mut named = requirement
                .approvers
                .iter()
                .chain(requirement.escalate_to.iter().filter(|_| is_escalated));
            requirement.approvers.is_empty() || named.any(|approver| self.to.contains(approver))
        };
        self.to.is_empty() || requirements.is_empty() || requirements.iter().any(matches)
    }

    /// Sends a message for people to read. The first line of `text` is the subject, and the second
    /// is a link.
    pub(super) async fn send_message(
        &self,
        recipient: &Recipient<'_>,
        text: &str,
    ) -> Result<(), PostError> {
        let subject = text.lines().next().unwrap_or_default();
        let link = text.lines().nth(1).unwrap_or_default();
        match (&self.kind, recipient.address) {
            (ChannelKind::Email { from, .. }, Some(to)) => {
                let sending =
                    tokio::time::timeout(REQUEST_TIMEOUT, self.send_email(from, to, subject, text));
                let sent =
                    sending.await.map_err(|_| "the mail server does not answer".to_owned())?;
                sent.map_err(|error| redact([&self.url], &error.to_string()).into())
            }
            (ChannelKind::Ntfy, _) => {
                self.post(&[("title", "Countersign"), ("click", link)], text.to_owned()).await
            }
            _ => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                let body = json!({ "text": text, "mrkdwn": false, "unfurl_links": false });
                self.post(&[("content-type", "application/json")], body.to_string()).await
            }
        }
    }

    /// Sends a signed webhook request. `id` must be the same on each attempt, so that the recipient
    /// can recognise a repeat.
    pub(super) async fn send_webhook(
        &self,
        id: &str,
        now: Timestamp,
        body: &str,
    ) -> Result<(), PostError> {
        let ChannelKind::Webhook { secret } = &self.kind else {
            return Err("the channel is not a webhook".to_owned().into());
        };
        let seconds = now.0 / 1000;
        let signed = Webhook::new(secret.expose_secret())
            .and_then(|webhook| webhook.sign(id, seconds, body.as_bytes()));
        let signature = signed.map_err(|error| error.to_string())?;
        let seconds = seconds.to_string();
        let headers = [
            ("content-type", "application/json"),
            ("webhook-id", id),
            ("webhook-timestamp", &seconds),
            ("webhook-signature", &signature),
        ];
        self.post(&headers, body.to_owned()).await
    }

    async fn post(&self, headers: &[(&str, &str)], body: String) -> Result<(), PostError> {
        http_client::post(&self.url, &self.headers, headers, body).await
    }

    async fn send_email(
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
