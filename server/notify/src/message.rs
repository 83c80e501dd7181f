//! Combines queued notices into one message for people to read.

use std::collections::HashSet;

use countersign_store::OutgoingNotice;
use countersign_types::Status;
use countersign_types::format::format_number;
use serde_json::Value;

use crate::{ALERT_EVENT, ESCALATED_EVENT, Notifier};

/// The most actions that one message lists.
const MAX_LISTED_ACTIONS: usize = 5;
const MAX_LISTED_ALERTS: usize = 20;

impl Notifier {
    /// Combines notices into one message for people. The newest come first, so that a backlog does
    /// not hide them.
    ///
    /// Actions that have been decided meanwhile are left out. Returns `None` if nothing remains.
    pub(crate) fn compose_message(&self, notices: &[OutgoingNotice]) -> Option<String> {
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
            let agent = field("agent")?;
            let url = field("url")?;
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
            (more > 0).then(|| {
                format!("And {} more\n{}\n", format_number(more), self.public_url.page(""))
            }),
        );
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}
