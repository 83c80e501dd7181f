//! Judges recorded calls under the policy in force and under another, to list the verdicts that differ.
//!
//! Both get what the gate measured at the time, and neither looks at a target.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use countersign_core::action::Action;
use countersign_core::json;
use countersign_core::mistake::excerpt;
use countersign_core::policy::{Call, Demand, Policy, Verdict};
use countersign_core::term;
use countersign_types::view::Person;
use countersign_types::{Brief, Count, Facet, Source, Tenant};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::Comparison;
use crate::trail::latest;
use crate::{Error, Gate, Result, views};

pub const USUAL_CALLS: u64 = 100_000;
const AT_ONCE: usize = 256;
const EXAMPLES: usize = 3;
const MOST_SHIFTS: usize = 200;

pub struct Replayed {
    pub calls: u64,
    pub changed: u64,
    /// The commonest first.
    pub shifts: Vec<Shift>,
}

/// Calls whose verdict changes in the same way.
pub struct Shift {
    pub count: u64,
    kind: Kind,
    examples: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    role: String,
    tool: String,
    before: String,
    after: String,
}

impl fmt::Display for Shift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Kind { role, tool, before, after } = &self.kind;
        write!(f, "{role}, {tool}: {before} → {after}")?;
        self.examples.iter().try_for_each(|example| write!(f, "\n  {example}"))
    }
}

/// What a proposal's entry says of its call.
#[derive(Deserialize)]
pub(super) struct Recorded {
    envelope: Who,
    args: Value,
    preview: Option<Measured>,
}

#[derive(Deserialize)]
struct Who {
    agent: String,
    role: String,
    tool: String,
    cwd: Option<String>,
    root: Option<String>,
    resources: Vec<String>,
}

#[derive(Deserialize)]
struct Measured {
    source: Source,
    count: Option<Count>,
    brief: Option<Brief>,
}

#[derive(Deserialize)]
struct Logged {
    proposal: Recorded,
}

impl Recorded {
    pub fn of(action: &Action) -> Option<Self> {
        serde_json::from_str(json::text(&action.proposal).get()).ok()
    }

    pub fn judge(&self, policy: &Policy) -> Verdict {
        let Self { envelope: Who { agent, role, tool, cwd, root, .. }, args, preview } = self;
        let count = preview
            .as_ref()
            .filter(|it| it.source == Source::Measured)
            .and_then(|it| it.count.as_ref());
        let lookup = preview
            .as_ref()
            .and_then(|it| serde_json::from_str(&it.brief.as_ref()?.lookup.as_ref()?.1).ok());
        let (cwd, root, owner) = (cwd.as_deref(), root.as_deref(), Some("its owner"));
        let call = Call { agent, cwd, root, owner, ..Call::new(role, tool, args) };
        policy.judge_given(&call, count.map(|it| it.number), lookup.as_ref()).1
    }
}

/// With no policy that loads, every call is blocked.
fn in_words(call: &Recorded, policy: Option<&Policy>) -> String {
    let Some(verdict) = policy.map(|policy| call.judge(policy)) else {
        return "blocked".to_owned();
    };
    let lead = match &verdict {
        Verdict::Ask(ask) => format!(
            "needs {}",
            Vec::from_iter(ask.quotas.iter().map(ToString::to_string)).join(", and ")
        ),
        verdict => verdict.word().to_owned(),
    };
    let check = |it: &Demand| {
        format!(", {} {}", if it.is_reviewer { "or the machine" } else { "validated by" }, it.name)
    };
    verdict.demands().iter().map(check).fold(lead, |words, more| words + &more)
}

fn shift(payload: &str, before: Option<&Policy>, after: &Policy) -> Option<(Kind, String)> {
    let call = serde_json::from_str::<Logged>(payload).ok()?.proposal;
    let (before, after) = (in_words(&call, before), in_words(&call, Some(after)));
    let Recorded { envelope: Who { role, tool, resources, .. }, args, .. } =
        Some(call).filter(|_| before != after)?;
    Some((
        Kind { role, tool, before, after },
        excerpt(&resources.into_iter().next().unwrap_or_else(|| args.to_string())),
    ))
}

impl Gate {
    /// The latest `most` calls that have not been erased. `progress` gets how many are done, and of how many.
    pub async fn replay(
        &self,
        tenant: &Tenant,
        with: &Comparison,
        most: u64,
        progress: impl Fn(u64, u64),
    ) -> Result<Replayed> {
        self.catch_up().await?;
        let (index, in_force) =
            (self.index(tenant).await?, Arc::clone(&self.authority(tenant).await?.policy));
        let calls = latest(
            index.with(Facet::Event, term::CALL).await?
                - index.with(Facet::Event, term::ERASED).await?,
            most,
        );
        let (all, mut done, mut shifts) = (calls.len(), 0, BTreeMap::new());
        let batches = index.entries(calls).try_chunks(AT_ONCE).map(|batch| {
            let (before, after) = (Arc::clone(&in_force), Arc::clone(&with.policy));
            tokio::task::spawn_blocking(move || {
                let batch = batch.map_err(|stopped| stopped.1)?;
                let shifts = batch
                    .iter()
                    .filter_map(|it| shift(&it.entry.payload, (*before).as_ref().ok(), &after));
                Ok::<_, Error>((batch.len() as u64, Vec::from_iter(shifts)))
            })
        });
        let mut batches = batches.buffered(2);
        while let Some(batch) = batches.next().await {
            let (count, found) = batch.map_err(Error::internal)??;
            for (kind, example) in found {
                let shift = shifts.entry(kind.clone()).or_insert(Shift {
                    count: 0,
                    kind,
                    examples: Vec::new(),
                });
                shift.count += 1;
                if shift.examples.len() < EXAMPLES && !shift.examples.contains(&example) {
                    shift.examples.push(example);
                }
            }
            done += count;
            progress(done, all);
        }
        let mut shifts: Vec<_> = shifts.into_values().collect();
        let changed = shifts.iter().map(|it| it.count).sum();
        shifts.sort_by_key(|it| Reverse(it.count));
        shifts.truncate(MOST_SHIFTS);
        Ok(Replayed { calls: done, changed, shifts })
    }

    /// How far the replay for the viewer's proposal has come, if this gate is running one.
    pub fn replay_progress(&self, viewer: &Person) -> Result<Option<(u64, u64)>> {
        views::check_may_read(viewer)?;
        Ok(self.0.replays.0.lock().get(&(viewer.tenant.clone(), viewer.name.clone())).copied())
    }
}

/// The replays under way, by who proposes.
#[derive(Default)]
pub(crate) struct Replays(Mutex<HashMap<(Tenant, String), (u64, u64)>>);

pub(super) struct Progress<'a>(&'a Replays, (Tenant, String));

impl Replays {
    pub(super) fn begin(&self, tenant: &Tenant, by: &str) -> Progress<'_> {
        Progress(self, (tenant.clone(), by.to_owned()))
    }
}

impl Progress<'_> {
    pub fn set(&self, done: u64, all: u64) {
        self.0.0.lock().insert(self.1.clone(), (done, all));
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}
