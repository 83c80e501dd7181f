//! Notifies people and programs of what is waiting and what has happened.
//!
//! A notice is added to the outbox in the same transaction as the log entry that it is about.

mod channel;
mod delivery;

use std::collections::HashSet;

use countersign_core::action::{Action, ActionStep};
use countersign_core::envelope::Envelope;
use countersign_core::json;
use countersign_core::log::{LogEntry, rfc3339};
use countersign_core::requirement::ApprovalRequirement;
use countersign_store::{Notice, OutgoingNotice};
use countersign_types::format::format_number;
use countersign_types::{Status, Timestamp};
use serde_json::{Value, json};

pub use self::channel::{Channel, ChannelKind};
use crate::{Error, Gate, Result, views};

/// The most actions that one message lists.
const MAX_LISTED_ACTIONS: usize = 5;
const MAX_LISTED_ALERTS: usize = 20;

/// The event for an action that has been escalated to more approvers.
pub const ESCALATED_EVENT: &str = "action.escalated";
/// The event for everything that is not about one action.
pub const ALERT_EVENT: &str = "alert";

/// Returns a notice with `body` for each recipient of a channel.
fn notices_for_channel(name: &str, channel: &Channel, body: &str) -> Vec<Notice> {
    let recipients = channel.recipients(name).into_iter();
    recipients.map(|recipient| Notice { channel: recipient.queue, body: body.to_owned() }).collect()
}

impl Gate {
    /// Returns the notices to queue for a step of an action. They contain nothing that the agent
    /// wrote, not even a title.
    pub(crate) fn action_notices(&self, action: &Action, step: &ActionStep) -> Vec<Notice> {
        let Envelope { tenant, agent, role, tool, tool_hash, class, .. } = action.envelope();
        let is_escalation = step.detail.escalation_note.is_some();
        if self.0.channels.is_empty() {
            return Vec::new();
        }
        let event = if is_escalation {
            ESCALATED_EVENT.to_owned()
        } else {
            format!("action.{}", step.status)
        };
        let requirements = &action.proposal.requirements;
        let is_escalated = is_escalation || action.is_escalated();
        let channels = self.0.channels.iter().filter(|(_, channel)| {
            channel.tenant == *tenant
                && channel.events.contains(&event)
                && channel.matches_approvers(requirements, is_escalated)
        });
        let notices = |(name, channel): (&String, &Channel)| {
            let data = json!({
                "id": action.id(), "url": self.card_url(action.id()), "status": step.status, "tenant": tenant,
                "agent": agent, "role": role, "tool": tool_hash.map(|_| tool), "class": class,
                "size": views::measured_size(action), "envelope_hash": action.envelope_hash,
                "traceparent": self.outgoing_trace(action).map(|trace| trace.parent),
            });
            let body = json!({ "type": event, "timestamp": rfc3339(step.at), "data": data });
            notices_for_channel(name, channel, json::text(&body).get())
        };
        channels.flat_map(notices).collect()
    }

    /// Returns the notices to queue for an alert. `page` is the page of the web app that says more.
    ///
    /// `text` must contain nothing that an agent wrote.
    pub(crate) fn alert_notices(&self, entry: &LogEntry, text: &str, page: &str) -> Vec<Notice> {
        let url = format!("{}{page}", self.0.public_url);
        let data = json!({ "tenant": entry.tenant, "kind": entry.kind, "text": text, "url": url });
        let body = json!({ "type": ALERT_EVENT, "timestamp": rfc3339(entry.at), "data": data });
        let wants_alert = |channel: &Channel| {
            channel.tenant == entry.tenant
                && channel.events.iter().any(|event| event == ALERT_EVENT)
        };
        let channels = self.0.channels.iter().filter(|(_, channel)| wants_alert(channel));
        channels
            .flat_map(|(name, channel)| notices_for_channel(name, channel, &body.to_string()))
            .collect()
    }

    /// Combines notices into one message for people. The newest come first, so that a backlog does
    /// not hide them.
    ///
    /// Actions that have been decided meanwhile are left out. Returns `None` if nothing remains.
    fn compose_message(&self, notices: &[OutgoingNotice]) -> Option<String> {
        let line = |notice: &OutgoingNotice| {
            let body: Value = serde_json::from_str(&notice.body).ok()?;
            let field = |name| body.get("data")?.get(name)?.as_str();
            if body.get("type")? == ALERT_EVENT {
                return Some((false, format!("{}\n{}\n", field("text")?, field("url")?)));
            }
            let lead = match (body.get("type")?.as_str()?, field("status")?.parse().ok()?) {
                (_, status @ (Status::NeedsApproval | Status::Unknown))
                    if notice.status != Some(status) =>
                {
                    return None;
                }
                (ESCALATED_EVENT, _) => "Escalated".to_owned(),
                (_, Status::NeedsApproval) => "Needs approval".to_owned(),
                (_, Status::Unknown) => "Outcome unknown".to_owned(),
                (_, status) => format!("Now {status}"),
            };
            let size = field("size").map(|size| format!(", {size}")).unwrap_or_default();
            let tool = field("tool").unwrap_or("a tool that the policy does not know");
            let (agent, url) = (field("agent")?, field("url")?);
            Some((true, format!("{lead}: {tool}{size}, from agent {agent}\n{url}\n")))
        };
        let (actions, mut alerts): (Vec<_>, Vec<_>) =
            notices.iter().rev().filter_map(line).partition(|(is_action, _)| *is_action);
        let mut seen = HashSet::new();
        alerts.retain(|(_, line)| seen.insert(line.clone()));
        let more = (actions.len().saturating_sub(MAX_LISTED_ACTIONS)
            + alerts.len().saturating_sub(MAX_LISTED_ALERTS)) as u64;
        let mut lines: Vec<_> = alerts
            .into_iter()
            .take(MAX_LISTED_ALERTS)
            .chain(actions.into_iter().take(MAX_LISTED_ACTIONS))
            .map(|(_, line)| line)
            .collect();
        lines.extend(
            (more > 0)
                .then(|| format!("And {} more\n{}\n", format_number(more), self.0.public_url)),
        );
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    /// Sends a test message to each recipient of a channel. Also warns if the channel's `to` names
    /// approvers who do not exist.
    pub async fn test_channel(&self, name: &str) -> Result<()> {
        let unknown = || Error::NotFound(format!("the configuration has no [notify.{name}]"));
        let channel = self.0.channels.get(name).ok_or_else(unknown)?;
        let now = self.now();
        let Timestamp(millis) = now;
        let people = self.people(&channel.tenant).await?;
        for requirement in channel.to.iter().map(|to| ApprovalRequirement::one_of(vec![to.clone()]))
        {
            if !people.iter().any(|person| requirement.is_eligible(person)) {
                tracing::warn!(
                    "`{name}` announces actions that need {requirement}, which nobody can give yet"
                );
            }
        }
        let text = format!(
            "A test. Actions that need you will be announced here.\n{}\n",
            self.0.public_url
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
