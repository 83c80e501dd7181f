//! Runs the previews that need a go-ahead. A **go-ahead** is a person's permission to run a preview
//! that would itself put a heavy load on its target.
//!
//! A go-ahead is an action that is proposed, signed and committed like any other. Its commit
//! changes nothing: it proposes the same call again, with permission to preview it. The resulting
//! measured action always needs approval too.

use std::sync::Arc;
use std::time::Duration;

use countersign_connectors::{Outcome, Plan};
use countersign_core::action::Action;
use countersign_protocol::{Answer, ProposeRequest};
use countersign_runtime::{Error, Result};
use countersign_types::Status;

use super::command::{Origin, ProposeCommand, request_like};
use crate::Caller;
use crate::pipeline::Pipeline;

impl Pipeline {
    /// Returns the plan that executes an approved go-ahead, by proposing its call again.
    pub(super) async fn plan_go_ahead(self: &Arc<Self>, go_ahead: &Action) -> Result<Plan> {
        let in_clear = self.vault.unmask(go_ahead).await?;
        let proposal = &in_clear.action.proposal;
        let envelope = in_clear.action.envelope();
        let request = ProposeRequest {
            reason: proposal.agent_says.clone(),
            expect: proposal.expect.clone(),
            steps: proposal.reasoning_steps.clone(),
            ..request_like(&in_clear.action, in_clear.args.clone())
        };
        let contested = match envelope.contests {
            Some(id) => {
                Some(Box::new(self.actions.load_and_expire(&envelope.tenant, id).await?.action))
            }
            None => None,
        };
        let origin =
            Origin::GoAhead { id: go_ahead.id(), edit: envelope.revises.clone(), contested };
        let command = ProposeCommand {
            // Without its own key, the call would be treated as a retry of the go-ahead.
            idempotency_key: Some(format!("go-ahead {}", envelope.nonce)),
            ..ProposeCommand::derived(request, origin, proposal.trace.clone())
        };
        let agent = envelope.agent_id.ok_or_else(Error::no_such_action)?;
        let pipeline = Arc::clone(self);
        let caller = self.callers.act_as_agent(&envelope.tenant, agent).await?;
        Ok(Plan::from_effect(move |_| async move {
            match pipeline.propose(caller, &command).await {
                Ok(measured) => Outcome::Previewed(measured.id),
                Err(error) if error.is_server_error() => {
                    tracing::error!("a preview was not recorded: {error}");
                    Outcome::Failed("the preview could not be recorded".to_owned())
                }
                Err(error) => Outcome::Failed(error.to_string()),
            }
        }))
    }

    /// If `answer` is for a go-ahead that has been used, returns the answer for the measured
    /// action. Returns any other answer unchanged.
    pub(super) async fn follow_go_ahead(&self, caller: &Caller, answer: Answer) -> Result<Answer> {
        let measured = answer.revision.as_ref().filter(|_| answer.status == Status::Previewed);
        let Some(measured) = measured else { return Ok(answer) };
        let measured = Box::pin(self.wait(caller, measured.id, Duration::ZERO)).await?;
        Ok(Answer { repeat: answer.repeat, ..measured })
    }
}
