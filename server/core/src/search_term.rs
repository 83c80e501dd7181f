//! The search terms under which a log entry is indexed. The terms of every step count towards its
//! action.

use std::borrow::Cow;
use std::time::Duration;

use countersign_types::{
    ActionId, Class, Facet, Reason, ResourceKind, ResourceName, Status, Timestamp, Validation,
    ValidatorVerdict,
};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::action::{Revision, StepPayload};
use crate::hash::sha256;
use crate::log::LogEntry;

/// The smallest unit of time that the audit log is searched by. Every time zone's offset is a
/// multiple of it.
pub const QUARTER_HOUR_MILLIS: i64 = 15 * 60 * 1000;
/// An approval counts as hasty if the card was shown for less than this time.
pub const HASTY_APPROVAL_MILLIS: u64 = 2000;
/// The buckets for how long people took to decide. Each has a name and an upper bound in seconds.
pub const WAIT_BUCKETS: [(&str, u64); 6] =
    [("10s", 10), ("1m", 60), ("5m", 300), ("30m", 1800), ("4h", 14_400), ("longer", u64::MAX)];

/// An action that an agent proposed. This and the constants below are values of the `event` facet,
/// besides the statuses and the kinds of log entries.
pub const CALL: &str = "call";
/// An action that started to execute as soon as it was proposed, with no machine reviewer.
pub const ALLOWED: &str = "allowed";
/// An action whose class is above `read`.
pub const WRITE: &str = "write";
/// An approval that took less than `HASTY_APPROVAL_MILLIS`.
pub const HASTY: &str = "hasty";
/// An action that a validator rejected.
pub const REFUTED: &str = "refuted";
/// A handoff that a validator rejected, so that it never reached its receiver.
pub const QUARANTINED: &str = "quarantined";
/// An entry whose payload has been erased.
pub const ERASED: &str = "erased";
/// An approval that came from a grant, in place of a person.
pub const GRANTED: &str = "granted";

const MAX_VALUE_BYTES: usize = 300;
/// The most parent folders of a path or URL that are indexed.
pub const MAX_FOLDERS: usize = 16;

/// A facet and its value, as the index stores them: `facet=value`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SearchTerm(pub String);

impl SearchTerm {
    /// Returns the term for `value`. A long value is cut, and a hash of the whole is appended.
    pub fn new(facet: Facet, value: &str) -> Self {
        // A value that has been cut is short enough not to be cut again, so searching for a term's
        // own value finds that term.
        let value = match value.split_at(value.floor_char_boundary(MAX_VALUE_BYTES - 32)) {
            (start, _) if value.len() > MAX_VALUE_BYTES => {
                format!("{start}…{}", sha256(value).short()).into()
            }
            _ => Cow::from(value),
        };
        Self([facet.as_str(), "=", &value].concat())
    }

    /// Returns the term for the quarter of an hour that contains `time`.
    pub fn quarter_hour(time: Timestamp) -> Self {
        Self::new(Facet::Time, &format!("{:014}", time.0.max(0) / QUARTER_HOUR_MILLIS))
    }

    pub fn value(&self) -> &str {
        self.0.split_once('=').unwrap_or_default().1
    }

    /// Returns whether an agent may have written the value. Such a term is removed when its entry
    /// is erased.
    pub fn is_agent_content(&self) -> bool {
        let facet = self.0.split_once('=').and_then(|(facet, _)| facet.parse().ok());
        matches!(facet, Some(Facet::Run | Facet::Resource | Facet::DeniedResource))
    }
}

/// The fields of a step's payload that give search terms. Parsing only these keeps indexing fast.
type IndexedStep<'a> = StepPayload<IndexedProposal<'a>, IndexedDetail>;

#[derive(Deserialize)]
struct IndexedProposal<'a> {
    #[serde(borrow)]
    envelope: IndexedEnvelope<'a>,
    #[serde(default)]
    at_issue: Vec<ResourceName>,
    preview: Option<IndexedPreview>,
    #[serde(default)]
    validations: Vec<Validation>,
    receiver: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct IndexedEnvelope<'a> {
    agent_id: Option<IgnoredAny>,
    #[serde(borrow)]
    agent: Cow<'a, str>,
    #[serde(borrow)]
    role: Cow<'a, str>,
    #[serde(borrow)]
    tool: Cow<'a, str>,
    run: Option<String>,
    on_behalf_of: Option<String>,
    resources: Vec<ResourceName>,
    class: Option<Class>,
    revises: Option<(ActionId, String)>,
    undoes: Option<ActionId>,
    contests: Option<ActionId>,
}

#[derive(Deserialize)]
struct IndexedPreview {
    #[serde(default)]
    records: Vec<IndexedTable>,
}

#[derive(Deserialize)]
struct IndexedTable {
    table: String,
}

#[derive(Deserialize)]
struct IndexedDetail {
    reason: Option<Reason>,
    by: Option<String>,
    escalation: Option<IgnoredAny>,
    read_ms: Option<u64>,
    grants: Option<IgnoredAny>,
    #[serde(default)]
    granted_by: Vec<String>,
    #[serde(default)]
    overruled: Vec<String>,
    revision: Option<Revision>,
}

/// Returns the search terms of `entry`.
pub fn for_entry(entry: &LogEntry) -> Vec<SearchTerm> {
    let mut terms = Vec::with_capacity(12);
    if entry.step.is_none_or(|(_, step)| step == 0) {
        terms.push(SearchTerm::quarter_hour(entry.at));
    }
    let mut add = |facet, value: &str| terms.push(SearchTerm::new(facet, value));
    match entry.step {
        Some((action, _)) => drop(add_step_terms(entry, action, &mut add)),
        None => add_event_terms(entry, &mut add),
    }
    terms
}

/// Adds the terms of a step of an action. Returns `None` when it stops early, such as for a step
/// with no proposal.
fn add_step_terms(
    entry: &LogEntry,
    action: ActionId,
    add: &mut impl FnMut(Facet, &str),
) -> Option<()> {
    let status = entry.status()?;
    add(Facet::Event, status.as_str());
    let IndexedStep { proposal, detail } = serde_json::from_str(&entry.payload).ok()?;
    if let Some(reason) = detail.reason {
        add(Facet::Reason, reason.as_str());
    }
    for name in detail.by.iter().chain(&detail.granted_by) {
        add(Facet::Person, name);
    }
    // A measured action does not name its go-ahead, so only this term leads back to the go-ahead.
    if let Some(measured) = detail.revision.filter(|_| status == Status::Previewed) {
        add(Facet::Subject, &measured.id.to_string());
    }
    if detail.grants.is_some() {
        add(Facet::Event, GRANTED);
    }
    if detail.escalation.is_some() {
        add(Facet::Event, "escalated");
    }
    if detail.read_ms.is_some_and(|millis| millis < HASTY_APPROVAL_MILLIS) {
        add(Facet::Event, HASTY);
    }
    for validator in &detail.overruled {
        add(Facet::Validation, &format!("{validator} overruled"));
        add(Facet::Event, "overruled");
    }
    if proposal.is_none()
        && matches!(status, Status::Approved | Status::Rejected | Status::NeedsRevision)
    {
        let waited = action.proposed_at().until(entry.at);
        add(
            Facet::Wait,
            WAIT_BUCKETS.iter().find(|(_, most)| waited <= Duration::from_secs(*most))?.0,
        );
    }

    let IndexedProposal { envelope, at_issue, preview, validations, receiver } = proposal?;
    let has_run = matches!(status, Status::Released | Status::Running);
    for Validation { validator, verdict, is_reviewer, .. } in &validations {
        // A contest repeats the validations of the original action, which must not be counted
        // twice.
        let outcome = match verdict {
            ValidatorVerdict::Reject if envelope.contests.is_some() => "contested",
            _ if envelope.contests.is_some() => continue,
            _ if *is_reviewer && has_run => "decided",
            verdict => verdict.as_str(),
        };
        add(Facet::Validation, &format!("{validator} {outcome}"));
    }
    if status == Status::NeedsRevision {
        add(Facet::Event, REFUTED);
        if receiver.is_some() {
            add(Facet::Event, QUARANTINED);
        }
    }
    let IndexedEnvelope {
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
    if class > Some(Class::Read) {
        add(Facet::Event, WRITE);
    }
    let edited = revises.as_ref().map(|(original, _)| *original);
    if let Some(original) = undoes.or(contests).or(edited) {
        add(Facet::Subject, &original.to_string());
    }
    add(Facet::Agent, &agent);
    add(Facet::Role, &role);
    add(Facet::Tool, &tool);
    if let Some(run) = &run {
        add(Facet::Run, run);
    }
    if let Some(name) = &on_behalf_of {
        add(Facet::Person, name);
    }
    match revises {
        Some((_, editor)) => add(Facet::Person, &editor),
        None if agent_id.is_some() => add(Facet::Event, CALL),
        None => {}
    }
    if status == Status::Denied {
        add(Facet::DeniedTool, &tool);
        if let Some(resource) = at_issue.first().or(resources.first()) {
            add(Facet::DeniedResource, resource);
        }
    } else if has_run && !validations.iter().any(|validation| validation.is_reviewer) {
        add(Facet::Event, ALLOWED);
    }
    let tables = preview
        .into_iter()
        .flat_map(|preview| preview.records)
        .map(|records| ResourceName::new(ResourceKind::Table, &records.table));
    for resource in resources.into_iter().chain(tables) {
        add(Facet::Resource, &resource);
        if resource.kind().is_some_and(ResourceKind::has_folders) {
            let folders = resource.match_indices('/').filter_map(|(end, _)| resource.get(..=end));
            folders.take(MAX_FOLDERS).for_each(|folder| add(Facet::Resource, folder));
        }
    }
    Some(())
}

/// Adds the terms of an entry that is not a step of an action.
fn add_event_terms(entry: &LogEntry, add: &mut impl FnMut(Facet, &str)) {
    add(Facet::Event, &entry.kind);
    add(Facet::Event, entry.family());
    let Some(event) = entry.event() else { return };
    let person = event.person();
    let names =
        [person.map(|person| person.name.as_str()), event.caused_by(), event.on_behalf_of()];
    for name in names.into_iter().flatten() {
        add(Facet::Person, name);
    }
    if let Some(run) = event.run() {
        add(Facet::Run, &run);
    }
    if let Some(action) = event.action() {
        add(Facet::Subject, &action.to_string());
    }
    if let Some(agent) = event.agent() {
        add(Facet::Agent, agent);
    }
    // A receipt finds the entries about its signers by this term.
    if let Some(person) = person.filter(|_| entry.is_about_person()) {
        add(Facet::Subject, &person.id.to_string());
    }
}
