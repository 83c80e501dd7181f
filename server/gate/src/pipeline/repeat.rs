//! Decides whether a call that repeats a succeeded action is a retry of it, or a new action.

use countersign_core::action::{Action, Proposal};
use countersign_core::envelope::Executor;
use countersign_core::term;
use countersign_store::{Locator, Places};
use countersign_types::{Facet, Status};
use futures_util::TryStreamExt;
use serde_json::Value;

use super::seal::Draft;
use crate::connector::{Proposed, TargetState};
use crate::trail::{latest, replay};
use crate::{Error, Gate, Result};

/// Why a call asks when it may or may not be a retry.
pub(super) const MAY_BE_A_RETRY: &str =
    "an identical call has just succeeded, and its target has changed since";
/// How many of a tool's later calls are read, to find one with the same target.
const MAX_LATER_CALLS: u64 = 1024;

impl Gate {
    /// Compares the target of `stored` with how that action left it. `args` are those of both calls.
    pub(super) async fn target_state(
        &self,
        stored: &Action,
        new: &Draft,
        args: &Value,
    ) -> Result<TargetState> {
        let earlier = match self.vault().in_clear(stored).await {
            Ok(in_clear) => in_clear.action,
            // Its secrets were lost in a restore, so nothing can be compared.
            Err(Error::Conflict(_)) => return Ok(TargetState::Changed),
            Err(error) => return Err(error),
        };
        // A call that has come to need a go-ahead has not been measured, and its target has moved.
        let needs_go_ahead = |proposal: &Proposal| {
            proposal.preview.as_ref().is_some_and(|preview| preview.go_ahead.is_some())
        };
        if needs_go_ahead(&new.proposal) && !needs_go_ahead(&earlier.proposal) {
            return Ok(TargetState::Changed);
        }
        let mut seen = new.proposal.envelope.versions.clone();
        new.masker.redactions().restore(&mut seen);
        let leaves = earlier.latest(|detail| detail.leaves.as_ref());
        let as_left_if =
            |is_as_left| if is_as_left { TargetState::AsLeft } else { TargetState::Overwritten };
        if let Some(leaves) = leaves.filter(|_| !seen.is_empty()) {
            return Ok(as_left_if(seen == *leaves));
        }
        if let Executor::Connector(name) = &earlier.envelope().executor
            && let Some(connector) = self.0.connectors.all.get(name)
        {
            let past = self.past(&earlier, args);
            // A call that was blocked has no versions, as when a delete finds nothing left.
            if leaves.is_some() {
                return Ok(as_left_if(connector.reconcile(&past).await == Some(true)));
            }
            let records = new.proposal.preview.as_ref().map(|preview| preview.records.as_slice());
            let proposed = Proposed { records, pages: &new.kept };
            if let Some(state) = connector.target_state(&past, &proposed).await {
                return Ok(state);
            }
        }
        let is_changed = self.has_later_write(stored).await?;
        Ok(if is_changed { TargetState::Changed } else { TargetState::AsLeft })
    }

    /// Whether the log has a later action that ran, and wrote to a target that `action` named.
    async fn has_later_write(&self, action: &Action) -> Result<bool> {
        let envelope = action.envelope();
        if envelope.resources.is_empty() && envelope.versions.is_empty() {
            return Ok(false);
        }
        self.catch_up().await?;
        let (tenant, store) = (&envelope.tenant, self.store());
        let mut index = self.index(tenant).await?;
        let own_id = store.first_id(tenant, action.id()).await?.unwrap_or_default();
        let own_place = Locator::default().place_of(store, tenant, own_id).await?;
        index.among.start = own_place.map_or(index.among.end, |place| place + 1);

        let mut writes = Places::new();
        for status in [Status::Released, Status::Succeeded, Status::Unknown] {
            writes |= index.with(Facet::Event, status.as_str()).await?;
        }
        writes &= index.with(Facet::Event, term::WRITE).await?;
        for resource in &envelope.resources {
            if !writes.is_disjoint(&index.with(Facet::Resource, resource).await?) {
                return Ok(true);
            }
        }
        if envelope.versions.is_empty() {
            return Ok(false);
        }
        let calls =
            latest(writes & index.with(Facet::Tool, &envelope.tool).await?, MAX_LATER_CALLS);
        let shares_target = |later: Action| {
            later.envelope().versions.keys().any(|target| envelope.versions.contains_key(target))
        };
        let stories = index.stories(calls);
        stories.try_any(|story| std::future::ready(replay(&story).is_some_and(shares_target))).await
    }
}
