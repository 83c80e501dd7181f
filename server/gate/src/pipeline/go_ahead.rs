//! A **go-ahead** is a person's permission to run a preview that would itself burden its target.
//!
//! It is an action that is proposed, signed and committed like any other. Its commit changes nothing:
//! it proposes the same call again, with permission to preview it. The measured action that comes of
//! that always needs a person too.

use std::time::Duration;

use countersign_core::action::Action;
use countersign_types::Status;

use super::{Label, Propose};
use crate::connector::{Outcome, Plan};
use crate::{Answer, Caller, Error, Gate, Result};

impl Gate {
    /// Returns the plan that spends an approved go-ahead.
    pub(super) async fn plan_preview(&self, go_ahead: &Action) -> Result<Plan> {
        let in_clear = self.vault().in_clear(go_ahead).await?;
        let (proposal, envelope) = (&in_clear.action.proposal, in_clear.action.envelope());
        let mut request = Propose {
            tool: envelope.tool.clone(),
            args: in_clear.args.clone(),
            run: envelope.run.clone().map(Label),
            turn: proposal.turn.clone().map(Label),
            reason: proposal.agent_says.clone(),
            expect: proposal.expect.clone(),
            steps: proposal.steps.clone(),
            revises: envelope.revises.clone(),
            trace: proposal.trace.clone(),
            // With no key of its own, the call would be taken for a retry of the go-ahead.
            idempotency_key: Some(format!("go-ahead {}", envelope.nonce)),
            go_ahead: Some(go_ahead.id()),
            ..Propose::default()
        };
        if let Some(contested) = envelope.contests {
            request.contests = Some(self.current(&envelope.tenant, contested).await?.action);
        }
        let agent = envelope.agent_id.ok_or_else(Error::no_such_action)?;
        let (gate, caller) = (self.clone(), self.deputy(&envelope.tenant, agent).await?);
        Ok(Plan::unmeasured(move |_| async move {
            match gate.propose(caller, &request).await {
                Ok(measured) => Outcome::Previewed(measured.id),
                Err(error) if error.is_failure() => {
                    tracing::error!("a preview was not recorded: {error}");
                    Outcome::Failed("its preview could not be recorded".to_owned())
                }
                Err(error) => Outcome::Failed(error.to_string()),
            }
        }))
    }

    /// Returns the measured action in place of a go-ahead that is spent. Any other answer stays as it is.
    pub(super) async fn follow_go_ahead(&self, caller: &Caller, answer: Answer) -> Result<Answer> {
        let measured = answer.revision.as_ref().filter(|_| answer.status == Status::Previewed);
        let Some(measured) = measured else { return Ok(answer) };
        let measured = Box::pin(self.wait(caller, measured.id, Duration::ZERO)).await?;
        Ok(Answer { repeat: answer.repeat, ..measured })
    }
}
