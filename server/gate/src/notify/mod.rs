//! Tells people and backends what waits or has happened. A notice is queued with the step that it is about.

mod channel;
mod delivery;

use std::collections::HashSet;

use countersign_core::action::{Action, Step};
use countersign_core::envelope::Envelope;
use countersign_core::json;
use countersign_core::log::{Entry, rfc3339};
use countersign_core::quota::Quota;
use countersign_store::{Notice, Outgoing};
use countersign_types::words::grouped;
use countersign_types::{Status, Timestamp};
use serde_json::{Value, json};

pub use self::channel::{Channel, Medium};
use crate::{Error, Gate, Result, views};

/// How many actions one message names, and how many alerts.
const LISTED: usize = 5;
const LISTED_ALERTS: usize = 20;

pub const ESCALATED: &str = "action.escalated";
/// The event for all that is not about one action.
pub const ALERT: &str = "alert";

fn for_each_receiver(name: &str, channel: &Channel, body: &str) -> Vec<Notice> {
    let receivers = channel.receivers(name).into_iter();
    receivers.map(|receiver| Notice { channel: receiver.queue, body: body.to_owned() }).collect()
}

impl Gate {
    /// It has nothing that the agent wrote, not even a title.
    pub(crate) fn notices(&self, action: &Action, step: &Step) -> Vec<Notice> {
        let Envelope { tenant, agent, role, tool, tool_hash, class, .. } = action.envelope();
        let is_escalation = step.detail.escalation.is_some();
        if self.0.channels.is_empty() {
            return Vec::new();
        }
        let event =
            if is_escalation { ESCALATED.to_owned() } else { format!("action.{}", step.status) };
        let quotas = &action.proposal.quotas;
        let is_escalated = is_escalation || action.is_escalated();
        let channels = self.0.channels.iter().filter(|(_, it)| {
            it.tenant == *tenant && it.events.contains(&event) && it.is_for(quotas, is_escalated)
        });
        let notices = |(name, channel): (&String, &Channel)| {
            let data = json!({
                "id": action.id(), "url": self.url_of(action.id()), "status": step.status, "tenant": tenant,
                "agent": agent, "role": role, "tool": tool_hash.map(|_| tool), "class": class,
                "size": views::measured_size(action), "envelope_hash": action.envelope_hash,
                "traceparent": self.onward_trace(action).map(|it| it.parent),
            });
            let body = json!({ "type": event, "timestamp": rfc3339(step.at), "data": data });
            for_each_receiver(name, channel, json::text(&body).get())
        };
        channels.flat_map(notices).collect()
    }

    /// `text` has nothing that an agent wrote. `page` is where to read more.
    pub(crate) fn alert_notices(&self, entry: &Entry, text: &str, page: &str) -> Vec<Notice> {
        let url = format!("{}{page}", self.0.public_url);
        let data = json!({ "tenant": entry.tenant, "kind": entry.kind, "text": text, "url": url });
        let body = json!({ "type": ALERT, "timestamp": rfc3339(entry.at), "data": data });
        let wants =
            |it: &Channel| it.tenant == entry.tenant && it.events.iter().any(|it| it == ALERT);
        let channels = self.0.channels.iter().filter(|(_, it)| wants(it));
        channels
            .flat_map(|(name, channel)| for_each_receiver(name, channel, &body.to_string()))
            .collect()
    }

    /// One message for people, with the newest first, since a backlog must not hide them. `None` if
    /// all that they were to be asked about has been decided.
    fn bundle(&self, taken: &[Outgoing]) -> Option<String> {
        let line = |notice: &Outgoing| {
            let body: Value = serde_json::from_str(&notice.body).ok()?;
            let field = |name| body.get("data")?.get(name)?.as_str();
            if body.get("type")? == ALERT {
                return Some((false, format!("{}\n{}\n", field("text")?, field("url")?)));
            }
            let lead = match (body.get("type")?.as_str()?, field("status")?.parse().ok()?) {
                (_, status @ (Status::NeedsApproval | Status::Unknown))
                    if notice.status != Some(status) =>
                {
                    return None;
                }
                (ESCALATED, _) => "Escalated".to_owned(),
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
            taken.iter().rev().filter_map(line).partition(|(is_action, _)| *is_action);
        let mut seen = HashSet::new();
        alerts.retain(|(_, line)| seen.insert(line.clone()));
        let more = (actions.len().saturating_sub(LISTED)
            + alerts.len().saturating_sub(LISTED_ALERTS)) as u64;
        let mut lines: Vec<_> = alerts
            .into_iter()
            .take(LISTED_ALERTS)
            .chain(actions.into_iter().take(LISTED))
            .map(|(_, line)| line)
            .collect();
        lines.extend(
            (more > 0).then(|| format!("And {} more\n{}\n", grouped(more), self.0.public_url)),
        );
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    pub async fn test_channel(&self, name: &str) -> Result<()> {
        let unknown = || Error::NotFound(format!("the configuration has no [notify.{name}]"));
        let (channel, now) = (self.0.channels.get(name).ok_or_else(unknown)?, self.now());
        let (Timestamp(millis), people) = (now, self.people(&channel.tenant).await?);
        for quota in channel.to.iter().map(|to| Quota::one_of(vec![to.clone()])) {
            if !people.iter().any(|person| quota.admits(person)) {
                tracing::warn!(
                    "`{name}` announces actions that need {quota}, which nobody can give yet"
                );
            }
        }
        let text = format!(
            "A test. Actions that need you will be announced here.\n{}\n",
            self.0.public_url
        );
        let body = json!({ "type": "test", "timestamp": rfc3339(now), "data": {} }).to_string();
        let mut failures = Vec::new();
        for receiver in channel.receivers(name) {
            let sent = if channel.is_for_people() {
                channel.say(&receiver, &text).await
            } else {
                channel.post(&format!("test_{millis}"), now, &body).await
            };
            if let Err(answer) = sent {
                failures.push(format!("`{}` did not take it: {}", receiver.queue, answer.cause));
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(Error::Conflict(failures.join("; "))) }
    }
}
