//! Decides whether a call that repeats a succeeded action is a retry or a new action, by checking
//! the state of its target.

use countersign_connectors::{ProposedRows, TargetState};
use countersign_core::action::{Action, Proposal};
use countersign_core::envelope::Executor;
use countersign_runtime::{Error, Result};
use serde_json::Value;

use super::draft::DraftAction;
use crate::pipeline::Pipeline;

/// The reason shown when a call needs approval because it may or may not be a retry.
pub(super) const MAY_BE_A_RETRY: &str =
    "an identical call has just succeeded, and its target has changed since";

impl Pipeline {
    /// Compares the current state of the target with the state in which `stored` left it. `args`
    /// are the arguments of both calls.
    pub(super) async fn target_state(
        &self,
        stored: &Action,
        new: &DraftAction,
        args: &Value,
    ) -> Result<TargetState> {
        let earlier = match self.vault.unmask(stored).await {
            Ok(in_clear) => in_clear.action,
            // The action's secrets were lost in a restore, so nothing can be compared.
            Err(Error::Conflict(_)) => return Ok(TargetState::Ambiguous),
            Err(error) => return Err(error),
        };
        // If only the new call needs a go-ahead, then its target has changed. The new call has also
        // not been measured.
        let needs_go_ahead = |proposal: &Proposal| {
            proposal.preview.as_ref().is_some_and(|preview| preview.go_ahead.is_some())
        };
        if needs_go_ahead(&new.proposal) && !needs_go_ahead(&earlier.proposal) {
            return Ok(TargetState::Ambiguous);
        }
        let mut current_versions = new.proposal.envelope.versions.clone();
        new.masker.redactions().restore(&mut current_versions);
        let versions_after = earlier.find_latest(|detail| detail.versions_after.as_ref());
        let as_left_if =
            |is_as_left| if is_as_left { TargetState::Unchanged } else { TargetState::Overwritten };
        if let Some(versions_after) = versions_after.filter(|_| !current_versions.is_empty()) {
            return Ok(as_left_if(current_versions == *versions_after));
        }
        if let Executor::Connector(name) = &earlier.envelope().executor
            && let Some(connector) = self.connectors.all.get(name)
        {
            let executed = self.executed_action(&earlier, args);
            // A blocked call has no versions, for example a delete that finds nothing left. Ask the
            // connector instead.
            if versions_after.is_some() {
                return Ok(as_left_if(connector.reconcile(&executed).await == Some(true)));
            }
            let records =
                new.proposal.preview.as_ref().map(|preview| preview.table_changes.as_slice());
            let proposed = ProposedRows { records, pages: &new.row_pages };
            if let Some(state) = connector.target_state(&executed, &proposed).await {
                return Ok(state);
            }
        }
        let is_changed = self.audit.has_later_write(stored).await?;
        Ok(if is_changed { TargetState::Ambiguous } else { TargetState::Unchanged })
    }
}
