//! The terms under which the audit trail finds an entry. Every step counts towards its action.

use std::borrow::Cow;
use std::time::Duration;

use countersign_types::{ActionId, Class, Facet, Opinion, Reason, Status, Timestamp, Validation};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::hash::sha256;
use crate::log::Entry;

/// The trail's unit of time. Every zone's offset is a multiple of it.
pub const QUARTER_MILLIS: i64 = 15 * 60 * 1000;
/// An approval within this time of its card being drawn.
pub const HASTY_MILLIS: u64 = 2000;
/// How long people took: each name is for the times up to its own, in seconds.
pub const WAITS: [(&str, u64); 6] =
    [("10s", 10), ("1m", 60), ("5m", 300), ("30m", 1800), ("4h", 14_400), ("longer", u64::MAX)];

/// Events besides the statuses and the kinds of entries.
pub const CALL: &str = "call";
pub const ALLOWED: &str = "allowed";
/// Its class is above `read`.
pub const WRITE: &str = "write";
pub const HASTY: &str = "hasty";
/// A validator sent it back.
pub const REFUTED: &str = "refuted";
/// A handoff that did not pass, and so never reached its receiver.
pub const QUARANTINED: &str = "quarantined";
pub const ERASED: &str = "erased";
/// An approval that a grant stood in for.
pub const GRANTED: &str = "granted";

const MAX_VALUE_BYTES: usize = 300;
pub const MAX_FOLDERS: usize = 16;

/// A facet and its value, as the index has them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(pub String);

impl Term {
    pub fn new(facet: Facet, value: &str) -> Self {
        // What is cut is short enough to be left as it is, so a term's own value finds it.
        let value = match value.split_at(value.floor_char_boundary(MAX_VALUE_BYTES - 32)) {
            (start, _) if value.len() > MAX_VALUE_BYTES => {
                format!("{start}…{}", sha256(value).short()).into()
            }
            _ => Cow::from(value),
        };
        Self([facet.as_str(), "=", &value].concat())
    }

    pub fn quarter(time: Timestamp) -> Self {
        Self::new(Facet::Time, &format!("{:014}", time.0.max(0) / QUARTER_MILLIS))
    }

    pub fn value(&self) -> &str {
        self.0.split_once('=').unwrap_or_default().1
    }

    /// Whether an agent may have written it, so that it goes when its entry is erased.
    pub fn is_content(&self) -> bool {
        let facet = self.0.split_once('=').and_then(|(facet, _)| facet.parse().ok());
        matches!(facet, Some(Facet::Run | Facet::Resource | Facet::DeniedResource))
    }
}

/// Only the parts of a step that give terms. Skipping the rest is what makes it quick.
#[derive(Deserialize)]
struct Step<'a> {
    #[serde(borrow)]
    proposal: Option<Proposal<'a>>,
    detail: Detail,
}

#[derive(Deserialize)]
struct Proposal<'a> {
    #[serde(borrow)]
    envelope: Envelope<'a>,
    #[serde(default)]
    at_issue: Vec<String>,
    preview: Option<Preview>,
    #[serde(default)]
    validations: Vec<Validation>,
    receiver: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    agent_id: Option<IgnoredAny>,
    #[serde(borrow)]
    agent: Cow<'a, str>,
    #[serde(borrow)]
    role: Cow<'a, str>,
    #[serde(borrow)]
    tool: Cow<'a, str>,
    run: Option<String>,
    on_behalf_of: Option<String>,
    resources: Vec<String>,
    class: Option<Class>,
    revises: Option<(ActionId, String)>,
    undoes: Option<ActionId>,
    contests: Option<ActionId>,
}

#[derive(Deserialize)]
struct Preview {
    #[serde(default)]
    records: Vec<Table>,
}

#[derive(Deserialize)]
struct Table {
    table: String,
}

#[derive(Deserialize)]
struct Detail {
    reason: Option<Reason>,
    by: Option<String>,
    escalation: Option<IgnoredAny>,
    read_ms: Option<u64>,
    grants: Option<IgnoredAny>,
    #[serde(default)]
    granted_by: Vec<String>,
    #[serde(default)]
    overruled: Vec<String>,
}

pub fn terms(entry: &Entry) -> Vec<Term> {
    let mut terms = Vec::with_capacity(12);
    if entry.step.is_none_or(|(_, step)| step == 0) {
        terms.push(Term::quarter(entry.at));
    }
    let mut add = |facet, value: &str| terms.push(Term::new(facet, value));
    match entry.step {
        Some((action, _)) => drop(of_step(entry, action, &mut add)),
        None => of_other(entry, &mut add),
    }
    terms
}

fn of_step(entry: &Entry, action: ActionId, add: &mut impl FnMut(Facet, &str)) -> Option<()> {
    let status = entry.status()?;
    add(Facet::Event, status.as_str());
    let Step { proposal, detail } = serde_json::from_str(&entry.payload).ok()?;
    detail.reason.inspect(|reason| add(Facet::Reason, reason.as_str()));
    detail.by.inspect(|by| add(Facet::Person, by));
    detail.granted_by.iter().for_each(|name| add(Facet::Person, name));
    detail.grants.inspect(|_| add(Facet::Event, GRANTED));
    detail.escalation.inspect(|_| add(Facet::Event, "escalated"));
    detail.read_ms.filter(|read| *read < HASTY_MILLIS).inspect(|_| add(Facet::Event, HASTY));
    for validator in &detail.overruled {
        add(Facet::Validation, &format!("{validator} overruled"));
        add(Facet::Event, "overruled");
    }
    if proposal.is_none()
        && matches!(status, Status::Approved | Status::Rejected | Status::NeedsRevision)
    {
        let waited = action.time().until(entry.at);
        add(Facet::Wait, WAITS.iter().find(|(_, most)| waited <= Duration::from_secs(*most))?.0);
    }

    let Proposal { envelope, at_issue, preview, validations, receiver } = proposal?;
    let has_run = matches!(status, Status::Released | Status::Running);
    for Validation { validator, verdict, is_reviewer, .. } in &validations {
        // A contest repeats what was said of the action before it.
        let outcome = match verdict {
            Opinion::Reject if envelope.contests.is_some() => "contested",
            _ if envelope.contests.is_some() => continue,
            _ if *is_reviewer && has_run => "decided",
            verdict => verdict.as_str(),
        };
        add(Facet::Validation, &format!("{validator} {outcome}"));
    }
    if status == Status::NeedsRevision {
        add(Facet::Event, REFUTED);
        receiver.inspect(|_| add(Facet::Event, QUARANTINED));
    }
    let Envelope {
        agent_id,
        agent,
        role,
        tool,
        run,
        on_behalf_of,
        resources,
        class,
        revises,
        undoes,
        contests,
    } = envelope;
    class.filter(|class| *class > Class::Read).inspect(|_| add(Facet::Event, WRITE));
    undoes
        .or(contests)
        .or(revises.as_ref().map(|it| it.0))
        .inspect(|original| add(Facet::Subject, &original.to_string()));
    add(Facet::Agent, &agent);
    add(Facet::Role, &role);
    add(Facet::Tool, &tool);
    run.inspect(|run| add(Facet::Run, run));
    on_behalf_of.inspect(|name| add(Facet::Person, name));
    match revises {
        Some((_, editor)) => add(Facet::Person, &editor),
        None if agent_id.is_some() => add(Facet::Event, CALL),
        None => {}
    }
    if status == Status::Denied {
        add(Facet::DeniedTool, &tool);
        let denied = at_issue.first().or(resources.first());
        denied.inspect(|resource| add(Facet::DeniedResource, resource));
    } else if has_run && !validations.iter().any(|it| it.is_reviewer) {
        add(Facet::Event, ALLOWED);
    }
    let tables =
        preview.into_iter().flat_map(|it| it.records).map(|it| format!("table:{}", it.table));
    for resource in resources.into_iter().chain(tables) {
        add(Facet::Resource, &resource);
        if resource.starts_with("path:") || resource.starts_with("url:") {
            let folders = resource.match_indices('/').filter_map(|(end, _)| resource.get(..=end));
            folders.take(MAX_FOLDERS).for_each(|folder| add(Facet::Resource, folder));
        }
    }
    Some(())
}

fn of_other(entry: &Entry, add: &mut impl FnMut(Facet, &str)) {
    let family = entry.kind.split_once('.').unwrap_or_default().0;
    add(Facet::Event, &entry.kind);
    add(Facet::Event, family);
    let payload: Value = serde_json::from_str(&entry.payload).unwrap_or_default();
    let text = |pointer| payload.pointer(pointer).and_then(Value::as_str);
    for (facet, pointer) in [
        (Facet::Person, "/person/name"),
        (Facet::Person, "/by"),
        (Facet::Person, "/manifest/run/on_behalf_of"),
        (Facet::Person, "/request/on_behalf_of"),
        (Facet::Run, "/run"),
        (Facet::Run, "/manifest/run/id"),
        (Facet::Subject, "/action"),
        (Facet::Subject, "/grant"),
        (Facet::Agent, "/agent"),
        (Facet::Agent, "/agent/name"),
        (Facet::Agent, "/parent/name"),
    ] {
        text(pointer).inspect(|value| add(facet, value));
    }
    text("/person/id").filter(|_| family == "person").inspect(|id| add(Facet::Subject, id));
}
