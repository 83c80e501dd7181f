//! Writes the first step of a new action, and executes the action if it is allowed.

use std::sync::Arc;

use countersign_core::action::Action;
use countersign_core::envelope::Envelope;
use countersign_core::event::{AuditEvent, UnknownRole};
use countersign_core::log::LogEntry;
use countersign_runtime::{Result, random};
use countersign_store::{ActionKeys, WriteOutcome};
use countersign_types::Reason;

use super::Permit;
use super::draft::DraftAction;
use super::execute::ExecuteResult;
use super::seal::SealedAction;
use crate::Caller;
use crate::pipeline::Pipeline;

impl Pipeline {
    /// Seals `draft` and writes it as step 0, together with its holds and budget charges. An allowed
    /// action is executed once that write is durable.
    pub(super) async fn record_proposal(
        self: &Arc<Self>,
        caller: &Caller,
        draft: DraftAction,
        keys: ActionKeys,
    ) -> Result<ExecuteResult> {
        let permit = Permit::for_allowed(&draft.decision.verdict);
        let SealedAction { action, plan, claims, attachments, redactions } =
            self.limit_refusal_size(caller, self.seal(caller, draft));
        let write = self
            .actions
            .build_first_write(&action, keys)
            .with_incident(unknown_role_incident(&action))
            .with_claims(claims)
            .with_blobs(attachments.blobs, attachments.secrets)
            .with_epoch(Some(caller.snapshot.epoch));
        if let Some(permit) = permit {
            return self.execute(permit, action, write, plan).await;
        }
        let outcome = self.store.write_step(write).await?;
        if outcome != WriteOutcome::Saved {
            return Ok(ExecuteResult::NotRecorded(Box::new(action), outcome));
        }
        self.actions.announce(&action);
        let mut answer = self.actions.answer_for(&action);
        redactions.restore(&mut answer);
        Ok(ExecuteResult::Recorded(answer))
    }
}

/// Returns an extra log entry if the token's role is not in the policy. That is more than a denial:
/// it shows that something is configured wrongly.
fn unknown_role_incident(action: &Action) -> Option<LogEntry> {
    let (Envelope { tenant, agent, role, .. }, step) = (action.envelope(), action.last_step());
    (step.detail.reason == Some(Reason::UnknownRole)).then(|| {
        let call =
            UnknownRole::Call { action: action.id(), agent: agent.clone(), role: role.clone() };
        LogEntry::for_event(tenant, step.at, &AuditEvent::UnknownRole(call), random::salt())
    })
}
