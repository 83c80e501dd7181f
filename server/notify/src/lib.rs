//! Notifies people and programs of what is waiting and what has happened.
//!
//! A notice is added to the outbox in the same transaction as the log entry that it is about.

mod channel;
mod delivery;
mod message;

use std::collections::BTreeMap;

use countersign_core::action::{Action, ActionStep};
use countersign_core::envelope::Envelope;
use countersign_core::log::{LogEntry, rfc3339};
use countersign_core::requirement::ApprovalRequirement;
use countersign_core::trace::TraceContext;
use countersign_core::{describe, json};
use countersign_runtime::{AlertChannels, Clock, Error, Notification, PublicUrl, Result};
use countersign_store::{Notice, Store};
use countersign_types::Timestamp;
use serde_json::json;

pub use self::channel::{Channel, ChannelKind};

/// The event for an action that has been escalated to more approvers.
pub const ESCALATED_EVENT: &str = "action.escalated";
/// The event for everything that is not about one action.
pub const ALERT_EVENT: &str = "alert";

/// Builds the notices for the configured channels, and delivers them from the outbox.
pub struct Notifier {
    store: Store,
    clock: Clock,
    public_url: PublicUrl,
    channels: BTreeMap<String, Channel>,
}

/// Returns a notice with `body` for each recipient of a channel.
fn notices_for_channel(name: &str, channel: &Channel, body: &str) -> Vec<Notice> {
    let recipients = channel.recipients(name).into_iter();
    recipients.map(|recipient| Notice { channel: recipient.queue, body: body.to_owned() }).collect()
}

impl Notifier {
    pub fn new(
        store: Store,
        clock: Clock,
        public_url: PublicUrl,
        channels: BTreeMap<String, Channel>,
    ) -> Self {
        Self { store, clock, public_url, channels }
    }

    /// Returns the notices to queue for a step of an action. They contain nothing that the agent
    /// wrote, not even a title.
    ///
    /// `trace` gives the trace context that a webhook's recipient can continue.
    pub fn action_notices(
        &self,
        action: &Action,
        step: &ActionStep,
        trace: impl Fn() -> Option<TraceContext>,
    ) -> Vec<Notice> {
        let Envelope { tenant, agent, role, tool, tool_hash, class, .. } = action.envelope();
        let is_escalation = step.detail.escalation_note.is_some();
        if self.channels.is_empty() {
            return Vec::new();
        }
        let event = if is_escalation {
            ESCALATED_EVENT.to_owned()
        } else {
            format!("action.{}", step.status)
        };
        let requirements = &action.proposal.requirements;
        let is_escalated = is_escalation || action.is_escalated();
        let channels = self.channels.iter().filter(|(_, channel)| {
            channel.tenant == *tenant
                && channel.events.contains(&event)
                && channel.matches_approvers(requirements, is_escalated)
        });
        let notices = |(name, channel): (&String, &Channel)| {
            let data = json!({
                "id": action.id(), "url": self.public_url.card(action.id()), "status": step.status, "tenant": tenant,
                "agent": agent, "role": role, "tool": tool_hash.map(|_| tool), "class": class,
                "size": describe::measured_size(action), "envelope_hash": action.envelope_hash,
                "traceparent": trace().map(|trace| trace.parent),
            });
            let body = json!({ "type": event, "timestamp": rfc3339(step.at), "data": data });
            notices_for_channel(name, channel, json::text(&body).get())
        };
        channels.flat_map(notices).collect()
    }

    /// Sends a test message to each recipient of a channel. Also warns if the channel's `to` names
    /// approvers who do not exist.
    pub async fn test_channel(&self, name: &str) -> Result<()> {
        let unknown = || Error::NotFound(format!("the configuration has no [notify.{name}]"));
        let channel = self.channels.get(name).ok_or_else(unknown)?;
        let now = self.clock.now();
        let Timestamp(millis) = now;
        let people = self.store.list_people(&channel.tenant).await?;
        for requirement in channel.to.iter().map(|to| ApprovalRequirement::one_of(vec![to.clone()]))
        {
            if !people.iter().any(|(person, _)| requirement.is_eligible(person)) {
                tracing::warn!(
                    "`{name}` announces actions that need {requirement}, which nobody can give yet"
                );
            }
        }
        let text = format!(
            "A test. Actions that need you will be announced here.\n{}\n",
            self.public_url.page("")
        );
        let body = json!({ "type": "test", "timestamp": rfc3339(now), "data": {} }).to_string();
        let mut failures = Vec::new();
        for recipient in channel.recipients(name) {
            let sent = if channel.is_for_people() {
                channel.send_message(&recipient, &text).await
            } else {
                channel.send_webhook(&format!("test_{millis}"), now, &body).await
            };
            if let Err(failure) = sent {
                failures.push(format!(
                    "`{}` did not accept the test message: {}",
                    recipient.queue, failure.cause
                ));
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(Error::Conflict(failures.join("; "))) }
    }
}

impl AlertChannels for Notifier {
    fn alert_notices(
        &self,
        entry: &LogEntry,
        Notification { text, page }: Notification<'_>,
    ) -> Vec<Notice> {
        let url = self.public_url.page(page);
        let data = json!({ "tenant": entry.tenant, "kind": entry.kind, "text": text, "url": url });
        let body = json!({ "type": ALERT_EVENT, "timestamp": rfc3339(entry.at), "data": data });
        let wants_alert = |channel: &Channel| {
            channel.tenant == entry.tenant
                && channel.events.iter().any(|event| event == ALERT_EVENT)
        };
        let channels = self.channels.iter().filter(|(_, channel)| wants_alert(channel));
        channels
            .flat_map(|(name, channel)| notices_for_channel(name, channel, &body.to_string()))
            .collect()
    }
}
