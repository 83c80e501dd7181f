//! The data for the pages `/audit` and `/denies`. Times are already formatted, in the viewer's time
//! zone.

use serde::{Deserialize, Serialize};

use crate::{ActionId, Facet, Status};

/// A search of the audit log, as the user wrote it.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    /// The terms to match. An entry must have all of them.
    pub terms: Vec<(Facet, String)>,
    pub since: String,
    pub until: String,
    /// The IANA name of a time zone, or empty for the machine's own.
    pub zone: String,
}

/// The data for `/audit`: a search, and one page of its results.
#[derive(Clone, Debug)]
pub struct AuditPage {
    pub filter: AuditFilter,
    /// The period that the search covers, in words.
    pub period: String,
    /// How many results there are on all pages together.
    pub found: u64,
    /// This page's results, newest first.
    pub rows: Vec<AuditRow>,
    /// The leaf index where the next page of older results continues, if there is one.
    pub next_page: Option<u64>,
    /// Why the search could not be run.
    pub error: Option<String>,
}

/// One search result: an action, or a log entry that belongs to no action.
#[derive(Clone, Debug)]
pub struct AuditRow {
    pub when: String,
    pub action: Option<(ActionId, Status)>,
    pub title: String,
    /// The agent and its role.
    pub agent: String,
    /// The people who decided on the action.
    pub decided_by: Vec<String>,
}

/// The history of one action, from the agent's turn to any undo.
#[derive(Clone, Debug)]
pub struct ActionHistory {
    pub id: ActionId,
    pub title: String,
    /// The name of each stage, with what is known about it.
    pub stages: Vec<(&'static str, Vec<HistoryFact>)>,
    /// Each log entry's leaf index, time, kind and author.
    pub entries: Vec<(Option<u64>, String, String, String)>,
    pub is_erased: bool,
}

/// One line of a stage in an [`ActionHistory`].
#[derive(Clone, Debug)]
pub struct HistoryFact {
    pub text: String,
    /// The action that the text refers to, if any.
    pub action: Option<ActionId>,
}

/// The query string of `/denies`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeniesQuery {
    /// The length of the period, as one of the names in [`PERIODS`].
    pub last: String,
    /// When the period ends. The default is now.
    pub until: String,
    pub role: String,
    pub tool: String,
    pub tz: String,
    /// Whether to show denials as a share of calls, and not as a count.
    pub share: bool,
    /// Whether to show a table in place of the chart.
    pub table: bool,
}

/// The periods that `/denies` offers. Each has its name in the URL, its label, and its number of
/// hourly or daily buckets.
pub const PERIODS: [(&str, &str, i64); 5] = [
    ("24h", "24 hours", 24),
    ("48h", "48 hours", 48),
    ("7d", "7 days", 7),
    ("30d", "30 days", 30),
    ("90d", "90 days", 90),
];

/// The data for `/denies`.
#[derive(Clone, Debug)]
pub struct DeniesPage {
    pub query: DeniesQuery,
    /// The time zone that the times are in.
    pub zone: String,
    pub buckets: Vec<TimeBucket>,
    /// The roles, starting with the one that was denied most.
    pub roles: Vec<RoleDenies>,
    /// How many of the period's calls have had each event.
    pub events: Vec<(&'static str, u64)>,
    /// The most common values of each facet among the denials, with their counts.
    pub breakdowns: Vec<(Facet, Vec<(String, u64)>)>,
    /// How many decisions fell into each range of waiting time.
    pub waits: Vec<(&'static str, u64)>,
    pub alerts: Vec<Alert>,
    pub validators: Vec<ValidatorRow>,
}

/// The outcomes of one validator for one role's calls.
#[derive(Clone, Debug)]
pub struct ValidatorRow {
    pub validator: String,
    pub role: String,
    /// A count for each of [`VALIDATION_OUTCOMES`].
    pub counts: [u64; VALIDATION_OUTCOMES.len()],
}

/// The outcomes of a validation, as the facet `validation` spells them, each with its column
/// heading.
pub const VALIDATION_OUTCOMES: [(&str, &str); 7] = [
    ("pass", "Passed"),
    ("decided", "Approved by machine"),
    ("unsure", "Unsure"),
    ("failed", "No answer"),
    ("reject", "Rejected"),
    ("contested", "Contested"),
    ("overruled", "Overruled"),
];

/// One hour or one day in the chart of denials.
#[derive(Clone, Debug)]
pub struct TimeBucket {
    /// The short label on the chart's axis.
    pub tick: String,
    /// The full label, for tooltips and the table.
    pub name: String,
    /// The start of the bucket, in RFC 3339 with the time zone's offset. `until` has the same
    /// format.
    pub since: String,
    pub until: String,
    /// The version of the policy that was installed during this bucket, if any.
    pub policy_version: Option<i64>,
}

/// One role's calls and denials over the period.
#[derive(Clone, Debug)]
pub struct RoleDenies {
    pub role: String,
    /// The number of calls in each bucket.
    pub calls: Vec<u64>,
    /// The number of denials in each bucket.
    pub denied: Vec<u64>,
    pub most_denied: Option<String>,
}

/// A warning about an unusual pattern of calls. An alert contains no text that an agent wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// `Spike`, `Incident`, `Quarantine` or `Silent`.
    pub kind: String,
    pub text: String,
    pub advice: String,
    /// The search that finds the alert's events. Together with `kind`, this identifies the alert.
    pub terms: Vec<(Facet, String)>,
}
