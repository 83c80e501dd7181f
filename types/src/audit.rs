//! What the security team's pages show. Times are written out already, in the viewer's zone.

use serde::{Deserialize, Serialize};

use crate::{ActionId, Facet, Status};

/// A search of the audit trail, as it was written.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// An entry must have them all.
    pub terms: Vec<(Facet, String)>,
    pub since: String,
    pub until: String,
    /// An IANA name. Empty for the machine's own.
    pub zone: String,
}

#[derive(Clone, Debug)]
pub struct Trail {
    pub filter: Filter,
    /// The times that it covers, in words.
    pub period: String,
    pub found: u64,
    /// Newest first.
    pub rows: Vec<TrailRow>,
    /// The place from which the next page goes on.
    pub older: Option<u64>,
    /// Why it could not be searched.
    pub fault: Option<String>,
}

/// An action, or an entry that is about none.
#[derive(Clone, Debug)]
pub struct TrailRow {
    pub when: String,
    pub action: Option<(ActionId, Status)>,
    pub title: String,
    /// The agent and its role.
    pub agent: String,
    /// Those who decided.
    pub people: Vec<String>,
}

/// An action's way from its turn to its compensation.
#[derive(Clone, Debug)]
pub struct Story {
    pub id: ActionId,
    pub title: String,
    /// Each stage, with what is known of it.
    pub stages: Vec<(&'static str, Vec<Fact>)>,
    /// Each entry's place in the log, time and kind, and who made it.
    pub entries: Vec<(Option<u64>, String, String, String)>,
    pub is_erased: bool,
}

#[derive(Clone, Debug)]
pub struct Fact {
    pub text: String,
    /// The action that it names.
    pub action: Option<ActionId>,
}

/// What `/denies` is asked for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Outlook {
    pub last: String,
    /// Where the period ends. By default, now.
    pub until: String,
    pub role: String,
    pub tool: String,
    pub tz: String,
    pub share: bool,
    pub table: bool,
}

/// Each with its words, and how many bars of an hour or a day it has.
pub const PERIODS: [(&str, &str, i64); 5] = [
    ("24h", "24 hours", 24),
    ("48h", "48 hours", 48),
    ("7d", "7 days", 7),
    ("30d", "30 days", 30),
    ("90d", "90 days", 90),
];

#[derive(Clone, Debug)]
pub struct Denies {
    pub outlook: Outlook,
    /// The zone that the times are in.
    pub zone: String,
    pub buckets: Vec<Bucket>,
    /// Most denied first.
    pub roles: Vec<RoleDenies>,
    /// How many of the period's calls have had each event.
    pub events: Vec<(&'static str, u64)>,
    /// The commonest values of each facet among the denials.
    pub breakdowns: Vec<(Facet, Vec<(String, u64)>)>,
    pub waits: Vec<(&'static str, u64)>,
    pub alerts: Vec<Alert>,
    pub validators: Vec<ValidatorRow>,
}

/// What one validator made of one role's calls.
#[derive(Clone, Debug)]
pub struct ValidatorRow {
    pub validator: String,
    pub role: String,
    /// One for each of `OUTCOMES`.
    pub counts: [u64; OUTCOMES.len()],
}

/// As the facet `validation` has them, each with its heading.
pub const OUTCOMES: [(&str, &str); 7] = [
    ("pass", "Passed"),
    ("decided", "Approved by machine"),
    ("unsure", "Unsure"),
    ("failed", "No answer"),
    ("reject", "Rejected"),
    ("contested", "Contested"),
    ("overruled", "Overruled"),
];

#[derive(Clone, Debug)]
pub struct Bucket {
    pub tick: String,
    pub name: String,
    /// RFC 3339, with the zone's offset.
    pub since: String,
    pub until: String,
    /// The version of the policy that was installed in it, if one was.
    pub policy: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct RoleDenies {
    pub role: String,
    /// One for each bucket.
    pub calls: Vec<u64>,
    pub denied: Vec<u64>,
    pub most_denied: Option<String>,
}

/// It has nothing that an agent wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// `Spike`, `Incident`, `Quarantine` or `Silent`.
    pub kind: String,
    pub text: String,
    pub advice: String,
    /// The search that finds its events. With `kind`, it tells one alert from another.
    pub terms: Vec<(Facet, String)>,
}
