//! Replays recorded calls under the policy in force and under a new one, and lists the verdicts
//! that differ.
//!
//! Both policies are given what the gate measured when the call was made. No target is contacted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use countersign_core::action::RecordedCall;
use countersign_core::diagnostic::excerpt;
use countersign_core::log::LogEntry;
use countersign_core::policy::{Call, Evidence, Policy, RequiredValidator, Verdict};
use countersign_runtime::{Error, Result, check_may_read};
use countersign_types::view::Person;
use countersign_types::{Tenant, ToolName};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::PolicyComparison;
use crate::governance::Governance;

/// How many of the latest calls a replay covers by default.
pub const DEFAULT_REPLAY_CALLS: u64 = 100_000;
const BATCH_SIZE: usize = 256;
const MAX_EXAMPLES: usize = 3;
const MAX_LISTED_CHANGES: usize = 200;

/// The results of a replay.
pub struct ReplayReport {
    /// How many calls were replayed.
    pub calls: u64,
    /// How many of those calls got a different verdict.
    pub changed: u64,
    /// The ways in which verdicts changed, the most common first.
    pub changes: Vec<VerdictChange>,
}

/// A group of calls whose verdicts change in the same way.
pub struct VerdictChange {
    pub count: u64,
    key: VerdictChangeKey,
    examples: Vec<String>,
}

/// What the calls of a [`VerdictChange`] have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct VerdictChangeKey {
    role: String,
    tool: ToolName,
    before: String,
    after: String,
}

impl fmt::Display for VerdictChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let VerdictChangeKey { role, tool, before, after } = &self.key;
        write!(f, "{role}, {tool}: {before} → {after}")?;
        self.examples.iter().try_for_each(|example| write!(f, "\n  {example}"))
    }
}

/// Returns the verdict of `policy` on a recorded call, given the count and the lookup result that
/// were recorded with it.
pub(super) fn evaluate_again(recorded: &RecordedCall, policy: &Policy) -> Verdict {
    let call = Call {
        agent: &recorded.agent,
        cwd: recorded.cwd.as_deref(),
        root: recorded.root.as_deref(),
        owner: Some("its owner"),
        ..Call::new(&recorded.role, &recorded.tool, &recorded.args)
    };
    let evidence = Evidence {
        count: recorded.measured_count,
        lookup: recorded.lookup.clone(),
        ..Evidence::default()
    };
    policy.evaluate_offline(&call, &evidence).decision.verdict
}

/// Describes the verdict of `policy` on `call` in a few words. `None` is a policy that does not
/// load, which blocks every call.
fn describe_verdict(call: &RecordedCall, policy: Option<&Policy>) -> String {
    let Some(verdict) = policy.map(|policy| evaluate_again(call, policy)) else {
        return "blocked".to_owned();
    };
    let lead = match &verdict {
        Verdict::NeedsApproval(ask) => format!(
            "needs {}",
            Vec::from_iter(ask.requirements.iter().map(ToString::to_string)).join(", and ")
        ),
        verdict => verdict.as_str().to_owned(),
    };
    let describe_validator = |validator: &RequiredValidator| {
        let link = if validator.is_reviewer { "or the machine" } else { "validated by" };
        format!(", {link} {}", validator.name)
    };
    verdict.validators().iter().map(describe_validator).fold(lead, |words, more| words + &more)
}

/// Evaluates the call in a log entry under both policies. If the verdicts differ, returns
/// how, with an example that identifies the call.
fn compare_verdicts(
    entry: &LogEntry,
    before: Option<&Policy>,
    after: &Policy,
) -> Option<(VerdictChangeKey, String)> {
    let call = RecordedCall::from_entry(entry)?;
    let (before, after) = (describe_verdict(&call, before), describe_verdict(&call, Some(after)));
    if before == after {
        return None;
    }
    let RecordedCall { role, tool, resources, args, .. } = call;
    Some((
        VerdictChangeKey { role, tool, before, after },
        excerpt(&resources.into_iter().next().map_or_else(|| args.to_string(), String::from)),
    ))
}

impl Governance {
    /// Replays the latest `max_calls` calls that have not been erased. `progress` is called with
    /// the number of calls done and the total.
    pub async fn replay_calls(
        &self,
        tenant: &Tenant,
        comparison: &PolicyComparison,
        max_calls: u64,
        progress: impl Fn(u64, u64),
    ) -> Result<ReplayReport> {
        let (total, calls) = self.audit.latest_calls(tenant, max_calls).await?;
        let in_force = Arc::clone(&self.tenants.load_snapshot(tenant).await?.policy);
        let mut done = 0;
        let mut groups = BTreeMap::new();
        let batches = calls.try_chunks(BATCH_SIZE).map(|batch| {
            let (before, after) = (Arc::clone(&in_force), Arc::clone(&comparison.policy));
            tokio::task::spawn_blocking(move || {
                let batch = batch.map_err(|stopped| stopped.1)?;
                let changes = batch.iter().filter_map(|row| {
                    compare_verdicts(&row.entry, (*before).as_ref().ok(), &after)
                });
                Ok::<_, Error>((batch.len() as u64, Vec::from_iter(changes)))
            })
        });
        let mut batches = batches.buffered(2);
        while let Some(batch) = batches.next().await {
            let (count, found) = batch.map_err(Error::internal)??;
            for (key, example) in found {
                let group = groups.entry(key.clone()).or_insert(VerdictChange {
                    count: 0,
                    key,
                    examples: Vec::new(),
                });
                group.count += 1;
                if group.examples.len() < MAX_EXAMPLES && !group.examples.contains(&example) {
                    group.examples.push(example);
                }
            }
            done += count;
            progress(done, total);
        }
        let mut changes: Vec<_> = groups.into_values().collect();
        let changed = changes.iter().map(|change| change.count).sum();
        changes.sort_by_key(|change| Reverse(change.count));
        changes.truncate(MAX_LISTED_CHANGES);
        Ok(ReplayReport { calls: done, changed, changes })
    }

    /// Returns how many calls are done and the total, if this gate is replaying calls for a policy
    /// that `viewer` proposed.
    pub fn replay_progress(&self, viewer: &Person) -> Result<Option<(u64, u64)>> {
        check_may_read(viewer)?;
        Ok(self.replays.0.lock().get(&(viewer.tenant.clone(), viewer.name.clone())).copied())
    }
}

/// The progress of each running replay, by tenant and by the name of the policy's author.
#[derive(Default)]
pub(crate) struct RunningReplays(Mutex<HashMap<(Tenant, String), (u64, u64)>>);

/// Reports the progress of one replay. Dropping it removes the replay from [`RunningReplays`].
pub(super) struct ReplayProgress<'a>(&'a RunningReplays, (Tenant, String));

impl RunningReplays {
    pub(super) fn begin(&self, tenant: &Tenant, author: &str) -> ReplayProgress<'_> {
        ReplayProgress(self, (tenant.clone(), author.to_owned()))
    }
}

impl ReplayProgress<'_> {
    pub fn set(&self, done: u64, total: u64) {
        self.0.0.lock().insert(self.1.clone(), (done, total));
    }
}

impl Drop for ReplayProgress<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}
